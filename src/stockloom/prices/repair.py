"""Keep filler rows, unadjusted splits and vendor spikes out of returns. No rule here looks at a later bar."""

from dataclasses import replace

import numpy as np

from stockloom.prices.dated import DatedTable
from stockloom.prices.markets import infer_market, symbol_key

SPLITS = np.array([1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100, 1000])
SPLIT_RATIOS = np.concatenate([SPLITS, 1 / SPLITS])
JUMP = 1.8
LONG_PAUSE = np.timedelta64(14, "D")


def _trading_surged(bars: DatedTable, row: int, ratio: float) -> bool:
    """News multiplies both the shares and the money traded, and a great rise needs a great surge. A split or a typo
    leaves one of them as it was. Prices that a vendor has adjusted get more benefit of the doubt."""
    if "volume" not in bars.values:
        return False
    usual = np.median(bars["volume"][max(row - 20, bars.bounds[bars.stock[row]]) : row])
    surge = (2 if "factor" in bars.values else 3) * max(1 / ratio, 1, ratio / 2)
    return bool(bars["volume"][row] > surge * usual and ratio < 30)


def _traded_through(bars: DatedTable, row: int, ratio: float) -> bool:
    """A wide but consistent bar, on heavy volume or in a week of turmoil."""
    if not {"high", "low", "volume"} <= set(bars.values) or not 1 / 4 < ratio < 4:
        return False
    low, high = bars["low"][row], bars["high"][row]
    week = np.log(bars["close"][max(row - 6, bars.bounds[bars.stock[row]]) : row].clip(1e-30))
    excited = (np.abs(np.diff(week)) > 0.15).any() or bars["volume"][row] > 2 * bars["volume"][row - 1]
    return bool(low <= bars["close"][row] <= high and high > 1.25 * low and excited)


def _artificial_part(bars: DatedTable, row: int, limited: bool) -> float:
    """The part of this bar's move that no holder gained or lost; 1 for a real move."""
    previous = bars["close"][row - 1]
    ratio = float(bars["close"][row] / previous)
    gap = float(bars["open"][row] / previous) if "open" in bars.values and bars["open"][row] > 0 else ratio
    split = float(SPLIT_RATIOS[np.abs(np.log(SPLIT_RATIOS / gap)).argmin()])
    like_split = abs(np.log(split / gap)) < 0.04 and abs(np.log(ratio / gap)) < 0.2
    resumed = bars.date[row] - bars.date[row - 1] > LONG_PAUSE
    if _trading_surged(bars, row, ratio) or (resumed and "factor" in bars.values and 0.1 < ratio < 10):
        return 1.0
    limited = limited and not symbol_key(bars.symbols[bars.stock[row]]).startswith("BJ")
    if limited and not resumed and max(ratio, gap) < 0.785 and row - bars.bounds[bars.stock[row]] > 5:
        return split if like_split else gap  # a fall beyond a 20% price limit is a bonus issue
    if _traded_through(bars, row, ratio):
        return 1.0
    if not 1 / JUMP < ratio < JUMP:
        return split if like_split else ratio
    return (
        split
        if like_split and (split < 1 / 1.9 or split > 1.9 or ("volume" in bars.values and "factor" not in bars.values))
        else 1.0
    )


def find_breaks(bars: DatedTable) -> tuple[np.ndarray, np.ndarray]:
    """Rows whose jump is not a return, and the ratio to take out of each."""
    close = bars["close"]
    with np.errstate(all="ignore"):
        ratio = close[1:] / close[:-1]
    large = np.flatnonzero((ratio < 0.785) | (ratio > 1.4)) + 1
    large = large[(bars.stock[large] == bars.stock[large - 1]) & (close[large] > 0) & (close[large - 1] > 0)]
    limited = infer_market(bars.symbols) == "cn" and "factor" not in bars.values
    breaks: dict[int, float] = {}
    jumps = set(large.tolist())
    for row in sorted(jumps):
        if row - 1 in jumps and abs(np.log(ratio[row - 1] * ratio[row - 2])) < 0.2:
            if row - 1 in breaks:  # the way back is as real as the way there was
                breaks[row] = 1 / breaks[row - 1]
        elif (part := _artificial_part(bars, row, limited)) != 1:
            breaks[row] = part
    return np.array(list(breaks), int), np.array(list(breaks.values()))


def _drop_filler(bars: DatedTable) -> DatedTable:
    """Vendors fill a suspension or a holiday with the last close and no volume."""
    if "volume" not in bars.values:
        return bars
    rows = np.flatnonzero(bars["volume"][1:] == 0) + 1
    rows = rows[bars.stock[rows] == bars.stock[rows - 1]]
    filler = np.zeros(len(bars), bool)
    filler[rows] = np.isclose(bars["close"][rows], bars["close"][rows - 1], rtol=1e-5, atol=0)
    return bars.drop(filler, "no trading")


def repair(bars: DatedTable) -> DatedTable:
    """Bars fit for returns: traded days only, chained across each break, which the column `bridged` marks.

    A break is treated like a split that the vendor missed: later prices and `factor` are multiplied by `rescaled`.
    """
    if "bridged" in bars.values:
        return bars
    bars = _drop_filler(bars)
    rows, parts = find_breaks(bars)
    values = bars.values | {"bridged": np.zeros(len(bars), bool)}
    for name in set(values) & {"open", "high", "low", "vwap", "volume"}:
        impossible = (values[name] < 0 if name == "volume" else values[name] <= 0) | np.isinf(values[name])
        if impossible.any():
            values[name] = np.where(impossible, np.nan, values[name])
    if len(rows):
        values["bridged"][rows] = True
        scale = np.ones(len(bars), values["close"].dtype)
        for row, part in zip(rows, parts, strict=True):
            scale[row : bars.bounds[bars.stock[row] + 1]] /= part
        for name in ("open", "high", "low", "close", "vwap", "volume"):
            if name in values:
                values[name] = values[name] / scale if name == "volume" else values[name] * scale
        values["factor"], values["rescaled"] = values.get("factor", 1) * scale, scale
        for name in ("open", "high", "low", "vwap"):  # a spike may have hit the close alone
            if name in values:
                close, own = values["close"][rows], values[name][rows]
                values[name][rows] = np.where(np.abs(np.log(own / close)) < 0.4, own, close)
    return replace(bars, values=values)
