"""The daily price limits of mainland China."""

import numpy as np

from stockloom.prices.symbols import is_index, padded_key

LIMITS_BEGAN = np.datetime64("1996-12-16")
CHINEXT_REFORM = np.datetime64("2020-08-24")
MAIN_BOARD_REFORM = np.datetime64("2023-04-10")
FREE_FIRST_DAYS = 5
LIMIT_SLACK = 0.005  # limit prices are rounded to a cent, so a limit move falls a little short of its percentage
_STAR = ("SH68", "SH588", "SH589")
# A fund's code does not say what it holds. These are the large funds that track ChiNext.
_CHINEXT = ("SZ30", "SZ159908", "SZ159915", "SZ159948", "SZ159949", "SZ159952", "SZ159957", "SZ159977")
_BONDS = ("SH11", "SZ12")
_FUNDS = ("SH5", "SZ15", "SZ16", "SZ18")


def is_chinese_stock(symbol: str) -> bool:
    """False for the funds, bonds and indices of mainland China, which have no bonus issues and pay no stamp duty."""
    return not is_index(symbol) and not padded_key(symbol).startswith(_FUNDS + _BONDS)


def _limits_around_reform(symbol: str) -> tuple[float, float]:
    """A symbol's limit before the reform of ChiNext, and after it."""
    code = padded_key(symbol)
    if is_index(symbol) or code.startswith(_BONDS):
        return np.inf, np.inf
    if code.startswith("BJ"):
        return 0.3, 0.3
    if code.startswith(_STAR):
        return 0.2, 0.2
    return 0.1, (0.2 if code.startswith(_CHINEXT) else 0.1)


def price_limits(symbols: np.ndarray, markets: np.ndarray, stocks: np.ndarray, days: np.ndarray) -> np.ndarray:
    """The largest move allowed to each of `stocks` on `days`, which broadcast together. Infinite where none is."""
    unlimited = (np.inf, np.inf)
    pairs = zip(symbols, markets, strict=True)
    before, after = np.array([_limits_around_reform(name) if market == "cn" else unlimited for name, market in pairs]).T
    limits = np.where(days >= CHINEXT_REFORM, after[stocks], before[stocks])
    return np.where(days >= LIMITS_BEGAN, limits, np.inf)


def may_be_free_of_limits(limit: float, day: np.datetime64, earlier_bars: int) -> bool:
    """Whether a bar may be among the first days of a listing, which have no limit on the reformed boards."""
    return earlier_bars < FREE_FIRST_DAYS and bool(limit >= 0.2 or day >= MAIN_BOARD_REFORM)
