"""The bars of some stocks over some days, as (days, stocks) matrices."""

from functools import cached_property

import numpy as np
import pandas as pd

from stockloom.prices.dated import DatedTable

USUAL_SUSPENSION = 20  # days; prices that stop no earlier before the end of the data are not taken to have ended


def carried(matrix: np.ndarray) -> np.ndarray:
    """Each missing value replaced by the last one before it."""
    return pd.DataFrame(matrix, copy=False).ffill().to_numpy()


class Quotes:
    """`stocks` of `bars` on the `slots` of their calendar. Prices are adjusted unless they are called quoted."""

    def __init__(self, bars: DatedTable, stocks: np.ndarray, slots: slice) -> None:
        self.bars = bars
        self.stocks = stocks
        self.symbols = bars.symbols[stocks]
        self.markets = bars.markets[stocks]
        self.days = bars.calendar[slots]
        last_slot = bars.slot[bars.bounds[stocks + 1] - 1]
        may_return = len(bars.calendar) - 1 - last_slot <= min(USUAL_SUSPENSION, len(bars.calendar) // 3)
        self.last_day = np.where(may_return, len(bars.calendar), last_slot) - slots.start  # before it is delisted
        column = np.full(len(bars.symbols), -1, np.int32)
        column[stocks] = np.arange(len(stocks))
        columns = column.repeat(np.diff(bars.bounds))
        self._is_inside = (bars.slot >= slots.start) & (bars.slot < slots.stop) & (columns >= 0)
        self._places = (bars.slot[self._is_inside] - slots.start).astype(int) * len(stocks) + columns[self._is_inside]
        self._rows_before = bars.latest_rows(stocks, np.full(len(stocks), self.days[0] - 1))
        self.close = self._matrix("close")

    def has(self, name: str) -> bool:
        return name in self.bars.values

    def field(self, name: str) -> np.ndarray:
        """A column of the bars, with NaN where there is no bar or no such column."""
        return self.close if name == "close" else self._matrix(name)

    def _matrix(self, name: str) -> np.ndarray:
        matrix = np.full((len(self.days), len(self.stocks)), np.nan)
        if self.has(name):
            matrix.ravel()[self._places] = self.bars[name][self._is_inside]
        return matrix

    def _latest(self, name: str) -> np.ndarray:
        """The last known value on each day, after a first row for the time before."""
        before = np.full(len(self.stocks), np.nan)
        if self.has(name):
            before = np.where(self._rows_before >= 0, self.bars[name][self._rows_before], np.nan)
        return carried(np.vstack([before, self.field(name)]))

    @cached_property
    def _latest_close(self) -> np.ndarray:
        return self._latest("close")

    @property
    def last_close(self) -> np.ndarray:
        """Each day's close, or through a suspension the one before."""
        return self._latest_close[1:]

    @property
    def previous_close(self) -> np.ndarray:
        return self._latest_close[:-1]

    @cached_property
    def change(self) -> np.ndarray:
        """The return since the bar before, in the precision of the bars."""
        precision = self.bars["close"].dtype
        return (self.close.astype(precision) / self.previous_close.astype(precision) - 1).astype(float)

    @cached_property
    def factor(self) -> np.ndarray:
        """The adjusted price over the quoted one."""
        if not self.has("factor"):
            return np.ones(self.close.shape)
        return np.nan_to_num(self._latest("factor")[1:], nan=1.0)

    @cached_property
    def quoted_close(self) -> np.ndarray:
        """What one share is worth at each day's end; 0 before its first bar."""
        return np.nan_to_num(self.last_close / self.factor, copy=False)

    @cached_property
    def traded_value(self) -> np.ndarray:
        return self.close * self.field("volume")

    @cached_property
    def is_undecided(self) -> np.ndarray:
        """Where a jump may be a split as well as a real move."""
        is_undecided = np.zeros(self.close.shape, bool)
        if self.has("undecided") and self.bars["undecided"].any():
            is_undecided.ravel()[self._places] = self.bars["undecided"][self._is_inside]
        return is_undecided

    @cached_property
    def sure_change(self) -> np.ndarray:
        """`change`, without the undecided jumps."""
        return np.where(self.is_undecided, np.nan, self.change)
