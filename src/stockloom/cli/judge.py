"""Commands that use models and judge them."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import stockloom as sl
from stockloom.cli import shared
from stockloom.cli.shared import app


@app.command()
def compare(
    panel: shared.Panel,
    test: Annotated[str, Option(metavar="START:END", help="The test period. Everything is trained before it.")],
    out: shared.Out,
    universe: shared.Universe = None,
    backbones: Annotated[
        str, Option(help="ridge, lightgbm, mlp, daymlp, lstm, gru, alstm, sfm, gat, hist, mtmd, transformer, ensemble.")
    ] = "mlp,gru",
    augmenters: Annotated[
        str, Option(help="noise, editor, source, finetune, pseudo, placebo, shake, timevae, quantgan, coscigan.")
    ] = "noise,editor,source",
    seeds: Annotated[int, Option(help="Runs of each backbone and arm.")] = 3,
    since: Annotated[str | None, Option(metavar="DATE", help="The first day of the target's training data.")] = None,
    editor: shared.Editor = None,
    editor_preset: Annotated[str, Option(help="Of the editor that is trained when none is given.")] = "default",
    refit_every: Annotated[
        int | None, Option(metavar="DAYS", help="Walk forward, refitting after this many test days.")
    ] = None,
    settings: shared.Settings = None,
    top: shared.Top = 30,
    drop: shared.Drop = 30,
    rebalance: shared.Rebalance = 1,
    slippage: shared.Slippage = 0.0,
    volume_cap: shared.VolumeCap = None,
    index: shared.Index = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Find out whether editing, or any other arm, trains a better forecaster. Run it again to resume."""
    from stockloom.processes import process_rank

    result = sl.compare(
        panel, test, out, universe=universe, backbones=backbones, augmenters=augmenters, seeds=seeds,
        since=since, editor=editor, editor_preset=editor_preset, refit_every=refit_every, index=index,
        settings=shared.settings(settings), overwrite=overwrite, top=top, drop=drop, rebalance=rebalance,
        slippage=slippage, volume_cap=volume_cap,
    )  # fmt: skip
    if process_rank()[0] == 0:
        result.report.show()
        print(f"Report: {out / 'report.html'}")


@app.command()
def rank(
    model: Annotated[str, Argument(help="A forecaster: a folder, a Hub id or forecaster-cn-2020.")],
    prices: Annotated[list[str], Argument(help="Fresh prices, or a panel.")],
    out: shared.Out = Path("scores.csv"),
    since: Annotated[
        str | None, Option(metavar="DATE", help="Score every day from this one, not only the latest.")
    ] = None,
    universe: shared.Universe = None,
    members: shared.Members = None,
    sectors: shared.Sectors = None,
    factors: shared.Factors = None,
    holdings: Annotated[
        str | None, Option(metavar="FILE", help="Symbol and shares. Writes orders beside the scores.")
    ] = None,
    top: shared.Top = 30,
    drop: shared.Drop = 30,
    columns: shared.Columns = None,
    date_order: shared.DateOrder = None,
    decimal: shared.Decimal = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Score stocks, and make the next day's orders."""
    scores, orders = sl.rank(
        model, shared.one_or_many(prices), out, since=since, universe=universe, members=members, sectors=sectors,
        factors=factors, holdings=holdings, top=top, drop=drop, options=shared.reading(columns, date_order, decimal),
        overwrite=overwrite,
    )  # fmt: skip
    print(scores[scores["date"] == scores["date"].iloc[-1]].head(10).to_string(index=False))
    if orders is not None:
        print("\n" + (orders.to_string(index=False, na_rep="") if len(orders) else "No orders are needed."))


@app.command()
def backtest(
    scores: Annotated[str, Argument(help="Date, symbol and score.")],
    prices: Annotated[list[str], Argument(help="Prices, or a panel.")],
    out: shared.Out,
    benchmark: shared.Benchmark = None,
    index: shared.Index = None,
    top: shared.Top = 30,
    drop: shared.Drop = 30,
    rebalance: shared.Rebalance = 1,
    rules: Annotated[str, Option(help="market, or qlib or qlib-directional to reproduce Qlib.")] = "market",
    market: shared.Market = None,
    cash: Annotated[float, Option(help="The starting account.")] = 1e8,
    buy_cost: Annotated[float | None, Option(help="A share of the value. Default: the market's.")] = None,
    sell_cost: Annotated[float | None, Option(help="A share of the value. Default: the market's.")] = None,
    slippage: shared.Slippage = 0.0,
    volume_cap: shared.VolumeCap = None,
    sectors: shared.Sectors = None,
    columns: shared.Columns = None,
    date_order: shared.DateOrder = None,
    decimal: shared.Decimal = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Trade scores with a top-k/drop-n strategy."""
    sl.backtest(
        scores, shared.one_or_many(prices), benchmark, top, drop, out=out, index=index, sectors=sectors,
        options=shared.reading(columns, date_order, decimal), overwrite=overwrite, show=True, rebalance=rebalance,
        rules=rules, market=market, cash=cash, buy_cost=buy_cost, sell_cost=sell_cost, slippage=slippage,
        volume_cap=volume_cap,
    )  # fmt: skip
    print(f"Report: {out / 'report.html'}")


@app.command()
def generate(
    prices: shared.Prices,
    out: shared.Out = Path("paths"),
    model: shared.Generator = None,
    horizon: Annotated[int, Option(help="Trading days ahead.")] = 20,
    paths: Annotated[int, Option(help="Paths of each stock.")] = 1000,
    seed: Annotated[int | None, Option(help="Default: a new one, which is printed.")] = None,
    joint: Annotated[bool, Option("--joint", help="Keep the correlation between stocks.")] = False,
    columns: shared.Columns = None,
    date_order: shared.DateOrder = None,
    decimal: shared.Decimal = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Draw future price paths, with quantiles and risk."""
    sl.generate(
        prices, out, model=model, horizon=horizon, paths=paths, seed=seed, joint=joint,
        options=shared.reading(columns, date_order, decimal), overwrite=overwrite, show=True,
    )  # fmt: skip
    print(f"Report: {out / 'report.html'}")


@app.command()
def assess(
    prices: shared.Prices,
    out: shared.Out,
    since: Annotated[
        str | None, Option(metavar="DATE", help="The first day to predict. Default: the first unseen.")
    ] = None,
    model: shared.Generator = None,
    max_stocks: Annotated[int, Option(help="Assess at most this many, evenly spread.")] = 100,
    forecasts: Annotated[int, Option(help="Random pairs of stock and day on which paths are scored.")] = 500,
    paths: Annotated[int, Option(help="Paths in each forecast.")] = 100,
    seed: shared.Seed = 0,
    columns: shared.Columns = None,
    date_order: shared.DateOrder = None,
    decimal: shared.Decimal = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Test a generator on unseen days, beside a random walk and GARCH."""
    sl.assess(
        prices, since, out, model=model, max_stocks=max_stocks, forecasts=forecasts, paths=paths, seed=seed,
        options=shared.reading(columns, date_order, decimal), overwrite=overwrite, show=True,
    )  # fmt: skip
    print(f"Report: {out / 'report.html'}")
