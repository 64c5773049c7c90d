"""Draws that keep the dependence between stocks, and leave each stock's own distribution as it is."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special, stats

from stockloom.errors import InputError
from stockloom.generator.history import History
from stockloom.generator.volatility import running_mean

DAYS = 500
MIN_SHARED_DAYS = 20
FREEDOM = 6  # of the Student-t copula, under which stocks crash together more often than under a Gaussian one


def _normal_scores(history: History) -> pd.Series:
    recent = history[-DAYS - 1 :]
    moves = np.diff(recent.close.astype(float)) / recent.close[:-1].clip(1e-30)
    shocks = moves / running_mean(np.abs(moves), 0.04).clip(1e-12)
    return pd.Series(special.ndtri(stats.rankdata(shocks) / (len(shocks) + 1)), recent.dates[1:])


def joint_uniforms(histories: list[History], shape: tuple[int, int], seed: int) -> Iterator[np.ndarray]:
    """For each stock, uniforms of `shape`, correlated as the stocks' last 500 scaled returns were.

    A draw is a random mix of past days, so no correlation matrix has to be formed or repaired.
    """
    scores = pd.concat([_normal_scores(history) for history in histories], axis=1, sort=True).iloc[-DAYS:]
    if scores.count().min() < MIN_SHARED_DAYS:
        raise InputError(f"Joint paths need at least {MIN_SHARED_DAYS} recent days of every stock.")
    past = scores.fillna(0).to_numpy()
    past = past / np.linalg.norm(past, axis=0).clip(1e-12)
    loadings = np.asarray(np.linalg.qr(past, mode="r"))  # the same correlations from no more rows than stocks
    random = np.random.default_rng(seed)
    mix = random.standard_normal((shape[0] * shape[1], len(loadings)), np.float32)
    spread = np.sqrt(FREEDOM / random.chisquare(FREEDOM, len(mix)))
    for loading in loadings.T.astype(np.float32):
        yield special.stdtr(FREEDOM, spread * (mix @ loading)).reshape(shape)
