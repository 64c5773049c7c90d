"""Intervals that count the noise over time as well as the noise over seeds."""

from functools import lru_cache
from typing import TypedDict

import numpy as np
from scipy import stats

BLOCK_DAYS = 20
REPLICATES = 2000
LEVEL = 0.05


class Estimate(TypedDict):
    mean: float
    low: float
    high: float
    p_value: float


@lru_cache(maxsize=8)
def _day_weights(days: int, block: int) -> np.ndarray:
    """How often each day occurs in each replicate of a circular block bootstrap."""
    from arch.bootstrap import CircularBlockBootstrap

    bootstrap = CircularBlockBootstrap(block, np.arange(days), seed=0)
    return np.array([np.bincount(bootstrap.update_indices(), minlength=days) for _ in range(REPLICATES)], float)


def estimate_mean(
    daily: np.ndarray, comparisons: int = 1, weights: np.ndarray | None = None, block: int = BLOCK_DAYS
) -> Estimate:
    """The mean of (seeds, days) or (days,) values, with a 95% interval and a p-value against zero.

    Seeds and blocks of days are both resampled. The bootstrap's standard error is read against Student's t, with a
    degree of freedom for each block, and both are widened for the number of `comparisons` (Bonferroni).
    """
    daily = np.atleast_2d(daily)
    known = ~np.isnan(daily).any(0)
    daily = daily[:, known]
    weights = np.ones(known.sum()) if weights is None else weights[known]
    seeds, days = daily.shape
    mean = float(np.average(daily.mean(0), weights=weights)) if days else float("nan")
    blocks = days // block
    if blocks < 2:
        return Estimate(mean=mean, low=-np.inf, high=np.inf, p_value=1.0)
    day_weights = _day_weights(days, block) * weights
    seed_weights = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), REPLICATES) / seeds
    replicates = (day_weights @ daily.T * seed_weights).sum(1) / day_weights.sum(1)
    error = replicates.std() * np.sqrt(blocks / (blocks - 1))
    margin = error * stats.t.ppf(1 - LEVEL / comparisons / 2, blocks - 1)
    p_value = 2 * comparisons * stats.t.sf(abs(mean) / error, blocks - 1) if error else float(mean == 0)
    return Estimate(mean=mean, low=float(mean - margin), high=float(mean + margin), p_value=float(min(p_value, 1)))


def direction(estimate: Estimate) -> int:
    """1 or -1 where the interval lies wholly above or below zero, else 0."""
    return int(estimate["low"] > 0) - int(estimate["high"] < 0)
