"""Averages of stocks, from which the model learns how indices and funds move."""

import numpy as np

from stockloom.generator.encodings import bar_shape
from stockloom.generator.history import History

FEWEST_MEMBERS = 5
SECTOR_SIZE = 20
STOCKS_FOR_EACH_BASKET = 20
MOST_BASKETS = 60
MOST_CANDIDATES = 1000


def _average(name: str, members: list[History], dates: np.ndarray) -> History:
    """An equal-weighted index. Its wicks are the members', shrunk as much as its returns are."""
    totals = np.zeros((len(dates), 6))
    counts = np.zeros(len(dates))
    has_bars = all({"open", "high", "low", "volume"} <= set(history.values) for history in members)
    for history in members:
        slots = np.searchsorted(dates, history.dates[1:])
        moves = np.expm1(history.returns.clip(-0.3, 0.3))
        totals[slots, :2] += np.column_stack([moves, np.abs(moves)])
        counts[slots] += 1
        if has_bars:
            volume = np.nan_to_num(history.values["volume"] / np.nanmean(history.values["volume"].clip(1e-9)))
            totals[slots, 2:] += np.column_stack([bar_shape(history), volume[1:]])
    is_kept = counts >= FEWEST_MEMBERS
    move, size, gap, upper, lower, volume = (totals[is_kept] / counts[is_kept, None]).T
    close = 1000 * np.cumprod(1 + move)
    values = {"close": close}
    if has_bars and len(close):
        opens = close / (1 + move) * np.exp(gap)
        shrink = np.abs(move).sum() / max(size.sum(), 1e-12)
        # What all members' wicks share with the index is what exceeds their calmest days.
        upper, lower = (
            shrink * (1.6 * wick - 0.5 * np.minimum(upper, lower) - 0.1 * size).clip(0) for wick in (upper, lower)
        )
        high = np.maximum(opens, close) * np.exp(upper)
        values |= {"open": opens, "high": high, "low": np.minimum(opens, close) / np.exp(lower), "volume": volume}
    return History(name, dates[is_kept], values, members[0].market)


def baskets_of(stocks: list[History], random: np.random.Generator) -> list[History]:
    """Of one market's stocks: half are drawn at random, like indices, and half move together, like sectors."""
    count = min(len(stocks) // STOCKS_FOR_EACH_BASKET, MOST_BASKETS)
    if not count:
        return []
    stocks = [stocks[index] for index in random.permutation(len(stocks))[:MOST_CANDIDATES]]
    dates = np.unique(np.concatenate([history.dates for history in stocks]))
    signs = np.zeros((len(dates), len(stocks)), np.float32)
    for column, history in enumerate(stocks):
        signs[np.searchsorted(dates, history.dates[1:]), column] = np.sign(history.returns)
    baskets = []
    for index in range(count):
        if index % 2:
            members = np.argsort(-(signs[:, index] @ signs))[:SECTOR_SIZE]
        else:
            members = random.permutation(len(stocks))[: random.integers(10, 200)]
        baskets.append(_average(f"basket {index}", [stocks[member] for member in members], dates))
    return baskets
