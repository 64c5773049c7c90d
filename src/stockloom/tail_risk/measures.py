"""Value at risk and expected shortfall of sampled profits, with their sampling errors and each position's part."""

from dataclasses import dataclass

import numpy as np

from stockloom.errors import InputError, require_range
from stockloom.metrics.paths import tail_risk

FEWEST_TAIL_PATHS = 20


def require_tail(level: float, paths: int) -> None:
    require_range("`--level`", level, 0.5, 0.9999)
    if paths < (needed := round(FEWEST_TAIL_PATHS / (1 - level))):
        raise InputError(
            f"A level of {level:g} needs {FEWEST_TAIL_PATHS} paths beyond it. Pass `--paths {needed}` or more."
        )


@dataclass
class TailRisk:
    """Losses, so positive where money is lost. An error is the standard error from drawing finitely many paths."""

    var: float
    es: float
    var_error: float
    es_error: float

    @classmethod
    def of(cls, profits: np.ndarray, level: float) -> "TailRisk":
        var, es = tail_risk(profits, level)
        tail = 1 - level
        spread = np.sqrt(level * tail / len(profits))  # of the share of paths beyond the true quantile
        low, high = np.quantile(profits, [max(tail - spread, 0), tail + spread])
        es_error = (-profits - var).clip(0).std() / tail / np.sqrt(len(profits))
        return cls(var, es, float(high - low) / 2, float(es_error))


def contributions(profits: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Each position's part of the value at risk and of the expected shortfall, from (positions, paths). They add up.

    That is its mean loss on the paths near the value at risk, and on those beyond it.
    """
    total = profits.sum(0)
    var, _ = tail_risk(total, level)
    nearest = np.argsort(np.abs(total + var))[: max(int(len(total) * (1 - level)), 1)]
    near_var = -profits[:, nearest].mean(1)
    sizes = np.abs(near_var)
    return near_var + (var - near_var.sum()) * sizes / max(sizes.sum(), 1e-300), -profits[:, total <= -var].mean(1)
