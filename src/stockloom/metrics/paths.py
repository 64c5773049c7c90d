"""Scores of sampled paths against what happened, and the facts that real returns show."""

import numpy as np

QUANTILES = np.array([0.025, 0.05, 0.1, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.9, 0.95, 0.975])
DECILES = np.isin(QUANTILES, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])
INTERVALS = (0.5, 0.8, 0.95)


def sample_quantiles(samples: np.ndarray, levels: np.ndarray = QUANTILES) -> np.ndarray:
    """(..., paths) -> (..., levels), placed so that a further draw falls below each with just that probability."""
    return np.moveaxis(np.quantile(samples, levels, axis=-1, method="weibull"), 0, -1)


def pinball_loss(quantiles: np.ndarray, outcomes: np.ndarray, levels: np.ndarray = QUANTILES[DECILES]) -> np.ndarray:
    """Mean over `levels` of the quantile loss, for each outcome."""
    errors = outcomes[..., None] - quantiles
    return np.maximum(levels * errors, (levels - 1) * errors).mean(-1)


def crps(samples: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """E|X - y| - E|X - X'| / 2, estimated without bias from (..., paths) samples."""
    count = samples.shape[-1]
    spread = np.sort(samples, -1) @ (2 * np.arange(count) - count + 1) / (count * (count - 1))
    return np.abs(samples - outcomes[..., None]).mean(-1) - spread


def covered(quantiles: np.ndarray, outcomes: np.ndarray, interval: float) -> np.ndarray:
    """Whether each outcome lies in the central `interval`, from quantiles at `QUANTILES`."""
    low, high = (int(np.abs(QUANTILES - level).argmin()) for level in ((1 - interval) / 2, (1 + interval) / 2))
    return (quantiles[..., low] <= outcomes) & (outcomes <= quantiles[..., high])


def tail_risk(returns: np.ndarray, level: float) -> tuple[float, float]:
    """Value at risk and expected shortfall, as positive losses."""
    threshold = np.quantile(returns, 1 - level)
    return float(-threshold), float(-returns[returns <= threshold].mean())


def stylized_facts(returns: np.ndarray) -> dict[str, float]:
    """Of (stretches, days) returns, each in units of the volatility before its stretch."""

    def correlation(first: np.ndarray, second: np.ndarray) -> float:
        return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])

    sizes = np.abs(returns)
    return {
        "standard deviation": float(returns.std()),
        "share beyond 4 deviations": float((sizes > 4).mean()),
        "99.9% quantile of size": float(np.quantile(sizes, 0.999)),
        "clustering, 1 day": correlation(sizes[:, 1:], sizes[:, :-1]),
        "clustering, 5 days": correlation(sizes[:, 5:], sizes[:, :-5]),
        "leverage": correlation(sizes[:, 1:], returns[:, :-1]),
    }
