"""Qlib's benchmark settings and its `TopkDropoutStrategy`. Every quirk that reproduces them is in this file."""

import numpy as np
import pandas as pd
from numba import njit

from stockloom.prices.dated import DatedTable
from stockloom.trading.market import Market
from stockloom.trading.orders import NO_ORDERS, Account, Orders, Targets
from stockloom.trading.planner import Plan, Planner
from stockloom.trading.quotes import Quotes
from stockloom.trading.rules import COSTS, STAMP_DUTY, Blocks, Fees, Reason, Rules, closes_on
from stockloom.trading.strategy import DEFAULT_TOP, Strategy
from stockloom.trading.top_k import line_up

LIMIT = 0.095
SHARE_INVESTED = 0.95


class QlibRules(Rules):
    """Prices are taken as they are, every stock is an A-share of the main board, and dividends buy more shares."""

    repairs_prices = False
    closes_delisted = False
    counts_whole_shares = False

    def __init__(self, limits_block_both_sides: bool) -> None:
        self.limits_block_both_sides = limits_block_both_sides

    def describe(self, quotes: Quotes) -> str:
        return "Qlib's rules"

    def tradable_bars(self, bars: DatedTable, stocks: np.ndarray) -> DatedTable:
        return bars

    def days_a_year(self, quotes: Quotes) -> int:
        return 238

    def fees(self, quotes: Quotes) -> Fees:
        costs = COSTS["cn"]
        stocks = len(quotes.stocks)
        # Lots are counted in quoted shares, which adjusted prices give only with a factor.
        is_quoted = quotes.has("factor") and not (np.isnan(quotes.field("factor")) > np.isnan(quotes.close)).any()
        return Fees(
            buy=np.full(stocks, costs.fee),
            sell=np.full(quotes.close.shape, costs.fee + STAMP_DUTY),
            minimum=np.full(stocks, costs.minimum),
            lot=np.full(stocks, float(costs.lot if is_quoted else 0)),
            borrow=np.zeros(stocks),
        )

    def blocks(self, quotes: Quotes, prices: np.ndarray) -> Blocks:
        blocks = Blocks(np.zeros(prices.shape, np.int8), np.zeros(prices.shape, np.int8))
        is_up = quotes.change >= LIMIT
        is_down = quotes.change <= -LIMIT
        blocks.buy[is_up] = Reason.LIMIT_UP
        blocks.sell[is_down] = Reason.LIMIT_DOWN
        if self.limits_block_both_sides:
            blocks.sell[is_up] = Reason.LIMIT_UP
            blocks.buy[is_down] = Reason.LIMIT_DOWN
        for side in blocks:
            side[np.isnan(prices)] = Reason.SUSPENDED
        return blocks

    def new_shares(self, growth: np.ndarray) -> np.ndarray:
        return growth

    def index_returns(self, index: pd.Series, days: np.ndarray) -> np.ndarray:
        closes = closes_on(index, days).astype(np.float32)
        return (closes[1:] / closes[:-1] - 1).astype(float)


def _choose(scores: np.ndarray, held: np.ndarray, top: int, drop: int) -> tuple[np.ndarray, np.ndarray]:
    """A negative count keeps Python's meaning in a slice, the bottom `drop` are sold even where too few stocks are
    scored to replace them, and ties go by the order of the symbols.
    """
    keys = np.where(np.isfinite(scores), -scores, np.inf)
    candidates, pool = line_up(keys, held, drop + top - held.sum())
    bottom = pool[max(len(pool) - drop, 0) :]
    sells = bottom[held[bottom]]
    return sells, candidates[: len(sells) + top - held.sum()]


@njit(cache=True)
def _purchases(budget: float, prices: np.ndarray, lots: np.ndarray) -> np.ndarray:
    shares = np.where(prices > 0, budget / prices, 0.0)
    return np.where(lots > 0, np.floor((shares + 0.1) / lots) * lots, shares)


class QlibTopK(Planner):
    """Qlib sizes its purchases from the next day's closes and sales, which no real order could know."""

    skips_thin_days = False

    def __init__(self, market: Market, strategy: Strategy) -> None:
        super().__init__(market)
        self.top = int(strategy.top or DEFAULT_TOP)
        self.drop = int(strategy.drop or DEFAULT_TOP)

    def plan(self, day: int, scores: np.ndarray, account: Account) -> Plan:
        exchange = self.market.exchange
        sells, buys = _choose(scores, account.shares > 0, self.top, self.drop)
        sales = Orders(sells, -account.shares[sells], np.zeros(len(sells), bool))
        tomorrow = account.copy()
        exchange.fill(day + 1, tomorrow, exchange.open_day(day + 1, tomorrow, sales))
        budget = SHARE_INVESTED * tomorrow.cash / max(len(buys), 1)
        shares = _purchases(budget, exchange.prices[day + 1, buys], exchange.fees.lot[buys])
        purchases = Orders(buys, shares / exchange.growth(day + 1)[buys], np.ones(len(buys), bool))
        orders = Orders(*map(np.concatenate, zip(sales, purchases, strict=True)))
        return Plan(Targets(NO_ORDERS.stocks, NO_ORDERS.shares), orders)

    def describe(self) -> str:
        return f"Top {self.top}, drop {self.drop}"
