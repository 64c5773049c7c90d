"""What kind of stock each one is on each day, from that day and earlier ones."""

from functools import cached_property

import numpy as np

from stockloom.trading.quotes import Quotes

STYLE_DAYS = 60
MOMENTUM_DAYS = 240
SKIPPED_DAYS = 20  # the last month reverses, so momentum leaves it out
FEWEST_DAYS = 10
LARGEST_MOVE = 0.25  # one day's move counts for no more in an estimate of risk
LARGEST_EXPOSURE = 3.0


def trailing_mean(values: np.ndarray, days: int) -> np.ndarray:
    """The mean of the known values in each day's window; NaN where they are too few."""
    is_known = ~np.isnan(values)
    totals = np.cumsum(np.where(is_known, values, 0), 0)
    counts = np.cumsum(is_known, 0, dtype=np.int32)
    totals[days:] -= totals[:-days].copy()
    counts[days:] -= counts[:-days].copy()
    return totals / np.where(counts >= min(FEWEST_DAYS, days), counts, np.nan)


def standardized(values: np.ndarray) -> np.ndarray:
    """Each column in standard deviations from its mean, clipped; 0 where it is unknown."""
    is_known = np.isfinite(values)
    count = is_known.sum(0).clip(1)
    centred = np.where(is_known, values, 0)
    centred = np.where(is_known, centred - centred.sum(0) / count, 0)
    spread = np.sqrt(np.square(centred).sum(0) / count)
    return (centred / np.where(spread > 1e-9, spread, np.inf)).clip(-LARGEST_EXPOSURE, LARGEST_EXPOSURE)


class Styles:
    """Sectors, and the styles size, volatility and momentum. `sector` indexes `sector_names`, or is -1."""

    def __init__(self, quotes: Quotes, sectors: list[str | None]) -> None:
        self.quotes = quotes
        self.sector_names = sorted({name for name in sectors if name})
        number = {name: index for index, name in enumerate(self.sector_names)}
        self.sector = np.array([number.get(name or "", -1) for name in sectors])

    @cached_property
    def returns(self) -> np.ndarray:
        return self.quotes.sure_change.clip(-LARGEST_MOVE, LARGEST_MOVE)

    @cached_property
    def traded_value(self) -> np.ndarray:
        """What usually trades in a day, in money."""
        return trailing_mean(self.quotes.traded_value, STYLE_DAYS)

    @cached_property
    def volatility(self) -> np.ndarray:
        return np.sqrt(trailing_mean(np.square(self.returns), STYLE_DAYS).clip(0))

    @cached_property
    def momentum(self) -> np.ndarray:
        momentum = np.full(self.returns.shape, np.nan)
        momentum[SKIPPED_DAYS:] = trailing_mean(np.log1p(self.returns), MOMENTUM_DAYS - SKIPPED_DAYS)[:-SKIPPED_DAYS]
        return momentum

    def exposures(self, day: int, stocks: np.ndarray) -> np.ndarray:
        """(stocks, `STYLES`), standardised across these stocks."""
        with np.errstate(divide="ignore", invalid="ignore"):
            size = np.log(self.traded_value[day, stocks])
            volatility = np.log(self.volatility[day, stocks])
        return standardized(np.column_stack([size, volatility, self.momentum[day, stocks]]))

    def memberships(self, stocks: np.ndarray) -> np.ndarray:
        """(stocks, sectors), with 1 in each stock's own."""
        return (self.sector[stocks, None] == np.arange(len(self.sector_names))).astype(float)
