"""A table of date, symbol and numbers, as one sorted set of arrays."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from stockloom.prices.findings import Findings
from stockloom.prices.symbols import one_spelling


def row_keys(stock: np.ndarray, date: np.ndarray) -> np.ndarray:
    """Integers that sort by stock, then by date."""
    keys = np.left_shift(stock, 32, dtype=np.int64)
    keys += date.view(np.int64)
    return keys


@dataclass
class DatedTable:
    """One row per stock and day. `stock` indexes `symbols`; after `merge`, rows are sorted by stock, then date.

    A table of prices also has `markets`, the market of each symbol.
    """

    symbols: np.ndarray
    stock: np.ndarray
    date: np.ndarray
    values: dict[str, np.ndarray]
    findings: Findings = field(default_factory=Findings)
    markets: np.ndarray = field(default_factory=lambda: np.empty(0, object))

    def __len__(self) -> int:
        return len(self.date)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[name]

    @cached_property
    def bounds(self) -> np.ndarray:
        """Stock i has the rows from `bounds[i]` up to `bounds[i + 1]`."""
        return np.searchsorted(self.stock, np.arange(len(self.symbols) + 1, dtype=self.stock.dtype))

    @cached_property
    def calendar(self) -> np.ndarray:
        """Every date on which any stock has a row."""
        if not len(self):
            return self.date
        days = self.date.view(np.int64)
        first = days.min()
        return (first + np.flatnonzero(np.bincount(days - first))).view("M8[D]")

    @cached_property
    def slot(self) -> np.ndarray:
        """Each row's position in `calendar`."""
        first = self.calendar[0]
        lookup = np.searchsorted(self.calendar, np.arange(first, self.calendar[-1] + 1)).astype(np.int32)
        return lookup.take((self.date - first).view(np.int64))

    def rows_of(self, stock: int) -> slice:
        return slice(self.bounds[stock], self.bounds[stock + 1])

    def latest_rows(self, stocks: np.ndarray, dates: np.ndarray) -> np.ndarray:
        """The last row of each of `stocks` on or before its date, or -1. A stock of -1 has none."""
        rows = np.searchsorted(self._keys, row_keys(stocks, dates), "right") - 1
        return np.where((rows >= 0) & (self.stock[rows] == stocks), rows, -1)

    @cached_property
    def _keys(self) -> np.ndarray:
        return row_keys(self.stock, self.date)

    def take(self, rows: np.ndarray | slice) -> Self:
        """These rows, without the symbols that they do not use."""
        stock = self.stock[rows]
        used = np.zeros(len(self.symbols), bool)
        used[stock] = True
        if not used.all():
            stock = (np.cumsum(used, dtype=np.int32) - 1)[stock]
        return replace(
            self,
            symbols=self.symbols[used],
            stock=stock,
            date=self.date[rows],
            values={name: column[rows] for name, column in self.values.items()},
            findings=self.findings.copy(),
            markets=self.markets[used] if len(self.markets) else self.markets,
        )

    def drop(self, unwanted: np.ndarray, reason: str) -> Self:
        """Without the `unwanted` rows, which the findings count."""
        if not unwanted.any():
            return self
        kept = self.take(~unwanted)
        kept.findings.dropped_rows[reason] += int(unwanted.sum())
        return kept

    def leave_out(self, unwanted: np.ndarray, reason: str) -> Self:
        """Without the `unwanted` stocks, which the findings name."""
        if not unwanted.any():
            return self
        kept = self.take(~unwanted[self.stock])
        kept.findings.leave_out(self.symbols[unwanted], reason)
        return kept

    def describe(self, row: int) -> str:
        return f"{self.symbols[self.stock[row]]} on {self.date[row]}"

    def keys(self) -> pd.DataFrame:
        symbols = pd.array(self.symbols, dtype="str").take(self.stock)
        return pd.DataFrame({"date": self.date.astype("M8[ns]"), "symbol": symbols}, copy=False)

    def to_frame(self) -> pd.DataFrame:
        return self.keys().assign(**self.values)

    def matrix(self, name: str) -> np.ndarray:
        """A column as (days, stocks), with NaN where there is no row."""
        wide = np.full((len(self.calendar), len(self.symbols)), np.nan)
        wide[self.slot, self.stock] = self[name]
        return wide


def concatenate(parts: list[DatedTable]) -> DatedTable:
    """Join tables, emptying them column by column to hold the peak of memory down."""
    spelling = one_spelling({symbol for part in parts for symbol in part.symbols})
    symbols = np.array(sorted(set(spelling.values())), object)

    def join(arrays: list[np.ndarray]) -> np.ndarray:
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    def renumbered(part: DatedTable) -> np.ndarray:
        own_symbols = np.array([spelling[name] for name in part.symbols], object)
        if np.array_equal(own_symbols, symbols):
            return part.stock.astype(np.int32, copy=False)
        return np.searchsorted(symbols, own_symbols).astype(np.int32)[part.stock]

    def take_column(part: DatedTable, name: str) -> np.ndarray:
        return part.values.pop(name) if name in part.values else np.full(len(part), np.nan, "f4")

    stock = join([renumbered(part) for part in parts])
    names = list(dict.fromkeys(name for part in parts for name in part.values))
    values = {name: join([take_column(part, name) for part in parts]) for name in names}
    findings = Findings.joined(part.findings for part in parts)
    return DatedTable(symbols, stock, join([part.date for part in parts]), values, findings)
