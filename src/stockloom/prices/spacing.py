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


def _spacing_of(days: np.ndarray) -> str | None:
    """The name of a regular spacing. A thinly traded stock has long gaps too, but uneven ones."""
    gaps = np.diff(days).astype(int)
    return next((name for name, (low, high) in SPACINGS.items() if np.mean((gaps >= low) & (gaps <= high)) > 0.7), None)


def keep_daily(bars: DatedTable) -> DatedTable:
    """Refuse a table that is mostly of weekly or slower bars. Such stocks among daily ones are left out."""
    counts = np.diff(bars.bounds)
    spans = (bars.date[bars.bounds[1:] - 1] - bars.date[bars.bounds[:-1]]).astype(int)
    sparse = np.flatnonzero((counts >= MIN_BARS) & (spans >= 5 * (counts - 1)))
    slow = {stock: name for stock in sparse.tolist() if (name := _spacing_of(bars.date[bars.rows_of(stock)]))}
    if 2 * len(slow) > len(counts):
        stock, spacing = next(iter(slow.items()))
        first, second = bars.date[bars.rows_of(stock)][:2]
        raise InputError(
            f"These are {spacing} bars: {bars.symbols[stock]} goes from {first} to {second}. stockloom counts horizons "
            "and volatility in trading days, so it needs daily bars. Export daily ones, or finer ones for --resample."
        )
    return bars.leave_out(np.isin(np.arange(len(counts)), list(slow)), "left out, as their bars are not daily")
