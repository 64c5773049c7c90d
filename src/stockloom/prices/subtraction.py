"""Prices from which dividends were subtracted, as many Chinese terminals do. All their returns are too large."""

import numpy as np

from stockloom.errors import InputError, listing
from stockloom.prices.dated import DatedTable
from stockloom.prices.jump_evidence import PAUSE_DAYS, limits_with_rounding
from stockloom.prices.limits import FREE_FIRST_DAYS, is_chinese_stock

# So many moves beyond the price limit within so many bars are neither bonus issues nor stray faults.
MOVES = 5
WITHIN_BARS = 120


def require_adjustment_by_ratio(bars: DatedTable) -> None:
    """Refuse stocks that keep moving by more than their price limit."""
    if "cn" not in bars.markets:
        return
    close = bars["close"]
    moves = np.abs(close[1:] / close[:-1] - 1)
    rows = np.flatnonzero(moves > 0.104) + 1
    rows = rows[rows - bars.bounds[bars.stock[rows]] >= FREE_FIRST_DAYS]
    rows = rows[(bars.date[rows] - bars.date[rows - 1]).astype(int) <= PAUSE_DAYS]
    rows = rows[moves[rows - 1] > limits_with_rounding(bars, rows)]
    if "factor" in bars.values:  # a steady factor means adjustment by ratio
        rows = rows[~np.isclose(bars["factor"][rows], bars["factor"][rows - 1], rtol=1e-3)]
    first = rows[: 1 - MOVES]
    last = rows[MOVES - 1 :]
    crowded = last[(last - first < WITHIN_BARS) & (bars.stock[first] == bars.stock[last])]
    crowded = [row for row in crowded if is_chinese_stock(bars.symbols[bars.stock[row]])]
    if crowded:
        row = crowded[0]
        raise InputError(
            f"The prices of {listing(bars.symbols[np.unique(bars.stock[crowded])], 5)} keep moving beyond their price "
            f"limit: {bars.describe(row)} moved {close[row] / close[row - 1] - 1:+.1%}. They seem to be adjusted by "
            "subtracting dividends, which makes every return too large. Export prices that are unadjusted or adjusted "
            "by ratio. If the moves are real, pass `--jumps real`, or `--market other` if these are not A-shares."
        )
