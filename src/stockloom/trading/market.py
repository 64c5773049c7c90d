"""All that a portfolio is made from but the scores. `backtest`, `rank` and `compare` each build one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stockloom.errors import InputError
from stockloom.prices.dated import DatedTable
from stockloom.prices.symbols import match_symbols
from stockloom.trading.exchange import Exchange
from stockloom.trading.index_weights import drift, priced_members, snapshots_for
from stockloom.trading.quotes import Quotes
from stockloom.trading.risk_model import HISTORY_DAYS
from stockloom.trading.rules import Rules
from stockloom.trading.strategy import Strategy
from stockloom.trading.styles import Styles


@dataclass
class MarketData:
    """`sectors` runs over the symbols of `bars`, and `index_weights` has date, symbol and weight."""

    bars: DatedTable
    sectors: list[str | None]
    index_weights: pd.DataFrame | None = None


class Market:
    """`stocks` of the bars, and any of the index, from a year before the `first` day until the `last`.

    Days count from the first of `quotes`, as do the attributes `first` and `last`. The quotes go on for `days_after`,
    for judging the last scores.
    """

    def __init__(
        self,
        data: MarketData,
        stocks: np.ndarray,
        period: tuple[np.datetime64, np.datetime64],
        strategy: Strategy,
        rules: Rules,
        days_after: int = 0,
        days_between_scores: int = 1,
    ) -> None:
        self.strategy = strategy
        self.days_between_trades = days_between_scores * strategy.rebalance
        self.findings = data.bars.findings
        snapshots = None if data.index_weights is None else snapshots_for(data.index_weights, *period)
        stocks = np.unique(stocks) if snapshots is None else np.union1d(stocks, priced_members(snapshots, data.bars))
        bars = rules.tradable_bars(data.bars, stocks)
        kept = stocks if bars is data.bars else match_symbols(data.bars.symbols[stocks], bars.symbols)
        first, last = (np.searchsorted(bars.calendar, period, "right") - 1).clip(0)
        start = max(first - HISTORY_DAYS, 0)
        self.stocks = stocks
        self.first = int(first - start)
        self.last = int(last - start)
        self.quotes = Quotes(bars, kept, slice(start, last + 1 + days_after))
        self.rules = rules
        if not self.quotes.has(strategy.trade_at):
            raise InputError("`--trade-at open` needs prices with an open column.")
        self.styles = Styles(self.quotes, [data.sectors[stock] for stock in stocks])
        self.index = None if snapshots is None else drift(snapshots, self.quotes, self.first)

    @cached_property
    def exchange(self) -> Exchange:
        return Exchange(self.quotes, self.rules, self.strategy)

    @property
    def days_a_year(self) -> int:
        return self.exchange.days_a_year

    def columns_of(self, stocks: np.ndarray) -> np.ndarray:
        """Where these stocks of the bars are in the matrices."""
        return np.searchsorted(self.stocks, stocks)

    def describe(self) -> str:
        strategy = self.strategy
        fees = self.exchange.fees
        often = f"every {self.days_between_trades} days" if self.days_between_trades > 1 else "daily"
        parts = [
            f"{often} at the next {strategy.trade_at}",
            f"market {' and '.join(sorted(set(self.quotes.markets)))}, {self.rules.describe(self.quotes)}",
            f"costs {span(fees.buy)} to buy and {span(fees.sell[self.first : self.last + 1])} to sell",
        ]
        if strategy.slippage:
            parts.append(f"slippage {strategy.slippage:.2%}")
        if strategy.volume_cap:
            parts.append(f"at most {strategy.volume_cap:.1%} of a day's volume")
        return "; ".join(parts)


def span(fees: np.ndarray) -> str:
    return f"{fees.min():.2%}" if fees.min() == fees.max() else f"{fees.min():.2%} to {fees.max():.2%}"
