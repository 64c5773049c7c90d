"""From target weights to orders in whole lots, at the last known prices."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numba import njit


@dataclass
class Account:
    """Quoted shares of each stock, negative where short."""

    shares: np.ndarray
    cash: float

    def value(self, prices: np.ndarray) -> float:
        return self.cash + float(self.shares @ prices)

    def copy(self) -> Self:
        return type(self)(self.shares.copy(), self.cash)


class Targets(NamedTuple):
    """The share of the account that each of `stocks` should be, the most wanted first. The others stay as they are."""

    stocks: np.ndarray
    weights: np.ndarray


class Orders(NamedTuple):
    """Sales, which are negative, and then purchases. An order of 0 shares is one that came to less than a lot."""

    stocks: np.ndarray
    shares: np.ndarray
    is_buy: np.ndarray

    def without(self, stocks: np.ndarray) -> "Orders":
        is_kept = ~np.isin(self.stocks, stocks)
        return Orders(self.stocks[is_kept], self.shares[is_kept], self.is_buy[is_kept])


class Terms(NamedTuple):
    """What trading each stock costs on one day. `price` is quoted."""

    price: np.ndarray
    buy: np.ndarray
    sell: np.ndarray
    minimum: np.ndarray
    lot: np.ndarray
    slippage: float


NO_ORDERS = Orders(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, bool))


@njit(cache=True)
def cost_of(terms: Terms, stock: int, shares: float) -> float:
    """The fee and the slippage of one trade."""
    if shares == 0:
        return 0.0
    value = abs(shares) * terms.price[stock]
    rate = terms.buy[stock] if shares > 0 else terms.sell[stock]
    return max(value * rate, terms.minimum[stock]) + value * terms.slippage


@njit(cache=True)
def lots_within(shares: float, lot: float) -> float:
    return np.floor(shares / lot + 1e-9) * lot if lot else shares


@njit(cache=True)
def nearest_lots(shares: float, lot: float) -> float:
    return np.rint(shares / lot) * lot if lot else shares


@njit(cache=True)
def affordable(terms: Terms, stock: int, cash: float) -> float:
    """The most shares that `cash` buys, costs included."""
    by_rate = cash / (1 + terms.buy[stock] + terms.slippage)
    by_minimum = (cash - terms.minimum[stock]) / (1 + terms.slippage)
    return lots_within(max(min(by_rate, by_minimum), 0.0) / terms.price[stock], terms.lot[stock])


@njit(cache=True)
def _sized(stocks: np.ndarray, weights: np.ndarray, held: np.ndarray, cash: float, terms: Terms) -> Orders:
    value = cash + (held * terms.price).sum()
    wanted = weights * value / terms.price[stocks] - held[stocks]
    shares = np.zeros(len(stocks))
    sales = np.flatnonzero(wanted < 0)
    purchases = np.flatnonzero(wanted > 0)
    for order in sales:
        stock = stocks[order]
        shares[order] = -held[stock] if weights[order] == 0 else nearest_lots(wanted[order], terms.lot[stock])
        if weights[order] > 0:
            shares[order] = max(shares[order], -held[stock])
        cash -= shares[order] * terms.price[stock] + cost_of(terms, stock, shares[order])
    needed = 0.0
    for order in purchases:
        needed += wanted[order] * terms.price[stocks[order]] + cost_of(terms, stocks[order], wanted[order])
    for order in purchases:
        stock = stocks[order]
        if weights[order] == 0:
            shares[order] = -held[stock]
        else:  # all purchases give way alike to the costs
            shares[order] = nearest_lots(wanted[order] * min(max(cash, 0.0) / needed, 1.0), terms.lot[stock])
            shares[order] = min(shares[order], affordable(terms, stock, cash))
        needed -= wanted[order] * terms.price[stock] + cost_of(terms, stock, wanted[order])
        needed = max(needed, 1e-9)
        cash -= shares[order] * terms.price[stock] + cost_of(terms, stock, shares[order])
    placed = np.concatenate((sales, purchases))
    placed = placed[(shares[placed] != 0) | (held[stocks[placed]] == 0)]
    return Orders(stocks[placed], shares[placed], wanted[placed] > 0)


def make_orders(targets: Targets, account: Account, terms: Terms) -> Orders:
    """The orders that come nearest to `targets`, and that the account can pay for at the prices of `terms`."""
    return _sized(targets.stocks, targets.weights, account.shares, account.cash, terms)
