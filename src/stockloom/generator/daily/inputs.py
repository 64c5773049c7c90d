"""A stock as the model takes it: its days, with the flags that go beside their digits."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stockloom.generator.daily.base import LEVELS
from stockloom.generator.daily.encoding import DayEncoding, Days
from stockloom.generator.daily.market_state import MARKET_FEATURES, MarketStates
from stockloom.generator.daily.model import COVARIATES, HAS_LEVELS, HAS_LIMIT, HAS_MARKET
from stockloom.generator.history import History


def covariates_of(levels: np.ndarray, has_limit: np.ndarray | bool, has_market: np.ndarray | bool) -> np.ndarray:
    covariates = np.empty((*levels.shape[:-1], COVARIATES), np.float32)
    covariates[..., :LEVELS] = levels
    covariates[..., HAS_LIMIT] = has_limit
    covariates[..., HAS_MARKET] = has_market
    covariates[..., HAS_LEVELS] = 1
    return covariates


@dataclass
class Stock:
    """`history` ends where `days` do."""

    history: History
    days: Days
    width: int

    @classmethod
    def of(cls, history: History, encoding: DayEncoding, width: int | None = None) -> Self:
        width = width or encoding.widths(history)[0]
        return cls(history, encoding.days(history, width), width)

    def until(self, day: np.datetime64) -> Self:
        history = self.history[: np.searchsorted(self.history.dates, day, "right")]
        return replace(self, history=history, days=self.days[: np.searchsorted(self.days.dates, day, "right")])

    def latest(self, count: int) -> Self:
        return replace(self, days=self.days[-count:].copy())

    def covariates(self, market: MarketStates | None, days: slice = slice(None)) -> np.ndarray:
        has_market = market is not None and market.is_known[market.slots(self.days.dates[days])]
        return covariates_of(self.days.levels[days], self.history.market == "cn", has_market)

    def market_states(self, market: MarketStates | None) -> np.ndarray:
        """The market's state after each of the stock's days."""
        if market is None:
            return np.zeros((len(self.days), MARKET_FEATURES), np.float32)
        return market.states[market.slots(self.days.dates)]
