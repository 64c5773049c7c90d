"""Qlib's Alpha158 factors."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from stockloom.errors import InputError
from stockloom.factors import kernel
from stockloom.prices.calendars import session_numbers
from stockloom.prices.dated import DatedTable
from stockloom.prices.read import read_bars
from stockloom.prices.sources import Source
from stockloom.prices.wrong_prices import blank_impossible
from stockloom.threads import thread_map

_CANDLES = "KMID KLEN KMID2 KUP KUP2 KLOW KLOW2 KSFT KSFT2 OPEN0 HIGH0 LOW0 VWAP0"
_FAMILIES = (
    "ROC MA STD BETA RSQR RESI MAX MIN QTLU QTLD RANK RSV IMAX IMIN IMXD CORR CORD CNTP CNTN CNTD SUMP SUMN SUMD "
    "VMA VSTD WVMA VSUMP VSUMN VSUMD"
)
NAMES = _CANDLES.split() + [f"{family}{days}" for family in _FAMILIES.split() for days in kernel.WINDOWS]
HISTORY = kernel.HISTORY
BAR_FIELDS = ("open", "high", "low", "close", "volume")
ROWS_PER_TASK = 16_000


def require_whole_bars(bars: DatedTable) -> None:
    if missing := [name for name in BAR_FIELDS if name not in bars.values]:
        raise InputError(
            f"Alpha158 needs whole bars, but the prices have no {' or '.join(missing)} column. "
            f"If it has another name, give it with `--columns {missing[0]}=NAME`."
        )


def stock_groups(bounds: np.ndarray, rows: int) -> Iterator[np.ndarray]:
    """Cut `bounds` into runs of whole stocks with about `rows` rows each."""
    cuts = np.unique(np.append(np.searchsorted(bounds, np.arange(bounds[0], bounds[-1], rows)), len(bounds) - 1))
    for first, last in pairwise(cuts):
        yield bounds[first : last + 1]


def _compute_group(bars: DatedTable, slots: np.ndarray, bounds: np.ndarray, out: np.ndarray) -> None:
    rows = slice(bounds[0], bounds[-1])
    first = slots[bounds[:-1]]
    last = slots[bounds[1:] - 1]
    ends = 1 + np.cumsum(last - first + 1 + HISTORY)
    positions = slots[rows] + np.repeat(ends - 1 - last, np.diff(bounds))
    length = HISTORY + 1 + -(-(ends[-1] - HISTORY - 1) // kernel.TILE) * kernel.TILE
    axis = np.full((9, length), np.nan, np.float32)
    for index, name in enumerate(BAR_FIELDS):
        axis[index, positions] = bars[name][rows]
    if "vwap" in bars.values:
        axis[kernel.VWAP, positions] = bars["vwap"][rows]
    typical = (axis[kernel.HIGH] + axis[kernel.LOW] + axis[kernel.CLOSE]) / 3
    np.copyto(axis[kernel.VWAP], typical, where=np.isnan(axis[kernel.VWAP]))
    volume = axis[kernel.VOLUME]
    with np.errstate(all="ignore"):
        np.log(volume + 1, out=axis[kernel.LOG_VOLUME])
        np.log(volume[1:] / volume[:-1] + 1, out=axis[kernel.LOG_VOLUME_RATIO, 1:])
    axis[kernel.LISTED] = 0
    for end, count in zip(ends, last - first + 1, strict=True):
        axis[kernel.LISTED, end - count : end] = 1
    row_of_slot = np.full(length, -1)
    row_of_slot[positions] = np.arange(len(positions))
    kernel.alpha158_slots(axis, row_of_slot, kernel.workspace(), out)


def compute(bars: DatedTable, slots: np.ndarray, bounds: np.ndarray | None = None) -> np.ndarray:
    """Factors (rows, 158) of the stocks within `bounds`, where `slots` places each row on its calendar."""
    require_whole_bars(bars)
    bounds = bars.bounds if bounds is None else bounds
    factors = np.empty((bounds[-1] - bounds[0], len(NAMES)), np.float32)
    thread_map(
        lambda group: _compute_group(bars, slots, group, factors[group[0] - bounds[0] : group[-1] - bounds[0]]),
        stock_groups(bounds, ROWS_PER_TASK),
    )
    return factors


def alpha158(prices: Source, calendar: Sequence[Any] | None = None) -> pd.DataFrame:
    """The 158 raw factors of each bar, as Qlib computes them.

    Args:
        prices: a price of zero counts as missing. Without a vwap, VWAP0 uses (high + low + close) / 3.
        calendar: the trading days; by default those of each stock's exchange. One on which a stock has no bar is a
            suspension, and keeps its place in the windows.

    Returns:
        Date, symbol and a column for each factor.
    """
    bars = read_bars(prices)
    blank_impossible(bars)
    if calendar is None:
        slots = session_numbers(bars)
    else:
        days = np.unique(pd.to_datetime(np.asarray(calendar)).to_numpy().astype("M8[D]"))
        if len(absent := np.setdiff1d(bars.calendar, days)):
            raise InputError(f"The prices have a bar on {absent[0]}, which is not in the calendar.")
        slots = np.searchsorted(days, bars.calendar)[bars.slot]
    return pd.concat([bars.keys(), pd.DataFrame(compute(bars, slots), columns=NAMES, copy=False)], axis=1)
