"""From drawn bins to prices that could have traded: within the day's limits, and on its ticks."""

from typing import NamedTuple

import numpy as np
from numba import njit

from stockloom.generator import volatility
from stockloom.generator.daily import base
from stockloom.generator.daily.bins import (
    GAP,
    LOWER,
    PARTS,
    RETURN,
    RETURN_CUTS,
    RETURN_EDGES,
    SHAPE_EDGES,
    UPPER,
    VOLUME,
)
from stockloom.generator.encodings import CLOSES, MAX_MOVE, WHOLE_BARS
from stockloom.generator.history import History
from stockloom.prices.limits import LIMIT_SLACK, is_chinese_stock
from stockloom.prices.symbols import is_index

CENT = 0.01
# Volumes grew in the years that any model learned from, and over years of paths that trend would add up without a pull.
VOLUME_PULL = 0.04
RECENT_BARS = 60
PRICE_RANGE = (1e-80, 1e80)  # keeps a path within what a float can hold
OPEN, HIGH, LOW, CLOSE, TRADED = range(5)


class Grid(NamedTuple):
    """For each row: the largest move, or infinity; the tick, or 0; and the log volume that its path returns to."""

    limit: np.ndarray
    tick: np.ndarray
    volume: np.ndarray


def limit_of(history: History) -> float:
    """Its board's limit, unless its own recent moves show that it has another."""
    limit = float(history.limits(history.dates[-1:] + 1)[0])
    recent = history[-RECENT_BARS:]
    is_beyond = np.abs(np.expm1(recent.returns)) > recent.limits(recent.dates[1:]) + 2 * LIMIT_SLACK
    return limit if is_beyond.sum() <= 1 else np.inf


def tick_of(history: History) -> float:
    """In the history's own units. Prices that are not on their market's ticks have been adjusted, and get none."""
    if history.market not in ("cn", "us") or is_index(history.symbol):
        return 0.0
    recent = history[-3:]
    factors = np.ones(len(recent)) if recent.factor is None else np.nan_to_num(recent.factor.astype(float), nan=1.0)
    tick = CENT / 10 if history.market == "cn" and not is_chinese_stock(history.symbol) else CENT
    ticks = recent.close / factors / tick
    is_on_grid = (np.abs(ticks - ticks.round()) < 0.02 + 5e-5 * ticks).all()
    if not is_on_grid or (history.market == "us" and ticks[-1] < 100):  # below a dollar, ticks are finer
        return 0.0
    return float(history.close[-1] / ticks[-1].round()) if recent.factor is not None else tick


def grid_of(histories: list[History], states: np.ndarray) -> Grid:
    limits = np.array([limit_of(history) for history in histories])
    ticks = np.array([tick_of(history) for history in histories])
    return Grid(limits, ticks, states[:, base.RECENT_VOLUME :].mean(1))


@njit(cache=True, nogil=True, fastmath=True)
def pick(chances: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """For each uniform, the bin at which its row's running total passes it. Neighbouring uniforms may share a row."""
    sharing = len(uniforms) // len(chances)
    picked = np.empty(len(uniforms), np.int64)
    for row in range(len(chances)):
        total = np.float32(0)
        for place in range(chances.shape[1]):
            total += chances[row, place]
        for draw in range(row * sharing, (row + 1) * sharing):
            left = np.float32(uniforms[draw]) * total
            place = 0
            while place < chances.shape[1] - 1 and left >= chances[row, place]:
                left -= chances[row, place]
                place += 1
            picked[draw] = place
    return picked


def _within(edges: np.ndarray, bins: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    return (edges[bins] + np.diff(edges)[bins] * uniforms).clip(1e-9, 1 - 1e-9)


def drawn_returns(bins: np.ndarray, uniforms: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Log returns, each placed within its bin by a uniform."""
    shocks = volatility.t_quantile(_within(RETURN_EDGES, bins, uniforms))
    return (shocks * states[:, base.SCALE]).clip(-MAX_MOVE, MAX_MOVE)


def drawn_shapes(digits: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """(shapes, rows), in units of each one's scale, from as many digits and uniforms."""
    shares = [_within(edges, own, place) for edges, own, place in zip(SHAPE_EDGES, digits, uniforms, strict=True)]
    gap, upper, lower, volume = shares
    return np.stack([volatility.t_quantile(gap), -np.log1p(-upper), -np.log1p(-lower), volatility.t_quantile(volume)])


@njit(cache=True, nogil=True, inline="always")
def _allowed(price: float, previous: float, limit: float, tick: float) -> float:
    """As on the exchanges, a limit is itself rounded to the tick."""
    price = min(max(price, previous * (1 - limit), PRICE_RANGE[0]), previous * (1 + limit), PRICE_RANGE[1])
    return max(np.floor(price / tick + 0.5 + 1e-9), 1.0) * tick if tick else price


@njit(cache=True, nogil=True)
def settle_closes(
    returns: np.ndarray, previous: np.ndarray, grid: Grid, states: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The allowed closes and their bins. `returns` are changed to match."""
    closes = np.empty(len(returns))
    bins = np.empty(len(returns), np.int64)
    for row in range(len(returns)):
        wanted = previous[row] * np.exp(returns[row])
        closes[row] = _allowed(wanted, previous[row], grid.limit[row], grid.tick[row])
        if closes[row] != wanted:
            returns[row] = np.log(closes[row] / previous[row])
        bins[row] = base.bin_of(RETURN_CUTS, returns[row] / states[row, base.SCALE])
    return closes, bins


@njit(cache=True, nogil=True)
def settle_bars(
    returns: np.ndarray,
    shapes: np.ndarray,
    previous: np.ndarray,
    closes: np.ndarray,
    grid: Grid,
    widths: np.ndarray,
    weights: base.Weights,
    states: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's bar, (fields, rows), and its digits and levels. `states` move past the day."""
    bars = np.full((5, len(returns)), np.nan)
    digits = np.empty((len(returns), PARTS), np.int64)
    levels = np.empty((len(returns), base.LEVELS), np.float32)
    day = np.zeros(PARTS)
    for row in range(len(returns)):
        scale = states[row, base.SCALE]
        before = previous[row]
        limit = grid.limit[row]
        tick = grid.tick[row]
        day[:] = 0
        day[RETURN] = returns[row]
        bars[CLOSE, row] = closes[row]
        if widths[row] > CLOSES:
            gap = base.GAP_SHARE * returns[row] + base.GAP_SCALE * scale * shapes[GAP - 1, row]
            opening = _allowed(before * np.exp(min(max(gap, -0.5), 0.5)), before, limit, tick)
            top = max(opening, closes[row])
            bottom = min(opening, closes[row])
            high = _allowed(
                top * np.exp(min(base.WICK_SCALE * scale * shapes[UPPER - 1, row], 0.5)), before, limit, tick
            )
            low = _allowed(
                bottom / np.exp(min(base.WICK_SCALE * scale * shapes[LOWER - 1, row], 0.5)), before, limit, tick
            )
            bars[OPEN, row] = opening
            bars[HIGH, row] = max(high, top)
            bars[LOW, row] = min(low, bottom)
            day[GAP] = np.log(opening / before)
            day[UPPER] = np.log(bars[HIGH, row] / top)
            day[LOWER] = np.log(bottom / bars[LOW, row])
        if widths[row] == WHOLE_BARS:
            surprise = min(max(base.VOLUME_SCALE * shapes[VOLUME - 1, row], -MAX_MOVE), MAX_MOVE)
            pull = VOLUME_PULL * (states[row, base.RECENT_VOLUME] - grid.volume[row])
            day[VOLUME] = states[row, base.USUAL_VOLUME] + surprise - pull
            bars[TRADED, row] = np.exp(day[VOLUME])
        base.write_day(states[row], day, widths[row], weights, digits[row], levels[row])
    return bars, digits, levels
