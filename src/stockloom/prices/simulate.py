"""A simulated market with sectors, suspensions, fat tails and a planted signal of known strength."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

SIGNAL_DAYS = 20


@dataclass
class SimulatedMarket:
    """`truth` scores each stock and day by the label that the planted signal expects. Only luck can beat it."""

    prices: pd.DataFrame
    members: pd.DataFrame
    sectors: pd.DataFrame
    truth: pd.DataFrame


def _expected_labels(own: np.ndarray, signal: float) -> np.ndarray:
    """The expected sum of the returns two to six days ahead."""
    weights = list(np.eye(SIGNAL_DAYS))  # each day's return as a mix of the last 20, latest first
    for _ in range(6):
        weights.insert(0, -signal * np.sum(weights[:SIGNAL_DAYS], 0) / np.sqrt(SIGNAL_DAYS))
    return np.apply_along_axis(np.convolve, 0, own, np.sum(weights[:5], 0))[: len(own)]


def simulate_market(
    stocks: int = 200, days: int = 1000, signal: float = 0.06, seed: int = 0, since: str = "2015-01-05"
) -> SimulatedMarket:
    """Simulate daily bars. The universe `core` holds a quarter of the stocks at any time.

    The signal is a reversal: a stock's own expected return is `-signal` daily standard deviations for each standard
    deviation of its own last 20 days. With `signal=0` no return can be predicted.

    Args:
        stocks: how many, in six sectors. Every tenth is listed late.
        days: the number of weekdays, with no holidays.
        since: the first of them.

    Returns:
        The tables `prices`, `members` and `sectors`, and the best possible scores as `truth`.
    """
    random = np.random.default_rng(seed)
    calendar = pd.bdate_range(since, periods=days, unit="ns")
    symbols = np.array([f"SIM{index:04d}" for index in range(stocks)])
    sector = np.arange(stocks) % 6

    def fat(*shape: int) -> np.ndarray:
        return random.standard_t(5, shape) * np.sqrt(3 / 5)

    own, expected, volatility = np.zeros((3, days, stocks))
    variance = np.ones(stocks)
    shocks = fat(days, stocks)
    for day in range(days):
        volatility[day] = 0.015 * np.sqrt(variance)
        own[day] = shocks[day] * np.sqrt(variance) + (expected[day - 1] if day else 0)
        expected[day] = -signal * own[max(0, day + 1 - SIGNAL_DAYS) : day + 1].sum(0) / np.sqrt(SIGNAL_DAYS)
        variance = 0.05 + variance * (0.89 + 0.06 * shocks[day] ** 2)
    returns = np.clip(0.015 * own + 0.008 * fat(days, 1) + 0.005 * fat(days, 6)[:, sector], -0.2, 0.2)
    close = random.uniform(10, 80, stocks) * np.cumprod(1 + returns, 0)
    open_ = close / (1 + 0.7 * returns) * np.exp(0.3 * volatility * random.normal(size=close.shape))
    wicks = np.exp(0.4 * volatility * random.exponential(size=(2, days, stocks)))
    volume = np.exp(random.normal(13, 1, stocks) + 0.25 * np.abs(own) + 0.3 * random.normal(size=close.shape))

    traded = np.ones((days, stocks), bool)
    for stock in range(stocks):
        if stock % 10 == 9:
            traded[: random.integers(days // 3), stock] = False  # a late listing
        for start in random.integers(days, size=random.poisson(days / 700)):
            traded[start : start + random.integers(1, 12), stock] = False
    column, row = np.nonzero(traded.T)
    keys = pd.DataFrame({"date": calendar[row], "symbol": symbols[column]})
    high = np.maximum(open_, close) * wicks[0]
    low = np.minimum(open_, close) / wicks[1]
    fields = {"open": open_, "high": high, "low": low, "close": close, "volume": volume.round()}

    size = stocks // 4
    swapped = stocks // 20
    middle = days // 2
    members = pd.DataFrame({"universe": "core", "symbol": symbols[: size + swapped]})
    members["start"] = np.where(members.index < size, calendar[0], calendar[middle])
    members["end"] = np.where(members.index < swapped, calendar[middle - 1], calendar[-1])
    return SimulatedMarket(
        keys.assign(**{name: values[row, column].astype(np.float32) for name, values in fields.items()}),
        members.astype({"start": "M8[ns]", "end": "M8[ns]"}),
        pd.DataFrame({"symbol": symbols, "sector": [f"Sector {index + 1}" for index in sector]}),
        keys.assign(score=_expected_labels(own, signal)[row, column]),
    )
