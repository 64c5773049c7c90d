"""Bars that are a week or more apart are not daily bars, and would make every horizon and volatility wrong."""

import numpy as np

from stockloom.errors import InputError
from stockloom.prices.dated import DatedTable

# The least and the most days from one bar to the next.
SPACINGS = {
    "weekly": (4, 10),
    "fortnightly": (11, 18),
    "monthly": (25, 35),
    "quarterly": (85, 97),
    "yearly": (355, 375),
}
MIN_BARS = 3
STRETCH = 10  # so many even gaps in a row are no thin trading


def _spacing_of(days: np.ndarray) -> str | None:
    """The name of a regular spacing. A thinly traded stock has long gaps too, but uneven ones."""
    gaps = np.diff(days).astype(int)
    return next((name for name, (low, high) in SPACINGS.items() if np.mean((gaps >= low) & (gaps <= high)) > 0.7), None)


def _weekly_stretches(bars: DatedTable) -> dict[int, str]:
    """The stocks whose daily bars are joined to weekly or monthly ones."""
    gaps = np.diff(bars.date.view(np.int64))
    long_gaps = np.flatnonzero(gaps >= 6)
    found: dict[int, str] = {}
    for name, (low, high) in (("weekly", (6, 8)), ("monthly", SPACINGS["monthly"])):
        rows = long_gaps[(gaps[long_gaps] >= low) & (gaps[long_gaps] <= high)]
        in_a_row = rows[: 1 - STRETCH][rows[STRETCH - 1 :] - rows[: 1 - STRETCH] == STRETCH - 1]
        found |= dict.fromkeys(bars.stock[in_a_row].tolist(), f"partly {name}")
    return found


def keep_daily(bars: DatedTable) -> DatedTable:
    """Refuse a table that is mostly of weekly or slower bars. Such stocks among daily ones are left out."""
    counts = np.diff(bars.bounds)
    spans = (bars.date[bars.bounds[1:] - 1] - bars.date[bars.bounds[:-1]]).astype(int)
    sparse = np.flatnonzero((counts >= MIN_BARS) & (spans >= 5 * (counts - 1)))
    slow = {stock: name for stock in sparse.tolist() if (name := _spacing_of(bars.date[bars.rows_of(stock)]))}
    slow = _weekly_stretches(bars) | slow
    if 2 * len(slow) > len(counts):
        stock, spacing = next(iter(slow.items()))
        days = bars.date[bars.rows_of(stock)]
        first, second = days[np.argmax(np.diff(days).astype(int) >= 5) :][:2]
        raise InputError(
            f"These are {spacing} bars: {bars.symbols[stock]} goes from {first} to {second}. stockloom counts horizons "
            "and volatility in trading days, so it needs daily bars. Export daily ones, or finer ones for `--resample`."
        )
    return bars.leave_out(np.isin(np.arange(len(counts)), list(slow)), "left out, as their bars are not daily")
