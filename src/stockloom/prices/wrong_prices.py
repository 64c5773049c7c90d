"""Single prices that cannot be right, within bars that otherwise are."""

import numpy as np

from stockloom.errors import InputError, listing
from stockloom.prices.dated import DatedTable
from stockloom.prices.findings import Correction
from stockloom.prices.jump_evidence import column, volume_surge

FAR = 1.5  # a price this many times beyond the rest of its bar is looked at
ALWAYS_WRONG = 4.0
HEAVY_VOLUME = 2.0


def blank_impossible(bars: DatedTable) -> None:
    """A price of zero or less, a negative volume and an infinity become missing, in place."""
    for name in (name for name in ("open", "high", "low", "vwap", "volume") if name in bars.values):
        values = bars[name]
        if values.min() > 0 and values.max() < np.inf:
            continue
        impossible = (values < 0 if name == "volume" else values <= 0) | np.isinf(values)
        if count := np.count_nonzero(impossible):
            bars.values[name] = np.where(impossible, np.nan, values)
            bars.findings.notes.append(f"{count:,} impossible values of the {name} column count as missing.")


def keep_consistent(bars: DatedTable) -> DatedTable:
    """Leave out the stocks whose close is often outside the day's range. If most are so, refuse the table."""
    if not {"high", "low"} <= set(bars.values):
        return bars
    close = bars["close"]
    outside = np.flatnonzero((close > 1.02 * bars["high"]) | (close < 0.98 * bars["low"]))
    outside = outside[(bars["high"][outside] > 0) & (close[outside] != close[outside - 1])]
    counts = np.bincount(bars.stock[outside], minlength=len(bars.symbols))
    mismatched = counts > np.maximum(0.2 * np.diff(bars.bounds), 2)
    if 2 * mismatched.sum() > len(mismatched):
        raise InputError(
            f"The close of {listing(bars.symbols[mismatched], 3)} is often outside the day's high and low, so these "
            "columns are not adjusted alike. Export them alike, or hide the open, high and low with "
            "`--columns ignore=NAME`."
        )
    return bars.leave_out(mismatched, "left out, as their close is often outside the day's range")


def _correct(bars: DatedTable, name: str, rows: np.ndarray, right: np.ndarray) -> None:
    if len(rows):
        for row, price in zip(rows, right, strict=True):
            symbol = bars.symbols[bars.stock[row]]
            date = str(bars.date[row])
            bars.findings.corrections.append(Correction(symbol, date, name, float(bars[name][row]), float(price)))
        bars.values[name] = bars[name].copy()
        bars[name][rows] = right


def _odd_rows(bars: DatedTable) -> np.ndarray:
    close = bars["close"]
    odd = np.zeros(len(bars), bool)
    for name in (name for name in ("open", "high", "low", "vwap") if name in bars.values):
        ratio = bars[name] / close
        odd |= (ratio > FAR) | (ratio < 1 / FAR)
    return np.flatnonzero(odd)


def _apart(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.maximum(one / other, other / one)


def correct_wrong_prices(bars: DatedTable) -> np.ndarray:
    """Replace, in place, a price that lies far from the rest of its bar. Returns the rows whose close was replaced."""
    rows = _odd_rows(bars)
    if not len(rows) or not {"high", "low"} <= set(bars.values):
        return rows[:0]
    opening, high, low, close = (column(bars, name, rows) for name in ("open", "high", "low", "close"))
    is_first = rows == bars.bounds[bars.stock[rows]]
    previous = np.where(is_first, np.nan, bars["close"][rows - 1])
    previous_range = np.where(is_first, np.nan, bars["high"][rows - 1] / bars["low"][rows - 1])
    is_calm = ~(volume_surge(bars, rows) > HEAVY_VOLUME) & (previous_range < 1.2)

    # The close is the odd one out if the open, the high and the low all agree with each other against it.
    wrong_close = (high >= low) & ((close > FAR * high) | (close < low / FAR)) & ~(_apart(opening, close) < FAR)
    wrong_close &= close != previous  # a typo does not repeat itself
    close = np.where(wrong_close, (high + low) / 2, close)
    _correct(bars, "close", rows[wrong_close], close[wrong_close])

    is_outside = (opening > 1.2 * high) | (opening < low / 1.2)
    goes_nowhere = (_apart(opening, previous) > ALWAYS_WRONG) & (_apart(close, previous) < FAR)
    wrong_open = (_apart(opening, close) > FAR) & (is_outside | goes_nowhere)
    opening = np.where(wrong_open, close, opening)
    _correct(bars, "open", rows[wrong_open], opening[wrong_open])

    top = np.fmax(opening, close)
    bottom = np.fmin(opening, close)
    for name, wick, right in (("high", high / top, top), ("low", bottom / low, bottom)):
        wrong = (wick > ALWAYS_WRONG) | ((wick > FAR) & is_calm) | (wick < 1 / FAR)
        _correct(bars, name, rows[wrong], right[wrong])
    wrong_vwap = _apart(column(bars, "vwap", rows), close) > ALWAYS_WRONG
    _correct(bars, "vwap", rows[wrong_vwap], close[wrong_vwap])
    return rows[wrong_close]
