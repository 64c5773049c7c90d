"""Find the dates, symbols and numbers in a table, whether it is long, wide or has two header rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stockloom.errors import InputError
from stockloom.prices.columns import KNOWN_NAMES, find_roles, plain_name, require_roles
from stockloom.prices.dated import DatedTable, concatenate
from stockloom.prices.delimited import DATE_LIKE
from stockloom.prices.options import ReadOptions
from stockloom.prices.sources import RawTable
from stockloom.prices.values import is_text, parse_dates, parse_numbers, parse_text

HEAD_ROWS = 20
UNNAMED = ("", "indexlevel0", "level0", "unnamed0")
NOT_TICKERS = {"return", "returns", "ret", "change", "dividend", "dividends", "splits", "stocksplits", "volume"}
WIDE_COLUMNS = 40  # with this many columns, names such as LOW, OPEN and CODE are tickers


def _date_column(raw: RawTable, roles: dict[str, str]) -> int:
    """The column named as the date, or else a column of dates with no name, as pandas saves an index."""
    names = raw.table.column_names
    if "date" in roles and not (roles["date"] in ("DT", "DAY") and not names[0]):  # those are tickers too
        return int(names.index(roles["date"]))
    for index, name in enumerate(names):
        if plain_name(name) in (*UNNAMED, "index", "price", "ticker"):
            cells = [str(cell) for cell in raw.table.column(index)[:HEAD_ROWS].to_pylist()]
            if any(map(DATE_LIKE.match, cells)):
                return index
    require_roles(roles, ["date"], names, raw.origin)
    raise AssertionError


def _header_rows(table: pa.Table, date_index: int, undated: int) -> list[list[str]]:
    """The header, and a second header row if there is one: yfinance writes a row of fields and a row of tickers."""
    rows = [[name.strip() for name in table.column_names]]
    if undated and all(map(is_text, table.columns)):
        second = [(column[0].as_py() or "").strip() for column in table.columns]
        label = second.pop(date_index)
        words = all(cell and (label == "Ticker" or not cell.replace(".", "").isdigit()) for cell in second)
        if plain_name(label) in ("", "ticker", "price", "symbols") and words:
            rows.append([*second[:date_index], "", *second[date_index:]])
    return rows


def _drop_undated(raw: RawTable, table: pa.Table, dates: np.ndarray, date_index: int) -> np.ndarray:
    """Which rows to keep. Titles, footers and a live quote have no date; a row of numbers with a bad one is refused."""
    undated = np.isnat(dates)
    if undated.all():
        example = f"; the first cell is {table.column(date_index)[0].as_py()!r}" if len(table) else ""
        raise InputError(f"{raw.origin} has no row with a date{example}.")
    edges = np.cumsum([0] + [count for _, count in raw.parts])
    rows = np.flatnonzero(undated)
    for row in rows[:1000]:
        cells = [str(column[row].as_py() or "") for column in table.columns]
        day = cells.pop(date_index)
        numbers = sum(cell.strip(" $")[:1].isdigit() for cell in cells)
        at_edge = np.abs(edges - row).min() <= 5
        if 2 * numbers >= len(cells) and (not at_edge or sum(map(str.isdigit, day)) >= 5):
            raise InputError(f"{raw.origin}: {day!r}, in the row of {', '.join(cells[:4])}, is not a date.")
    return ~undated


def parse_dated(
    raw: RawTable, roles: Sequence[str] | None, options: ReadOptions, wide_role: str | None = None
) -> DatedTable:
    """Read the numeric columns that play `roles`; with None, every numeric column under its own name.

    With `wide_role`, a table of one column per symbol holds that role.
    """
    table, names = raw.table, raw.table.column_names
    found = find_roles(names, ["date", "symbol", *(roles or ())], options.columns)
    date_index = _date_column(raw, found)
    dates = parse_dates(table.column(date_index), options.date_order, raw.origin)
    header = _header_rows(table, date_index, int(np.isnat(dates[:1]).sum()))
    part = np.repeat(np.arange(len(raw.parts), dtype=np.int32), [count for _, count in raw.parts])
    dropped: Counter[str] = Counter()
    whole = table
    if not len(dates) or np.isnat(dates).any():
        keep = _drop_undated(raw, table, dates, date_index)
        dropped["no date"] = int((~keep).sum())
        table, dates, part = table.filter(keep), dates[keep], part[keep]

    def numbers(indices: dict[str, int]) -> dict[str, np.ndarray]:
        columns = {role: table.column(index) for role, index in indices.items()}
        return parse_numbers(columns, options.decimal, raw.separator, raw.origin)

    others = [index for index, name in enumerate(names) if index != date_index and plain_name(name) not in UNNAMED]
    known = [[plain_name(row[index]) in KNOWN_NAMES for index in others] for row in header]
    if len(header) == 2 and len(raw.parts) == 1:
        fields, tickers = header if sum(known[0]) >= sum(known[1]) else header[::-1]
        pieces = []
        for ticker in dict.fromkeys(tickers[index] for index in others):
            own = {fields[index]: index for index in others if tickers[index] == ticker}
            played = find_roles(list(own), roles or (), options.columns)
            pieces.append((ticker, numbers({role: own[name] for role, name in played.items()})))
        return _stacked(pieces, dates, dropped)
    found = {role: name for role, name in found.items() if names.index(name) != date_index}
    if wide_role and _is_wide(table, found, wide_role, len(others)):
        by_symbol = numbers({names[index].strip(): index for index in others})
        if len(by_symbol) < len(others):
            raise InputError(f"{raw.origin} has two columns of the same name.")
        if NOT_TICKERS & set(map(plain_name, by_symbol)) or _looks_like_a_bar(list(by_symbol.values())):
            require_roles((), [wide_role], names, raw.origin)
        return _stacked([(name, {wide_role: values}) for name, values in by_symbol.items()], dates, dropped)
    symbol_name = found.pop("symbol", None)
    if symbol_name is not None:
        symbols = parse_text(table.column(names.index(symbol_name)))
    else:
        labels = [name for name, _ in raw.parts]
        if len(header) == 2:  # each file names its own ticker in its first row
            starts = np.cumsum([0] + [count for _, count in raw.parts[:-1]])
            labels = whole.column(others[0]).take(starts).to_pylist()
        symbols = pd.Categorical(labels).take(part)
    if roles is None:
        found = {names[index].strip(): names[index] for index in others if names[index] != symbol_name}
        found = {name: column for name, column in found.items() if _holds_numbers(table.column(names.index(column)))}
    for role, name in found.items():
        twins = [table.column(index) for index in others if plain_name(names[index]) == plain_name(name)]
        in_doubt = names.count(name) > 1 or (roles is not None and role not in options.columns)
        if in_doubt and not all(twin.equals(twins[0]) for twin in twins[1:]):
            raise InputError(
                f"{raw.origin} has several columns like {name!r}. Name the right one with --columns {role}=NAME; "
                "or, for several stocks, head each column with its symbol alone."
            )
    values = numbers({role: names.index(name) for role, name in found.items()})
    parsed = DatedTable(symbols.categories.to_numpy(object), symbols.codes.astype(np.int32), dates, values, dropped)
    if (parsed.stock < 0).any():
        raise InputError(f"{raw.origin}: the row of {dates[(parsed.stock < 0).argmax()]} has no symbol.")
    return parsed


def _is_wide(table: pa.Table, found: dict[str, str], role: str, width: int) -> bool:
    """Whether the `width` columns beside the date are symbols, some of which may read like LOW or SYM."""
    if "symbol" in found:
        cells = table[found["symbol"]][:HEAD_ROWS].to_pylist()
        if not any(re.fullmatch(r"\d+\.\d+", str(cell)) for cell in cells):
            return False
    bar_fields = len(set(found) & {"open", "high", "low", "volume"})
    if width >= WIDE_COLUMNS:
        return role not in found or bar_fields < 3
    return role not in found and "adj_close" not in found and bar_fields < 3 and width > len(found)


def _looks_like_a_bar(columns: list[np.ndarray]) -> bool:
    """Four columns that stay close, with one always on top and one below while the other two change places."""
    for first in range(len(columns) - 3 if len(columns) < 15 else 0):
        four = np.array(columns[first : first + 4])
        low, one, other, high = four[np.argsort(four.mean(1))]
        ordered = (high >= four).all() and (low <= four).all() and (one > other).any() and (one < other).any()
        if ordered and np.median(high - low) < 0.1 * np.median(low):
            return True
    return False


def _holds_numbers(column: pa.ChunkedArray) -> bool:
    if not is_text(column):
        return any(test(column.type) for test in (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean))
    filled = column.filter(pc.match_substring_regex(column, r"(?i)\d|^[^n#-]"))[:1000]
    return (pc.mean(pc.match_substring_regex(filled, r"^\W*\d[\d\s.,eE+-]*$")).as_py() or 0) > 0.5


def _stacked(pieces: list[tuple[str, dict[str, np.ndarray]]], dates: np.ndarray, dropped: Counter[str]) -> DatedTable:
    """One table from per-symbol columns. An empty cell of a wide table is a day with no row, not a fault."""
    parts = []
    for symbol, values in pieces:
        part = DatedTable(np.array([symbol], object), np.zeros(len(dates), np.int32), dates, values)
        parts.append(part.take(np.flatnonzero(~np.isnan(list(values.values())).all(0))) if values else part)
    return replace(concatenate(parts), dropped=dropped)
