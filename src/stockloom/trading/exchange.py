"""The day-by-day loop of the top-k/drop-n strategy."""

from typing import NamedTuple

import numpy as np
from numba import njit

from stockloom.trading.rules import Fees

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
    slippage: float
    qlib: bool


@njit(cache=True)
def _without_ties(
    keys: np.ndarray, held: np.ndarray, sells: np.ndarray, buys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Take back the orders that only the order of the symbols decided. `keys` are lowest for the best."""
    passed_over, staying = ~held, held.copy()
    passed_over[buys] = False
    staying[sells] = False
    chosen = buys[keys[buys] < keys[passed_over].min()] if passed_over.any() else buys
    # A stock is not sold to make room for a purchase that is not made, nor while one just like it stays.
    scored_sells = (keys[sells] < np.inf).sum()
    sells = sells[min(len(buys) - len(chosen), scored_sells) :]
    if staying.any() and not len(chosen):
        sells = sells[(keys[sells] > keys[staying].min()) | (keys[sells] == np.inf)]
    return sells, chosen


@njit(cache=True)
def choose_orders(
    scores: np.ndarray, held: np.ndarray, frozen: np.ndarray, top: int, drop: int, qlib: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Stocks to sell and to buy, best first. Unscored holdings rank last, and `frozen` ones keep their places.

    Qlib's quirks: a negative count keeps Python's meaning in a slice, the bottom `drop` are sold even where too
    few stocks are scored to replace them, and ties go by the order of the symbols.
    """
    top = max(top - (held & frozen).sum(), 0)
    held = held & ~frozen
    scores = np.where(frozen, np.nan, scores)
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
    buys = candidates[: len(sells) + top - len(holdings)]
    return (sells, buys) if qlib else _without_ties(keys, held, sells, buys)


@njit(cache=True)
def _whole_lots(units: float, factor: float, lot: float) -> float:
    return np.floor((units * factor + 0.1) / lot) * lot / factor if lot else units


@njit(cache=True)
def trade(
    scores: np.ndarray,
    frozen: np.ndarray,
    close: np.ndarray,
    factor: np.ndarray,
    capacity: np.ndarray,
    blocked: np.ndarray,
    last_day: np.ndarray,
    costs: Fees,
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
                fee = max(value * costs.sell[day, stock], costs.minimum[stock])
                orders.append((day, stock, SELL, units[stock], price[stock], fee, DELISTED))
                cash, fees, traded, units[stock] = cash + value - fee, fees + fee, traded + value, 0.0
        scored = (~np.isnan(scores[day])).sum()
        if scored:
            sells, buys = choose_orders(scores[day], units > 0, frozen[day], terms.top, terms.drop, terms.qlib)
            for stock in sells:
                reason, amount, fee = int(blocked[1, day, stock]), 0.0, 0.0
                if reason == FILLED:
                    amount = units[stock]
                    if amount > capacity[day, stock]:
                        amount, reason = _whole_lots(capacity[day, stock], factor[day, stock], costs.lot[stock]), CAPPED
                if amount > 0:
                    value = amount * price[stock]
                    fee = max(value * costs.sell[day, stock], costs.minimum[stock]) + value * terms.slippage
                    cash, fees, traded = cash + value - fee, fees + fee, traded + value
                    units[stock] -= amount
                orders.append((day, stock, SELL, amount, price[stock], fee, reason))
            if terms.qlib:
                slots, budget = len(buys), 0.95 * cash / max(len(buys), 1)
            else:
                slots = min(len(buys), terms.top - (units > 0).sum())
                equal_share = (cash + (units * price).sum()) / min(terms.top, scored)
                budget = min(cash / max(slots, 1), equal_share)
            for stock in buys:
                reason, amount, fee = int(blocked[0, day, stock]), 0.0, 0.0
                if reason == FILLED and slots <= 0:
                    reason = NO_SLOT
                if reason == FILLED:
                    affordable = min(cash / (1 + costs.buy[stock]), cash - costs.minimum[stock]) / (1 + terms.slippage)
                    net_budget = budget if terms.qlib else budget / (1 + costs.buy[stock] + terms.slippage)
                    amount = max(min(net_budget, affordable), 0.0) / price[stock]
                    if amount > capacity[day, stock]:
                        amount, reason = capacity[day, stock], CAPPED
                    amount = _whole_lots(amount, factor[day, stock], costs.lot[stock])
                    if amount * price[stock] > affordable and not terms.qlib:
                        amount -= costs.lot[stock] / factor[day, stock]
                    if amount <= 0 and reason == FILLED:
                        reason = TOO_SMALL
                if amount > 0:
                    value = amount * price[stock]
                    fee = max(value * costs.buy[stock], costs.minimum[stock]) + value * terms.slippage
                    cash, fees, traded, slots = cash - value - fee, fees + fee, traded + value, slots - 1
                    units[stock] = amount
                orders.append((day, stock, BUY, amount, price[stock], fee, reason))
        values[day] = units * price
        ledger[day] = (cash + values[day].sum(), fees, traded, cash)
    log = np.empty((len(orders), 7))
    for row, (day, stock, side, amount, paid, fee, reason) in enumerate(orders):
        log[row] = (float(day), float(stock), float(side), amount, paid, fee, float(reason))
    return ledger, values, log
