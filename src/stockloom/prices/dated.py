"""A table of date, symbol and numbers, as one sorted set of arrays."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from stockloom.errors import InputError
from stockloom.prices.markets import one_spelling


@dataclass
class DatedTable:
    """One row per stock and day. `stock` indexes `symbols`; after `merge`, rows are sorted by stock, then date."""

    symbols: np.ndarray
    stock: np.ndarray
    date: np.ndarray
    values: dict[str, np.ndarray]
    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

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
        return np.sort(pd.unique(self.date.view(np.int64))).view("M8[D]")

    @cached_property
    def slot(self) -> np.ndarray:
        """Each row's position in `calendar`."""
        first = self.calendar[0]
        lookup = np.searchsorted(self.calendar, np.arange(first, self.calendar[-1] + 1)).astype(np.int32)
        return lookup[(self.date - first).view(np.int64)]

    def take(self, rows: np.ndarray | slice) -> Self:
        """These rows, without the symbols that they do not use."""
        stock = self.stock[rows]
        used = np.zeros(len(self.symbols), bool)
        used[stock] = True
        if not used.all():
            stock = (np.cumsum(used, dtype=np.int32) - 1)[stock]
        values = {name: column[rows] for name, column in self.values.items()}
        copies = {"dropped": self.dropped.copy(), "notes": self.notes.copy()}
        return replace(self, symbols=self.symbols[used], stock=stock, date=self.date[rows], values=values, **copies)  # type: ignore[arg-type]

    def drop(self, unwanted: np.ndarray, reason: str) -> Self:
        if not unwanted.any():
            return self
        kept = self.take(~unwanted)
        kept.dropped[reason] += int(unwanted.sum())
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

    stock = join(
        [
            np.searchsorted(symbols, np.array([spelling[name] for name in part.symbols], object)).astype(np.int32)[
                part.stock
            ]
            for part in parts
        ]
    )
    values = {
        name: join(
            [part.values.pop(name) if name in part.values else np.full(len(part), np.nan, "f4") for part in parts]
        )
        for name in list(dict.fromkeys(name for part in parts for name in part.values))
    }
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    dropped = sum((part.dropped for part in parts), Counter[str]())
    return DatedTable(symbols, stock, join([part.date for part in parts]), values, dropped, notes)


def merge(parts: list[DatedTable]) -> DatedTable:
    """Join and sort. Exact repeats are dropped; repeats that disagree are refused."""
    table = concatenate(parts)
    parts.clear()
    key = (table.stock.astype(np.int64) << 32) + table.date.view(np.int64)
    if (key[1:] > key[:-1]).all():
        return table
    order = np.argsort(key, kind="stable")
    key, table.stock, table.date = key[order], table.stock[order], table.date[order]
    for name in table.values:
        table.values[name] = table[name][order]
    repeated = np.append(False, key[1:] == key[:-1])
    rows = np.flatnonzero(repeated)
    for name, column in table.values.items():
        differs = ~np.isclose(column[rows], column[rows - 1], rtol=1e-6, atol=0, equal_nan=True)
        if differs.any():
            row = rows[differs.argmax()]
            raise InputError(
                f"Two rows for {table.describe(row)} disagree: {name} is {column[row - 1]:g} and {column[row]:g}. "
                "Keep one row per stock and day, or name the column of symbols with --columns symbol=NAME."
            )
    return table.drop(repeated, "repeated")
