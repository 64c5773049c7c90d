"""The flags that choose a portfolio, which `backtest`, `rank` and `compare` share."""

from typing import Annotated, Any

from typer import Option

from stockloom.cli.shared import flag_group

Share = float | None


def _portfolio(
    top: Annotated[int | None, Option(help="Stocks for top-k to hold. Default: 30.")] = None,
    drop: Annotated[int | None, Option(help="The most to replace at a time. Default: by horizon and costs.")] = None,
    strategy: Annotated[str | None, Option(help="Both by name, as in the paper's top30drop30.")] = None,
    horizon: Annotated[int | None, Option(help="Days that a score predicts. Default: the model's, or 5.")] = None,
    index_weights: Annotated[
        list[str] | None, Option(metavar="FILE", help="Date, symbol, weight: the benchmark, and the optimiser's.")
    ] = None,
    tracking_error: Annotated[Share, Option(help="Use the optimiser, at this active risk. Default: 0.04.")] = None,
    long_short: Annotated[bool, Option("--long-short", help="Optimise a book with equal sides.")] = False,
    neutral: Annotated[str | None, Option(help="No bet on any of sector,beta,size,volatility,momentum.")] = None,
    max_weight: Annotated[Share, Option(help="How far a stock may lie from its weight in the benchmark.")] = None,
    max_sector: Annotated[Share, Option(help="How far a sector may lie from its weight in the benchmark.")] = None,
    max_style: Annotated[Share, Option(help="The same for a style, in standard deviations.")] = None,
    max_turnover: Annotated[Share, Option(help="The most to buy plus sell at a time, as a share.")] = None,
    max_gross: Annotated[Share, Option(help="Long plus short, as a multiple of the account. Default: 2.")] = None,
    cost_aversion: Annotated[Share, Option(help="How many times the optimiser counts its costs.")] = None,
    trade_at: Annotated[str | None, Option(help="The next day's close, which is the default, or open.")] = None,
    buy_cost: Annotated[Share, Option(help="A share of the value. Default: the market's.")] = None,
    sell_cost: Annotated[Share, Option(help="A share of the value. Default: the market's.")] = None,
    borrow_cost: Annotated[Share, Option(help="A year's fee on short positions. Default: the market's.")] = None,
    slippage: Annotated[Share, Option(help="Lost on each trade, as a share of its value. Default: 0.")] = None,
    volume_cap: Annotated[Share, Option(help="The largest share of a day's volume that an order may take.")] = None,
) -> dict[str, Any]:
    return {name: value for name, value in locals().items() if value is not None and value is not False}


chooses_portfolio = flag_group("portfolio", _portfolio)
