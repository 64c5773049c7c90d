"""Daily correlations between scores and returns. Inputs are (days, stocks), with NaN where either is missing."""

import numpy as np
import pandas as pd

TOP_WEIGHT_DECAY = 0.99


def _paired(scores: np.ndarray, returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    missing = np.isnan(scores) | np.isnan(returns)
    return np.where(missing, np.nan, scores), np.where(missing, np.nan, returns)


def _ranks(values: np.ndarray) -> np.ndarray:
    return pd.DataFrame(values).rank(axis=1).to_numpy()


def _correlation(x: np.ndarray, y: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    weights = np.where(np.isnan(x), 0.0, weights)
    with np.errstate(all="ignore"):
        weights /= weights.sum(1, keepdims=True)
        # Taking the largest value out first makes a constant row exactly zero.
        x, y = (np.nan_to_num(values - np.fmax.reduce(values, 1, keepdims=True)) for values in (x, y))
        x, y = (values - (weights * values).sum(1, keepdims=True) for values in (x, y))
        return (weights * x * y).sum(1) / np.sqrt((weights * x * x).sum(1) * (weights * y * y).sum(1))


def daily_ic(scores: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Pearson's correlation on each day."""
    return _correlation(*_paired(scores, returns))


def daily_rank_ic(scores: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Spearman's correlation on each day, with ties averaged."""
    scores, returns = _paired(scores, returns)
    return _correlation(_ranks(scores), _ranks(returns))


def daily_weighted_ic(scores: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Pearson's correlation with weight 0.99^i on the i-th best score (DiffsFormer, equation 5)."""
    scores, returns = _paired(scores, returns)
    return _correlation(scores, returns, TOP_WEIGHT_DECAY ** (_ranks(-scores) - 1))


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
