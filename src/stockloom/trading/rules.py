"""How each market trades: costs, lots, price limits and calendars."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from stockloom.errors import InputError
from stockloom.prices.calendars import shared_calendar
from stockloom.prices.dated import DatedTable
from stockloom.prices.limits import LIMIT_SLACK, is_chinese_stock, price_limits
from stockloom.prices.markets import leading_market, require_clear_markets
from stockloom.prices.symbols import padded_key
from stockloom.trading.quotes import Quotes

STAMP_DUTY_HALVED = np.datetime64("2023-08-28")
STAMP_DUTY = 0.001  # on sales of Chinese stocks
STAR_LOT = 200  # the least order on Shanghai's STAR board
LARGEST_DIVIDEND = 0.09  # a larger change of the adjustment factor is taken for new shares


class Reason(IntEnum):
    """Why an order was not filled as it was placed."""

    FILLED = 0
    SUSPENDED = 1
    LIMIT_UP = 2
    LIMIT_DOWN = 3
    NO_SLOT = 4
    TOO_SMALL = 5
    CAPPED = 6
    NO_CASH = 7
    DELISTED = 8


REASONS = {
    Reason.FILLED: "",
    Reason.SUSPENDED: "suspended",
    Reason.LIMIT_UP: "limit up",
    Reason.LIMIT_DOWN: "limit down",
    Reason.NO_SLOT: "no free slot: a sale was blocked",
    Reason.TOO_SMALL: "budget below one lot",
    Reason.CAPPED: "volume cap",
    Reason.NO_CASH: "not enough cash",
    Reason.DELISTED: "delisted: closed at the last price",
}


@dataclass(frozen=True)
class Costs:
    """The fee as a share of the value, the least fee, the shares in a lot (0: any), and a year's fee for borrowing."""

    fee: float
    minimum: float
    lot: int
    borrow: float


COSTS = {
    "cn": Costs(0.0005, 5.0, 100, 0.08),
    "us": Costs(0.0005, 0.0, 1, 0.005),
    "other": Costs(0.001, 0.0, 0, 0.02),
}


class Fees(NamedTuple):
    """`sell` is (days, stocks), and the others run over the stocks."""

    buy: np.ndarray
    sell: np.ndarray
    minimum: np.ndarray
    lot: np.ndarray
    borrow: np.ndarray


class Blocks(NamedTuple):
    """The `Reason` why each stock cannot be traded on each day, or 0."""

    buy: np.ndarray
    sell: np.ndarray


class Rules:
    """Each stock trades under the rules of its own market."""

    repairs_prices = True
    closes_delisted = True
    counts_whole_shares = True

    def describe(self, quotes: Quotes) -> str:
        return "price limits by board" if "cn" in quotes.markets else "no price limits"

    def tradable_bars(self, bars: DatedTable, stocks: np.ndarray) -> DatedTable:
        """Without the days on which only a stock from elsewhere trades, where every order would be skipped."""
        require_clear_markets(bars, stocks)
        days = shared_calendar(bars, stocks).days
        if len(days) == len(bars.calendar):
            return bars
        is_kept = np.isin(bars.calendar, days)[bars.slot]
        if not np.logical_or.reduceat(is_kept, bars.bounds[:-1])[stocks].all():
            raise InputError("Some stocks have no bar on any trading day of the others. Trade them apart.")
        return bars.take(is_kept)

    def days_a_year(self, quotes: Quotes) -> int:
        if np.is_busday(quotes.days).mean() < 0.75 and len(quotes.days) > 20:
            return 365
        return 238 if leading_market(quotes.markets) == "cn" else 252

    def fees(self, quotes: Quotes) -> Fees:
        costs = [COSTS[market] for market in quotes.markets]
        is_chinese = quotes.markets == "cn"
        is_taxed = np.zeros(len(costs), bool)
        is_taxed[is_chinese] = [is_chinese_stock(symbol) for symbol in quotes.symbols[is_chinese]]
        is_star = np.zeros(len(costs), bool)
        is_star[is_taxed] = [padded_key(symbol).startswith("SH68") for symbol in quotes.symbols[is_taxed]]
        duty = np.where(quotes.days >= STAMP_DUTY_HALVED, STAMP_DUTY / 2, STAMP_DUTY)
        fee = np.array([cost.fee for cost in costs])
        return Fees(
            buy=fee,
            sell=fee + np.outer(duty, is_taxed),
            minimum=np.array([cost.minimum for cost in costs]),
            lot=np.where(is_star, STAR_LOT, [float(cost.lot) for cost in costs]),
            borrow=np.array([cost.borrow for cost in costs]),
        )

    def blocks(self, quotes: Quotes, prices: np.ndarray) -> Blocks:
        """For trades at these adjusted `prices`: at its upper limit a stock has no seller, at its lower no buyer."""
        blocks = Blocks(np.zeros(prices.shape, np.int8), np.zeros(prices.shape, np.int8))
        if "cn" in quotes.markets:
            stocks = np.arange(len(quotes.stocks))
            limits = price_limits(quotes.symbols, quotes.markets, stocks, quotes.days[:, None]) - LIMIT_SLACK
            change = prices / quotes.previous_close - 1
            blocks.buy[(change >= limits) & ~(prices < quotes.field("high") * (1 - 1e-4))] = Reason.LIMIT_UP
            blocks.sell[(change <= -limits) & ~(prices > quotes.field("low") * (1 + 1e-4))] = Reason.LIMIT_DOWN
        volume = quotes.field("volume")
        is_idle = (volume == 0) & np.logical_or.accumulate(volume > 0)  # some series never have a volume
        for side in blocks:
            side[is_idle | ~(prices > 0)] = Reason.SUSPENDED
        return blocks

    def new_shares(self, growth: np.ndarray) -> np.ndarray:
        """How many shares one share becomes where the adjustment factor grows so. The rest is paid as a dividend."""
        issued = np.floor(growth * 20 + 0.02) / 20  # issues come in round ratios, often with a dividend on top
        return np.where(np.abs(growth - 1) < LARGEST_DIVIDEND, 1.0, np.where(growth > 1, issued, growth))

    def index_returns(self, index: pd.Series, days: np.ndarray) -> np.ndarray:
        """The index's return on each of `days` but the first."""
        known = index.index.to_numpy().astype("M8[D]")
        if known[0] > days[1] or known[-1] < days[-1] - 7:
            raise InputError(
                f"The benchmark runs from {known[0]} to {known[-1]}, which does not cover {days[1]} to {days[-1]}."
            )
        closes = closes_on(index, days).astype(float)
        return np.append(0, closes[2:] / closes[1:-1] - 1)  # nothing is held before the first trade


def closes_on(index: pd.Series, days: np.ndarray) -> np.ndarray:
    known = index.index.to_numpy().astype("M8[D]")
    return index.to_numpy()[(np.searchsorted(known, days, "right") - 1).clip(0)]
