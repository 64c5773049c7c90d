"""One stock's bars, as the generator sees them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from stockloom.prices.calendars import future_days
from stockloom.prices.dated import DatedTable
from stockloom.prices.exchanges import Exchange, exchange_of
from stockloom.prices.findings import Jump
from stockloom.prices.limits import price_limits
from stockloom.prices.repair import undecided_jumps

FIELDS = ("open", "high", "low", "close", "volume")
RECENT_DAYS = 400


@dataclass
class History:
    """`undecided` lists the jumps of the whole stock that may be splits; a slice keeps them all.

    `factor`, where it is known, is each day's price here over the quoted one.
    """

    symbol: str
    dates: np.ndarray
    values: dict[str, np.ndarray]
    market: str = "other"
    undecided: list[Jump] = field(default_factory=list)
    factor: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.dates)

    def __getitem__(self, days: slice) -> "History":
        values = {name: column[days] for name, column in self.values.items()}
        factor = None if self.factor is None else self.factor[days]
        return replace(self, dates=self.dates[days], values=values, factor=factor)

    def limits(self, dates: np.ndarray) -> np.ndarray:
        """The largest move that its exchange allows on each of `dates`; infinite where there is no limit."""
        return price_limits(np.array([self.symbol]), np.array([self.market]), np.zeros(1, int), dates)

    @property
    def exchange(self) -> Exchange | None:
        return exchange_of(self.symbol, self.market)

    def undecided_days(self) -> dict[int, Jump]:
        """The undecided jumps that fall within these bars, by position."""
        days = {int(np.searchsorted(self.dates, np.datetime64(jump.date))): jump for jump in self.undecided}
        return {day: jump for day, jump in days.items() if 0 < day < len(self)}

    def between_undecided(self) -> list["History"]:
        """The stretches that no undecided jump falls within."""
        return [self[first:last] for first, last in pairwise([0, *self.undecided_days(), len(self)])]

    @property
    def close(self) -> np.ndarray:
        return self.values["close"]

    @property
    def returns(self) -> np.ndarray:
        """Log returns of every day but the first."""
        return np.diff(np.log(self.close.astype(float)))


def histories(bars: DatedTable) -> Iterator[History]:
    undecided = undecided_jumps(bars).values()
    for stock, (symbol, market) in enumerate(zip(bars.symbols, bars.markets, strict=True)):
        rows = bars.rows_of(stock)
        values = {name: bars[name][rows] for name in FIELDS if name in bars.values}
        jumps = [jump for jump in undecided if jump.symbol == symbol]
        factor = bars["factor"][rows] if "factor" in bars.values else None
        yield History(symbol, bars.date[rows], values, market, jumps, factor)


def own_future_days(stocks: list[History], horizon: int) -> list[np.ndarray]:
    """Each stock's next trading days. Stocks with the same recent days share the work."""
    known: dict[tuple[Exchange | None, bytes], np.ndarray] = {}
    keys = [(history.exchange, history.dates[-RECENT_DAYS:].tobytes()) for history in stocks]
    for key, history in zip(keys, stocks, strict=True):
        if key not in known:
            known[key] = future_days(history.dates, horizon, history.exchange)
    return [known[key] for key in keys]


def joint_future_days(stocks: list[History], horizon: int) -> np.ndarray:
    """The trading days, on the exchange of most of the stocks, after the last bar of any."""
    exchange = Counter(history.exchange for history in stocks).most_common(1)[0][0]
    recent = [history.dates[-RECENT_DAYS:] for history in stocks if history.exchange == exchange]
    latest = max(history.dates[-1] for history in stocks)
    return future_days(np.unique(np.concatenate([*recent, [latest]])), horizon, exchange)
