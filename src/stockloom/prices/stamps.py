"""From a time stamp in UTC, or in any one zone, to the trading day of each stock's own exchange."""

import numpy as np
import pandas as pd

from stockloom.errors import InputError
from stockloom.prices.calendars import SATURDAY, SUNDAY, weekday
from stockloom.prices.exchanges import Exchange, exchange_of, named_exchange
from stockloom.prices.options import ReadOptions
from stockloom.prices.values import DAY_SECONDS, Stamps

FRIDAY = 4
SUNDAY_TO_THURSDAY = ("XTAE", "XSAU")
# Midnight east of Greenwich falls between these hours of the day before, in UTC.
FIRST_MIDNIGHT = 11 * 3600
MIDNIGHT_OF_ASIA = 19 * 3600


def _days_of(seconds: np.ndarray) -> np.ndarray:
    return (seconds // DAY_SECONDS).astype("M8[D]")


def _days_in(zone: str, seconds: np.ndarray, written_zone: str) -> np.ndarray:
    stamps = pd.to_datetime(seconds, unit="s").tz_localize(written_zone, ambiguous=False, nonexistent="shift_forward")
    return stamps.tz_convert(zone).tz_localize(None).to_numpy().astype("M8[D]")


def _moved_by_weekdays(seconds: np.ndarray) -> np.ndarray | None:
    """The days, if the weekdays settle them: an eastern midnight shows in UTC as Sundays and no Fridays."""
    days = _days_of(seconds)
    clock = seconds % DAY_SECONDS
    late = clock >= FIRST_MIDNIGHT
    weekdays = set(weekday(days[late]).tolist())
    crosses_midnight = set(clock.tolist()) == {0, 23 * 3600}  # London, as its clocks change
    if FRIDAY not in weekdays and (SUNDAY in weekdays or crosses_midnight):
        return days + late
    return days if FRIDAY in weekdays or not late.any() else None


def shows_eastern_midnights(stamps: Stamps, symbols: np.ndarray) -> bool:
    """Whether stamps fall on Sundays and never on Fridays, late in the day, at exchanges that do not trade so."""
    if stamps.clock is None:
        return False
    weekdays = set(np.unique(weekday(stamps.days[stamps.clock >= FIRST_MIDNIGHT])).tolist())
    if SUNDAY not in weekdays or FRIDAY in weekdays:
        return False
    return not any(exchange and exchange.code in SUNDAY_TO_THURSDAY for exchange in map(named_exchange, symbols))


def trading_days(seconds: np.ndarray, written_zone: str, symbol: str, options: ReadOptions) -> np.ndarray:
    """The days of one stock's stamps, which are `seconds` since 1970 on the clock of `written_zone`.

    Midnight on that clock is a plain date. Other stamps go to the zone of `options` or of the symbol's exchange.
    """
    written = _days_of(seconds)
    clock = seconds % DAY_SECONDS
    is_plain_date = (clock == 0) & (not options.resample or not clock.any())

    def at(zone: str) -> np.ndarray:
        return np.where(is_plain_date, written, _days_in(zone, seconds, written_zone))

    def at_exchange(exchange: Exchange) -> np.ndarray:
        days = at(exchange.zone)
        # Some vendors stamp the last second of the UTC day, which in Asia would be a Saturday.
        is_end_of_day = SATURDAY in weekday(days) and SATURDAY not in weekday(written)
        return written if is_end_of_day else days

    if options.timezone is not None:
        return at(options.timezone)
    likely = exchange_of(symbol, options.market)
    if likely is not None and (named_exchange(symbol) or options.market in ("cn", "us")):
        return at_exchange(likely)
    if written_zone != "UTC":
        return written
    is_intraday = 2 * len(np.unique(written)) <= len(written)
    if not is_intraday and (days := _moved_by_weekdays(seconds)) is not None:
        return days
    if likely is not None:
        return at_exchange(likely)
    if not is_intraday and (clock % 1800 == 0).all() and (clock < MIDNIGHT_OF_ASIA).all():
        raise InputError(
            f"The stamp {seconds[0].astype('M8[s]')} UTC of {symbol} could be a time on that day, or midnight before "
            "the next day in Asia. Pass the exchange's zone, as in `--timezone Asia/Shanghai`."
        )
    return written
