"""The classical model under the generator: a Student-t return whose scale is a blend of running means."""

import numpy as np
from scipy.optimize import minimize
from scipy.signal import lfilter

RATES = np.array([0.5, 0.15, 0.04, 0.008])
SCALE_LIMITS = (1e-5, 0.25)


def t_cdf(z: np.ndarray) -> np.ndarray:
    """Student's t with 4 degrees of freedom, whose distribution and its inverse have closed forms."""
    q = z / np.sqrt(4 + z * z)
    return 0.5 + 0.75 * q * (1 - q * q / 3)


def t_quantile(u: np.ndarray) -> np.ndarray:
    root = np.sqrt(4 * u * (1 - u)).clip(1e-8, 1)
    return np.sign(u - 0.5) * 2 * np.sqrt((np.cos(np.arccos(root) / 3) / root - 1).clip(min=0))


def t_log_density(z: np.ndarray) -> np.ndarray:
    return np.log(3 / 8) - 2.5 * np.log1p(z * z / 4)


def day_sizes(returns: np.ndarray, shape: np.ndarray | None) -> np.ndarray:
    """What a day says of volatility: (..., 2) from closes, or (..., 4) with its gap and wicks in `shape`."""
    sizes = [np.abs(returns), np.maximum(-returns, 0)]
    if shape is not None:
        gap = shape[..., 0]
        upper = shape[..., 1]
        lower = shape[..., 2]
        sizes += [np.abs(returns - gap) + upper + lower, np.abs(gap)]
    return np.stack(sizes, -1)


def running_mean(values: np.ndarray, rate: float) -> np.ndarray:
    """Exponential means along the first axis, each of the days so far and of nothing before them."""
    weight = 1 - (1 - rate) ** np.arange(1, len(values) + 1)
    return (lfilter([rate], [1, rate - 1], values, axis=0).T / weight).T


def running_sizes(sizes: np.ndarray) -> np.ndarray:
    """(days, sizes) -> (days, sizes, rates), each after its day."""
    return np.stack([running_mean(sizes, rate) for rate in RATES], -1)


def advance_sizes(means: np.ndarray, sizes: np.ndarray, days_seen: np.ndarray) -> np.ndarray:
    """One more step of `running_sizes`, where this is day number `days_seen`."""
    return means + RATES / (1 - (1 - RATES) ** days_seen[..., None, None]) * (sizes[..., None] - means)


def blend(means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.einsum("...sr,sr->...", means, weights).clip(*SCALE_LIMITS)


def fit_weights(means: np.ndarray, next_returns: np.ndarray) -> np.ndarray:
    """The non-negative blend of (days, sizes, rates) under which the next returns are likeliest."""
    features = means.reshape(len(means), -1)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scale = features @ weights + SCALE_LIMITS[0]
        z = next_returns / scale
        slope = (1 - 5 * z * z / (4 + z * z)) / scale
        return float(np.mean(np.log(scale) - t_log_density(z))), slope @ features / len(z)

    start = np.full(features.shape[1], 1 / features.shape[1])
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(0, 2)] * len(start)).x.reshape(means.shape[1:])
