"""Daily bars from any source, adjusted where the source allows it."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from stockloom.errors import InputError, listing
from stockloom.prices.columns import require_roles
from stockloom.prices.dated import DatedTable, merge
from stockloom.prices.layouts import parse_dated
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.repair import find_breaks, repair
from stockloom.prices.sources import MAX_ROWS, RawTable, Source, open_tables
from stockloom.progress import log

PRICES = ("open", "high", "low", "close", "vwap")
FIELDS = ("open", "high", "low", "close", "volume", "vwap", "factor")
ROLES = (*FIELDS, "amount", "adj_close", "adj_open", "adj_high", "adj_low", "adj_factor", "adj_divisor")


def _vwap_from_amount(values: dict[str, np.ndarray]) -> np.ndarray:
    """Vendors count amount and volume in units that differ by powers of ten: take the one that fits the day's range."""
    ratio = values["amount"] / values["volume"]
    vwap = ratio * 10 ** np.round(np.log10(values["close"] / ratio))
    return np.where((vwap >= values["low"]) & (vwap <= values["high"]), vwap, np.nan)


def _adjusted_bars(raw: RawTable, options: ReadOptions, positive: bool) -> DatedTable:
    bars = parse_dated(raw, ROLES, options, wide_role="close")
    values = bars.values
    if "close" not in values and "adj_close" in values:
        values |= {name: values.pop(f"adj_{name}") for name in PRICES if f"adj_{name}" in values}
    require_roles(values, ["close"], raw.table.column_names, raw.origin)
    with np.errstate(all="ignore"):
        if "vwap" not in values and {"amount", "volume", "high", "low"} <= set(values):
            values["vwap"] = _vwap_from_amount(values)
        if "adj_divisor" in values:
            values["adj_factor"] = 1 / values["adj_divisor"]
        if "adj_close" in values or "adj_factor" in values:
            by_close = "adj_close" in values
            factor = values["adj_close"] / values["close"] if by_close else values["adj_factor"]
            factor = np.where(values["close"] == 0, 1, factor)
            values |= {name: values[name] * factor for name in PRICES if name in values} | {"factor": factor}
            if "volume" in values:
                values["volume"] = values["volume"] / factor
            bars.notes.append(f"whole bars scaled by the adjusted {'close' if by_close else 'factor'}")
        else:
            bars.notes.append("already adjusted, with a factor" if "factor" in values else "none in the file")
    if {"high", "low"} <= set(values) and np.mean(values["high"] < values["low"]) > 0.2:
        raise InputError(f"{raw.origin}: the high is often below the low, so its columns are not what they seem.")
    bars.values = {name: values[name] for name in FIELDS if name in values}
    bars = bars.drop(~np.isfinite(bars["close"]), "no close")
    if positive and "volume" in values:
        bars = bars.drop((bars["close"] == 0) & ~(bars["volume"] > 0), "no trading")
    wrong = bars["close"] <= 0 if positive else bars["close"] < 0
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(
            f"{raw.origin}: the close of {bars.describe(row)} is {bars['close'][row]:g}, but prices must be positive. "
            "Remove such rows, or export prices that are adjusted by ratio."
        )
    return bars


def read_bars(source: Source, options: ReadOptions = INFER, positive: bool = True) -> DatedTable:
    """`read_prices` as arrays, with no summary. `positive=False` admits zeros, for series that are not prices."""
    if isinstance(source, DatedTable):
        return source
    parts, rows = list[DatedTable](), 0
    for raw in open_tables(source, options):
        if (rows := rows + len(raw.table)) > MAX_ROWS:
            raise InputError(f"The prices have more than {MAX_ROWS:,} rows, which is the limit.")
        if len(raw.table):
            parts.append(_adjusted_bars(raw, options, positive))
        del raw
    if not sum(map(len, parts)):
        raise InputError("The prices hold no row with a date and a close.")
    bars = merge(parts)
    pa.default_memory_pool().release_unused()
    bars.values = {name: bars[name] for name in FIELDS if name in bars.values and not np.isnan(bars[name]).all()}
    return bars


def summarize(bars: DatedTable) -> str:
    """What was found, in a few lines."""
    stocks = f"{len(bars.symbols):,} stocks" if len(bars.symbols) > 1 else bars.symbols[0]
    lines = [f"Read {len(bars):,} bars of {stocks}, {bars.calendar[0]} to {bars.calendar[-1]}."]
    if bars.notes:
        lines[0] += f" Adjustment: {'; '.join(bars.notes)}."
    if bars.dropped:
        lines.append("Rows dropped: " + ", ".join(f"{count:,} ({why})" for why, count in bars.dropped.items()) + ".")
    rows = np.flatnonzero(bars["bridged"]) if "bridged" in bars.values else find_breaks(bars)[0]
    if len(rows):
        lines.append(
            f"Jumps that look like unadjusted splits or vendor spikes, kept out of labels, volatility and profit "
            f"({len(rows)}): {listing(map(bars.describe, rows.tolist()), 6)}."
        )
    return "\n".join(lines)


def read_prices(
    source: Source, columns: Mapping[str, str] | None = None, date_order: str | None = None, decimal: str | None = None
) -> pd.DataFrame:
    """Read daily bars from files, folders, a Qlib folder, a DataFrame, a `datasets` object or a Hub id.

    Returns date, symbol and those of open, high, low, close, volume, vwap and factor that the source has, sorted by
    symbol and date. Prices are adjusted where the source allows it: the quoted close is `close / factor`.
    """
    bars = read_bars(source, ReadOptions(columns or {}, date_order, decimal))
    log.info(summarize(bars))
    return bars.to_frame()


def read_repaired(source: Source, options: ReadOptions = INFER) -> DatedTable:
    """Bars fit for returns, with the summary said once."""
    bars = repair(read_bars(source, options))
    if not isinstance(source, DatedTable):
        log.info(summarize(bars))
    return bars
