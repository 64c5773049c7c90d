"""Daily correlations between scores and returns. Inputs are (days, stocks), with NaN where either is missing."""

import numpy as np
import pandas as pd
from numba import njit

from stockloom.metrics.ranks import average_ranks

TOP_WEIGHT_DECAY = 0.99


def _paired(scores: np.ndarray, returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    missing = np.isnan(scores) | np.isnan(returns)
    return np.where(missing, np.nan, scores), np.where(missing, np.nan, returns)


@njit(cache=True, nogil=True, error_model="numpy")
def _correlation(x: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Pearson's correlation of each row, over the places where both are known."""
    correlations = np.empty(len(x))
    for row in range(len(x)):
        total = sum_x = sum_y = sum_xx = sum_yy = sum_xy = 0.0
        first_x = first_y = np.nan
        for place in range(x.shape[1]):
            if np.isnan(x[row, place]) or np.isnan(y[row, place]):
                continue
            if np.isnan(first_x):  # taking one value out first makes a constant row exactly zero
                first_x = x[row, place]
                first_y = y[row, place]
            weight = 1.0 if weights is None else weights[row, place]
            own_x = x[row, place] - first_x
            own_y = y[row, place] - first_y
            total += weight
            sum_x += weight * own_x
            sum_y += weight * own_y
            sum_xx += weight * own_x * own_x
            sum_yy += weight * own_y * own_y
            sum_xy += weight * own_x * own_y
        spreads = (total * sum_xx - sum_x * sum_x) * (total * sum_yy - sum_y * sum_y)
        correlations[row] = (total * sum_xy - sum_x * sum_y) / np.sqrt(spreads)
    return correlations


def daily_ic(scores: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Pearson's correlation on each day."""
    return _correlation(np.asarray(scores), np.asarray(returns))


def daily_rank_ic(scores: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Spearman's correlation on each day, with ties averaged."""
    scores, returns = _paired(scores, returns)
    return _correlation(average_ranks(scores), average_ranks(returns))


def daily_weighted_ic(scores: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Pearson's correlation with weight 0.99^i on the i-th best score (DiffsFormer, equation 5)."""
    scores, returns = _paired(scores, returns)
    return _correlation(scores, returns, TOP_WEIGHT_DECAY ** (average_ranks(-scores) - 1))


def icir(daily: np.ndarray) -> float:
    """Mean over standard deviation of a daily correlation, not annualised."""
    return float(pd.Series(daily).mean() / pd.Series(daily).std())


def as_matrices(days: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
    """Pack long columns as (days, stocks), one row for each distinct day, padded with NaN."""
    _, day, counts = np.unique(days, return_inverse=True, return_counts=True)
    place = np.empty(len(day), int)
    place[np.argsort(day, kind="stable")] = np.arange(len(day)) - np.repeat(np.cumsum(counts) - counts, counts)
    matrices = [np.full((len(counts), counts.max()), np.nan) for _ in columns]
    for matrix, column in zip(matrices, columns, strict=True):
        matrix[day, place] = column
    return matrices
