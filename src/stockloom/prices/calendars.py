"""Each stock's trading days, past and future."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from stockloom.prices.dated import DatedTable
from stockloom.prices.exchanges import NEW_YORK, Exchange, closed_weekdays, exchange_of

# Tried in this order for a stock of no known exchange; the first whose holidays its history respects is taken.
LARGE_EXCHANGES = ("XNYS", "XSHG", "XNSE", "XHKG", "XLON", "XETR", "XJPX", "XTSE", "XASX", "XKRX", "XPAR", "XTAI")
LOOKBACK = 400
ENOUGH_WITNESSES = 3  # if so many stocks all lack a day, their exchange was closed
SATURDAY = 5
SUNDAY = 6


def weekday(days: np.ndarray) -> np.ndarray:
    """0 for Monday, up to 6 for Sunday."""
    return (days.view(np.int64) + 3) % 7


def _weekend_habits(bars: DatedTable) -> np.ndarray:
    """Whether each stock usually trades on Saturdays, and on Sundays: (stocks, 2)."""
    habits = np.zeros((len(bars.symbols), 2), bool)
    for column, day in enumerate((SATURDAY, SUNDAY)):
        if (is_day := weekday(bars.calendar) == day).any():
            counts = np.bincount(bars.stock[is_day[bars.slot]], minlength=len(bars.symbols))
            habits[:, column] = counts > np.diff(bars.bounds) / 20
    return habits


def calendar_groups(bars: DatedTable) -> list[tuple[Exchange | None, np.ndarray]]:
    """The stocks that share a calendar, with their exchange where that is known and closes at weekends."""
    groups: dict[tuple[Exchange | None, str, bytes], list[int]] = defaultdict(list)
    for stock, (symbol, market, habit) in enumerate(
        zip(bars.symbols, bars.markets, _weekend_habits(bars), strict=True)
    ):
        exchange = None if habit.any() else exchange_of(symbol, market)
        suffix = symbol.rpartition(".")[2] if exchange is None and "." in symbol else ""
        groups[exchange, suffix, habit.tobytes()].append(stock)
    return [(key[0], np.array(stocks)) for key, stocks in groups.items()]


def _is_session(days: np.ndarray, traded: np.ndarray, listed: np.ndarray, exchange: Exchange | None) -> np.ndarray:
    """Which `days` a group of stocks could trade on, given how many of them had a bar and how many were listed."""
    most_traded = 2 * traded > listed
    could_be_open = (traded > 0) | ((listed > 0) & (listed < ENOUGH_WITNESSES))
    doubtful = ~most_traded & could_be_open & np.is_busday(days)
    if exchange is None or not doubtful.any():
        return most_traded
    closed = np.isin(days, closed_weekdays(exchange.code, days[0], days[-1]))
    is_their_calendar = 4 * (closed & most_traded).sum() < (closed & (listed > 0)).sum()
    return most_traded | (doubtful & ~closed & is_their_calendar)


def _sessions(bars: DatedTable, exchange: Exchange | None, stocks: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Which days, from the first of `bars` to the last, are trading days of a group whose rows are at `slots`."""
    days = np.arange(bars.calendar[0], bars.calendar[-1] + 1)
    traded = np.zeros(len(days), int)
    traded[_day_of_slot(bars)] = np.bincount(slots, minlength=len(bars.calendar))
    first_days = np.sort(bars.date[bars.bounds[stocks]])
    last_days = np.sort(bars.date[bars.bounds[stocks + 1] - 1])
    listed = np.searchsorted(first_days, days, "right") - np.searchsorted(last_days, days)
    return _is_session(days, traded, listed, exchange)


def _day_of_slot(bars: DatedTable) -> np.ndarray:
    return (bars.calendar - bars.calendar[0]).view(np.int64)


def _rows_of(bars: DatedTable, stocks: np.ndarray) -> np.ndarray | slice:
    return slice(None) if len(stocks) == len(bars.symbols) else np.isin(bars.stock, stocks, kind="table")


def session_numbers(bars: DatedTable) -> np.ndarray:
    """Each row's number among its own exchange's trading days. Only differences within a stock have a meaning.

    A trading day on which a stock has no bar is a suspension, so its number is skipped.
    """
    day_of_slot = _day_of_slot(bars)
    numbers = np.empty(len(bars), np.int32)
    for exchange, stocks in calendar_groups(bars):
        rows = _rows_of(bars, stocks)
        slots = bars.slot[rows]
        is_session = _sessions(bars, exchange, stocks, slots)
        numbers[rows] = np.cumsum(is_session, dtype=np.int32)[day_of_slot].take(slots)
        is_extra = ~is_session[day_of_slot]
        if is_extra.any():  # a bar on any other day is a trading day of that stock alone
            numbers[rows] += np.cumsum(is_extra[slots], dtype=np.int32)
    return numbers


@dataclass(frozen=True)
class SharedCalendar:
    """The calendar on which a set of stocks is ranked and traded. `stocks` are those of them whose own it is."""

    exchange: Exchange | None
    stocks: np.ndarray
    days: np.ndarray

    def next_day(self, day: np.datetime64) -> np.datetime64:
        return future_days(self.days[self.days <= day], 1, self.exchange)[0]


def shared_calendar(bars: DatedTable, stocks: np.ndarray) -> SharedCalendar:
    """The calendar that most of `stocks` keep, so that a stock from elsewhere adds no day to it."""
    exchange, group = max(calendar_groups(bars), key=lambda found: np.isin(found[1], stocks).sum())
    own = np.intersect1d(group, stocks)
    if len(own) == len(bars.symbols):
        return SharedCalendar(exchange, own, bars.calendar)
    is_open = np.zeros(len(bars.calendar), bool)
    is_open[bars.slot[_rows_of(bars, own)]] = True
    if not is_open.all():
        is_open |= _sessions(bars, exchange, group, bars.slot[_rows_of(bars, group)])[_day_of_slot(bars)]
    return SharedCalendar(exchange, own, bars.calendar[is_open])


def _fitting_exchange(recent: np.ndarray, weekmask: list[bool], known: Exchange | None) -> str | None:
    """A short ticker only suggests New York, so there the history's own holidays come first."""
    if known not in (None, NEW_YORK):
        return known.code
    expected = np.arange(recent[0], recent[-1] + 1)
    absent = np.setdiff1d(expected[np.is_busday(expected, weekmask=weekmask)], recent)
    if known is None or np.isin(closed_weekdays(known.code, recent[0], recent[-1]), recent).any():
        for code in LARGE_EXCHANGES if len(absent) else ():
            closed = closed_weekdays(code, recent[0], recent[-1])
            if np.isin(absent, closed).sum() > 4 * np.isin(recent, closed).sum():
                return code
    return None if known is None else known.code


def future_days(history: np.ndarray, count: int, exchange: Exchange | None = None) -> np.ndarray:
    """The `count` trading days after `history`: its weekdays, less the holidays of `exchange` or of one that fits."""
    recent = history[history > history[-1] - LOOKBACK]
    by_weekday = np.bincount(weekday(recent), minlength=7)
    weekmask = (by_weekday > by_weekday.max() / 4).tolist() if len(recent) >= 10 else [True] * 5 + [False] * 2
    code = None if all(weekmask) else _fitting_exchange(recent, weekmask, exchange)
    holidays = history[:0] if code is None else closed_weekdays(code, history[-1] + 1, history[-1] + 2 * count + 30)
    return np.busday_offset(history[-1], np.arange(1, count + 1), "backward", weekmask, holidays)
