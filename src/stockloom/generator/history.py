"""One stock's bars, as the generator sees them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stockloom.prices.dated import DatedTable

FIELDS = ("open", "high", "low", "close", "volume")


@dataclass
class History:
    symbol: str
    dates: np.ndarray
    values: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.dates)

    def __getitem__(self, days: slice) -> "History":
        return History(self.symbol, self.dates[days], {name: column[days] for name, column in self.values.items()})

    @property
    def close(self) -> np.ndarray:
        return self.values["close"]

    @property
    def returns(self) -> np.ndarray:
        """Log returns of every day but the first."""
        return np.diff(np.log(self.close.astype(float)))


def histories(bars: DatedTable) -> Iterator[History]:
    whole = History("", bars.date, {name: bars[name] for name in FIELDS if name in bars.values})
    for symbol, first, last in zip(bars.symbols, bars.bounds, bars.bounds[1:], strict=False):
        yield History(symbol, whole.dates[first:last], whole[first:last].values)
