"""The methods that risk desks use, as sources of paths: historical simulation, its filtered form, and DCC-GARCH."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import optimize, stats
from scipy.signal import lfilter

from stockloom.generator.baselines import MAX_FIT_DAYS, MIN_FIT_DAYS, Recursion, fit_baseline
from stockloom.generator.history import History
from stockloom.tail_risk.sources import PathSource, Simulate, closes_table

HISTORICAL, FILTERED, DCC = "historical simulation", "filtered historical simulation", "DCC-GARCH"
HISTORICAL_DAYS = 500
FILTERED_DAYS = 1000
MOST_PAIRS = 30


class Market:
    """Log returns (days, stocks) on one calendar: 0 through a suspension, and NaN before a stock's first bar."""

    def __init__(self, stocks: list[History]) -> None:
        closes = closes_table(stocks)
        self.dates = closes.index.to_numpy().astype("M8[D]")[1:]
        self.returns = np.diff(np.log(closes.to_numpy()), axis=0)
        self.has_traded = np.column_stack([np.isin(self.dates, history.dates[1:]) for history in stocks])
        self.first_row = int(np.isnan(self.returns).sum(0).max())
        self.fitted = cache(self._fit)

    def days_known(self, day: np.datetime64) -> int:
        return int(np.searchsorted(self.dates, day, "right"))

    def fit_for(self, day: np.datetime64) -> "Fit":
        """Models are refitted each year, to the days before it, or else to the first year that all stocks have."""
        year_start = int(np.searchsorted(self.dates, day.astype("M8[Y]").astype("M8[D]")))
        return self.fitted(min(max(year_start, self.first_row + MIN_FIT_DAYS), self.days_known(day)))

    def _fit(self, days: int) -> "Fit":
        """Each stock is fitted and filtered on the days that it traded."""
        variances = np.empty((len(self.dates) + 1, self.returns.shape[1]))
        fits = []
        for stock, has_traded in enumerate(self.has_traded.T):
            own = self.returns[has_traded, stock]
            fits.append(fit_baseline("GJR-GARCH-t", own[: has_traded[:days].sum()]))
            variances[:, stock] = fits[-1].variances(np.append(own, 0))[np.append(0, np.cumsum(has_traded))]
        means = np.array([fit.mean for fit in fits])
        return Fit(
            fits, days, variances, np.where(self.has_traded, (self.returns - means) / np.sqrt(variances[:-1]), 0)
        )


@dataclass
class Fit:
    """`variances` forecast each day, and the one after the last. `shocks` are the returns in units of those."""

    stocks: list[Recursion]
    days: int
    variances: np.ndarray
    shocks: np.ndarray

    def growth(self, day: int, shocks: np.ndarray) -> np.ndarray:
        """From shocks (stocks, paths, horizon) that start with row `day`."""
        for stock, fit in enumerate(self.stocks):
            shocks[stock] = fit.filter(self.variances[day, [stock]], shocks[stock][None])[0]
        return np.exp(shocks.cumsum(2))


@dataclass
class Historical:
    """Each path is a stretch of the last 500 days."""

    market: Market

    def simulate(self, day: np.datetime64, horizon: int, paths: int, seed: int) -> np.ndarray:
        known = self.market.days_known(day)
        past = self.market.returns[max(known - HISTORICAL_DAYS - horizon + 1, self.market.first_row) : known]
        starts = np.arange(paths) * max(len(past) - horizon + 1, 1) // paths
        return np.exp(past.T[:, (starts[:, None] + np.arange(horizon)) % len(past)].cumsum(2))


@dataclass
class Filtered:
    """Barone-Adesi and others: whole days of past shocks are drawn, and scaled by each stock's GJR-GARCH."""

    market: Market

    def simulate(self, day: np.datetime64, horizon: int, paths: int, seed: int) -> np.ndarray:
        known = self.market.days_known(day)
        fit = self.market.fit_for(day)
        past = np.arange(max(known - FILTERED_DAYS, self.market.first_row), known)
        random = np.random.default_rng(seed)
        # Every past day is used equally often, which takes most sampling noise out of a one-day figure.
        rows = np.column_stack(
            [np.resize(random.permutation(past), paths)[random.permutation(paths)] for _ in range(horizon)]
        )
        return fit.growth(known, fit.shocks.T[:, rows])


def _pair_loss(parameters: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """Minus the Gaussian likelihood of pairs of shocks (days, pairs) under DCC(1,1)."""
    news, kept = parameters[0], parameters[1] * (1 - parameters[0])
    products = np.stack([first * first, second * second, first * second])
    usual = products.mean(1, keepdims=True)
    moments = usual + lfilter([0, news], [1, -kept], products - usual, axis=1)
    correlation = (moments[2] / np.sqrt(moments[0] * moments[1] + 1e-24)).clip(-0.9999, 0.9999)
    free = 1 - correlation**2
    return float(np.mean(np.log(free) + (products[0] + products[1] - 2 * correlation * products[2]) / free))


class DynamicCorrelation:
    """Engle's DCC(1,1) over GJR-GARCH, with multivariate Student-t shocks. Correlations stay fixed within a path.

    It is fitted by the composite likelihood of neighbouring pairs (Pakel and others), which suits many stocks.
    """

    def __init__(self, market: Market) -> None:
        self.market = market
        self._parameters: dict[int, tuple[float, float, float]] = {}

    def _fitted(self, fit: Fit) -> tuple[float, float, float]:
        if fit.days not in self._parameters:
            shocks = fit.shocks[max(fit.days - MAX_FIT_DAYS, self.market.first_row) : fit.days, : MOST_PAIRS + 1]
            news, persistence = 0.0, 0.0
            if shocks.shape[1] > 1:
                pairs = (shocks[:, :-1], shocks[:, 1:])
                news, persistence = optimize.minimize(
                    _pair_loss, [0.02, 0.97], pairs, bounds=[(0, 0.2), (0.5, 0.999)]
                ).x
            market_shocks = shocks.mean(1)
            freedom = np.clip(stats.t.fit(market_shocks, floc=market_shocks.mean())[0], 4, 30)
            self._parameters[fit.days] = (news, persistence * (1 - news), freedom)
        return self._parameters[fit.days]

    def simulate(self, day: np.datetime64, horizon: int, paths: int, seed: int) -> np.ndarray:
        known = self.market.days_known(day)
        fit = self.market.fit_for(day)
        news, kept, freedom = self._fitted(fit)
        shocks = fit.shocks[max(fit.days - MAX_FIT_DAYS, self.market.first_row) : known]
        # The recursion, unrolled, is a weighted sum of past products, so its root is the weighted shocks themselves.
        weights = news * kept ** np.arange(len(shocks))[::-1]
        fitted_days = len(shocks) - (known - fit.days)
        weights[:fitted_days] += (1 - weights.sum()) / fitted_days
        root = np.linalg.qr(shocks * np.sqrt(weights)[:, None], mode="r")
        root /= np.linalg.norm(root, axis=0) + 1e-12
        random = np.random.default_rng(seed)
        drawn = root.T @ random.standard_normal((len(root), paths * horizon))
        drawn *= np.sqrt((freedom - 2) / random.chisquare(freedom, paths * horizon))
        return fit.growth(known, drawn.reshape(-1, paths, horizon))


class Classical:
    """The three methods by name, as `sources`. They share their fits while they are given the same stocks."""

    def __init__(self) -> None:
        self._stocks: list[History] | None = None
        self._market: Market
        methods = {HISTORICAL: Historical, FILTERED: Filtered, DCC: DynamicCorrelation}
        self.sources: dict[str, PathSource] = {name: _Method(self, method) for name, method in methods.items()}

    def market_of(self, stocks: list[History]) -> Market:
        if stocks is not self._stocks:
            self._stocks = stocks
            self._market = Market(stocks)
        return self._market


@dataclass
class _Method:
    shared: Classical
    method: type

    def prepare(self, stocks: list[History], first: np.datetime64) -> Simulate:
        return self.method(self.shared.market_of(stocks)).simulate
