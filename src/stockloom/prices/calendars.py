"""Future trading days."""

from functools import cache

import numpy as np
from holidays import financial_holidays

# Tried in this order; the first whose holidays the history respects is taken.
EXCHANGES = ("XNYS", "XSHG", "XNSE", "XHKG", "XLON", "XETR", "XJPX", "XTSE", "XASX", "XKRX", "XPAR", "XTAI")
LOOKBACK = 400


@cache
def _holidays(exchange: str, years: range) -> np.ndarray:
    return np.array(list(financial_holidays(exchange, years=years)), "M8[D]")


def future_days(history: np.ndarray, count: int) -> np.ndarray:
    """The `count` trading days after `history`: its weekdays, less the holidays of the exchange that fits it."""
    recent = history[history > history[-1] - LOOKBACK]
    weekdays = np.bincount((recent.view(np.int64) + 3) % 7, minlength=7)
    weekmask = (weekdays > weekdays.max() / 4).tolist() if len(recent) >= 10 else [True] * 5 + [False] * 2
    expected = np.arange(recent[0], recent[-1] + 1)
    absent = np.setdiff1d(expected[np.is_busday(expected, weekmask=weekmask)], recent)
    years = range(recent[0].item().year, recent[-1].item().year + 2 + count // 200)
    holidays = np.array([], "M8[D]")
    for exchange in EXCHANGES if len(absent) else ():
        closed = _holidays(exchange, years)
        if np.isin(absent, closed).sum() > 4 * np.isin(recent, closed).sum():
            holidays = closed
            break
    return np.busday_offset(history[-1], np.arange(1, count + 1), "backward", weekmask, holidays)
