"""The day-by-day loop: plan after one close, and fill on the next day."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from stockloom.errors import InputError
from stockloom.trading.exchange import Fills
from stockloom.trading.orders import NO_ORDERS, Account
from stockloom.trading.planner import Planner


@dataclass
class Ledger:
    """Arrays have a row for each trade day, at its close.

    Attributes:
        shares: the quoted shares held of each stock.
        risk: the tracking error a year that the optimiser predicted for the day's targets.
        fills: with the row of their day.
        breaches: for each sentence on a limit that could not hold, the rows of its days.
    """

    shares: np.ndarray
    cash: np.ndarray
    borrowing: np.ndarray
    risk: np.ndarray
    fills: list[tuple[int, Fills]] = field(default_factory=list)
    breaches: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))


def simulate(planner: Planner, scores: np.ndarray, has_scores: np.ndarray) -> Ledger:
    """Trade on each row of `scores` that `has_scores`. The first row is that of the market's first day."""
    market = planner.market
    exchange = market.exchange
    days = len(scores)
    ledger = Ledger(np.zeros(scores.shape), np.zeros(days), np.zeros(days), np.full(days, np.nan))
    account = Account(np.zeros(scores.shape[1]), float(market.strategy.cash))
    for row in range(days):
        signal_day = market.first + row
        trade_day = signal_day + 1
        orders = NO_ORDERS
        if has_scores[row]:
            plan = planner.plan(signal_day, scores[row], account)
            orders = plan.orders
            ledger.risk[row] = plan.risk
            for breach in plan.breaches:
                ledger.breaches[breach].append(row)
        if planner.goes_short:
            ledger.borrowing[row] = exchange.charge_borrowing(trade_day, account)
        orders = exchange.open_day(trade_day, account, orders)
        if (closed := exchange.close_delisted(trade_day, account)) is not None:
            ledger.fills.append((row, closed))
            orders = orders.without(closed.stocks)
        ledger.fills.append((row, exchange.fill(trade_day, account, orders, planner.max_holdings)))
        ledger.shares[row] = account.shares
        ledger.cash[row] = account.cash
        if planner.goes_short and account.value(market.quotes.quoted_close[trade_day]) <= 0:
            raise InputError(f"By {market.quotes.days[trade_day]} the short positions had lost the whole account.")
    return ledger
