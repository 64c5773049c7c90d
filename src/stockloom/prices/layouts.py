"""Find the dates, symbols and numbers in a table, whether it is long, wide or has two header rows."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stockloom.errors import InputError
from stockloom.prices.columns import EVENT_ROLES, KNOWN_NAMES, find_roles, plain_name, require_roles
from stockloom.prices.dated import DatedTable, concatenate
from stockloom.prices.delimited import DATE_LIKE
from stockloom.prices.options import ReadOptions
from stockloom.prices.repeats import MOMENT
from stockloom.prices.sources import RawTable
from stockloom.prices.stamps import shows_eastern_midnights, trading_days
from stockloom.prices.values import (
    DAY_SECONDS,
    Stamps,
    is_text,
    loose_numbers,
    parse_clock,
    parse_numbers,
    parse_stamps,
    parse_text,
)

HEAD_ROWS = 20
UNNAMED = ("", "indexlevel0", "level0", "unnamed0")
NOT_TICKERS = {"return", "returns", "ret", "change", "dividend", "dividends", "splits", "stocksplits", "volume"}
WIDE_COLUMNS = 40  # with this many columns, names such as LOW, OPEN and CODE are tickers
TAIWAN_HEADER = "成交股數"


def _date_column(raw: RawTable, roles: dict[str, str]) -> int | None:
    """The column named as the date, or else a column of dates with no name, as pandas saves an index."""
    names = raw.table.column_names
    if "date" in roles and not (roles["date"] in ("DT", "DAY") and not names[0]):  # those are tickers too
        return int(names.index(roles["date"]))
    for index, name in enumerate(names):
        if plain_name(name) in (*UNNAMED, "index", "price", "ticker"):
            cells = [str(cell) for cell in raw.table.column(index)[:HEAD_ROWS].to_pylist()]
            if any(map(DATE_LIKE.match, cells)):
                return index
    return None


def _dated_by_file_names(raw: RawTable, roles: dict[str, str]) -> RawTable:
    """Exchanges publish a file for each day, with the date in its name alone, as in `EQ020123.CSV`."""
    dates = [re.search(r"(?<!\d)(\d{4}-?\d\d-?\d\d|\d{6})(?!\d)", name) for name, _ in raw.parts]
    texts = [date[1] for date in dates if date]
    if len(texts) < len(dates) or not {"symbol", "open", "close"} <= set(roles):
        require_roles((), ["date"], raw.table.column_names, raw.origin)
    column = pa.array(np.repeat(texts, [rows for _, rows in raw.parts]), pa.string())
    return replace(raw, table=raw.table.append_column("date", column), origin=f"The name of {raw.origin}")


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


@dataclass
class _DatedRows:
    """The rows of a raw table that have a date. `part` says which of its files each came from."""

    raw: RawTable
    options: ReadOptions
    table: pa.Table
    stamps: Stamps
    part: np.ndarray
    header: list[list[str]]
    others: list[int]  # the named columns beside the date

    def numbers(self, indices: dict[str, int], lenient: Sequence[str] = ()) -> dict[str, np.ndarray]:
        """The columns at `indices`. In those named in `lenient`, a cell that is no number counts as missing."""
        raw = self.raw
        columns = {name: self.table.column(index) for name, index in indices.items()}
        strict = {name: column for name, column in columns.items() if name not in lenient}
        numbers = parse_numbers(strict, self.options.decimal, raw.separator, raw.origin)
        return numbers | {name: loose_numbers(columns[name]) for name in columns if name not in strict}

    def of_symbols(self, symbols: pd.Categorical, values: dict[str, np.ndarray]) -> DatedTable:
        if (symbols.codes < 0).any():
            raise InputError(f"{self.raw.origin}: the row of {self.stamps.days[symbols.isna()][0]} has no symbol.")
        if self.stamps.clock is not None:
            values = values | {MOMENT: self.stamps.seconds}
        return DatedTable(symbols.categories.to_numpy(object), symbols.codes.astype(np.int32), self.stamps.days, values)

    def stacked(self, pieces: dict[str, dict[str, np.ndarray]]) -> DatedTable:
        """One table from per-symbol columns. An empty cell of a wide table is a day with no row, not a fault."""
        parts = []
        for symbol, values in pieces.items():
            part = self.of_symbols(pd.Categorical.from_codes(np.zeros(len(self.part), np.int8), [symbol]), values)
            parts.append(part.take(np.flatnonzero(~np.isnan(list(values.values())).all(0))) if values else part)
        return concatenate(parts)


def _dated_rows(raw: RawTable, date_index: int, options: ReadOptions) -> _DatedRows:
    table = raw.table
    names = raw.table.column_names
    order = options.date_order or ("roc" if TAIWAN_HEADER in names else None)
    stamps = parse_stamps(table.column(date_index), order, raw.origin)
    header = _header_rows(table, date_index, int(np.isnat(stamps.days[:1]).sum()))
    part = np.repeat(np.arange(len(raw.parts), dtype=np.int32), [count for _, count in raw.parts])
    if not len(table) or np.isnat(stamps.days).any():
        keep = _drop_undated(raw, table, stamps.days, date_index)
        table = table.filter(keep)
        part = part[keep]
        stamps = Stamps(stamps.days[keep], None if stamps.clock is None else stamps.clock[keep], stamps.zone)
    others = [index for index, name in enumerate(names) if index != date_index and plain_name(name) not in UNNAMED]
    return _DatedRows(raw, options, table, stamps, part, header, others)


def _read_two_headers(rows: _DatedRows, roles: Sequence[str]) -> DatedTable:
    """A row of fields and a row of tickers, in either order."""
    known = [sum(plain_name(row[index]) in KNOWN_NAMES for index in rows.others) for row in rows.header]
    fields, tickers = rows.header if known[0] >= known[1] else rows.header[::-1]
    columns: dict[str, dict[str, int]] = defaultdict(dict)
    for index in rows.others:
        columns[tickers[index]][fields[index]] = index
    pieces = {}
    for ticker, own in columns.items():
        played = find_roles(list(own), roles, rows.options.columns)
        pieces[ticker] = rows.numbers({role: own[name] for role, name in played.items()}, EVENT_ROLES)
    return rows.stacked(pieces)


def _read_wide(rows: _DatedRows, role: str) -> DatedTable:
    """A column for each symbol."""
    names = rows.table.column_names
    by_symbol = rows.numbers({names[index].strip(): index for index in rows.others})
    if len(by_symbol) < len(rows.others):
        raise InputError(f"{rows.raw.origin} has two columns of the same name.")
    if NOT_TICKERS & set(map(plain_name, by_symbol)) or _looks_like_a_bar(list(by_symbol.values())):
        require_roles((), [role], names, rows.raw.origin)
    return rows.stacked({symbol: {role: values} for symbol, values in by_symbol.items()})


def _symbols(rows: _DatedRows, index: int | None) -> pd.Categorical:
    if index is not None:
        return parse_text(rows.table.column(index))
    raw = rows.raw
    labels = [name for name, _ in raw.parts]
    if len(rows.header) == 2:  # each file names its own ticker in its first row
        starts = np.cumsum([0] + [count for _, count in raw.parts[:-1]])
        labels = raw.table.column(rows.others[0]).take(starts).to_pylist()
    return pd.Categorical(labels).take(rows.part)


def _require_no_twins(rows: _DatedRows, found: dict[str, str], by_role: bool) -> None:
    """Refuse to choose silently between two columns with one name, or with names that play one role."""
    names = rows.table.column_names
    alike = defaultdict(list)
    for index in rows.others:
        alike[plain_name(names[index])].append(index)
    for role, name in found.items():
        is_guessed = by_role and role not in rows.options.columns and role not in EVENT_ROLES
        twins = [rows.table.column(index) for index in alike[plain_name(name)] if is_guessed or names[index] == name]
        if not all(twin.equals(twins[0]) for twin in twins[1:]):
            raise InputError(
                f"{rows.raw.origin} has several columns like {name!r}. Name the right one with "
                f"`--columns {role}=NAME`; or, for several stocks, head each column with its symbol alone."
            )


def _read_long(rows: _DatedRows, found: dict[str, str], by_role: bool) -> DatedTable:
    """A row for each stock and day. Without `by_role`, every numeric column is read under its own name."""
    names = rows.table.column_names
    position = {names[index]: index for index in reversed(range(len(names)))}
    keys = {role: found.pop(role) for role in ("symbol", "clock") if role in found}
    rest = [names[index] for index in rows.others if names[index] not in keys.values()]
    if not by_role:
        found = {name.strip(): name for name in rest if _holds_numbers(rows.table.column(position[name]))}
    _require_no_twins(rows, found, by_role)
    values = rows.numbers({role: position[name] for role, name in found.items()}, EVENT_ROLES if by_role else ())
    if "clock" in keys and rows.stamps.clock is None:
        values[MOMENT] = parse_clock(rows.table.column(position[keys["clock"]]))
    table = rows.of_symbols(_symbols(rows, position[keys["symbol"]] if "symbol" in keys else None), values)
    used = {name for role, name in found.items() if role not in EVENT_ROLES or not np.isnan(values[role]).all()}
    table.findings.unused_columns = [name.strip() for name in rest if name not in used]
    return table


def _lost_its_zone(stamps: Stamps, symbols: np.ndarray, options: ReadOptions) -> bool:
    """Whether stamps with no zone are in UTC: the user says so, or they show an eastern midnight."""
    return stamps.clock is not None and (options.timezone is not None or shows_eastern_midnights(stamps, symbols))


def _on_trading_days(table: DatedTable, zone: str, options: ReadOptions) -> DatedTable:
    days = (table[MOMENT] // DAY_SECONDS).astype("M8[D]")
    for stock, rows in pd.Series(table.stock).groupby(table.stock).indices.items():
        days[rows] = trading_days(table[MOMENT][rows], zone, table.symbols[stock], options)
    return replace(table, date=days)


def parse_dated(
    raw: RawTable, roles: Sequence[str] | None, options: ReadOptions, wide_role: str | None = None
) -> DatedTable:
    """Read the numeric columns that play `roles`; with None, every numeric column under its own name.

    With `wide_role`, a table of one column per symbol holds that role.
    """
    found = find_roles(raw.table.column_names, ["date", "symbol", *(roles or ())], options.columns)
    date_index = _date_column(raw, found)
    if date_index is None:
        date_index = raw.table.num_columns
        raw = _dated_by_file_names(raw, found)
    rows = _dated_rows(raw, date_index, options)
    found = {role: name for role, name in found.items() if name != raw.table.column_names[date_index]}
    if len(rows.header) == 2 and len(raw.parts) == 1:
        table = _read_two_headers(rows, roles or ())
    elif wide_role and _is_wide(rows.table, found, wide_role, len(rows.others)):
        table = _read_wide(rows, wide_role)
    else:
        table = _read_long(rows, found, by_role=roles is not None)
    if undated := len(raw.table) - len(rows.table):
        table.findings.dropped_rows["no date"] = undated
    zone = rows.stamps.zone or ("UTC" if _lost_its_zone(rows.stamps, table.symbols, options) else None)
    return table if zone is None else _on_trading_days(table, zone, options)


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
        tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
        return any(test(column.type) for test in tests)
    filled = column.filter(pc.match_substring_regex(column, r"(?i)\d|^[^n#-]"))[:1000]
    return (
        pc.mean(pc.match_substring_regex(filled, r"(?i)^\W*\d[\d\s\x{a0}'’.,e+-]*[kmb万亿%)]*\s*$")).as_py() or 0
    ) > 0.5
