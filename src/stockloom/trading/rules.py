"""Costs, lots and price limits."""

from dataclasses import dataclass

import numpy as np

from stockloom.prices.markets import symbol_key

CHINEXT_REFORM = np.datetime64("2020-08-24")
LIMIT_SLACK = 0.005  # limit prices are rounded to a cent, so a limit move falls a little short of its percentage


@dataclass(frozen=True)
class Costs:
    """Fees as shares of the value traded, the least fee, and the shares in a lot (0: any fraction)."""

    buy: float
    sell: float
    minimum: float
    lot: int


COSTS = {
    "cn": Costs(0.0005, 0.0015, 5.0, 100),
    "us": Costs(0.0005, 0.0005, 0.0, 1),
    "other": Costs(0.001, 0.001, 0.0, 0),
}
QLIB_COSTS = COSTS["cn"]
QLIB_LIMIT = 0.095


def price_limits(market: str, symbols: np.ndarray, days: np.ndarray) -> np.ndarray:
    """The daily move (days, stocks) at which trading in that direction stops."""
    limits = np.full((len(days), len(symbols)), np.inf)
    if market == "cn":
        for stock, code in enumerate(symbol_key(symbol.zfill(6)) for symbol in symbols):
            if code.startswith("SZ30"):
                limits[:, stock] = np.where(days >= CHINEXT_REFORM, 0.2, 0.1)
            else:
                limits[:, stock] = 0.3 if code.startswith("BJ") else 0.2 if code.startswith("SH68") else 0.1
    return limits - LIMIT_SLACK
