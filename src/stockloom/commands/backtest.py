"""`stockloom backtest`."""

from typing import Any

import numpy as np
import pandas as pd

from stockloom.errors import InputError, listing
from stockloom.factors.stocks import Stocks, open_stocks
from stockloom.outputs import OutputFolder, PathLike, write_table
from stockloom.prices.benchmarks import index_closes, pick_index
from stockloom.prices.columns import require_roles
from stockloom.prices.dated import DatedTable
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.read import summarize
from stockloom.prices.side_tables import read_index_weights, read_scores
from stockloom.prices.sources import Source
from stockloom.prices.symbols import match_symbols
from stockloom.progress import log
from stockloom.trading.analysis import ScoreAnalysis
from stockloom.trading.backtest import Backtest
from stockloom.trading.market import MarketData
from stockloom.trading.portfolios import rules_of
from stockloom.trading.result import BacktestResult
from stockloom.trading.strategy import OPTIMISER_CHOICES, TOP_K_OPTIONS, Strategy


def _stock_scores(scores: DatedTable, stocks: Stocks) -> DatedTable:
    """Without the scores of indices, which cannot be bought. What reading them dropped joins the findings."""
    findings = stocks.bars.findings
    for reason, count in scores.findings.dropped_rows.items():
        findings.dropped_rows[f"scores: {reason}"] += count
    if infinite := np.isinf(scores.values.get("score", [])).sum():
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


def _stated_horizon(table: DatedTable) -> int | None:
    """`rank` writes a column of it where its model's is not the usual one."""
    horizons = np.unique(table.values.get("horizon", []))
    if len(horizons) > 1:
        raise InputError(f"The scores have several horizons ({listing(horizons)}). Choose one with `--horizon`.")
    return int(horizons[0]) if len(horizons) and np.isfinite(horizons[0]) else None


def backtest(
    scores: Source,
    prices: Source,
    benchmark: Source = None,
    top: int | None = None,
    drop: int | None = None,
    *,
    out: PathLike | None = None,
    index: str | None = None,
    index_weights: Source = None,
    sectors: Source = None,
    market: str | None = None,
    jumps: Source = None,
    options: ReadOptions = INFER,
    overwrite: bool = False,
    show: bool = False,
    **strategy: Any,
) -> BacktestResult:
    """Trade `scores` (date, symbol, score) on the next day of `prices`, which may be a panel.

    Args:
        scores: or a table of date, symbol and weight, which is traded as it is.
        benchmark: closes of one or more indices, among which `index` chooses.
        top: the number of stocks that top-k holds; by default 30.
        drop: the most that it replaces at a time. By default that follows from the horizon and the costs.
        sectors: symbol and sector, for the optimiser's limits and the report. A panel brings its own.
        index_weights: date, symbol and weight of an index. It is then the benchmark, with dividends, and unless `top`
            or `drop` is given the optimiser trades against it. With no benchmark, that is the equal-weighted universe.
        out: a folder for the report, which `show` also prints.
        market: as in `ReadOptions`, like `jumps`.
        strategy: the fields of `Strategy`, such as `tracking_error`, `long_short`, `slippage` and `trade_at`; or
            `strategy="top30drop30"`.

    Returns:
        The result, with `daily`, `trades`, `positions`, `summary`, `analysis`, `attribution` and `findings`.
    """
    options = options.with_choices(market, jumps)
    inputs = [scores, prices, benchmark, sectors, index_weights, options.jumps]
    folder = None if out is None else OutputFolder(out, overwrite, kind="backtest", inputs=inputs)
    table = read_scores(scores, options)
    are_weights = "weight" in table.values
    keywords = strategy | {"top": top, "drop": drop, "horizon": strategy.get("horizon") or _stated_horizon(table)}
    chosen = Strategy.of(keywords, "backtest", has_index_weights=index_weights is not None and not are_weights)
    if are_weights:
        chosen.refuse([*TOP_K_OPTIONS, *OPTIMISER_CHOICES, "rules"], "A table of weights is traded as it is")
    if index_weights is not None and (benchmark is not None or index is not None):
        raise InputError("With `--index-weights`, those weights are the benchmark. Leave out the other one.")
    rules = rules_of(chosen)
    if not rules.repairs_prices and options.jumps is not None:
        raise InputError("Qlib's rules take the prices as they are, so `--jumps` would have no effect. Leave one out.")

    stocks = open_stocks(prices, sectors, options, repaired=rules.repairs_prices)
    table = _stock_scores(table, stocks)
    if benchmark is not None:
        closes = index_closes(benchmark, options, stocks.bars.findings)
    else:  # the optimiser has a benchmark of its own, which an index among the prices does not replace
        closes = None if chosen.is_optimised and index is None else stocks.indices
    log.info(summarize(stocks.bars))
    weights = None if index_weights is None else read_index_weights(index_weights, options)
    data = MarketData(stocks.bars, stocks.groups["sector"], weights)
    test = Backtest(data, table, chosen, _benchmark(closes, index, benchmark is not None))
    result = test.run_weights(table["weight"]) if are_weights else test.run(table["score"])
    if folder is not None:
        _save(result, folder, show)
    return result


def analyze_scores(
    scores: Source,
    prices: Source,
    *,
    horizon: int | None = None,
    trade_at: str = "close",
    sectors: Source = None,
    market: str | None = None,
    jumps: Source = None,
    options: ReadOptions = INFER,
) -> ScoreAnalysis:
    """A backtest's `analysis` alone, with nothing traded. The arguments are those of `backtest`.

    Returns:
        An object with `correlations()`, `decay()`, `quantile_returns()`, and `neutralized`, which has the same.
    """
    options = options.with_choices(market, jumps)
    table = read_scores(scores, options)
    require_roles(table.values, ["score"], list(table.values), "The table of scores")
    strategy = Strategy(horizon=horizon or _stated_horizon(table), trade_at=trade_at)
    stocks = open_stocks(prices, sectors, options)
    table = _stock_scores(table, stocks)
    return Backtest(MarketData(stocks.bars, stocks.groups["sector"]), table, strategy).analyze(table["score"])


def _save(result: BacktestResult, folder: OutputFolder, show: bool) -> None:
    from stockloom.reports.backtest import backtest_report
    from stockloom.studies.appraisal import appraise

    results = appraise(result)
    report = backtest_report(result, results)
    with folder.writing() as partial:
        write_table(result.trades, partial / "trades.csv")
        report.save(partial, "backtest", results, {"daily": result.daily, "trades": result.trades})
    if show:
        report.show()
