"""A history as the default generator reads it."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.optimize import nnls

from stockloom.generator import volatility
from stockloom.generator.daily import base
from stockloom.generator.daily.bins import GAP, PARTS, RETURN, VOLUME
from stockloom.generator.encodings import CLOSES, WARM_UP, WHOLE_BARS, DigitDays, Encoded, bar_shape, log_volume
from stockloom.generator.history import History
from stockloom.generator.text import COMMA

LEAST_ANCHOR = 0.12  # the slowest mean's least share in a forecast of the volume


@dataclass
class Days:
    """A history's days after the warm-up. `scales` were forecast before each, and `levels` and `states` follow it."""

    dates: np.ndarray
    digits: np.ndarray
    levels: np.ndarray
    states: np.ndarray
    returns: np.ndarray
    scales: np.ndarray

    def __len__(self) -> int:
        return len(self.dates)

    def __getitem__(self, days: slice) -> Self:
        return type(self)(*(getattr(self, own.name)[days] for own in fields(self)))

    def copy(self) -> Self:
        """Frees the days that a slice left out."""
        return type(self)(*(getattr(self, own.name).copy() for own in fields(self)))


def spell(digits: np.ndarray, width: int) -> np.ndarray:
    """The characters of (days, parts), as tokens."""
    tens, units = np.divmod(digits[:, RETURN], 10)
    return (
        np.column_stack([tens, units, digits[:, GAP : width - 2], np.full(len(digits), COMMA)]).astype(np.uint8).ravel()
    )


def _parts(history: History, width: int) -> np.ndarray:
    days = np.zeros((len(history) - 1, PARTS))
    days[:, RETURN] = history.returns
    if width > CLOSES:
        days[:, GAP:VOLUME] = bar_shape(history)
    if width == WHOLE_BARS:
        days[:, VOLUME] = log_volume(history)[1:]
    return days


@dataclass
class DayEncoding(DigitDays):
    """Each part of a day is divided by its forecast scale, and written as its bin: `574123,`, `57412,` or `57,`."""

    close_weights: list[float] = field(default_factory=lambda: [0.15] * 5 + [0.0] * 15)
    bar_weights: list[float] = field(default_factory=lambda: [0.05] * 5 + [0.0] * 5 + [0.06] * 5 + [0.0] * 5)
    volume_weights: list[float] = field(default_factory=lambda: [0.6, 0.25, 0.15])

    @cached_property
    def weights(self) -> base.Weights:
        return base.Weights(np.array(self.close_weights), np.array(self.bar_weights), np.array(self.volume_weights))

    def days(self, history: History, width: int) -> Days:
        parts = _parts(history, width)
        digits, levels, states = base.write_days(parts, width, self.weights)
        scales = np.append(np.nan, states[:-1, base.SCALE])
        return Days(history.dates[1:], digits, levels, states, parts[:, RETURN].copy(), scales)[WARM_UP:]

    def encode(self, history: History, width: int) -> Encoded:
        days = self.days(history, width)
        return Encoded(spell(days.digits, width), width, days.scales, days.returns)

    def _samples(self, histories: list[History], width: int, limit: int) -> tuple[np.ndarray, np.ndarray]:
        """States on days spread evenly over the histories, and the day after each."""
        stride = 1 + sum(map(len, histories)) // limit
        states = [np.empty((0, base.STATE_SIZE))]
        next_days = [np.empty((0, PARTS))]
        for index, history in enumerate(histories):
            if width in self.widths(history):
                parts = _parts(history, width)
                days = np.arange(WARM_UP + index % stride, len(parts), stride)
                states.append(base.write_days(parts, width, self.weights)[2][days - 1])
                next_days.append(parts[days])
        return np.concatenate(states), np.concatenate(next_days)

    def fit(self, histories: list[History], limit: int = 300_000) -> Self:
        """Fit the blends. One that the histories cannot tell keeps its default."""
        fitted = {}
        for name, width in (("close_weights", CLOSES), ("bar_weights", WHOLE_BARS - 1)):
            states, next_days = self._samples(histories, width, limit)
            if len(states):
                means = states[:, base.MEANS : base.VOLUME_MEANS]
                fitted[name] = (volatility.fit_weights(means, next_days[:, RETURN]) * means.any(0)).tolist()
        states, next_days = self._samples(histories, WHOLE_BARS, limit)
        if len(states):
            anchor = states[:, -1]
            weights = nnls(states[:, base.VOLUME_MEANS : -1] - anchor[:, None], next_days[:, VOLUME] - anchor)[0]
            weights *= min(1, (1 - LEAST_ANCHOR) / max(weights.sum(), 1e-9))
            fitted["volume_weights"] = [*weights.tolist(), 1 - float(weights.sum())]
        return replace(self, **fitted)  # type: ignore[arg-type]
