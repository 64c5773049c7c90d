"""How stocks move together, as a copula that leaves each one's own distribution as the model gives it.

A stock's shock is its loading times a market factor, plus a rest that is correlated as in the last two years. A day is
of one kind for all stocks, such as a crash. The factor's variance follows its falls, so correlations rise after one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtri

from stockloom.errors import InputError
from stockloom.generator import volatility
from stockloom.generator.daily.bins import GAP, PARTS
from stockloom.generator.daily.inputs import Stock

DAYS = 500
HALF_LIFE = 150
FEWEST_SHARED_DAYS = 10
LARGEST_LOADING = 0.995
# These were fitted to US and Chinese stocks until 2012, but for the crash, of which so few years hold too few.
# How much the gap, the wicks and the volume load on common factors of their own, over the return's loading.
SHARED_SHAPES = (1.0, 0.63, 0.63, 0.55)
# The kinds of day: a rally, a quiet day, a mixed one, a sell-off and a crash. How often each comes, the factor's mean
# and spread on it, and the spread of the rest.
CHANCES = np.array([0.204, 0.491, 0.212, 0.089, 0.004], np.float32)
MEANS = np.array([0.81, 0.225, -0.55, -1.65, -3.0], np.float32)
SPREADS = np.array([0.78, 0.64, 0.82, 0.67, 1.2], np.float32)
REST_SPREADS = np.array([0.673, 0.984, 1.303, 0.881, 0.75], np.float32)
# The factor's variance, over its usual one, takes so much of a fall's square, and keeps so much of itself.
FROM_FALL = 0.04
KEPT = 0.96


def next_variance(variance: np.ndarray, factor: np.ndarray) -> np.ndarray:
    return 1 - FROM_FALL / 2 - KEPT + FROM_FALL * np.square(np.minimum(factor, 0)) + KEPT * variance


class SharedDays:
    """The stocks' latest days on one calendar: (days, stocks), with NaN where a stock has no bar."""

    def __init__(self, stocks: Sequence[Stock]) -> None:
        recent = [stock.days[-DAYS:] for stock in stocks]
        dates = np.unique(np.concatenate([days.dates for days in recent]))[-DAYS:]
        self.returns = np.full((len(dates), len(stocks)), np.nan)
        self.scales = np.ones(self.returns.shape)
        for column, days in enumerate(recent):
            days = days[int(np.searchsorted(days.dates, dates[0])) :]
            if len(days) < FEWEST_SHARED_DAYS:
                raise InputError(f"{stocks[column].history.symbol} shares too few recent days with the other stocks.")
            slots = np.searchsorted(dates, days.dates)
            self.returns[slots, column] = days.returns
            self.scales[slots, column] = days.scales
        self.weights = 0.5 ** (np.arange(len(dates))[::-1] / HALF_LIFE)
        self.weights /= self.weights.sum()


def _leading_factor(scaled: np.ndarray) -> np.ndarray:
    """The unit vector over days that explains most of the columns, signed so that most stocks rise with it."""
    factor = scaled.sum(1) + 1e-3 * scaled[:, 0]
    for _ in range(12):
        factor = scaled @ (factor @ scaled)
        factor /= np.linalg.norm(factor) + 1e-300
    return factor if (factor @ scaled).sum() >= 0 else -factor


@dataclass
class Dependence:
    """`loadings` on the factor, and the (stocks, sources) mix of the rest, give each stock a variance of 1."""

    loadings: np.ndarray
    rest: np.ndarray
    variance: float

    @classmethod
    def of(cls, shared: SharedDays) -> "Dependence":
        root = np.sqrt(shared.weights)[:, None]
        is_known = ~np.isnan(shared.returns)
        scores = root * ndtri(volatility.t_cdf(np.nan_to_num(shared.returns / shared.scales)).clip(1e-6, 1 - 1e-6))
        scores /= np.sqrt(np.square(scores).sum(0) / (shared.weights @ is_known)) + 1e-12
        if not is_known.all():  # a zero in a gap would thin a stock's correlations, so gaps are drawn from its loading
            factor = _leading_factor(scores)
            loadings = (factor @ scores / (np.square(factor) @ is_known + 1e-12)).clip(-1, 1)
            noise = root * np.random.default_rng(0).standard_normal(scores.shape) * np.sqrt(1 - loadings**2)
            scores = np.where(is_known, scores, np.outer(factor, loadings) + noise)
        scores /= np.linalg.norm(scores, axis=0) + 1e-12
        factor = _leading_factor(scores)
        loadings = factor @ scores
        rest = np.asarray(np.linalg.qr(scores - np.outer(factor, loadings), mode="r")).T  # no more sources than stocks
        pushes = next_variance(np.zeros(()), factor / root[:, 0])
        variance = KEPT ** len(pushes) + KEPT ** np.arange(len(pushes))[::-1] @ pushes  # the recursion from 1, unrolled
        return cls(loadings.astype(np.float32), np.ascontiguousarray(rest, np.float32), float(variance))


class JointChance:
    """The uniforms of a block of paths of all the stocks."""

    def __init__(self, dependence: Dependence, paths: int, random: np.random.Generator, has_shapes: bool) -> None:
        self.dependence = dependence
        self.random = random
        self.has_shapes = has_shapes
        self.variances = np.full(paths, dependence.variance, np.float32)

    def _normals(self, *shape: int) -> np.ndarray:
        return self.random.standard_normal((*shape, len(self.variances)), np.float32)

    def _return_uniforms(self) -> np.ndarray:
        loadings = self.dependence.loadings[:, None]
        kinds = np.searchsorted(np.cumsum(CHANCES)[:-1], self.random.random(len(self.variances)))
        exposure = loadings * np.sqrt(self.variances)
        rest = _product(self.dependence.rest, self._normals(self.dependence.rest.shape[1]))
        shocks = exposure * (MEANS[kinds] + SPREADS[kinds] * self._normals()) + REST_SPREADS[kinds] * rest
        rest_variance = (1 - loadings**2).clip(0)
        uniforms = np.zeros_like(shocks)
        for chance, mean, spread, rest_spread in zip(CHANCES, MEANS, SPREADS, REST_SPREADS, strict=True):
            deviation = np.sqrt(np.square(exposure * spread) + rest_spread**2 * rest_variance)
            uniforms += chance * _normal_cdf((shocks - exposure * mean) / deviation)
        # The factor as `Dependence.of` would measure it from these shocks.
        factor = (loadings * shocks / np.sqrt(np.square(exposure) + rest_variance)).sum(0) / np.square(loadings).sum()
        self.variances = next_variance(self.variances, factor).astype(np.float32)
        return uniforms

    def uniforms(self) -> np.ndarray:
        stocks = len(self.dependence.loadings)
        uniforms = np.empty((2 * PARTS, stocks, len(self.variances)), np.float32)
        uniforms[0] = self._return_uniforms()
        if not self.has_shapes:
            uniforms[1:] = self.random.random(uniforms.shape[1:], np.float32)
            return uniforms
        for part, share in enumerate(SHARED_SHAPES, GAP):
            loadings = share * (self.dependence.loadings if part == GAP else np.abs(self.dependence.loadings))
            loadings = loadings.clip(-LARGEST_LOADING, LARGEST_LOADING)[:, None]
            uniforms[part] = _normal_cdf(loadings * self._normals() + np.sqrt(1 - loadings**2) * self._normals(stocks))
        self.random.random(dtype=np.float32, out=uniforms[PARTS:])
        return uniforms


def _product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between the model's steps, NumPy's own threads would fight torch's for the cores."""
    return (torch.from_numpy(first) @ torch.from_numpy(second)).numpy()


def _normal_cdf(values: np.ndarray) -> np.ndarray:
    """torch's is vectorised, and SciPy's is not."""
    return torch.special.ndtr(torch.from_numpy(values)).numpy()
