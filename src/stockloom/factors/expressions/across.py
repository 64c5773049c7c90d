"""Operators over the stocks of one day, or of one sector on one day. Arrays have a value for each row of the bars."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from stockloom.metrics.ranks import ascending_order


@dataclass
class Peers:
    """Each row's `day` and `stock`, and each stock's `group`. The rows of one group and day are compared."""

    day: np.ndarray
    stock: np.ndarray
    group: np.ndarray

    def __post_init__(self) -> None:
        self.groups = int(self.group.max()) + 1
        self.cell = self.day.astype(np.int64) * self.groups + self.group[self.stock]
        self.shape = (int(self.day.max()) + 1, len(self.group))


@njit(cache=True, nogil=True, error_model="numpy")
def _cell_means(values: np.ndarray, cell: np.ndarray, cells: int) -> np.ndarray:
    totals = np.zeros((cells, 2))
    for row in range(len(values)):
        if abs(values[row]) < np.inf:
            totals[cell[row], 0] += values[row]
            totals[cell[row], 1] += 1
    return (totals[:, 0] / totals[:, 1])[cell]


def mean(peers: Peers, values: np.ndarray) -> np.ndarray:
    return _cell_means(values, peers.cell, peers.shape[0] * peers.groups)


def z_score(peers: Peers, values: np.ndarray) -> np.ndarray:
    """Over the standard deviation with divisor n; 0 where all values are equal."""
    centres = mean(peers, values)
    centred = values - centres
    spread = np.sqrt(mean(peers, np.square(centred)))
    return centred / np.where(spread > 1e-12 * np.abs(centres), spread, np.inf)


def residual(peers: Peers, values: np.ndarray, *causes: np.ndarray) -> np.ndarray:
    """What a regression on a constant and on `causes` leaves, found by taking them out one after another."""
    missing = sum(0.0 * own for own in (values, *causes))  # NaN where any is not finite
    columns = [own + missing for own in (*causes, values)]
    columns = [own - mean(peers, own) for own in columns]
    sizes = [mean(peers, np.square(own)) for own in columns[:-1]]
    for size in sizes:
        cause = columns.pop(0)
        left = mean(peers, np.square(cause))
        left[left <= 1e-10 * size] = np.inf  # the earlier causes already explain this one
        columns = [own - cause * mean(peers, own * cause) / left for own in columns]
    return columns[0]


@njit(cache=True, nogil=True, error_model="numpy")
def _rank_in_groups(table: np.ndarray, order: np.ndarray, group: np.ndarray, groups: int) -> None:
    """Replace each day's values by their ranks, over the number in their group."""
    below = np.empty(table.shape[1])
    for day in range(len(table)):
        known = order[day][np.isfinite(table[day][order[day]])]
        counts = np.zeros(groups)
        start = 0
        while start < len(known):
            stop = start
            while stop < len(known) and table[day, known[stop]] == table[day, known[start]]:
                below[stop] = counts[group[known[stop]]]
                stop += 1
            for place in range(start, stop):
                counts[group[known[place]]] += 1
            for place in range(start, stop):
                below[place] = (below[place] + 1 + counts[group[known[place]]]) / 2
            start = stop
        table[day] = np.nan
        for place, stock in enumerate(known):
            table[day, stock] = below[place] / counts[group[stock]]


def rank(peers: Peers, values: np.ndarray) -> np.ndarray:
    """From 1 / n for the lowest to 1 for the highest, with ties averaged."""
    table = np.full(peers.shape, np.nan, np.float32)
    table[peers.day, peers.stock] = values
    _rank_in_groups(table, ascending_order(table), peers.group, peers.groups)
    return table[peers.day, peers.stock]
