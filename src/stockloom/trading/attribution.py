"""Which bets a portfolio's excess return came from."""

import numpy as np
import pandas as pd

from stockloom.trading.benchmark import Benchmark
from stockloom.trading.market import Market
from stockloom.trading.risk_model import regression_on
from stockloom.trading.strategy import STYLES


def attribute(market: Market, weights: np.ndarray, reference: Benchmark, universe: Benchmark) -> pd.DataFrame:
    """By trade day, what the active `weights` earned from the market, from sectors and from each style.

    A factor's return is its coefficient in a regression of the day's returns on the exposures of the day before.
    """
    assert reference.weights is not None and universe.weights is not None
    styles = market.styles
    parts = np.zeros((len(weights), 2 + len(STYLES)))
    for row in range(1, len(weights)):
        day = market.first + row
        active = weights[row - 1] - reference.weights[row]
        stocks = np.flatnonzero((active != 0) | (universe.weights[row] > 0))
        if not len(stocks):
            continue
        exposures = np.column_stack([np.ones(len(stocks)), styles.memberships(stocks), styles.exposures(day, stocks)])
        factor_returns = regression_on(exposures) @ np.nan_to_num(market.quotes.sure_change[day + 1, stocks])
        earned = active[stocks] @ exposures * factor_returns
        parts[row] = [earned[0], earned[1 : -len(STYLES)].sum(), *earned[-len(STYLES) :]]
    return pd.DataFrame(parts, columns=["market", "sectors", *STYLES])
