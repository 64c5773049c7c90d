"""What each digit of a day stands for, as a range of probability under the classical base.

A day has five parts: its return, in 100 bins, and its opening gap, upper wick, lower wick and volume, in 10 each.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from stockloom.generator import volatility

RETURN, GAP, UPPER, LOWER, VOLUME = range(5)
PARTS = 5
RETURN_BINS = 100
SHAPE_BINS = 10
ABSENT = 10  # the digit of a part that a history lacks

# Bins are even on the normal scale, so that the tails, where risk lies, are finely resolved.
RETURN_EDGES = np.concatenate([[0], ndtr(np.linspace(-3.6, 3.6, RETURN_BINS - 1)), [1]])
_TWO_SIDED = [0, 0.005, 0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97, 0.995, 1]
_ONE_SIDED = [0, 0.1, 0.25, 0.4, 0.55, 0.7, 0.82, 0.91, 0.965, 0.992, 1]
SHAPE_EDGES = np.array([_TWO_SIDED, _ONE_SIDED, _ONE_SIDED, _TWO_SIDED])

# The same edges, in units of each part's scale: Student's t for those with a sign, and the exponential for wicks.
RETURN_CUTS = volatility.t_quantile(RETURN_EDGES[1:-1])
_T_CUTS = volatility.t_quantile(np.array(_TWO_SIDED[1:-1]))
_WICK_CUTS = -np.log1p(-np.array(_ONE_SIDED[1:-1]))
SHAPE_CUTS = np.array([_T_CUTS, _WICK_CUTS, _WICK_CUTS, _T_CUTS])

# The middle of each bin on the normal scale.
RETURN_SCORES = ndtri((RETURN_EDGES[1:] + RETURN_EDGES[:-1]) / 2)


def _bumps(scores: np.ndarray, middles: np.ndarray) -> np.ndarray:
    return np.exp(-np.square((scores - middles[:, None]) / 0.7) / 2)


def reading_basis() -> np.ndarray:
    """(functions, bins): smooth functions of a return, through which the model reads it."""
    return np.vstack([RETURN_SCORES / 2, np.abs(RETURN_SCORES) - 0.8, _bumps(RETURN_SCORES, np.linspace(-3.6, 3.6, 9))])


def writing_basis() -> np.ndarray:
    """(functions, bins): the shapes of which the head mixes its log chances. The first one widens the return.

    They are too smooth to form a spike, so no likelihood is won from prices that did not change. The last two skew the
    return without moving its mean: given the means to, a model learns by heart which way the market went on each date.
    """
    z = volatility.t_quantile(ndtr(RETURN_SCORES))
    mass = np.diff(RETURN_EDGES)
    sizes = np.abs(RETURN_SCORES)
    skews = np.vstack([np.tanh(RETURN_SCORES**3 / 8), np.tanh(2 * RETURN_SCORES)])
    shift = 5 * z / (4 + z * z)
    skews -= np.outer(skews @ (mass * z) / (shift @ (mass * z)), shift)
    even = _bumps(RETURN_SCORES, np.linspace(0, 3.6, 5)) + _bumps(-RETURN_SCORES, np.linspace(0, 3.6, 5))
    return np.vstack([shift * z - 1, sizes - 0.8, even, skews])
