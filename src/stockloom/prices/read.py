"""Daily bars from any source, adjusted where the source allows it."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from stockloom.errors import InputError
from stockloom.prices.adjustment import (
    CLOSE_FACTOR,
    PRICES,
    RETURNS_ARE_THE_VENDORS,
    SPLITS_LIKELY_APPLIED,
    VOLUME_LIKELY_ADJUSTED,
    adjust,
)
from stockloom.prices.columns import EVENT_ROLES, plain_name, require_chosen, require_roles
from stockloom.prices.dated import DatedTable
from stockloom.prices.jump_choices import read_jump_choices
from stockloom.prices.layouts import parse_dated
from stockloom.prices.markets import UNCLEAR, find_markets, leading_market, require_clear_markets
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.repair import repair
from stockloom.prices.repeats import merge
from stockloom.prices.sources import MAX_ROWS, RawTable, Source, open_tables
from stockloom.prices.spacing import keep_daily
from stockloom.prices.subtraction import require_adjustment_by_ratio
from stockloom.prices.wrong_prices import keep_consistent
from stockloom.progress import log

FIELDS = ("open", "high", "low", "close", "volume", "vwap", "factor")
_ADJUSTED = ("adj_close", "adj_open", "adj_high", "adj_low", "adj_factor", "adj_divisor", "dividend_factor")
NO_USABLE_ROW = "left out, as none of their rows has a usable close"
ROLES = (*FIELDS, "amount", *_ADJUSTED, *EVENT_ROLES, "clock")


def _follow_vendors_conventions(bars: DatedTable, names: list[str]) -> None:
    """What a header alone tells of how its vendor writes prices."""
    values = bars.values
    plain = set(map(plain_name, names))
    if {"prc", "dlyprc"} & plain and (values["close"] < 0).any():
        values |= {name: np.abs(values[name]) for name in PRICES if name in values}
        bars.findings.notes.append("CRSP's negative prices, which are midpoints of bid and ask, were made positive.")
    if "stocksplits" in plain:  # yfinance has already taken its splits and dividends out of the closes
        values.pop("dividend", None)
        values[SPLITS_LIKELY_APPLIED] = np.ones(len(bars), np.float32)
    if {"prc", "dlyret", "dretwd"} & plain:  # CRSP and CSMAR
        values[RETURNS_ARE_THE_VENDORS] = np.ones(len(bars), np.float32)
    if "adjusted_close" in names and "split" not in values:  # EODHD
        values[VOLUME_LIKELY_ADJUSTED] = np.ones(len(bars), np.float32)


def _require_positive(bars: DatedTable, origin: str, admit_zero: bool) -> None:
    subtraction = "Prices that are adjusted by subtracting dividends go below zero, and all their returns are wrong."
    close = bars["close"]
    if (wrong := close < 0 if admit_zero else close <= 0).any():
        row = int(wrong.argmax())
        advice = f"{subtraction} Export prices that are unadjusted or adjusted by ratio."
        raise InputError(
            f"{origin}: the close of {bars.describe(row)} is {close[row]:g}, but prices must be positive. "
            + (advice if close[row] < 0 else "Correct or remove that row.")
        )
    if "adj_close" in bars.values and (wrong := (bars["adj_close"] <= 0) & (close > 0)).any():
        row = int(wrong.argmax())
        raise InputError(
            f"{origin}: the adjusted close of {bars.describe(row)} is {bars['adj_close'][row]:g}, but prices must be "
            f"positive. {subtraction} Pass `--columns ignore=NAME` with that column's name to use the plain close."
        )


def _gather_factors(values: dict[str, np.ndarray]) -> None:
    """Bring every vendor's way of giving a factor to two columns: `CLOSE_FACTOR` and `adj_factor`."""
    with np.errstate(all="ignore"):
        if "adj_close" in values:
            values[CLOSE_FACTOR] = np.where(values["close"] == 0, 1, values["adj_close"] / values["close"])
        if "adj_divisor" in values:
            values["adj_factor"] = 1 / values["adj_divisor"]
    if "adj_factor" in values:
        factor = values["adj_factor"]
        values["adj_factor"] = np.where(np.isfinite(factor) & (factor > 0), factor, np.nan)
    for name in set(_ADJUSTED) - {"adj_factor", "dividend_factor"}:
        values.pop(name, None)


def _bars_of(raw: RawTable, options: ReadOptions, positive: bool) -> DatedTable:
    bars = parse_dated(raw, ROLES, options, wide_role="close")
    values = bars.values
    if "close" not in values and "adj_close" in values:
        values |= {name: values.pop(f"adj_{name}") for name in PRICES if f"adj_{name}" in values}
        for name in (*_ADJUSTED, *EVENT_ROLES):  # adjusted prices need none of these
            values.pop(name, None)
    require_roles(values, ["close"], raw.table.column_names, raw.origin)
    _follow_vendors_conventions(bars, raw.table.column_names)
    bars.findings.leave_out(raw.empty_files, "left out, as their files are empty")
    bars.findings.last_date = str(bars.date.max()) if len(bars) else ""
    listed = bars.symbols
    bars = bars.drop(~np.isfinite(values["close"]), "no close")
    if "adj_close" in values:
        bars = bars.drop(~np.isfinite(bars["adj_close"]), "no adjusted close")
    if positive and "volume" in values:
        bars = bars.drop((bars["close"] == 0) & ~(bars["volume"] > 0), "no trading")
    bars.findings.leave_out(
        np.setdiff1d(listed, bars.symbols) if len(listed) > len(bars.symbols) else [], NO_USABLE_ROW
    )
    _require_positive(bars, raw.origin, admit_zero=not positive)
    if {"high", "low"} <= set(values) and np.count_nonzero(bars["high"] < bars["low"]) > 0.2 * len(bars):
        raise InputError(f"{raw.origin}: the high is often below the low, so its columns are not what they seem.")
    _gather_factors(bars.values)
    return bars


def _header_cells(raw: RawTable) -> list[str]:
    """The names of the columns, with the first row of a table that has a second header row."""
    first_row = [column[0].as_py() for column in raw.table.columns]
    has_two_headers = all(isinstance(cell, str) and not cell[:1].isdigit() for cell in first_row[1:])
    return raw.table.column_names + (first_row[1:] if has_two_headers else [])


def read_bars(
    source: Source, options: ReadOptions = INFER, *, positive: bool = True, is_side_table: bool = False
) -> DatedTable:
    """`read_prices` as arrays, with no summary.

    Args:
        positive: False admits zeros, for series that are not prices.
        is_side_table: the columns that `options` names are those of the prices, so this source may lack them.
    """
    if isinstance(source, DatedTable):
        return source
    parts = list[DatedTable]()
    rows = 0
    names: dict[str, None] = {}
    for raw in open_tables(source, options):
        if (rows := rows + len(raw.table)) > MAX_ROWS:
            raise InputError(f"The prices have more than {MAX_ROWS:,} rows, which is the limit.")
        if len(raw.table):
            parts.append(_bars_of(raw, options, positive))
            if options.columns:
                names |= dict.fromkeys(_header_cells(raw))
        del raw
    if not sum(map(len, parts)):
        raise InputError("The prices hold no row with a date and a close.")
    if not is_side_table:
        require_chosen(names, ROLES, options.columns)
    bars = keep_daily(merge(parts, options, are_bars=True))
    kept = set(bars.symbols)  # another file may have had rows of a stock
    bars.findings.left_out = [entry for entry in bars.findings.left_out if entry.symbol not in kept]
    pa.default_memory_pool().release_unused()
    bars.markets = find_markets(bars, options.market)
    adjust(bars)
    bars.values = {name: bars[name] for name in FIELDS if name in bars.values and not np.isnan(bars[name]).all()}
    return bars


def summarize(bars: DatedTable) -> str:
    """What was found, in a few lines."""
    stocks = f"{len(bars.symbols):,} stocks" if len(bars.symbols) > 1 else bars.symbols[0]
    first_line = f"Read {len(bars):,} bars of {stocks}, {bars.calendar[0]} to {bars.calendar[-1]}."
    return "\n".join([first_line, *bars.findings.sentences()])


def read_prices(
    source: Source,
    columns: Mapping[str, str] | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    *,
    market: str | None = None,
    repeats: str | None = None,
    resample: bool = False,
    timezone: str | None = None,
) -> pd.DataFrame:
    """Read daily bars from files, folders, a Qlib folder, a DataFrame, a `datasets` object or a Hub id.

    The keywords are those of `ReadOptions`.

    Returns:
        Date, symbol and those of open, high, low, close, volume, vwap and factor that the source has, sorted by
        symbol and date. Prices are adjusted where the source allows it: the quoted close is `close / factor`.
        `attrs["summary"]` says what was found.
    """
    options = ReadOptions(columns or {}, date_order, decimal, market, None, repeats, resample, timezone)
    bars = read_bars(source, options)
    frame = bars.to_frame()
    frame.attrs["summary"] = summarize(repair(bars))
    log.info(frame.attrs["summary"])
    return frame


def read_repaired(source: Source, options: ReadOptions = INFER) -> DatedTable:
    """Bars fit for returns, with their findings."""
    choices = read_jump_choices(options)
    bars = keep_consistent(read_bars(source, options))
    if leading_market(bars.markets) == UNCLEAR:
        require_clear_markets(bars)
    if choices.for_all is None:
        require_adjustment_by_ratio(bars)
    return repair(bars, choices)
