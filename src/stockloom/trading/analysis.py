"""How well scores rank the returns that could be traded on them."""

from functools import cached_property

import numpy as np
import pandas as pd

from stockloom.errors import require_range
from stockloom.metrics.ic import daily_ic, daily_rank_ic
from stockloom.metrics.ranks import average_ranks
from stockloom.trading.market import Market
from stockloom.trading.planner import normal_scores

LAGS = (1, 2, 3, 5, 10, 20)
LONGEST_LAG = LAGS[-1]
QUANTILES = 5


class ScoreAnalysis:
    """A return starts at the price at which the day's scores trade, and through a suspension ends at the last one.

    Tables are indexed by the date of the scores. `horizon` defaults to the strategy's, and may be as long as
    that or 20 days.
    """

    def __init__(self, market: Market, scores: np.ndarray) -> None:
        self.market = market
        self.scores = np.where(np.isfinite(scores), scores, np.nan)
        self.dates = pd.Index(market.quotes.days[market.first : market.last].astype("M8[ns]"), name="date")

    @cached_property
    def _levels(self) -> np.ndarray:
        """Each day's trading price, on a scale without the undecided jumps."""
        quotes = self.market.quotes
        prices = self.market.exchange.adjusted_prices
        levels = np.where(np.isnan(prices), quotes.last_close, prices)
        if quotes.is_undecided.any():
            levels = levels / np.cumprod(np.where(quotes.is_undecided, 1 + quotes.change, 1), 0)
        return levels

    def returns(self, horizon: int | None = None, lag: int = 1) -> np.ndarray:
        """(days, stocks): the return over `horizon` days that starts `lag` days after each score; NaN if unknown."""
        require_range("The horizon", horizon or 1, 1, max(self.market.strategy.days_ahead, LONGEST_LAG))
        start = self.market.first + lag
        ends = self._levels[start + (horizon or self.market.strategy.days_ahead) :][: len(self.scores)]
        returns = np.full(self.scores.shape, np.nan)
        starts = slice(start, start + len(ends))
        can_enter = ~np.isnan(self.market.exchange.adjusted_prices[starts])
        returns[: len(ends)] = np.where(can_enter, ends / self._levels[starts] - 1, np.nan)
        return returns

    def correlations(self, horizon: int | None = None) -> pd.DataFrame:
        """Each day's `ic` (Pearson's correlation with the returns) and `rank_ic` (Spearman's)."""
        returns = self.returns(horizon)
        return pd.DataFrame(
            {"ic": daily_ic(self.scores, returns), "rank_ic": daily_rank_ic(self.scores, returns)}, self.dates
        )

    def decay(self) -> pd.DataFrame:
        """Each day's RankIC with the single day's return that starts so many days later: a column for each lag."""
        return pd.DataFrame({lag: daily_rank_ic(self.scores, self.returns(1, lag)) for lag in LAGS}, self.dates)

    def quantile_returns(self, horizon: int | None = None, quantiles: int = QUANTILES) -> pd.DataFrame:
        """Each day's mean return of each quantile of scores, over the mean of all. The last column has the best."""
        returns = self.returns(horizon)
        ranks = average_ranks(np.where(np.isnan(returns), np.nan, self.scores))
        is_known = ~np.isnan(ranks)
        counts = is_known.sum(1)
        day = np.repeat(np.arange(len(ranks)), counts)
        quantile = np.ceil((ranks[is_known] - 1) * quantiles / (counts - 1).clip(1)[day]).astype(int).clip(1) - 1
        cell = day * quantiles + quantile
        totals = np.bincount(cell, returns[is_known], len(ranks) * quantiles).reshape(-1, quantiles)
        sizes = np.bincount(cell, minlength=totals.size).reshape(totals.shape)
        with np.errstate(invalid="ignore"):
            excess = totals / sizes - (totals.sum(1) / counts)[:, None]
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
