"""Bring a table to one row for each stock and day: repeated rows are settled, and intraday bars resampled."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stockloom.errors import InputError, listing
from stockloom.prices.dated import DatedTable, concatenate, row_keys
from stockloom.prices.options import ReadOptions

MOMENT = "(moment)"  # a column that orders the rows of one day; no numeric column of a user's has this name
# These describe the move from the row before, which two overlapping files need not agree on.
_DERIVED = (MOMENT, "return", "percent_return", "previous_close")


def _is_intraday(table: DatedTable, repeated: np.ndarray) -> bool:
    """Whether most days of some stock have rows at several times. A live quote repeats one day only."""
    if MOMENT not in table.values:
        return False
    later_that_day = repeated & (np.diff(table[MOMENT], prepend=np.nan) ** 2 > 0)
    return bool((2 * np.bincount(table.stock, later_that_day) >= np.diff(table.bounds)).any())


def _resampled(table: DatedTable, repeated: np.ndarray) -> DatedTable:
    """Daily bars. Columns that are no part of a bar keep the day's last value."""
    if MOMENT not in table.values:
        raise InputError("Rows repeat a day but have no time of day, so they cannot be resampled. Use `--repeats`.")
    day = np.cumsum(~repeated)
    order = np.lexsort((np.nan_to_num(table[MOMENT]), day))
    rows = pd.DataFrame({name: column[order] for name, column in table.values.items()}, index=day)
    rows = rows[~rows.set_index(MOMENT, append=True).index.duplicated(keep="last")]
    rows = rows.drop(columns=list(_DERIVED), errors="ignore")
    if "vwap" in rows and "volume" in rows:
        rows["vwap"] *= rows["volume"]
    by_day = rows.groupby(level=0)
    daily = by_day.last()
    for name, statistic in (("open", "first"), ("high", "max"), ("low", "min")):
        daily[name] = by_day[name if name in rows else "close"].agg(statistic)
    for name in {"volume", "amount", "vwap"} & set(rows):
        daily[name] = by_day[name].sum(min_count=1)
    if "vwap" in daily:
        daily["vwap"] /= daily.get("volume", np.nan)
    resampled = replace(table.take(~repeated), values={name: daily[name].to_numpy() for name in daily})
    resampled.findings.notes.append(f"{len(table):,} intraday bars were resampled to {len(resampled):,} daily ones.")
    return resampled


def _require_agreement(table: DatedTable, repeated: np.ndarray) -> None:
    rows = np.flatnonzero(repeated)
    for name in (name for name in table.values if name not in _DERIVED):
        column = table[name]
        differs = ~np.isclose(column[rows], column[rows - 1], rtol=1e-6, atol=0, equal_nan=True)
        if differs.any():
            row = rows[differs.argmax()]
            unused = table.findings.unused_columns
            hint = f" A column that was not used ({listing(unused, 6)}) may tell them apart." if unused else ""
            raise InputError(
                f"Two rows for {table.describe(row)} disagree: {name} is {column[row - 1]:.10g} and "
                f"{column[row]:.10g}.{hint} Pass `--repeats first`, `--repeats last` or `--repeats largest` (in "
                "volume) to keep one. If they are two stocks, name the column of symbols with `--columns symbol=NAME`."
            )


def _unwanted(table: DatedTable, repeated: np.ndarray, keep: str) -> np.ndarray:
    if keep == "first":
        return repeated
    if keep == "last":
        return np.append(repeated[1:], False)
    if "volume" not in table.values:
        raise InputError("`--repeats largest` needs a volume column. Choose first or last.")
    unwanted = np.ones(len(table), bool)
    unwanted[pd.Series(table["volume"]).fillna(-1).groupby(np.cumsum(~repeated)).idxmax()] = False
    return unwanted


def merge(parts: list[DatedTable], options: ReadOptions, are_bars: bool = False) -> DatedTable:
    """Join and sort, emptying `parts`. Exact repeats are dropped; others are refused unless `options` say how."""
    table = concatenate(parts)
    parts.clear()
    key = row_keys(table.stock, table.date)
    if not (key[1:] > key[:-1]).all():
        order = np.argsort(key, kind="stable")
        key = key[order]
        table.stock = table.stock[order]
        table.date = table.date[order]
        for name in table.values:
            table.values[name] = table[name][order]
        repeated = np.append(False, key[1:] == key[:-1])
        if repeated.any():
            table = _one_row_a_day(table, repeated, options, are_bars)
    table.values.pop(MOMENT, None)
    return table


def _one_row_a_day(table: DatedTable, repeated: np.ndarray, options: ReadOptions, are_bars: bool) -> DatedTable:
    if are_bars and options.resample:
        return _resampled(table, repeated)
    if are_bars and _is_intraday(table, repeated):
        raise InputError(
            f"These are intraday bars: {table.describe(int(repeated.argmax()))} has rows at several times. "
            "stockloom works on daily bars; pass `--resample` to turn them into such."
        )
    if options.repeats is None:
        _require_agreement(table, repeated)
    return table.drop(_unwanted(table, repeated, options.repeats or "first"), "repeated")
