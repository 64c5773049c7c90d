"""The Alpha158 kernel.

Stocks lie end to end on one axis of calendar slots, with `HISTORY` empty slots before each, and the axis is worked in
tiles that fit the cache. Every loop runs along time, so it vectorises. A window's sums, peaks and smallest values are
joined from those of two shorter windows rather than kept running: a value depends on its own window and nothing else.
As in Qlib, element-wise steps are float32 and window statistics float64.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

WINDOWS = (5, 10, 20, 30, 60)
HISTORY = 60
TILE = 384
SPAN = TILE + HISTORY
COLUMNS = 158
TINY = 1e-12
FLAT = 2e-5  # Qlib's threshold of standard deviation for a correlation
QUANTILE_DEPTH = 13  # the 20% quantile of 60 values lies between the 12th and the 13th

# Each window on the ladder is a recent one followed by an older one, both from lower rungs. The last are `WINDOWS`.
LADDER = (1, 2, 4, *WINDOWS)
PARTS = ((0, 0), (0, 0), (1, 1), (2, 0), (3, 3), (4, 4), (5, 4), (6, 6))
RUNGS = len(LADDER)
FIRST_WINDOW = RUNGS - len(WINDOWS)
PEAK, KEY, AGE = range(3)

# Rows of the input, and rows of the table of summed series. "Moments" are count, sum and sum of squares.
OPEN, HIGH, LOW, CLOSE, VOLUME, VWAP, LOG_VOLUME, LOG_VOLUME_RATIO, LISTED = range(9)
CLOSE_MOMENTS, RATIO_MOMENTS, VOLUME_MOMENTS, SHOCK_MOMENTS = 0, 3, 6, 9
TREND_PAIR, LEVEL_PAIR, CHANGE_PAIR = 12, 18, 24  # count, x, xx, y, yy, xy
CLOSE_STEPS, VOLUME_STEPS, DAY_COUNTS, SERIES = 30, 33, 36, 39
(ROC, MA, STD, BETA, RSQR, RESI, MAX, MIN, QTLU, QTLD, RANK, RSV, IMAX, IMIN, IMXD, CORR, CORD, CNTP, CNTN, CNTD,
 SUMP, SUMN, SUMD, VMA, VSTD, WVMA, VSUMP, VSUMN, VSUMD) = range(13, COLUMNS, 5)  # fmt: skip

Array = np.ndarray
compiled = njit(cache=True, nogil=True, error_model="numpy")
inlined = njit(inline="always")


class Workspace(NamedTuple):
    """Room for one thread to work in. The last axis of each array is time."""

    scratch: Array
    series: Array
    sums: Array
    highs: Array
    lows: Array
    smallest: Array
    rank: Array
    tile: Array


@inlined
def _spread(count: float, total: float, squares: float) -> float:
    """n(n - 1) times the variance, and exactly 0 for a constant."""
    spread = count * squares - total * total
    return spread if spread > 4e-16 * total * total else 0.0


@inlined
def _std(count: float, total: float, squares: float) -> float:
    return np.sqrt(_spread(count, total, squares) / (count * (count - 1)))


@inlined
def _varies(count: float, total: float, squares: float) -> bool:
    return _spread(count, total, squares) > FLAT * FLAT * count * (count - 1)


@compiled
def _moments(x: Array, gate: Array, out: Array) -> None:
    count, total, squares = out[0], out[1], out[2]
    for t in range(SPAN):
        valid = (abs(x[t]) < np.inf) & (abs(gate[t]) < np.inf)
        value = np.float64(x[t]) if valid else 0.0
        count[t], total[t], squares[t] = np.float64(valid), value, value * value


@compiled
def _pair(x: Array, y: Array, out: Array) -> None:
    _moments(y, x, out[2:])  # y's count is x's too, so the next line may take its row
    _moments(x, y, out)
    sum_x, sum_y, products = out[1], out[3], out[5]
    for t in range(SPAN):
        products[t] = sum_x[t] * sum_y[t]


@compiled
def _steps(today: Array, yesterday: Array, out: Array) -> None:
    count, rises, falls = out[0], out[1], out[2]
    for t in range(SPAN):
        step = today[t] - yesterday[t]
        count[t], rises[t], falls[t] = step == step, step if step > 0 else 0.0, -step if step < 0 else 0.0


@compiled
def _series(bars: Array, start: int, scratch: Array, out: Array) -> None:
    """The series whose window sums give most factors."""
    close, before, volume = bars[CLOSE, start:], bars[CLOSE, start - 1 :], bars[VOLUME, start:]
    ratio, shock, time, listed = scratch[0], scratch[1], scratch[2], bars[LISTED, start:]
    days, rises, falls = out[DAY_COUNTS], out[DAY_COUNTS + 1], out[DAY_COUNTS + 2]
    for t in range(SPAN):
        ratio[t] = close[t] / before[t] - np.float32(1)
        shock[t], time[t] = abs(ratio[t]) * volume[t], t
    for t in range(SPAN):
        days[t], rises[t], falls[t] = listed[t], close[t] > before[t], close[t] < before[t]
    _moments(close, close, out[CLOSE_MOMENTS:])
    _moments(ratio, ratio, out[RATIO_MOMENTS:])
    _moments(volume, volume, out[VOLUME_MOMENTS:])
    _moments(shock, shock, out[SHOCK_MOMENTS:])
    _pair(close, time, out[TREND_PAIR:])
    _pair(close, bars[LOG_VOLUME, start:], out[LEVEL_PAIR:])
    _pair(ratio, bars[LOG_VOLUME_RATIO, start:], out[CHANGE_PAIR:])
    _steps(close, before, out[CLOSE_STEPS:])
    _steps(volume, bars[VOLUME, start - 1 :], out[VOLUME_STEPS:])


@compiled
def _window_sums(series: Array, out: Array) -> None:
    """Sum each of the `series` over each of the `WINDOWS`, a series at a time, so that it stays in the cache."""
    for row in range(SERIES):
        x, total = series[row], out[0, row, 4:]
        for t in range(SPAN - 4):
            total[t] = x[t] + x[t + 1] + x[t + 2] + x[t + 3] + x[t + 4]
        for rung in range(FIRST_WINDOW + 1, RUNGS):
            recent, older = PARTS[rung]
            lag = LADDER[recent]
            new, old = out[recent - FIRST_WINDOW, row, lag:], out[older - FIRST_WINDOW, row]
            total = out[rung - FIRST_WINDOW, row, lag:]
            for t in range(SPAN - lag):
                total[t] = new[t] + old[t]


@compiled
def _correlation(pair: Array, own: Array, out: Array) -> None:
    n, x, xx, y, yy, xy = (
        pair[0, HISTORY:],
        pair[1, HISTORY:],
        pair[2, HISTORY:],
        pair[3, HISTORY:],
        pair[4, HISTORY:],
        pair[5, HISTORY:],
    )
    own_n, own_x, own_xx = own[0, HISTORY:], own[1, HISTORY:], own[2, HISTORY:]
    for t in range(TILE):
        value = (n[t] * xy[t] - x[t] * y[t]) / np.sqrt(_spread(n[t], x[t], xx[t]) * _spread(n[t], y[t], yy[t]))
        defined = _varies(own_n[t], own_x[t], own_xx[t]) & _varies(n[t], y[t], yy[t]) & (abs(value) < np.inf)
        out[t] = value if defined else np.nan


@compiled
def _level(moments: Array, unit: Array, offset: float, mean: Array, std: Array) -> None:
    n, x, xx = moments[0, HISTORY:], moments[1, HISTORY:], moments[2, HISTORY:]
    for t in range(TILE):
        scale = 1 / (unit[t] + offset)
        mean[t], std[t] = x[t] / n[t] * scale, _std(n[t], x[t], xx[t]) * scale


@compiled
def _shares(steps: Array, up: Array, down: Array, net: Array) -> None:
    n, rises, falls = steps[0, HISTORY:], steps[1, HISTORY:], steps[2, HISTORY:]
    for t in range(TILE):
        scale = 1 / (rises[t] + falls[t] + TINY) if n[t] > 0 else np.nan
        up[t], down[t], net[t] = rises[t] * scale, falls[t] * scale, (rises[t] - falls[t]) * scale


@compiled
def _trend(pair: Array, close: Array, slope: Array, residual: Array) -> None:
    n, x, s, ss, xs = pair[0, HISTORY:], pair[1, HISTORY:], pair[3, HISTORY:], pair[4, HISTORY:], pair[5, HISTORY:]
    for t in range(TILE):
        beta = (n[t] * xs[t] - x[t] * s[t]) / (n[t] * ss[t] - s[t] * s[t])
        line = (x[t] + beta * (n[t] * (t + HISTORY) - s[t])) / n[t]
        slope[t], residual[t] = beta / close[t], (close[t] - line) / close[t]


@compiled
def _from_sums(sums: Array, close: Array, volume: Array, out: Array) -> None:
    """Factors of one window length. `out` starts at that length's column, so `out[MA]` is its MA."""
    _level(sums[CLOSE_MOMENTS:], close, 0.0, out[MA], out[STD])
    _level(sums[VOLUME_MOMENTS:], volume, TINY, out[VMA], out[VSTD])
    _trend(sums[TREND_PAIR:], close, out[BETA], out[RESI])
    _correlation(sums[TREND_PAIR:], sums[CLOSE_MOMENTS:], out[RSQR])
    _correlation(sums[LEVEL_PAIR:], sums[CLOSE_MOMENTS:], out[CORR])
    _correlation(sums[CHANGE_PAIR:], sums[RATIO_MOMENTS:], out[CORD])
    _shares(sums[CLOSE_STEPS:], out[SUMP], out[SUMN], out[SUMD])
    _shares(sums[VOLUME_STEPS:], out[VSUMP], out[VSUMN], out[VSUMD])
    days, rises, falls = sums[DAY_COUNTS, HISTORY:], sums[DAY_COUNTS + 1, HISTORY:], sums[DAY_COUNTS + 2, HISTORY:]
    up, down, net = out[CNTP], out[CNTN], out[CNTD]
    for t in range(TILE):
        share = 1 / days[t]
        up[t], down[t], net[t] = rises[t] * share, falls[t] * share, (rises[t] - falls[t]) * share
    n, x, xx = sums[SHOCK_MOMENTS, HISTORY:], sums[SHOCK_MOMENTS + 1, HISTORY:], sums[SHOCK_MOMENTS + 2, HISTORY:]
    wvma, rsqr = out[WVMA], out[RSQR]
    for t in range(TILE):
        wvma[t], rsqr[t] = _std(n[t], x[t], xx[t]) / (x[t] / n[t] + TINY), rsqr[t] * rsqr[t]


@compiled
def _window_peaks(x: Array, listed: Array, sign: np.float32, out: Array) -> None:
    """The peak of `sign * x` in each window of the ladder, and its age, which goes by a key.

    As in Qlib, the oldest tie wins, and so does the oldest gap. A slot before the listing never does.
    """
    peak, key = out[0, PEAK], out[0, KEY]
    for t in range(SPAN):
        value = sign * x[t]
        peak[t] = value if value == value else np.float32(-np.inf)
        key[t] = (value if value == value else np.float32(np.inf)) if listed[t] > 0 else np.float32(np.nan)
    for rung in range(1, RUNGS):
        recent, older = PARTS[rung]
        lag = LADDER[recent]
        new, old, peak = out[recent, PEAK, lag:], out[older, PEAK], out[rung, PEAK, lag:]
        for t in range(SPAN - lag):
            peak[t] = max(new[t], old[t])
        new, old, key = out[recent, KEY, lag:], out[older, KEY], out[rung, KEY, lag:]
        new_age, old_age, age = out[recent, AGE, lag:], out[older, AGE], out[rung, AGE, lag:]
        for t in range(SPAN - lag):
            age_if_new, age_if_old = new_age[t], old_age[t] + np.float32(lag)
            older_wins = old[t] >= new[t]
            key[t], age[t] = old[t] if older_wins else new[t], age_if_old if older_wins else age_if_new


@compiled
def _merge_smallest(recent: Array, older: Array, lag: int, depth: int, out: Array) -> None:
    """The `depth` smallest of two sorted lists for each slot, sorted, by Batcher's bitonic merge."""
    for level in range(depth):
        new, old, kept = recent[level, lag:], older[depth - 1 - level], out[level, lag:]
        for t in range(SPAN - lag):
            kept[t] = min(new[t], old[t])
    for stride in (8, 4, 2, 1):
        for level in range(stride, depth):
            if (depth - 1 - level) & stride == 0:
                lower, upper = out[level - stride], out[level]
                for t in range(SPAN):  # in place, `min` would compile to masked stores, which are slow on AMD
                    lower[t], upper[t] = np.minimum(lower[t], upper[t]), np.maximum(lower[t], upper[t])


@compiled
def _window_smallest(x: Array, sign: np.float32, out: Array) -> None:
    """The smallest values of `sign * x` in each window of the ladder, sorted. Levels beyond a window stay infinite."""
    single = out[0, 0]
    for t in range(SPAN):
        single[t] = sign * x[t] if x[t] == x[t] else np.float32(np.inf)
    for rung in range(1, RUNGS):
        recent, older = PARTS[rung]
        _merge_smallest(out[recent], out[older], LADDER[recent], min(LADDER[rung], QUANTILE_DEPTH), out[rung])


@compiled
def _track_rank(x: Array, close: Array, rank: Array) -> None:
    for t in range(TILE):
        rank[t] += np.float32(1) if x[t] < close[t] else np.float32(0.5) if x[t] == close[t] else np.float32(0)


@compiled
def _low_quantile(smallest: Array, count: Array, close: Array, sign: np.float32, out: Array) -> None:
    for t in range(TILE):
        fifths = np.uint32(max(count[t] - 1, 0))
        level, share = fifths // np.uint32(5), np.float32(0.2) * np.float32(fifths % np.uint32(5))
        low, high = smallest[level, HISTORY + t], smallest[level + np.uint32(1), HISTORY + t]
        out[t] = sign * (low + share * (high - low) if share else low) / close[t]


@compiled
def _from_order(
    highs: Array, lows: Array, rank: Array, sums: Array, close: Array, earlier: Array, length: int, out: Array
) -> None:
    high, high_age = highs[PEAK, HISTORY:], highs[AGE, HISTORY:]
    low, low_age = lows[PEAK, HISTORY:], lows[AGE, HISTORY:]
    count, days = sums[CLOSE_MOMENTS, HISTORY:], sums[DAY_COUNTS, HISTORY:]
    roc, top, bottom, rsv, ranked = out[ROC], out[MAX], out[MIN], out[RSV], out[RANK]
    for t in range(TILE):
        highest = high[t] if high[t] > -np.inf else np.float32(np.nan)
        lowest = -low[t] if low[t] > -np.inf else np.float32(np.nan)
        top[t], bottom[t] = highest / close[t], lowest / close[t]
        rsv[t] = (np.float64(close[t]) - lowest) / (np.float64(highest) - lowest + TINY)
    for t in range(TILE):
        roc[t], ranked[t] = earlier[t] / close[t], (rank[t] + np.float32(0.5)) / np.float32(count[t])
    imax, imin, imxd, share = out[IMAX], out[IMIN], out[IMXD], 1 / length
    for t in range(TILE):
        first = days[t] - high_age[t] if high[t] > -np.inf else np.nan
        second = days[t] - low_age[t] if low[t] > -np.inf else np.nan
        imax[t], imin[t], imxd[t] = first * share, second * share, (first - second) * share


@compiled
def _candles(bars: Array, start: int, out: Array) -> None:
    opens, highs, lows, closes, vwaps = (
        bars[OPEN, start:],
        bars[HIGH, start:],
        bars[LOW, start:],
        bars[CLOSE, start:],
        bars[VWAP, start:],
    )
    for t in range(TILE):
        o, h, low, c = opens[t], highs[t], lows[t], closes[t]
        span = h - low + np.float32(TINY)
        upper, lower, shift = h - (c if c > o else o), (c if c < o else o) - low, c + c - h - low
        out[0, t], out[1, t], out[2, t] = (c - o) / o, (h - low) / o, (c - o) / span
        out[3, t], out[4, t], out[5, t], out[6, t] = upper / o, upper / span, lower / o, lower / span
        out[7, t], out[8, t] = shift / o, shift / span
        out[9, t], out[10, t], out[11, t], out[12, t] = o / c, h / c, low / c, vwaps[t] / c


@compiled
def _tile_factors(bars: Array, start: int, room: Workspace) -> None:
    """Fill `room.tile` with the factors of the slots from `start`."""
    plus, minus, first = np.float32(1), np.float32(-1), start - HISTORY
    close, volume, listed = bars[CLOSE, start:], bars[VOLUME, start:], bars[LISTED, first:]
    _candles(bars, start, room.tile)
    _series(bars, first, room.scratch, room.series)
    _window_sums(room.series, room.sums)
    _window_peaks(bars[HIGH, first:], listed, plus, room.highs)
    _window_peaks(bars[LOW, first:], listed, minus, room.lows)
    room.rank[:] = 0
    for index, length in enumerate(WINDOWS):
        rung, sums, columns = FIRST_WINDOW + index, room.sums[index], room.tile[index:]
        for lag in range(WINDOWS[index - 1] if index else 0, length):
            _track_rank(bars[CLOSE, start - lag :], close, room.rank)
        _from_sums(sums, close, volume, columns)
        earlier = bars[CLOSE, start - length :]
        _from_order(room.highs[rung], room.lows[rung], room.rank, sums, close, earlier, length, columns)
    for sign, family in ((plus, QTLD), (minus, QTLU)):
        _window_smallest(bars[CLOSE, first:], sign, room.smallest)
        for index in range(len(WINDOWS)):
            count = room.sums[index, CLOSE_MOMENTS, HISTORY:]
            _low_quantile(room.smallest[FIRST_WINDOW + index], count, close, sign, room.tile[family + index])


@compiled
def alpha158_slots(bars: Array, rows: Array, room: Workspace, out: Array) -> None:
    """Write the factors of each slot to `out[rows[slot]]`, skipping slots whose row is -1.

    `bars` is (9, slots), where the first `HISTORY + 1` slots are empty and the rest make whole tiles.
    """
    tile = room.tile
    for start in range(HISTORY + 1, bars.shape[1], TILE):
        _tile_factors(bars, start, room)
        for t in range(TILE):
            row = rows[start + t]
            if row >= 0:
                for column in range(COLUMNS):
                    out[row, column] = tile[column, t]


def workspace() -> Workspace:
    width = SPAN + 4
    return Workspace(
        scratch=np.zeros((3, width), "f4"),
        series=np.zeros((SERIES, width)),
        sums=np.zeros((len(WINDOWS), SERIES, width)),
        highs=np.zeros((RUNGS, 3, width), "f4"),
        lows=np.zeros((RUNGS, 3, width), "f4"),
        smallest=np.full((RUNGS, QUANTILE_DEPTH, width), np.inf, "f4"),
        rank=np.zeros(TILE, "f4"),
        # An odd number of cache lines a row keeps the columns of `tile` from evicting each other.
        tile=np.zeros((COLUMNS, TILE + 16), "f4"),
    )
