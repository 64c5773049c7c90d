"""The classical forecasts that a generator has to beat. Each is a GJR-GARCH(1,1) with some parameters fixed."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats
from scipy.signal import lfilter

BASELINES = ("random walk", "EWMA", "GARCH-t", "GJR-GARCH-t")
MIN_FIT_DAYS = 250
MAX_FIT_DAYS = 2500
_GRID = np.linspace(-6, 6, 241)


@dataclass(frozen=True)
class Recursion:
    """variance' = omega + (alpha + gamma [fall]) shock² + beta variance, with Student-t or (inf) Gaussian shocks."""

    mean: float
    omega: float
    alpha: float
    gamma: float
    beta: float
    freedom: float
    first_variance: float

    def _push(self, shocks: np.ndarray) -> np.ndarray:
        return self.omega + (self.alpha + self.gamma * (shocks < 0)) * shocks**2

    def variances(self, returns: np.ndarray) -> np.ndarray:
        """The variance forecast for each day from the days before it."""
        later = lfilter(
            [1], [1, -self.beta], self._push(returns[:-1] - self.mean), zi=[self.beta * self.first_variance]
        )
        return np.append(self.first_variance, later[0]).clip(1e-10)

    @property
    def _unit(self) -> float:
        return float(np.sqrt(1 - 2 / self.freedom))

    def log_density(self, returns: np.ndarray, variances: np.ndarray) -> np.ndarray:
        return stats.t.logpdf(returns, self.freedom, self.mean, np.sqrt(variances) * self._unit)

    def cdf(self, returns: np.ndarray, variances: np.ndarray) -> np.ndarray:
        return stats.t.cdf(returns, self.freedom, self.mean, np.sqrt(variances) * self._unit)

    def simulate(self, variances: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """Log returns (starts, paths, days) from each start's first variance, in the order that `normals` gives."""
        shocks = np.interp(normals, _GRID, stats.t.ppf(special.ndtr(_GRID), self.freedom) * self._unit)
        return self.filter(variances, shocks)

    def filter(self, variances: np.ndarray, shocks: np.ndarray) -> np.ndarray:
        """The same from `shocks` of unit variance, which are overwritten."""
        variance = variances[:, None]
        for day in range(shocks.shape[2]):
            shocks[..., day] *= np.sqrt(variance)
            variance = self._push(shocks[..., day]) + self.beta * variance
        return shocks + self.mean


class RandomWalk(Recursion):
    """Gaussian steps with the variance of the last 250 days."""

    def variances(self, returns: np.ndarray) -> np.ndarray:
        trailing = pd.Series(returns**2).rolling(MIN_FIT_DAYS, min_periods=1).mean().to_numpy()
        return np.append(self.first_variance, trailing[:-1]).clip(1e-10)


def fit_baseline(name: str, returns: np.ndarray) -> Recursion:
    """Fit on the last ten years of `returns`. EWMA has the decay of RiskMetrics."""
    returns = returns[-MAX_FIT_DAYS:]
    variance = max(float(np.mean(returns[-MIN_FIT_DAYS:] ** 2)), 1e-10)
    if name == "random walk":
        return RandomWalk(0, 0, 0, 0, 1, np.inf, variance)
    if name == "EWMA":
        return Recursion(0, 0, 0.06, 0, 0.94, np.inf, variance)
    from arch import arch_model

    unit = max(float(returns.std()), 1e-5)  # the optimiser needs data near unit scale
    with warnings.catch_warnings(action="ignore"):
        model = arch_model(returns / unit, p=1, o=int(name == "GJR-GARCH-t"), q=1, dist="t", rescale=False)
        fitted = model.fit(disp="off", show_warning=False)
    found = fitted.params
    if fitted.convergence_flag or not np.isfinite(fitted.loglikelihood) or abs(found["mu"]) > 0.5:
        return Recursion(0, 0.02 * variance, 0.06, 0, 0.92, 5, variance)  # a failed fit must not flatter the generator
    weights = (found["alpha[1]"], found.get("gamma[1]", 0), found["beta[1]"])
    return Recursion(found["mu"] * unit, found["omega"] * unit**2, *weights, found["nu"], unit**2)
