"""Ranks within each row of a matrix."""

import numpy as np
from numba import njit

from stockloom.threads import thread_map

VALUES_AT_ONCE = 50_000  # so many stay in the cache from their sort to their ranks


@njit(cache=True, nogil=True)
def _ranks_in_order(values: np.ndarray, order: np.ndarray, ranks: np.ndarray) -> None:
    ranks[:] = np.nan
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


def ascending_order(values: np.ndarray) -> np.ndarray:
    """NumPy's vectorised sort gives way to a slow one if it meets a NaN."""
    return np.argsort(np.where(np.isnan(values), np.inf, values), axis=1)


def average_ranks(values: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
    """Ranks from 1 within each row, with ties averaged. NaN stays NaN.

    The `ascending_order` of these values saves a sort, also if some of them have since become NaN.
    """
    values = np.ascontiguousarray(values, float)
    ranks = np.empty(values.shape)

    def rank_rows(rows: slice) -> None:
        _ranks_in_order(values[rows], ascending_order(values[rows]) if order is None else order[rows], ranks[rows])

    if values.size <= 2 * VALUES_AT_ONCE:  # too few to start threads for
        rank_rows(slice(None))
    else:
        step = max(VALUES_AT_ONCE // values.shape[1], 1)
        thread_map(rank_rows, [slice(first, first + step) for first in range(0, len(values), step)])
    return ranks
