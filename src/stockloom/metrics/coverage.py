"""Tests of forecasts of value at risk (VaR) and expected shortfall (ES). Both are positive losses."""

import numpy as np
from scipy import special, stats

REPLICATES = 2000
FEWEST_BREACHES = 3


def _log_likelihood(hits: float, trials: float, chance: float) -> float:
    return float(special.xlogy(hits, chance) + special.xlogy(trials - hits, 1 - chance))


def _best_log_likelihood(breaches: np.ndarray) -> float:
    return _log_likelihood(breaches.sum(), len(breaches), breaches.mean()) if len(breaches) else 0.0


def kupiec(breaches: np.ndarray, level: float) -> float:
    """The p-value that VaR is breached as often as its level says (Kupiec's likelihood ratio)."""
    ratio = _best_log_likelihood(breaches) - _log_likelihood(breaches.sum(), len(breaches), 1 - level)
    return float(stats.chi2.sf(2 * ratio, 1))


def christoffersen(breaches: np.ndarray) -> float:
    """The p-value that a breach makes the next one neither more nor less likely (Christoffersen's test)."""
    before, after = breaches[:-1], breaches[1:]
    ratio = _best_log_likelihood(after[before]) + _best_log_likelihood(after[~before]) - _best_log_likelihood(after)
    return float(stats.chi2.sf(2 * ratio, 1))


def traffic_light(breaches: np.ndarray, level: float) -> str:
    """The Basel Committee's zones: yellow from the 95% quantile of a right model's count, and red from its 99.99%."""
    chance = stats.binom.cdf(breaches.sum(), len(breaches), 1 - level)
    return "green" if chance < 0.95 or not breaches.any() else "yellow" if chance < 0.9999 else "red"


def shortfall_test(returns: np.ndarray, var: np.ndarray, es: np.ndarray) -> float:
    """The p-value that the losses beyond VaR are on average no larger than ES (McNeil and Frey's bootstrap).

    NaN where there are too few of them.
    """
    excess = ((-returns - es) / es)[-returns > var]
    if len(excess) < FEWEST_BREACHES:
        return float("nan")
    samples = np.random.default_rng(0).choice(excess - excess.mean(), (REPLICATES, len(excess)))
    statistics = samples.mean(1) / (samples.std(1) + 1e-12)
    return float(np.mean(statistics >= excess.mean() / (excess.std() + 1e-12)))


def fissler_ziegel(returns: np.ndarray, var: np.ndarray, es: np.ndarray, level: float) -> np.ndarray:
    """The loss FZ0 of Patton, Ziegel and Chen, which the true VaR and ES minimise. Its differences have no unit."""
    es = es.clip(1e-12)
    return (-returns - var).clip(0) / ((1 - level) * es) + var / es + np.log(es) - 1
