"""The user's positions, matched to their prices. None is ever left out."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stockloom.errors import InputError, listing, require_range
from stockloom.generator.history import History
from stockloom.prices.holdings import CASH_LIKE, Holdings
from stockloom.prices.side_tables import LARGEST_GROSS_WEIGHT, LARGEST_WEIGHT
from stockloom.prices.symbols import match_symbols


@dataclass
class Book:
    """`values` are the money in each of `stocks`, negative where short. Shares of the portfolio are of `capital`."""

    stocks: list[History]
    values: np.ndarray
    cash: float
    capital: float

    def profits(self, growth: np.ndarray) -> np.ndarray:
        """(positions, paths, days), from the growth of these stocks and perhaps of others after them."""
        return self.values[:, None, None] * (growth[: len(self.values)] - 1)


def _last_quote(history: History) -> float:
    factor = 1.0 if history.factor is None or np.isnan(history.factor[-1]) else float(history.factor[-1])
    return float(history.close[-1]) / factor


def _weights_as_shares(weights: pd.Series) -> pd.Series:
    if 99 <= weights.sum() <= 101:
        return weights / 100
    if weights.abs().sum() > LARGEST_GROSS_WEIGHT or weights.abs().max() > LARGEST_WEIGHT:
        raise InputError(
            f"The weights add up to {weights.sum():.4g}, or {weights.abs().sum():.4g} without their signs. Give them "
            "as shares of the portfolio, such as 0.05, or as percentages that add up to 100."
        )
    return weights


def open_book(holdings: Holdings, histories: list[History], value: float | None) -> Book:
    """`value` is the portfolio's, which weights are shares of."""
    if holdings.weights is None and value is not None:
        raise InputError(
            "Shares and prices give the portfolio's value, so `--value` would have no effect. Leave it out."
        )
    require_range("`--value`", 1 if value is None else value, 1e-9, 1e18)
    amounts = holdings.shares if holdings.weights is None else _weights_as_shares(holdings.weights)
    stocks = match_symbols(amounts.index.to_numpy(), [history.symbol for history in histories])
    is_cash = np.array([bool(CASH_LIKE.fullmatch(symbol)) for symbol in amounts.index], bool) & (stocks < 0)
    if (is_unknown := (stocks < 0) & ~is_cash).any():
        raise InputError(
            f"These holdings have no prices: {listing(amounts.index[is_unknown], 5)}. A figure without them would "
            "understate the risk, so add their prices or remove them from the holdings."
        )
    if (is_blank := amounts.isna()).any():
        raise InputError(
            f"The holdings need a column of shares or of weights, and {amounts.index[is_blank][0]} has neither."
        )
    by_stock = amounts[~is_cash].groupby(stocks[~is_cash]).sum()
    by_stock = by_stock[by_stock != 0]
    if by_stock.empty:
        raise InputError("The holdings have no position, so they have no risk.")
    held = [histories[stock] for stock in by_stock.index]
    if len(markets := sorted({history.market for history in held} & {"cn", "us"})) > 1 and holdings.weights is None:
        raise InputError(f"The holdings are in {' and '.join(markets)}, whose currencies differ. Give them as weights.")
    if holdings.weights is not None:
        capital = value or 1.0
        return Book(held, by_stock.to_numpy() * capital, float(1 - by_stock.sum()) * capital, capital)
    values = by_stock.to_numpy() * [_last_quote(history) for history in held]
    cash = float(amounts[is_cash].sum())
    # A hedged book that lists no cash is worth about nothing, so its larger side stands for its capital.
    larger_side = max(values.clip(0).sum(), -values.clip(max=0).sum())
    net = values.sum() + cash
    return Book(held, values, cash, net if net >= larger_side / 2 or (cash and net > 0) else larger_side)
