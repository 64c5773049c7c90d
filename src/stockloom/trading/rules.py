"""Costs and lots, by market."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stockloom.prices.limits import is_chinese_stock

STAMP_DUTY_HALVED = np.datetime64("2023-08-28")
STAMP_DUTY, HALVED_STAMP_DUTY = 0.001, 0.0005  # on sales of Chinese stocks
LIMIT_SLACK = 0.005  # limit prices are rounded to a cent, so a limit move falls a little short of its percentage
QLIB_LIMIT = 0.095


@dataclass(frozen=True)
class Costs:
    """The fee as a share of the value traded, the least fee, and the shares in a lot (0: any fraction)."""

    fee: float
    minimum: float
    lot: int


COSTS = {"cn": Costs(0.0005, 5.0, 100), "us": Costs(0.0005, 0.0, 1), "other": Costs(0.001, 0.0, 0)}


class Fees(NamedTuple):
    """`sell` is (days, stocks), and the others run over the stocks."""

    buy: np.ndarray
    sell: np.ndarray
    minimum: np.ndarray
    lot: np.ndarray


def market_fees(symbols: np.ndarray, markets: np.ndarray, days: np.ndarray) -> Fees:
    """What each stock costs to trade in its own market."""
    costs = [COSTS[market] for market in markets]
    fee = np.array([cost.fee for cost in costs])
    is_taxed = [market == "cn" and is_chinese_stock(symbol) for symbol, market in zip(symbols, markets, strict=True)]
    duty = np.where(days >= STAMP_DUTY_HALVED, HALVED_STAMP_DUTY, STAMP_DUTY)
    minimum, lot = np.array([(cost.minimum, cost.lot) for cost in costs]).T.copy()
    return Fees(fee, fee + np.outer(duty, is_taxed), minimum, lot)


def qlib_fees(stocks: int, days: int, in_lots: bool) -> Fees:
    """Qlib's benchmark settings, which are the same for every stock and day."""
    costs = COSTS["cn"]
    return Fees(
        buy=np.full(stocks, costs.fee),
        sell=np.full((days, stocks), costs.fee + STAMP_DUTY),
        minimum=np.full(stocks, costs.minimum),
        lot=np.full(stocks, float(costs.lot if in_lots else 0)),
    )
