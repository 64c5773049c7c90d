"""How well scores rank the returns that could be traded on them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numba import njit

from stockloom.errors import require_range
from stockloom.metrics.ic import daily_ic
from stockloom.metrics.ranks import ascending_order, average_ranks
from stockloom.trading.market import Market
from stockloom.trading.planner import normal_scores

LAGS = (1, 2, 3, 5, 10, 20)
LONGEST_LAG = LAGS[-1]
QUANTILES = 5


@njit(cache=True, error_model="numpy")
def _excess_by_quantile(ranks: np.ndarray, returns: np.ndarray, quantiles: int) -> np.ndarray:
    excess = np.empty((len(ranks), quantiles))
    for day in range(len(ranks)):
        known = np.count_nonzero(~np.isnan(ranks[day]))
        from_one = np.ceil((ranks[day] - 1) * quantiles / max(known - 1, 1))
        totals = np.zeros(quantiles)
        counts = np.zeros(quantiles)
        for stock in range(len(from_one)):
            if not np.isnan(from_one[stock]):
                quantile = max(int(from_one[stock]), 1) - 1
                totals[quantile] += returns[day, stock]
                counts[quantile] += 1
        excess[day] = totals / counts - totals.sum() / counts.sum()
    return excess


class _Outcome(NamedTuple):
    """Returns (days, stocks), and the ranks of the scores among the stocks that have one."""

    returns: np.ndarray
    score_ranks: np.ndarray

    def rank_ic(self) -> np.ndarray:
        return daily_ic(self.score_ranks, average_ranks(self.returns))


class ScoreAnalysis:
    """A return starts at the price at which the day's scores trade, and through a suspension ends at the last one.

    Tables are indexed by the date of the scores. `horizon` defaults to the strategy's, and may be as long as
    that or 20 days.
    """

    def __init__(self, market: Market, scores: np.ndarray) -> None:
        self.market = market
        self._prices = market.quotes.field(market.strategy.trade_at)
        self.scores = np.where(np.isfinite(scores), scores, np.nan)
        self.dates = pd.Index(market.quotes.days[market.first : market.last].astype("M8[ns]"), name="date")
        self._last_outcome: dict[tuple[int | None, int], _Outcome] = {}

    @cached_property
    def _levels(self) -> np.ndarray:
        """Each day's trading price, on a scale without the undecided jumps."""
        quotes = self.market.quotes
        levels = np.where(np.isnan(self._prices), quotes.last_close, self._prices)
        if quotes.is_undecided.any():
            levels = levels / np.cumprod(np.where(quotes.is_undecided, 1 + quotes.change, 1), 0)
        return levels

    def returns(self, horizon: int | None = None, lag: int = 1) -> np.ndarray:
        """(days, stocks): the return over `horizon` days that starts `lag` days after each score; NaN without one."""
        require_range("The horizon", horizon or 1, 1, max(self.market.strategy.days_ahead, LONGEST_LAG))
        start = self.market.first + lag
        ends = self._levels[start + (horizon or self.market.strategy.days_ahead) :][: len(self.scores)]
        returns = np.full(self.scores.shape, np.nan)
        starts = slice(start, start + len(ends))
        can_enter = ~(np.isnan(self._prices[starts]) | np.isnan(self.scores[: len(ends)]))
        np.divide(ends, self._levels[starts], out=returns[: len(ends)], where=can_enter)
        returns -= 1
        return returns

    @cached_property
    def _order(self) -> np.ndarray:
        return ascending_order(self.scores)

    def _outcome(self, horizon: int | None, lag: int = 1) -> _Outcome:
        """The last one is kept, as a horizon's correlations and quantiles are usually asked for together."""
        if (horizon, lag) not in self._last_outcome:
            returns = self.returns(horizon, lag)
            ranks = average_ranks(np.where(np.isnan(returns), np.nan, self.scores), self._order)
            self._last_outcome = {(horizon, lag): _Outcome(returns, ranks)}
        return self._last_outcome[horizon, lag]

    def correlations(self, horizon: int | None = None) -> pd.DataFrame:
        """Each day's `ic` (Pearson's correlation with the returns) and `rank_ic` (Spearman's)."""
        outcome = self._outcome(horizon)
        return pd.DataFrame({"ic": daily_ic(self.scores, outcome.returns), "rank_ic": outcome.rank_ic()}, self.dates)

    def decay(self) -> pd.DataFrame:
        """Each day's RankIC with the single day's return that starts so many days later: a column for each lag."""
        return pd.DataFrame({lag: self._outcome(1, lag).rank_ic() for lag in LAGS}, self.dates)

    def quantile_returns(self, horizon: int | None = None, quantiles: int = QUANTILES) -> pd.DataFrame:
        """Each day's mean return of each quantile of scores, over the mean of all. The last column has the best."""
        require_range("The number of quantiles", quantiles, 2, 100)
        outcome = self._outcome(horizon)
        excess = _excess_by_quantile(outcome.score_ranks, outcome.returns, quantiles)
        return pd.DataFrame(excess, self.dates, pd.RangeIndex(1, quantiles + 1, name="quantile"))

    @cached_property
    def neutralized(self) -> "ScoreAnalysis":
        """The analysis of what is left of each day's scores after a regression on sector, size and volatility."""
        styles = self.market.styles
        residuals = np.full(self.scores.shape, np.nan)
        for row, scores in enumerate(self.scores):
            stocks = np.flatnonzero(~np.isnan(scores))
            size_and_volatility = styles.exposures(self.market.first + row, stocks)[:, :2]
            exposures = np.column_stack([np.ones(len(stocks)), styles.memberships(stocks), size_and_volatility])
            signal = normal_scores(scores[stocks])
            fit = np.linalg.solve(exposures.T @ exposures + 1e-9 * np.eye(exposures.shape[1]), signal @ exposures)
            residuals[row, stocks] = (signal - exposures @ fit).round(6)
        return ScoreAnalysis(self.market, residuals)
