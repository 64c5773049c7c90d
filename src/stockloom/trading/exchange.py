"""The day-by-day loop of the top-k/drop-n strategy."""

from typing import NamedTuple

import numpy as np
from numba import njit

FILLED, SUSPENDED, LIMIT_UP, LIMIT_DOWN, NO_SLOT, TOO_SMALL, CAPPED, DELISTED = range(8)
REASONS = (
    "",
    "suspended",
    "limit up",
    "limit down",
    "no free slot: a sale was blocked",
    "budget below one lot",
    "volume cap",
    "delisted: closed at the last price",
)
BUY, SELL = 1, -1


class Terms(NamedTuple):
    top: int
    drop: int
    cash: float
    buy_cost: float
    sell_cost: float
    minimum_cost: float
    lot: int
    slippage: float
    qlib: bool


@njit(cache=True)
def choose_orders(
    scores: np.ndarray, held: np.ndarray, top: int, drop: int, qlib: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Stocks to sell and to buy, best first. Unscored holdings rank last.

    Qlib's quirks: a negative count keeps Python's meaning in a slice, and the bottom `drop` are sold even where too
    few stocks are scored to replace them.
    """
    keys = np.where(np.isnan(scores), np.inf, -scores)
    holdings, others = np.flatnonzero(held), np.flatnonzero(~held & ~np.isnan(scores))
    if not qlib:
        drop = max(drop, len(holdings) - top)
    wanted = drop + top - len(holdings)
    if 0 < wanted < len(others):
        others = others[keys[others] <= np.partition(keys[others], wanted - 1)[wanted - 1]]
    candidates = others[np.argsort(keys[others], kind="mergesort")][:wanted]
    pool = np.concatenate((holdings, candidates))
    pool = pool[np.argsort(keys[pool], kind="mergesort")]
    kept = max(len(pool) - drop, 0 if qlib else min(top, (keys[pool] < np.inf).sum()))
    sells = pool[kept:][held[pool[kept:]]]
    return sells, candidates[: len(sells) + top - len(holdings)]


@njit(cache=True)
def _whole_lots(units: float, factor: float, lot: int) -> float:
    return np.floor((units * factor + 0.1) / lot) * lot / factor if lot else units


@njit(cache=True)
def trade(
    scores: np.ndarray,
    close: np.ndarray,
    factor: np.ndarray,
    capacity: np.ndarray,
    blocked: np.ndarray,
    last_day: np.ndarray,
    terms: Terms,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Trade at each close on that row of `scores`. Matrices are (days, stocks), in adjusted prices and units.

    `blocked[0]` and `blocked[1]` give the reason why a stock cannot be bought or sold. Returns the ledger (account,
    fees, value traded and cash per day), each day's holdings by value, and the orders (day, stock, side, units,
    price, fee, reason).
    """
    days, stocks = close.shape
    ledger, values = np.zeros((days, 4)), np.zeros((days, stocks))
    orders = [(0, 0, 0, 0.0, 0.0, 0.0, 0) for _ in range(0)]
    units, price, cash = np.zeros(stocks), np.zeros(stocks), terms.cash
    for day in range(days):
        fees = traded = 0.0
        for stock in range(stocks):
            if not np.isnan(close[day, stock]):
                price[stock] = close[day, stock]
            elif units[stock] > 0 and day > last_day[stock] and not terms.qlib:
                value = units[stock] * price[stock]
                fee = max(value * terms.sell_cost, terms.minimum_cost)
                orders.append((day, stock, SELL, units[stock], price[stock], fee, DELISTED))
                cash, fees, traded, units[stock] = cash + value - fee, fees + fee, traded + value, 0.0
        scored = (~np.isnan(scores[day])).sum()
        if scored:
            sells, buys = choose_orders(scores[day], units > 0, terms.top, terms.drop, terms.qlib)
            for stock in sells:
                reason, amount, fee = int(blocked[1, day, stock]), 0.0, 0.0
                if reason == FILLED:
                    amount = units[stock]
                    if amount > capacity[day, stock]:
                        amount, reason = _whole_lots(capacity[day, stock], factor[day, stock], terms.lot), CAPPED
                if amount > 0:
                    value = amount * price[stock]
                    fee = max(value * terms.sell_cost, terms.minimum_cost) + value * terms.slippage
                    cash, fees, traded = cash + value - fee, fees + fee, traded + value
                    units[stock] -= amount
                orders.append((day, stock, SELL, amount, price[stock], fee, reason))
            if terms.qlib:
                slots, budget = len(buys), 0.95 * cash / max(len(buys), 1)
            else:
                slots = min(len(buys), terms.top - (units > 0).sum())
                equal_share = (cash + (units * price).sum()) / min(terms.top, scored)
                budget = min(cash / max(slots, 1), equal_share) / (1 + terms.buy_cost + terms.slippage)
            for stock in buys:
                reason, amount, fee = int(blocked[0, day, stock]), 0.0, 0.0
                if reason == FILLED and slots <= 0:
                    reason = NO_SLOT
                if reason == FILLED:
                    affordable = min(cash / (1 + terms.buy_cost), cash - terms.minimum_cost) / (1 + terms.slippage)
                    amount = max(min(budget, affordable), 0.0) / price[stock]
                    if amount > capacity[day, stock]:
                        amount, reason = capacity[day, stock], CAPPED
                    amount = _whole_lots(amount, factor[day, stock], terms.lot)
                    if amount * price[stock] > affordable and terms.lot and not terms.qlib:
                        amount -= terms.lot / factor[day, stock]
                    if amount <= 0 and reason == FILLED:
                        reason = TOO_SMALL
                if amount > 0:
                    value = amount * price[stock]
                    fee = max(value * terms.buy_cost, terms.minimum_cost) + value * terms.slippage
                    cash, fees, traded, slots = cash - value - fee, fees + fee, traded + value, slots - 1
                    units[stock] = amount
                orders.append((day, stock, BUY, amount, price[stock], fee, reason))
        values[day] = units * price
        ledger[day] = (cash + values[day].sum(), fees, traded, cash)
    log = np.empty((len(orders), 7))
    for row, (day, stock, side, amount, paid, fee, reason) in enumerate(orders):
        log[row] = (float(day), float(stock), float(side), amount, paid, fee, float(reason))
    return ledger, values, log
