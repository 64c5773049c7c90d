"""The first step of the path: from a day's scores and the account to target weights."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtri

from stockloom.metrics.ranks import average_ranks
from stockloom.trading.exchange import ANY_NUMBER
from stockloom.trading.market import Market, span
from stockloom.trading.orders import Account, Orders, Targets, make_orders

EXPECTED_IC = 0.06  # the correlation with returns that scores are taken to have, when their gain is set against costs
COST_AVERSION = 1.5  # costs are certain and gains are not, so costs count more


@dataclass
class Plan:
    """`breaches` has a sentence for the limits that could not hold. `risk` is the predicted tracking error a year."""

    targets: Targets
    orders: Orders
    breaches: list[str] = field(default_factory=list)
    risk: float = np.nan


def normal_scores(scores: np.ndarray) -> np.ndarray:
    """The scores' ranks as standard normal values, so that their scale does not matter; NaN where one is not finite."""
    finite = np.where(np.isfinite(scores), scores, np.nan)
    ranks = average_ranks(finite[None])[0]
    return ndtri((ranks - 0.5) / np.isfinite(scores).sum())


class Planner(ABC):
    """A plan depends on the day's scores, the account and past prices alone, so `rank` makes the backtest's.

    A stock whose score is NaN is not in the universe. One whose score is infinite lacks data, and is left as it is.
    """

    max_holdings = ANY_NUMBER
    goes_short = False
    skips_thin_days = True

    def __init__(self, market: Market) -> None:
        self.market = market

    @abstractmethod
    def plan(self, day: int, scores: np.ndarray, account: Account) -> Plan:
        """What to order after the close of `day`."""

    @abstractmethod
    def describe(self) -> str: ...

    def describe_with_market(self) -> str:
        return f"{self.describe()}, {self.market.describe()}"

    def remarks(self, scores: np.ndarray) -> list[str]:
        """What the user should know about these (days, stocks) scores."""
        return []

    def remarks_on_risk(self, predicted: float) -> list[str]:
        """What the user should know where the plans had this yearly risk on average."""
        return []

    def reasons(self, is_buy: np.ndarray, is_held: np.ndarray) -> np.ndarray:
        """Why each order is placed."""
        return np.full(len(is_buy), "to its target weight")

    def alternatives(self) -> dict[str, dict[str, Any]]:
        """By name, changes of the strategy that trade more slowly or faster."""
        return {}

    def _ordered(self, day: int, targets: Targets, account: Account) -> Plan:
        return Plan(targets, make_orders(targets, account, self.market.exchange.reference_terms(day)))

    def _describe_borrowing(self) -> str:
        return f", borrowing at {span(self.market.exchange.fees.borrow)} a year" if self.goes_short else ""


class OwnWeights(Planner):
    """The user's own weights take the place of the scores. A stock that has none on a day is sold."""

    skips_thin_days = False

    def __init__(self, market: Market, goes_short: bool) -> None:
        super().__init__(market)
        self.goes_short = goes_short

    def plan(self, day: int, scores: np.ndarray, account: Account) -> Plan:
        weights = np.where(np.isfinite(scores), scores, 0)
        has_price = self.market.quotes.quoted_close[day] > 0
        stocks = np.flatnonzero(((weights != 0) | (account.shares != 0)) & has_price)
        stocks = stocks[np.argsort(-weights[stocks], kind="stable")]
        return self._ordered(day, Targets(stocks, weights[stocks]), account)

    def describe(self) -> str:
        return f"Your own weights{self._describe_borrowing()}"
