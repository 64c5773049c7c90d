"""Tables with a row for each symbol, such as members, sectors and holdings."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from stockloom.errors import InputError
from stockloom.prices.columns import find_roles, require_roles
from stockloom.prices.options import ReadOptions
from stockloom.prices.sources import RawTable, Source, open_tables
from stockloom.prices.stamps import trading_days
from stockloom.prices.values import MISSING, parse_numbers, parse_stamps, parse_text

DATE_ROLES = ("start", "end", "date")
NUMBER_ROLES = ("shares", "ratio", "weight", "shares_before", "ordered", "reference_price", "line")


def _days(raw: RawTable, name: str, symbols: np.ndarray, options: ReadOptions) -> np.ndarray:
    column = raw.table.column(raw.table.column_names.index(name))
    stamps = parse_stamps(column, options.date_order, raw.origin)
    days = stamps.days.copy()
    undated = np.isnat(stamps.days)
    for cell in column.filter(undated).drop_null().to_pylist():
        if str(cell).strip().lower() not in MISSING.to_pylist() and not str(cell).startswith("9999"):
            raise InputError(f"{raw.origin}: {cell!r} in the {name} column is not a date.")
    if stamps.zone is not None:
        dated = np.flatnonzero(~undated)
        seconds = stamps.seconds
        for symbol, rows in pd.Series(dated).groupby(symbols[dated]):
            days[rows] = trading_days(seconds[rows], stamps.zone, str(symbol), options)
    return days


def read_by_symbol(
    source: Source,
    needed: Sequence[str],
    optional: Sequence[str],
    options: ReadOptions,
    check: Callable[[RawTable, dict[str, str]], None] | None = None,
) -> tuple[pd.DataFrame, np.ndarray]:
    """A table of symbol and the columns that play the given roles, and the name of the file of each row.

    `check` sees each file with its roles before it is read, and may remove one.
    """
    frames = []
    file_names = []
    for raw in open_tables(source, options):
        names = raw.table.column_names
        found = find_roles(names, ["symbol", *needed, *optional], options.columns)
        require_roles(found, ["symbol", *needed], names, raw.origin)
        if check is not None:
            check(raw, found)
        symbols = parse_text(raw.table.column(names.index(found["symbol"])))
        if len(symbols) and symbols.isna().all() and any(any(column.to_pylist()) for column in raw.table.columns):
            raise InputError(f"{raw.origin} has rows, but its column {found['symbol']!r} is empty.")
        is_row = ~np.asarray(symbols.isna() | symbols.isin([found["symbol"], "Total", "TOTAL", "合计"]))
        raw.table = raw.table.filter(is_row)
        columns = {}
        for role, name in found.items():
            column = raw.table.column(names.index(name))
            if role in DATE_ROLES:
                columns[role] = _days(raw, name, np.asarray(symbols, object)[is_row], options)
            elif role in NUMBER_ROLES:
                columns |= parse_numbers({role: column}, options.decimal, raw.separator, raw.origin)
            else:
                columns[role] = np.asarray(parse_text(column), object)
        frames.append(pd.DataFrame(columns))
        file_names.append(np.repeat([name for name, _ in raw.parts], [rows for _, rows in raw.parts])[is_row])
    return pd.concat(frames, ignore_index=True), np.concatenate(file_names)
