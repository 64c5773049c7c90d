"""The market's state: running means of what all the stocks did on each date.

There are only a few thousand dates to learn from, so the state enters the model through one linear term.
"""

from collections.abc import Sequence

import numpy as np
from scipy.signal import lfilter

from stockloom.generator.daily.bins import RETURN, RETURN_SCORES
from stockloom.generator.daily.encoding import Days

FEWEST_STOCKS = 10
RATES = np.array([1.0, 0.3, 0.08])
USUAL = np.array([0.0, 0.8, 0.45])
MARKET_FEATURES = len(RATES) * len(USUAL)


def stock_measures(digits: np.ndarray) -> np.ndarray:
    """(..., parts) -> (2, ...): the return and its size, on the normal scale. Closes alone give the same as bars."""
    move = RETURN_SCORES[digits[..., RETURN]]
    return np.stack([move, np.abs(move)])


def _surprises(means: np.ndarray) -> np.ndarray:
    """(2, ...) means over stocks -> (..., 3), with the size of the market's own move."""
    return np.moveaxis(np.concatenate([means, np.abs(means[:1])]), 0, -1) - USUAL


def advance(states: np.ndarray, digits: np.ndarray) -> np.ndarray:
    """Each path's state, (paths, features), after a day of (stocks, paths, parts)."""
    states = states.reshape(len(states), len(RATES), -1)
    surprises = _surprises(stock_measures(digits).mean(1))[:, None]
    return (states + RATES[:, None] * (surprises - states)).reshape(len(states), -1)


class MarketStates:
    """The state after each of `dates`. A date with too few stocks adds nothing, and `is_known` is False on it."""

    def __init__(self, stocks: Sequence[Days]) -> None:
        self.dates = np.unique(np.concatenate([days.dates for days in stocks]))
        totals = np.zeros((2, len(self.dates)))
        counts = np.zeros(len(self.dates))
        for days in stocks:
            slots = self.slots(days.dates)
            totals[:, slots] += stock_measures(days.digits)
            counts[slots] += 1
        self.is_known = counts >= FEWEST_STOCKS
        surprises = _surprises(totals / counts) * self.is_known[:, None]
        self.states = np.hstack([lfilter([rate], [1, rate - 1], surprises, axis=0) for rate in RATES]).astype("f4")

    def slots(self, dates: np.ndarray) -> np.ndarray:
        """The latest of its own dates on or before each."""
        return np.searchsorted(self.dates, dates, "right") - 1
