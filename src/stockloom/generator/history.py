"""One stock's bars, as the generator sees them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from stockloom.prices.dated import DatedTable
from stockloom.prices.exchanges import Exchange, exchange_of
from stockloom.prices.findings import Jump
from stockloom.prices.repair import undecided_jumps

FIELDS = ("open", "high", "low", "close", "volume")


@dataclass
class History:
    """`undecided` lists the jumps of the whole stock that may be splits; a slice keeps them all."""

    symbol: str
    dates: np.ndarray
    values: dict[str, np.ndarray]
    market: str = "other"
    undecided: list[Jump] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.dates)

    def __getitem__(self, days: slice) -> "History":
        return replace(
            self, dates=self.dates[days], values={name: column[days] for name, column in self.values.items()}
        )

    @property
    def exchange(self) -> Exchange | None:
        return exchange_of(self.symbol, self.market)

    def undecided_days(self) -> dict[int, Jump]:
        """The undecided jumps that fall within these bars, by position."""
        days = {int(np.searchsorted(self.dates, np.datetime64(jump.date))): jump for jump in self.undecided}
        return {day: jump for day, jump in days.items() if 0 < day < len(self)}

    def between_undecided(self) -> list["History"]:
        """The stretches that no undecided jump falls within."""
        return [self[first:last] for first, last in pairwise([0, *self.undecided_days(), len(self)])]

    @property
    def close(self) -> np.ndarray:
        return self.values["close"]

    @property
    def returns(self) -> np.ndarray:
        """Log returns of every day but the first."""
        return np.diff(np.log(self.close.astype(float)))


def histories(bars: DatedTable) -> Iterator[History]:
    undecided = undecided_jumps(bars).values()
    for stock, (symbol, market) in enumerate(zip(bars.symbols, bars.markets, strict=True)):
        rows = bars.rows_of(stock)
        values = {name: bars[name][rows] for name in FIELDS if name in bars.values}
        yield History(symbol, bars.date[rows], values, market, [jump for jump in undecided if jump.symbol == symbol])
