"""How well scores rank the returns that could be traded on them."""

from functools import cached_property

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
        known = np.flatnonzero(~np.isnan(ranks[day]))
        totals = np.zeros(quantiles)
        counts = np.zeros(quantiles)
        for stock in known:
            quantile = max(int(np.ceil((ranks[day, stock] - 1) * quantiles / max(len(known) - 1, 1))), 1) - 1
            totals[quantile] += returns[day, stock]
            counts[quantile] += 1
        excess[day] = totals / counts - totals.sum() / counts.sum()
    return excess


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
        can_enter = ~np.isnan(self._prices[starts] + self.scores[: len(ends)])
        returns[: len(ends)] = np.where(can_enter, ends / self._levels[starts] - 1, np.nan)
        return returns

    @cached_property
    def _order(self) -> np.ndarray:
        return ascending_order(self.scores)

    def _ranks_beside(self, returns: np.ndarray) -> np.ndarray:
        """The ranks of the scores among the stocks that have a return."""
        return average_ranks(np.where(np.isnan(returns), np.nan, self.scores), self._order)

    def _rank_ic(self, returns: np.ndarray) -> np.ndarray:
        return daily_ic(self._ranks_beside(returns), average_ranks(returns))

    def correlations(self, horizon: int | None = None) -> pd.DataFrame:
        """Each day's `ic` (Pearson's correlation with the returns) and `rank_ic` (Spearman's)."""
        returns = self.returns(horizon)
        return pd.DataFrame({"ic": daily_ic(self.scores, returns), "rank_ic": self._rank_ic(returns)}, self.dates)

    def decay(self) -> pd.DataFrame:
        """Each day's RankIC with the single day's return that starts so many days later: a column for each lag."""
        return pd.DataFrame({lag: self._rank_ic(self.returns(1, lag)) for lag in LAGS}, self.dates)

    def quantile_returns(self, horizon: int | None = None, quantiles: int = QUANTILES) -> pd.DataFrame:
        """Each day's mean return of each quantile of scores, over the mean of all. The last column has the best."""
        require_range("The number of quantiles", quantiles, 2, 100)
        returns = self.returns(horizon)
        excess = _excess_by_quantile(self._ranks_beside(returns), returns, quantiles)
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
