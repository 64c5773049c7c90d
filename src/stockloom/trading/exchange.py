"""From orders to fills: what a day does to an account."""

from typing import NamedTuple

import numpy as np
from numba import njit

from stockloom.errors import InputError
from stockloom.trading.orders import Account, Orders, Terms, affordable, cost_of, lots_within, nearest_lots
from stockloom.trading.quotes import Quotes
from stockloom.trading.rules import Reason, Rules
from stockloom.trading.strategy import Strategy

ANY_NUMBER = 1 << 30


class Fills(NamedTuple):
    """What became of each order. `ordered` and `shares` are signed, in the trade day's quoted shares."""

    stocks: np.ndarray
    is_buy: np.ndarray
    ordered: np.ndarray
    shares: np.ndarray
    prices: np.ndarray
    costs: np.ndarray
    reasons: np.ndarray


@njit(cache=True)
def _fill(
    orders: Orders,
    held: np.ndarray,
    cash: float,
    terms: Terms,
    cannot_buy: np.ndarray,
    cannot_sell: np.ndarray,
    capacity: np.ndarray,
    max_holdings: int,
) -> tuple[Fills, float]:
    count = len(orders.stocks)
    filled = np.zeros(count)
    costs = np.zeros(count)
    reasons = np.zeros(count, np.int8)
    holdings = np.count_nonzero(held)
    for order, stock in enumerate(orders.stocks):
        is_buy = orders.is_buy[order]
        size = abs(orders.shares[order])
        reason = cannot_buy[stock] if is_buy else cannot_sell[stock]
        if not reason and is_buy and held[stock] == 0 and holdings >= max_holdings:
            reason = Reason.NO_SLOT.value
        if not reason and size == 0:
            reason = Reason.TOO_SMALL.value
        if not reason:
            if size > capacity[stock]:
                size = lots_within(capacity[stock], terms.lot[stock])
                reason = Reason.CAPPED.value
            if is_buy and size > affordable(terms, stock, cash * (1 + 1e-12)):
                size = affordable(terms, stock, cash)
                reason = Reason.NO_CASH.value
            filled[order] = size if is_buy else -size
            costs[order] = cost_of(terms, stock, filled[order])
            cash -= filled[order] * terms.price[stock] + costs[order]
            holdings -= held[stock] != 0
            held[stock] += filled[order]
            holdings += held[stock] != 0
        reasons[order] = reason
    return Fills(orders.stocks, orders.is_buy, orders.shares, filled, terms.price[orders.stocks], costs, reasons), cash


class Exchange:
    """Fills orders under `rules`. Days count from the first of the quotes."""

    def __init__(self, quotes: Quotes, rules: Rules, strategy: Strategy) -> None:
        self.quotes = quotes
        self.rules = rules
        self.slippage = float(strategy.slippage)
        self.days_a_year = rules.days_a_year(quotes)
        self.fees = fees = rules.fees(quotes)
        chosen = (strategy.buy_cost, strategy.sell_cost, strategy.borrow_cost)
        for rates, rate in zip((fees.buy, fees.sell, fees.borrow), chosen, strict=True):
            if rate is not None:
                rates[:] = rate
        self.adjusted_prices = quotes.field(strategy.trade_at)
        self.prices = np.where(self.adjusted_prices > 0, self.adjusted_prices / quotes.factor, quotes.quoted_close)
        self.blocks = rules.blocks(quotes, self.adjusted_prices)
        self.capacity = np.full(self.prices.shape, np.inf) if strategy.volume_cap is None else self._capacity(strategy)
        self._has_action = np.append(False, (quotes.factor[1:] != quotes.factor[:-1]).any(1))

    def _capacity(self, strategy: Strategy) -> np.ndarray:
        if not self.quotes.has("volume"):
            raise InputError("A volume cap needs prices with a volume column.")
        return np.nan_to_num(self.quotes.field("volume") * self.quotes.factor * strategy.volume_cap)

    def _terms(self, day: int, prices: np.ndarray) -> Terms:
        fees = self.fees
        return Terms(prices, fees.buy, fees.sell[day], fees.minimum, fees.lot, self.slippage)

    def reference_terms(self, day: int) -> Terms:
        """What orders that are placed after this day's close expect to pay."""
        return self._terms(day, self.quotes.quoted_close[day])

    def round_trip_costs(self, day: int) -> np.ndarray:
        return self.fees.buy + self.fees.sell[day] + 2 * self.slippage

    def is_suspended(self, day: int) -> np.ndarray:
        return self.blocks.buy[day] == Reason.SUSPENDED

    def growth(self, day: int) -> np.ndarray:
        """How much each adjustment factor grew overnight, by a split or a dividend."""
        return self.quotes.factor[day] / self.quotes.factor[day - 1]

    def adjust(self, account: Account, orders: Orders, growth: np.ndarray, prices: np.ndarray) -> Orders:
        """Book splits and dividends, which change no value at the new `prices`, and restate `orders` in new shares."""
        ratio = self.rules.new_shares(growth)
        closes_position = orders.shares == -account.shares[orders.stocks]
        shares = account.shares * ratio
        if self.rules.counts_whole_shares:
            shares = np.where((self.fees.lot > 0) & (ratio != 1), np.trunc(shares.round(3)), shares)
        account.cash += float((account.shares * growth - shares) @ prices)
        account.shares = shares
        restated = orders.shares.copy()
        for order in np.flatnonzero(ratio[orders.stocks] != 1):
            stock = orders.stocks[order]
            size = nearest_lots(restated[order] * ratio[stock], self.fees.lot[stock])
            is_through_zero = (shares[stock] + size) * shares[stock] < 0 and abs(restated[order]) * ratio[stock] < abs(
                shares[stock]
            )
            restated[order] = -shares[stock] if closes_position[order] or is_through_zero else size
        return orders._replace(shares=restated)

    def open_day(self, day: int, account: Account, orders: Orders) -> Orders:
        """`adjust` for the night before `day`."""
        if not self._has_action[day]:
            return orders
        return self.adjust(account, orders, self.growth(day), self.prices[day])

    def fill(self, day: int, account: Account, orders: Orders, max_holdings: int = ANY_NUMBER) -> Fills:
        """Trade the orders in turn, as far as the market and the cash allow."""
        terms = self._terms(day, self.prices[day])
        blocks = self.blocks
        fills, account.cash = _fill(
            orders,
            account.shares,
            account.cash,
            terms,
            blocks.buy[day],
            blocks.sell[day],
            self.capacity[day],
            max_holdings,
        )
        return fills

    def charge_borrowing(self, day: int, account: Account) -> float:
        """Take a day's fee on what was short overnight, and return it."""
        short = np.minimum(account.shares, 0) * self.quotes.quoted_close[day - 1]
        fee = -float(short @ self.fees.borrow) / self.days_a_year
        account.cash -= fee
        return fee

    def close_delisted(self, day: int, account: Account) -> Fills | None:
        """Close, at its last price, each position whose prices have ended."""
        if not self.rules.closes_delisted:
            return None
        stocks = np.flatnonzero((self.quotes.last_day < day) & (account.shares != 0))
        if not len(stocks):
            return None
        terms = self.reference_terms(day)._replace(slippage=0.0)
        shares = -account.shares[stocks]
        costs = np.array([cost_of(terms, stock, size) for stock, size in zip(stocks, shares, strict=True)])
        account.cash -= float(shares @ terms.price[stocks] + costs.sum())
        account.shares[stocks] = 0
        reasons = np.full(len(stocks), Reason.DELISTED, np.int8)
        return Fills(stocks, shares > 0, shares, shares, terms.price[stocks], costs, reasons)
