"""What a portfolio is measured against."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stockloom.trading.market import Market

EQUAL_WEIGHTS = "the equal-weighted universe"


@dataclass
class Benchmark:
    """`returns` are those of the trade days. `weights` are held after each signal day's close, where they are known."""

    name: str
    returns: np.ndarray
    weights: np.ndarray | None


def held_benchmark(name: str, market: Market, weights: np.ndarray) -> Benchmark:
    """A benchmark that holds `weights`, dividends included, from the portfolio's first trade on.

    A stock is left out on the day of an undecided jump.
    """
    quotes = market.quotes
    trade_days = slice(market.first + 1, market.last + 1)
    weights = weights * ~quotes.is_undecided[trade_days]
    weights = weights / weights.sum(1, keepdims=True).clip(1e-12)
    returns = np.nan_to_num(quotes.change[trade_days])
    returns[0] = np.nan_to_num(quotes.close[trade_days][0] / market.exchange.adjusted_prices[trade_days][0] - 1)
    return Benchmark(name, np.einsum("ij,ij->i", weights, returns), weights)


def choose_benchmark(market: Market, equal: Benchmark, index: pd.Series | None, is_long_short: bool) -> Benchmark:
    """The index's weights; else its closes; else cash for a long-short book, and equal weights for any other."""
    if market.index is not None:
        return held_benchmark("the index's weights", market, market.index.weights[market.first : market.last])
    if index is not None:
        days = market.quotes.days[market.first : market.last + 1]
        return Benchmark(str(index.name), market.exchange.rules.index_returns(index, days), None)
    if is_long_short:
        return Benchmark("cash", np.zeros(len(equal.returns)), np.zeros((len(equal.returns), len(market.stocks))))
    return equal
