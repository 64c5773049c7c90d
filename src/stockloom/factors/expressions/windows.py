"""Window routines over (days, stocks), where row 0 is each stock's first bar.

A window is cut short at that row, and passes over values that are not finite. Inner loops run over the stocks, so they
are vectorised. No result depends on a value outside its window, as it would with a running sum.
"""

import numpy as np
from numba import njit

DAYS_AT_ONCE = 24

kernel = njit(cache=True, nogil=True, error_model="numpy")


@njit(cache=True, nogil=True, inline="always")
def _joined(total: float, value: float, is_sum: bool) -> float:
    """A plain choice of the larger would compile to masked stores, which are slow on AMD."""
    return total + value if is_sum else np.maximum(total, value)


@kernel
def _reduced(values: np.ndarray, window: int, is_sum: bool) -> np.ndarray:
    """Van Herk's method: cut the days into blocks of one window, which then is one block's end and the next's start."""
    days, stocks = values.shape
    empty = 0.0 if is_sum else -np.inf
    out = np.empty_like(values)
    running = np.empty(stocks)
    for start in range(0, days, window):
        running[:] = empty
        for day in range(start, min(start + window, days)):
            for stock in range(stocks):
                value = values[day, stock]
                running[stock] = _joined(running[stock], value if abs(value) < np.inf else empty, is_sum)
                out[day, stock] = running[stock]
        running[:] = empty
        for day in range(start - 1, max(start - window, -1), -1):
            for stock in range(stocks):
                value = values[day, stock]
                running[stock] = _joined(running[stock], value if abs(value) < np.inf else empty, is_sum)
            if day + window - 1 < days:
                for stock in range(stocks):
                    out[day + window - 1, stock] = _joined(out[day + window - 1, stock], running[stock], is_sum)
    return out


def total(values: np.ndarray, window: int) -> np.ndarray:
    """0 where the window has no value."""
    return _reduced(values, window, True)


@kernel
def count(values: np.ndarray, window: int) -> np.ndarray:
    """A running count is exact, unlike a running sum."""
    out = np.empty_like(values)
    running = np.zeros(values.shape[1])
    for day in range(len(values)):
        for stock in range(len(running)):
            running[stock] += 1.0 if abs(values[day, stock]) < np.inf else 0.0
        if day >= window:
            for stock in range(len(running)):
                running[stock] -= 1.0 if abs(values[day - window, stock]) < np.inf else 0.0
        for stock in range(len(running)):
            out[day, stock] = running[stock]
    return out


def largest(values: np.ndarray, window: int) -> np.ndarray:
    found = _reduced(values, window, False)
    found[found == -np.inf] = np.nan
    return found


def shifted(values: np.ndarray, days: int) -> np.ndarray:
    out = np.full_like(values, np.nan)
    if 0 < days < len(values):
        out[days:] = values[:-days]
    elif 0 < -days < len(values):
        out[:days] = values[-days:]
    return out


def first(values: np.ndarray) -> np.ndarray:
    return values[:1].repeat(len(values), 0)


@kernel
def rank_of_last(values: np.ndarray, window: int) -> np.ndarray:
    """From 1, with ties averaged. Several days are compared at once, since one day makes too short a loop."""
    days, stocks = values.shape
    flat = values.ravel()
    out = 0.5 + 0 * flat  # missing where the value is
    for start in range(0, days, DAYS_AT_ONCE):
        stop = min(start + DAYS_AT_ONCE, days)
        for lag in range(min(window, stop)):
            first = max(start, lag) * stocks
            ranks, today, past = out[first : stop * stocks], flat[first:], flat[first - lag * stocks :]
            for place in range(len(ranks)):
                ranks[place] += 1.0 if past[place] < today[place] else 0.5 if past[place] == today[place] else 0.0
    return out.reshape(days, stocks)


@kernel
def place_of_largest(values: np.ndarray, window: int) -> np.ndarray:
    """From 1 for the oldest day. As in Qlib, a tie takes the oldest, and a missing value counts as the largest."""
    out = np.empty_like(values)
    best = np.empty(values.shape[1])
    place = np.empty(values.shape[1])
    for day in range(len(values)):
        start = max(day - window + 1, 0)
        best[:] = -np.inf
        for past in range(start, day + 1):
            for stock in range(len(best)):
                value = values[past, stock] if abs(values[past, stock]) < np.inf else np.inf
                place[stock] = past - start + 1.0 if value > best[stock] else place[stock]
                best[stock] = value if value > best[stock] else best[stock]
        out[day] = place
    return out


@kernel
def total_distance(values: np.ndarray, centres: np.ndarray, window: int) -> np.ndarray:
    """The sum of the distances from the last day's centre."""
    out = np.zeros_like(values)
    for day in range(len(values)):
        for past in range(max(day - window + 1, 0), day + 1):
            for stock in range(values.shape[1]):
                distance = abs(values[past, stock] - centres[day, stock])
                out[day, stock] += distance if distance < np.inf else 0.0
    return out


@kernel
def quantile(values: np.ndarray, window: int, level: float) -> np.ndarray:
    """Linear interpolation in the window, which is kept sorted."""
    out = np.full_like(values, np.nan)
    ordered = np.empty(min(window, len(values)) + 1)
    for stock in range(values.shape[1]):
        count = 0
        for day in range(len(values)):
            if day >= window and abs(values[day - window, stock]) < np.inf:
                count -= 1
                for place in range(count):
                    ordered[place] = (
                        ordered[place + 1] if ordered[place] >= values[day - window, stock] else ordered[place]
                    )
            if abs(values[day, stock]) < np.inf:
                place = count
                while place and ordered[place - 1] > values[day, stock]:
                    ordered[place] = ordered[place - 1]
                    place -= 1
                ordered[place] = values[day, stock]
                count += 1
            if count:
                low = int(level * (count - 1))
                step = ordered[min(low + 1, count - 1)] - ordered[low]
                out[day, stock] = ordered[low] + step * (level * (count - 1) - low)
    return out


@kernel
def exponential_mean(values: np.ndarray, rate: float) -> np.ndarray:
    out = np.empty_like(values)
    sums = np.zeros(values.shape[1])
    weights = np.zeros(values.shape[1])
    for day in range(len(values)):
        for stock in range(values.shape[1]):
            is_known = abs(values[day, stock]) < np.inf
            sums[stock] = (1 - rate) * sums[stock] + (values[day, stock] if is_known else 0.0)
            weights[stock] = (1 - rate) * weights[stock] + (1.0 if is_known else 0.0)
            out[day, stock] = sums[stock] / weights[stock]
    return out
