"""Where a symbol is listed: its exchange's holidays, time zone and closing hour."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from stockloom.prices.symbols import CHINESE_CODE, symbol_key


@dataclass(frozen=True)
class Exchange:
    """`code` names its calendar in the `holidays` package. By `closing_hour`, local time, a day's bar is final."""

    code: str
    zone: str
    closing_hour: float


NEW_YORK = Exchange("XNYS", "America/New_York", 16.5)
SHANGHAI = Exchange("XSHG", "Asia/Shanghai", 16)
_SUFFIXES = {
    "L LSE": Exchange("XLON", "Europe/London", 17),
    "DE F XETRA": Exchange("XETR", "Europe/Berlin", 22.5),
    "PA AS BR": Exchange("XPAR", "Europe/Paris", 18),
    "MI": Exchange("XMIL", "Europe/Rome", 18),
    "MC": Exchange("XMAD", "Europe/Madrid", 18),
    "SW": Exchange("XSWX", "Europe/Zurich", 18),
    "ST": Exchange("XSTO", "Europe/Stockholm", 18),
    "CO": Exchange("XCSE", "Europe/Copenhagen", 18),
    "HE": Exchange("XHEL", "Europe/Helsinki", 19),
    "OL": Exchange("XOSL", "Europe/Oslo", 17),
    "WA": Exchange("XWAR", "Europe/Warsaw", 18),
    "IS": Exchange("XIST", "Europe/Istanbul", 19),
    "ME": Exchange("MISX", "Europe/Moscow", 24),
    "TA": Exchange("XTAE", "Asia/Jerusalem", 18),
    "SR": Exchange("XSAU", "Asia/Riyadh", 16),
    "JO": Exchange("XJSE", "Africa/Johannesburg", 18),
    "NS BO": Exchange("XNSE", "Asia/Kolkata", 16.5),
    "HK": Exchange("XHKG", "Asia/Hong_Kong", 17),
    "T JP": Exchange("XJPX", "Asia/Tokyo", 16),
    "KS KQ": Exchange("XKRX", "Asia/Seoul", 16),
    "TW TWO": Exchange("XTAI", "Asia/Taipei", 15),
    "SI": Exchange("XSES", "Asia/Singapore", 18),
    "BK": Exchange("XBKK", "Asia/Bangkok", 17.5),
    "JK": Exchange("XIDX", "Asia/Jakarta", 17),
    "KL": Exchange("XKLS", "Asia/Kuala_Lumpur", 17.5),
    "AX": Exchange("XASX", "Australia/Sydney", 17),
    "NZ": Exchange("XNZE", "Pacific/Auckland", 17.5),
    "TO V": Exchange("XTSE", "America/Toronto", 16.5),
    "SA": Exchange("BVMF", "America/Sao_Paulo", 19),
    "MX": Exchange("XMEX", "America/Mexico_City", 16),
}
_BY_SUFFIX = {suffix: exchange for suffixes, exchange in _SUFFIXES.items() for suffix in suffixes.split()}
# A ticker, perhaps with a class of shares, as in BRK-B, or a series of preferred ones, as in BAC-PL.
_US_TICKER = re.compile(r"[A-Z]{1,5}(-([A-Z]|PR?-?[A-Z]|W[SI]|UN))?")


@lru_cache(maxsize=1 << 16)
def named_exchange(symbol: str) -> Exchange | None:
    """The exchange that the symbol itself names, as `BP.L` and `SH600519` do."""
    text = symbol.strip().upper()
    if (match := CHINESE_CODE.fullmatch(text)) and (match[1] or match[3]):
        return SHANGHAI
    _, point, suffix = text.rpartition(".")
    if not point:
        return None
    return NEW_YORK if suffix == "US" else _BY_SUFFIX.get(suffix)


def looks_american(symbol: str) -> bool:
    return named_exchange(symbol) in (None, NEW_YORK) and bool(_US_TICKER.fullmatch(symbol_key(symbol)))


def exchange_of(symbol: str, market: str | None) -> Exchange | None:
    """The exchange that the symbol names, or else that of its market, or else New York for a short ticker."""
    if named := named_exchange(symbol):
        return named
    if market == "cn":
        return SHANGHAI
    return NEW_YORK if market == "us" or looks_american(symbol) else None


@cache
def _holidays(code: str, years: range) -> np.ndarray:
    from holidays import financial_holidays

    try:
        return np.array(sorted(financial_holidays(code, years=years)), "M8[D]")
    except NotImplementedError:
        return np.array([], "M8[D]")


def closed_weekdays(code: str, first: np.datetime64, last: np.datetime64) -> np.ndarray:
    """An exchange's holidays that fall on a weekday from `first` to `last`. Empty where they are not known."""
    days = _holidays(code, range(int(str(first)[:4]), int(str(last)[:4]) + 1))
    return days[(days >= first) & (days <= last) & np.is_busday(days)]
