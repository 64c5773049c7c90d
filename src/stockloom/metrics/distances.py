"""How far two sets of rows (samples, factors) lie apart."""

import numpy as np
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy

BINS = np.linspace(-3.25, 3.25, 27)


def wasserstein(first: np.ndarray, second: np.ndarray) -> float:
    """The 2-Wasserstein distance between Gaussians fitted to each set, which sees correlations too."""
    own = np.atleast_2d(np.cov(first.T))
    other = np.atleast_2d(np.cov(second.T))
    values, vectors = np.linalg.eigh(own)
    root = vectors * np.sqrt(values.clip(min=0))
    overlap = np.sqrt(np.linalg.eigvalsh(root.T @ other @ root).clip(min=0)).sum()
    shift = np.square(first.mean(0) - second.mean(0)).sum()
    return float(np.sqrt(max(shift + np.trace(own) + np.trace(other) - 2 * overlap, 0)))


def _histograms(rows: np.ndarray) -> np.ndarray:
    return np.array([np.histogram(column.clip(BINS[0], BINS[-1]), BINS)[0] + 0.5 for column in rows.T])


def distances(real: np.ndarray, other: np.ndarray) -> dict[str, float]:
    """Wasserstein as above; KL and JS divergences of each factor's histogram, in nats, averaged over factors."""
    own = _histograms(real)
    theirs = _histograms(other)
    return {
        "wasserstein": wasserstein(real, other),
        "kl": float(entropy(own, theirs, axis=1).mean()),
        "js": float(np.square(jensenshannon(own, theirs, axis=1)).mean()),
    }


def column_correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first = first - first.mean(0)
    second = second - second.mean(0)
    return (first * second).sum(0) / np.sqrt(np.square(first).sum(0) * np.square(second).sum(0)).clip(min=1e-12)
