"""`stockloom backtest`."""

from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from stockloom.errors import InputError, listing, require_known_keywords
from stockloom.factors.stocks import Stocks, open_stocks
from stockloom.outputs import OutputFolder, PathLike, write_table
from stockloom.prices.benchmarks import index_closes, pick_index
from stockloom.prices.dated import DatedTable
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.read import summarize
from stockloom.prices.side_tables import read_scores
from stockloom.prices.sources import Source
from stockloom.prices.symbols import match_symbols
from stockloom.progress import log
from stockloom.trading.backtest import BacktestResult, Market, Strategy


def _stock_scores(scores: DatedTable, stocks: Stocks) -> DatedTable:
    """Without the scores of indices, which cannot be bought. What reading them dropped joins the findings."""
    findings = stocks.bars.findings
    for reason, count in scores.findings.dropped_rows.items():
        findings.dropped_rows[f"scores: {reason}"] += count
    if infinite := np.isinf(scores["score"]).sum():
        findings.notes.append(f"{infinite:,} scores are infinite. They neither buy nor sell.")
    if stocks.indices is None:
        return scores
    is_index = match_symbols(scores.symbols, list(stocks.indices.columns)) >= 0
    is_index &= match_symbols(scores.symbols, stocks.bars.symbols) < 0
    if is_index.all():
        raise InputError(
            f"Only indices are scored ({listing(scores.symbols)}). To trade them, give their prices alone."
        )
    return scores.take(~is_index[scores.stock]) if is_index.any() else scores


def _benchmark(closes: pd.DataFrame | None, index: str | None, required: bool) -> pd.Series | None:
    chosen = None if closes is None else pick_index(closes, index)
    if chosen is None and closes is not None and required:
        # With no universe to go by, the market's leading index stands in.
        chosen = next(
            (found for name in ("csi300", "sp500") if (found := pick_index(closes, None, name)) is not None), None
        )
        if chosen is None:
            raise InputError(f"The benchmark holds several indices ({listing(closes.columns)}). Choose with `--index`.")
        log.info("The benchmark holds several indices. Using %s; --index chooses another.", chosen.name)
    if chosen is None and index:
        raise InputError("`--index` chooses among the indices of a benchmark, but none was given.")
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
    market: str | None = None,
    jumps: Source = None,
    options: ReadOptions = INFER,
    overwrite: bool = False,
    show: bool = False,
    **strategy: Any,
) -> BacktestResult:
    """Trade `scores` (date, symbol, score) at the next day's close of `prices`, which may be a panel.

    The result has `daily`, `trades`, `summary`, `findings` and `tilts()`. Without a `benchmark`, it is the
    equal-weighted universe. `market` and `jumps` are as in `ReadOptions`.
    `strategy` takes the fields of `Strategy`, such as `rules`, `rebalance`, `slippage` and `volume_cap`.
    """
    options = options.with_choices(market, jumps)
    inputs = [scores, prices, benchmark, sectors, options.jumps]
    folder = None if out is None else OutputFolder(out, overwrite, kind="backtest", inputs=inputs)
    require_known_keywords(strategy, [field.name for field in fields(Strategy)], "backtest")
    chosen = Strategy(top, drop, **strategy)
    table = read_scores(scores, options)
    if chosen.qlib and options.jumps is not None:
        raise InputError("Qlib's rules take the prices as they are, so `--jumps` would have no effect. Leave one out.")
    stocks = open_stocks(prices, sectors, options, repaired=not chosen.qlib)
    bars = stocks.bars
    table = _stock_scores(table, stocks)
    closes = stocks.indices if benchmark is None else index_closes(benchmark, options, bars.findings)
    log.info(summarize(bars))
    result = Market(bars, table, chosen, _benchmark(closes, index, benchmark is not None)).run(table["score"])
    if ties := result.describe_ties():
        result.findings.notes.append(ties)
    if folder is not None:
        from stockloom.reports.backtest import backtest_report, backtest_results

        results = backtest_results(
            result, [stocks.groups["sector"][stock] for stock in match_symbols(table.symbols, bars.symbols)]
        )
        report = backtest_report(result, results)
        with folder.writing() as partial:
            write_table(result.trades, partial / "trades.csv")
            report.save(partial, "backtest", results, {"daily": result.daily, "trades": result.trades})
        if show:
            report.show()
    return result
