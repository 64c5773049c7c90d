"""The large moves in a table of bars, each with what its own bar and the bars before it show."""

import warnings
from dataclasses import dataclass

import numpy as np

from stockloom.prices.dated import DatedTable
from stockloom.prices.exchanges import SHANGHAI, closed_weekdays
from stockloom.prices.limits import is_chinese_stock, may_be_free_of_limits, price_limits

USUAL_DAYS = 20
LEAST_FALL = 0.84
LEAST_RISE = 1.38  # smaller moves are jumps only beyond a price limit
LONG_ABSENCE_DAYS = 120
PAUSE_DAYS = 12  # longer than any holiday
TICK = 0.01


@dataclass(frozen=True)
class Evidence:
    """One bar, with its prices as ratios to the close before it. What the file lacks is NaN.

    Attributes:
        volume: over the median of the 20 bars before.
        spread: the log of the high over the low; `usual_spread` is its median over those bars.
        volatility: the mean size of their log returns, or of the last five if that is larger.
        days: since the stock's last bar.
        missed_days: the trading days since then, for a stock with a price limit.
        limit: the price limit, with room for rounding; infinite where none applies.
        is_adjusted: whether the vendor gave a factor or its own returns.
        is_chinese_stock: such a stock has bonus issues but no reverse splits, and its code is never reused.
    """

    row: int
    close: float
    open: float
    volume: float
    spread: float
    usual_spread: float
    volatility: float
    days: int
    missed_days: int
    limit: float
    is_adjusted: bool
    is_chinese_stock: bool

    @property
    def gap(self) -> float:
        """The move overnight, where a split happens; the day's whole move if the open is not known."""
        return self.close if np.isnan(self.open) else self.open

    @property
    def shows_trading(self) -> bool:
        return not (np.isnan(self.volume) and np.isnan(self.spread + self.usual_spread))

    @property
    def is_whole_bar(self) -> bool:
        return not np.isnan(self.open + self.volume + self.spread + self.usual_spread)

    def describe(self) -> str:
        facts = [f"close {self.close - 1:+.1%}"]
        if not np.isnan(self.open):
            facts.append(f"open {self.open - 1:+.1%}")
        if not np.isnan(self.spread):
            facts.append(f"range {np.expm1(self.spread):.1%} against a usual {np.expm1(self.usual_spread):.1%}")
        if not np.isnan(self.volume):
            facts.append(f"shares {self.volume:.1f}× and money {self.volume * self.close:.1f}× the usual")
        if self.days > PAUSE_DAYS:
            facts.append(f"first bar in {self.days} days")
        return ", ".join(facts)


def earlier_rows(bars: DatedTable, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 20 rows before each of `rows`, latest first, and which of them are the same stock's."""
    earlier = rows[:, None] - np.arange(1, USUAL_DAYS + 1)
    return earlier.clip(min=0), earlier >= bars.bounds[bars.stock[rows], None]


def _usual(values: np.ndarray, is_own: np.ndarray) -> np.ndarray:
    ordered = np.sort(np.where(is_own, values, np.nan), 1)  # NaN sorts last
    counts = (~np.isnan(ordered)).sum(1)
    return ordered[np.arange(len(ordered)), counts // 2]


def column(bars: DatedTable, name: str, rows: np.ndarray) -> np.ndarray:
    return bars[name][rows].astype(float) if name in bars.values else np.full(rows.shape, np.nan)


def volume_surge(bars: DatedTable, rows: np.ndarray) -> np.ndarray:
    """Each row's volume over the usual one before it. NaN for a series that has none."""
    earlier, is_own = earlier_rows(bars, rows)
    usual = _usual(column(bars, "volume", earlier), is_own)
    return column(bars, "volume", rows) / np.where(usual > 0, usual, np.nan)


def _moving_rows(bars: DatedTable) -> np.ndarray:
    """A first cut, which must be quick: rows that fall past any price limit, rise far, or end a long absence."""
    close = bars["close"]
    ratio = close[1:] / close[:-1]
    moves = (ratio < 0.9) | (ratio > LEAST_RISE)
    if "open" in bars.values:
        np.divide(bars["open"][1:], close[:-1], out=ratio, casting="same_kind")
        moves |= (ratio < 0.9) | (ratio > LEAST_RISE)
    moves |= np.diff(bars.date.view(np.int64)) >= LONG_ABSENCE_DAYS
    moves[bars.bounds[1:-1] - 1] = False
    return np.flatnonzero(moves) + 1


def limits_with_rounding(bars: DatedTable, rows: np.ndarray) -> np.ndarray:
    """Limit prices are rounded to a tick, and adjusted prices often are again."""
    quoted = bars["close"][rows - 1] / np.nan_to_num(column(bars, "factor", rows - 1), nan=1.0)
    rounding = 0.004 + TICK / np.minimum(quoted, bars["close"][rows - 1])
    return price_limits(bars.symbols, bars.markets, bars.stock[rows], bars.date[rows]) + rounding


def gather_evidence(bars: DatedTable, also: np.ndarray) -> list[Evidence]:
    """Every jump in `bars`, and the rows `also`, in the order of the rows."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        rows = np.union1d(_moving_rows(bars), also)
        previous = column(bars, "close", rows - 1)
        close = column(bars, "close", rows) / previous
        opening = column(bars, "open", rows) / previous
        days = (bars.date[rows] - bars.date[rows - 1]).astype(int)
        limits = limits_with_rounding(bars, rows)
        is_jump = (np.fmin(close, opening) < np.maximum(LEAST_FALL, 1 - limits)) | (
            np.fmax(close, opening) > LEAST_RISE
        )
        is_jump &= ~((np.fmin(close, opening) >= 1 - limits) & (np.fmax(close, opening) <= 1 + limits) & (limits < 1))
        keep = is_jump | (days >= LONG_ABSENCE_DAYS) | np.isin(rows, also)
        rows, close, opening, days, limits = (values[keep] for values in (rows, close, opening, days, limits))

        earlier, is_own = earlier_rows(bars, rows)
        spread = np.log(column(bars, "high", rows) / column(bars, "low", rows))
        usual_spread = _usual(np.log(column(bars, "high", earlier) / column(bars, "low", earlier)), is_own)
        moves = np.abs(np.diff(np.log(np.where(is_own, column(bars, "close", earlier), np.nan))))
        moves = moves.clip(max=0.3)  # an earlier split must not pass for turmoil
        volatility = np.nan_to_num(np.fmax(np.nanmean(moves, 1), np.nanmean(moves[:, :5], 1)), nan=0.02).clip(0.005)
        surge = volume_surge(bars, rows)
    missed_days = np.zeros(len(rows), int)
    if (limited := np.isfinite(limits) & (days > 1)).any():
        closed = closed_weekdays(SHANGHAI.code, bars.calendar[0], bars.calendar[-1])
        missed_days[limited] = np.busday_count(
            bars.date[rows[limited] - 1] + 1, bars.date[rows[limited]], holidays=closed
        )
    is_adjusted = ~np.isnan(column(bars, "factor", rows))
    found = []
    for index, row in enumerate(rows.tolist()):
        stock = bars.stock[row]
        is_free = may_be_free_of_limits(limits[index], bars.date[row], row - bars.bounds[stock])
        found.append(
            Evidence(
                row=row,
                close=float(close[index]),
                open=float(opening[index]),
                volume=float(surge[index]),
                spread=float(spread[index]),
                usual_spread=float(usual_spread[index]),
                volatility=float(volatility[index]),
                days=int(days[index]),
                missed_days=int(missed_days[index]),
                limit=np.inf if is_free else float(limits[index]),
                is_adjusted=bool(is_adjusted[index]),
                is_chinese_stock=bars.markets[stock] == "cn" and is_chinese_stock(bars.symbols[stock]),
            )
        )
    return found
