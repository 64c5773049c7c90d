"""The classical base, day by day: its running means, and the digits that they give a bar.

Real histories and generated paths both go through `write_day`, so the model reads them alike.
A *day* is its log return, gap, two wicks and log volume. A *state* is one row of the running means.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from stockloom.generator.daily.bins import ABSENT, GAP, LOWER, PARTS, RETURN, RETURN_CUTS, SHAPE_CUTS, UPPER, VOLUME
from stockloom.generator.encodings import CLOSES, WHOLE_BARS
from stockloom.generator.volatility import SCALE_LIMITS

# The slowest rates hardly move within years. They are what volatility and volume return to.
RATES = np.array([0.5, 0.15, 0.04, 0.008, 0.001])
VOLUME_RATES = np.array([0.4, 0.05, 0.001])
SIZES = 4  # of the return, of a fall, of the range and of the gap
COUNT, SCALE, USUAL_VOLUME, MEANS = range(4)
VOLUME_MEANS = MEANS + SIZES * len(RATES)
USUAL_MOVE = MEANS + len(RATES) - 1
RECENT_VOLUME = VOLUME_MEANS + 1
STATE_SIZE = VOLUME_MEANS + len(VOLUME_RATES)
GAP_SHARE = 0.3  # of the day's return that comes overnight
GAP_SCALE = 0.35
WICK_SCALE = 0.6
VOLUME_SCALE = 0.3
TYPICAL_MOVE = 0.015
LEVELS = 3


class Weights(NamedTuple):
    """How the running means blend into the next day's scale, from closes alone or from bars, and into its volume."""

    closes: np.ndarray
    bars: np.ndarray
    volume: np.ndarray


@njit(cache=True, nogil=True, inline="always")
def bin_of(cuts: np.ndarray, value: float) -> int:
    return int(np.searchsorted(cuts, value, side="right"))


@njit(cache=True, nogil=True, inline="always")
def _shape_digit(part: int, value: float) -> int:
    digit = 0
    for cut in range(SHAPE_CUTS.shape[1]):
        digit += value >= SHAPE_CUTS[part - 1, cut]
    return digit


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _advance(state: np.ndarray, day: np.ndarray, width: int, weights: Weights) -> None:
    state[COUNT] += 1
    least_rate = 1 / state[COUNT]  # a young mean is the plain mean of its days
    day_range = abs(day[RETURN] - day[GAP]) + day[UPPER] + day[LOWER]
    sizes = (abs(day[RETURN]), max(-day[RETURN], 0.0), day_range, abs(day[GAP]))
    scale = 0.0
    for size in range(2 if width == CLOSES else SIZES):
        for rate in range(len(RATES)):
            mean = size * len(RATES) + rate
            state[MEANS + mean] += max(RATES[rate], least_rate) * (sizes[size] - state[MEANS + mean])
            scale += state[MEANS + mean] * (weights.closes[mean] if width == CLOSES else weights.bars[mean])
    state[SCALE] = min(max(scale, SCALE_LIMITS[0]), SCALE_LIMITS[1])
    state[USUAL_VOLUME] = 0.0
    for rate in range(len(VOLUME_RATES)):
        state[VOLUME_MEANS + rate] += max(VOLUME_RATES[rate], least_rate) * (day[VOLUME] - state[VOLUME_MEANS + rate])
        state[USUAL_VOLUME] += weights.volume[rate] * state[VOLUME_MEANS + rate]


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def write_day(
    state: np.ndarray, day: np.ndarray, width: int, weights: Weights, digits: np.ndarray, levels: np.ndarray
) -> None:
    """Fill in the day's `digits`, move `state` past it, and fill in the `levels` that scaled digits cannot show."""
    scale = max(state[SCALE], SCALE_LIMITS[0])
    digits[RETURN] = bin_of(RETURN_CUTS, day[RETURN] / scale)
    for part in range(GAP, PARTS):
        digits[part] = ABSENT
    if width > CLOSES:
        digits[GAP] = _shape_digit(GAP, (day[GAP] - GAP_SHARE * day[RETURN]) / (GAP_SCALE * scale))
        digits[UPPER] = _shape_digit(UPPER, day[UPPER] / (WICK_SCALE * scale))
        digits[LOWER] = _shape_digit(LOWER, day[LOWER] / (WICK_SCALE * scale))
    if width == WHOLE_BARS:
        digits[VOLUME] = _shape_digit(VOLUME, (day[VOLUME] - state[USUAL_VOLUME]) / VOLUME_SCALE)
    _advance(state, day, width, weights)
    usual_move = state[USUAL_MOVE] + SCALE_LIMITS[0]
    levels[0] = min(max(np.log(usual_move / TYPICAL_MOVE), -1.5), 1.5)
    levels[1] = min(max(np.log(state[SCALE] / usual_move), -1.5), 1.5)
    levels[2] = min(max(state[USUAL_VOLUME] - state[STATE_SIZE - 1], -2.0), 2.0)


@njit(cache=True, nogil=True)
def write_days(days: np.ndarray, width: int, weights: Weights) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The digits of each of (days, parts), and the levels and the state after it."""
    digits = np.empty((len(days), PARTS), np.uint8)
    levels = np.empty((len(days), LEVELS), np.float32)
    states = np.empty((len(days), STATE_SIZE))
    state = np.zeros(STATE_SIZE)
    for row in range(len(days)):
        write_day(state, days[row], width, weights, digits[row], levels[row])
        states[row] = state
    return digits, levels, states
