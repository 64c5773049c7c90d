"""`stockloom backtest`."""

from dataclasses import replace
from typing import Any

import pandas as pd

from stockloom.errors import InputError, listing
from stockloom.factors.panel import open_bars
from stockloom.outputs import OutputFolder, PathLike, write_table
from stockloom.prices.markets import match_symbols
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.side_tables import index_closes, pick_index, read_scores
from stockloom.prices.sources import Source
from stockloom.progress import log
from stockloom.trading.backtest import BacktestResult, Market, Strategy


def _benchmark(closes: pd.DataFrame | None, index: str | None, required: bool) -> pd.Series | None:
    chosen = None if closes is None else pick_index(closes, index)
    if chosen is None and closes is not None and required:
        # With no universe to go by, the market's leading index stands in.
        chosen = next(
            (found for name in ("csi300", "sp500") if (found := pick_index(closes, None, name)) is not None), None
        )
        if chosen is None:
            raise InputError(f"The benchmark holds several indices ({listing(closes.columns)}). Choose with --index.")
        log.info("The benchmark holds several indices. Using %s; --index chooses another.", chosen.name)
    if chosen is None and index:
        raise InputError("--index chooses among the indices of a benchmark, but none was given.")
    return chosen


def backtest(
    scores: Source,
    prices: Source,
    benchmark: Source = None,
    top: int = 30,
    drop: int = 30,
    *,
    out: PathLike | None = None,
    index: str | None = None,
    sectors: Source = None,
    options: ReadOptions = INFER,
    overwrite: bool = False,
    show: bool = False,
    **strategy: Any,
) -> BacktestResult:
    """Trade `scores` (date, symbol, score) at the next day's close of `prices`, which may be a panel.

    The result has `daily`, `trades`, `summary` and `tilts()`. Without a `benchmark`, it is the equal-weighted
    universe. `strategy` takes the fields of `Strategy`, such as `rules`, `rebalance`, `slippage` and `volume_cap`.
    """
    folder = None if out is None else OutputFolder(out, overwrite)
    chosen, table = Strategy(top, drop, **strategy), read_scores(scores, options)
    panel, bars, groups = open_bars(prices, sectors, options, repaired=not chosen.qlib)
    if panel is not None:
        chosen = replace(chosen, market=chosen.market or panel.market)
    closes = index_closes(benchmark, options) if benchmark is not None else panel.indices if panel is not None else None
    result = Market(bars, table, chosen, _benchmark(closes, index, benchmark is not None)).run(table["score"])
    if folder is not None:
        from stockloom.reports.backtest import backtest_report, backtest_results

        results = backtest_results(
            result, [groups["sector"][stock] for stock in match_symbols(table.symbols, bars.symbols)]
        )
        report = backtest_report(result, results)
        with folder.writing() as partial:
            write_table(result.trades, partial / "trades.csv")
            report.save(partial, "backtest", results, {"daily": result.daily, "trades": result.trades})
        if show:
            report.show()
    return result
