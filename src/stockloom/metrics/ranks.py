"""Ranks within each row of a matrix."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def _ranks_in_order(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    ranks = np.full(values.shape, np.nan)
    known = np.empty(values.shape[1], np.int64)
    for row in range(len(values)):
        count = 0
        for place in order[row]:
            known[count] = place
            count += not np.isnan(values[row, place])
        start = 0
        for stop in range(1, count + 1):
            if stop == count or values[row, known[stop]] != values[row, known[start]]:
                for tied in range(start, stop):
                    ranks[row, known[tied]] = (start + stop + 1) / 2
                start = stop
    return ranks


def ascending_order(values: np.ndarray) -> np.ndarray:
    """NumPy's vectorised sort gives way to a slow one if it meets a NaN."""
    return np.argsort(np.where(np.isnan(values), np.inf, values), axis=1)


def average_ranks(values: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
    """Ranks from 1 within each row, with ties averaged. NaN stays NaN.

    The `ascending_order` of these values saves a sort, also if some of them have since become NaN.
    """
    values = np.ascontiguousarray(values, float)
    return _ranks_in_order(values, ascending_order(values) if order is None else order)
