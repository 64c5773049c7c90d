"""A backtest: scores or weights dated t trade on the next day."""

from functools import cached_property

import numpy as np
import pandas as pd

from stockloom.errors import InputError, listing
from stockloom.prices.dated import DatedTable
from stockloom.prices.findings import Findings
from stockloom.prices.jump_choices import UndecidedJumps
from stockloom.prices.repair import undecided_jumps
from stockloom.prices.symbols import match_symbols
from stockloom.trading.analysis import LONGEST_LAG, ScoreAnalysis
from stockloom.trading.benchmark import EQUAL_WEIGHTS, choose_benchmark, held_benchmark
from stockloom.trading.market import Market, MarketData
from stockloom.trading.planner import OwnWeights, Planner
from stockloom.trading.portfolios import planner_of, rules_of
from stockloom.trading.quotes import carried
from stockloom.trading.result import BacktestResult, Setting
from stockloom.trading.risk_model import FEWEST_HISTORY_DAYS
from stockloom.trading.rules import Reason
from stockloom.trading.simulation import simulate
from stockloom.trading.strategy import Strategy

FEW_STOCKS = 8  # among so few, half of the scores may well be missing
MUCH_CASH = 0.1


def _spacing(calendar: np.ndarray, dates: np.ndarray) -> int:
    """The usual number of trading days from one of `dates` to the next. A single one holds to the end."""
    return (
        max(int(np.median(np.diff(np.searchsorted(calendar, dates, "right")))), 1) if len(dates) > 1 else len(calendar)
    )


def _period(calendar: np.ndarray, dates: np.ndarray, fewest_days: int) -> tuple[np.datetime64, np.datetime64]:
    """The first signal day and the last trade day of scores with these `dates`."""
    signal = np.searchsorted(calendar, dates, "right") - 1
    if signal[0] < 0 or signal[0] >= len(calendar) - 1:
        raise InputError(
            f"The scores start on {dates[0]}, but the prices run from {calendar[0]} to {calendar[-1]}. "
            "A backtest needs a close on the first score's day and on later days."
        )
    usable = signal[(signal >= fewest_days) & (signal < len(calendar) - 1)]
    if not len(usable):
        raise InputError(f"The optimiser's risk model needs {fewest_days} days of prices before a score, and none has.")
    return calendar[usable[0]], calendar[min(signal[-1] + _spacing(calendar, dates), len(calendar) - 1)]


def _cash_remarks(result: BacktestResult) -> list[str]:
    """An account of cash has an excess return of its own, which says nothing of the scores."""
    daily = result.daily
    cash = daily["cash"] / daily["account"]
    if max(cash.mean(), cash.max() / 3) <= MUCH_CASH:
        return []
    worst_day = daily["date"][cash.idxmax()].date()
    remarks = [f"The account was {cash.mean():.0%} cash on average, and {cash.max():.0%} on {worst_day}."]
    if (too_small := np.mean(np.append(result.fills[1].reasons, 0) == Reason.TOO_SMALL)) > MUCH_CASH:
        remarks.append(f"{too_small:.0%} of the orders came to less than a lot, so the account is too small.")
    return remarks


class Backtest:
    """It depends on which stocks are scored when, which are the rows of `keys`, but not on the scores.

    So one serves every run of a study. Matrices are (signal days, stocks).
    """

    def __init__(self, data: MarketData, keys: DatedTable, strategy: Strategy, index: pd.Series | None = None) -> None:
        stocks = match_symbols(keys.symbols, data.bars.symbols)
        if (stocks < 0).any():
            raise InputError(f"These scored symbols have no prices: {listing(keys.symbols[stocks < 0], 5)}.")
        rules = rules_of(strategy)
        calendar = rules.tradable_bars(data.bars, stocks).calendar
        period = _period(calendar, keys.calendar, FEWEST_HISTORY_DAYS if strategy.is_optimised else 0)
        self.strategy = strategy
        days_after = max(strategy.days_ahead, LONGEST_LAG) + 1
        self.market = market = Market(
            data, stocks, period, strategy, rules, days_after, _spacing(calendar, keys.calendar)
        )
        self.findings = market.findings
        if keys.calendar[0] < period[0] and strategy.is_optimised and period[0] <= calendar[FEWEST_HISTORY_DAYS]:
            self.findings.notes.append(f"The backtest starts on {period[0]}, when the risk model has enough history.")
        self._undecided = undecided_jumps(data.bars).values()
        self._columns = market.columns_of(stocks)[keys.stock]
        self._rows = (np.searchsorted(market.quotes.days, keys.calendar, "right") - 1 - market.first)[keys.slot]
        self._symbols = market.quotes.symbols.copy()
        self._symbols[market.columns_of(stocks)] = keys.symbols
        self._index = index
        self._signal_days = slice(market.first, market.last)

    @cached_property
    def setting(self) -> Setting:
        return self._setting(self.strategy.long_short)

    def describe(self) -> str:
        return planner_of(self.market, self.strategy).describe_with_market()

    def remarks_on_any_scores(self) -> list[str]:
        """What the user should know whichever scores are traded, such as that every stock is held."""
        without_ties = self._matrix(np.arange(len(self._rows), dtype=float))
        return planner_of(self.market, self.strategy).remarks(without_ties)

    def _matrix(self, values: np.ndarray | float) -> np.ndarray:
        days = self.market.last - self.market.first
        matrix = np.full((days + 1, len(self._symbols)), np.nan)  # the last row takes what is out of range
        matrix[self._rows.clip(-1, days), self._columns] = values
        return matrix[:-1]

    @cached_property
    def _has_no_bar(self) -> np.ndarray:
        return np.isnan(self.market.quotes.close[self._signal_days])

    @cached_property
    def _universe(self) -> np.ndarray:
        """Which stocks were scored for each day's trades, or before their present suspension."""
        scored = self._matrix(1.0)
        scored[np.isnan(scored) & ~self._has_no_bar & ~np.isnan(scored).all(1, keepdims=True)] = 0
        trade_days = np.arange(self.market.first, self.market.last)[:, None] + 1
        return (carried(scored) == 1) & (trade_days <= self.market.quotes.last_day)

    def _setting(self, is_long_short: bool) -> Setting:
        # Like the portfolio, the benchmark buys a day's universe on the next day, and earns from the day after.
        held = np.vstack([self._universe[:1], self._universe[:-1]])
        equal = held_benchmark(EQUAL_WEIGHTS, self.market, held)
        return Setting(
            self.market, self._symbols, equal, choose_benchmark(self.market, equal, self._index, is_long_short)
        )

    def analyze(self, scores: np.ndarray) -> ScoreAnalysis:
        """Judge a score for each row of the keys, without trading."""
        return ScoreAnalysis(self.market, self._matrix(scores))

    def run(self, scores: np.ndarray, strategy: Strategy | None = None) -> BacktestResult:
        """Trade a score for each row of the keys. `strategy` may choose otherwise than the backtest's own."""
        matrix = self._matrix(scores)
        result = self._run(planner_of(self.market, strategy or self.strategy), matrix, self.setting)
        result.rerun = lambda other: self.run(scores, other)
        return result

    def run_weights(self, weights: np.ndarray) -> BacktestResult:
        """Trade a target weight for each row of the keys."""
        matrix = self._matrix(weights)
        goes_short = bool((weights < 0).any())
        if not goes_short:
            self.strategy.refuse(["borrow_cost"], "No weight is negative")
        is_hedged = goes_short and np.nansum(matrix) < np.nansum(np.abs(matrix)) / 4
        return self._run(OwnWeights(self.market, goes_short), matrix, self._setting(is_hedged))

    def _run(self, planner: Planner, scores: np.ndarray, setting: Setting) -> BacktestResult:
        findings = self.findings.copy()
        counts = np.isfinite(scores).sum(1)
        has_scores = np.zeros(len(scores), bool)
        has_scores[np.flatnonzero(counts)[:: self.strategy.rebalance]] = True
        if planner.skips_thin_days:
            has_scores[self._thin_days(counts, has_scores, findings)] = False
        ledger = simulate(planner, np.where(np.isnan(scores) & self._has_no_bar, np.inf, scores), has_scores)
        self._require_decided(ledger.shares)
        days = self.market.quotes.days[self._signal_days]
        remarks = planner.remarks(scores[has_scores])
        for breach, rows in ledger.breaches.items():
            remarks.append(f"On {len(rows):,} of {has_scores.sum():,} days, first on {days[rows[0]]}, {breach}.")
        if self.market.index is not None:
            remarks.append(self.market.index.describe())
        result = BacktestResult(setting, planner, ledger, scores, findings, remarks)
        if not planner.goes_short:
            remarks += _cash_remarks(result)
        findings.notes += remarks
        return result

    def _require_decided(self, shares: np.ndarray) -> None:
        """Refuse a result in which a holding met a jump that may be a split."""
        quotes = self.market.quotes
        trade_days = quotes.days[self.market.first + 1 : self.market.last + 1]
        column = {symbol: stock for stock, symbol in enumerate(quotes.symbols)}
        met = []
        for jump in (jump for jump in self._undecided if jump.symbol in column):
            row = int(np.searchsorted(trade_days, np.datetime64(jump.date)))
            if 0 < row < len(trade_days) and shares[row - 1, column[jump.symbol]]:
                met.append(jump)
        if met:
            raise UndecidedJumps(met, "The profit of the stocks held")

    def _thin_days(self, counts: np.ndarray, has_scores: np.ndarray, findings: Findings) -> np.ndarray:
        """The days on which most of the usual scores are missing. Trading on them would sell for lack of data."""
        rows = np.flatnonzero(has_scores)
        usual = pd.Series(counts[rows]).shift().rolling(5, min_periods=1).median()
        rows = rows[(2 * counts[rows] < usual) & (usual > min(self.strategy.top or FEW_STOCKS, FEW_STOCKS))]
        if len(rows):
            findings.notes.append(
                f"Nothing was traded on {len(rows):,} days of scores on which over half of the usual stocks had none: "
                f"{listing(self.market.quotes.days[self._signal_days][rows], 5)}."
            )
        return rows
