"""Ranks within each row of a matrix."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def _ranks_in_order(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    ranks = np.full(values.shape, np.nan)
    for row in range(len(values)):
        known = order[row][~np.isnan(values[row][order[row]])]
        ascending = values[row][known]
        start = 0
        for stop in range(1, len(known) + 1):
            if stop == len(known) or ascending[stop] != ascending[start]:
                for tied in range(start, stop):
                    ranks[row, known[tied]] = (start + stop + 1) / 2
                start = stop
    return ranks


def average_ranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 1 within each row, with ties averaged. NaN stays NaN."""
    values = np.ascontiguousarray(values, float)
    # NumPy's vectorised sort gives way to a slow one if it meets a NaN.
    return _ranks_in_order(values, np.argsort(np.where(np.isnan(values), np.inf, values), axis=1))
