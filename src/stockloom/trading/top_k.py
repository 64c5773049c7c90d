"""Hold the best few stocks, and replace the worst of them little by little.

The choice is plain NumPy: numba would take 15 s to compile it, to save 50 µs a day.
"""

import math
from typing import Any

import numpy as np

from stockloom.trading.market import Market
from stockloom.trading.orders import Account, Targets
from stockloom.trading.planner import COST_AVERSION, EXPECTED_IC, Plan, Planner, normal_scores
from stockloom.trading.strategy import DEFAULT_TOP, Strategy

USUAL_VOLATILITY = 0.02  # of a stock's daily return apart from the market's
LARGEST_PURCHASE = 1.25  # as a multiple of an equal share


def _without_ties(
    keys: np.ndarray, held: np.ndarray, sells: np.ndarray, buys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Take back the orders that only the order of the symbols decided. `keys` are lowest for the best."""
    passed_over = ~held
    passed_over[buys] = False
    staying = held.copy()
    staying[sells] = False
    chosen = buys[keys[buys] < keys[passed_over].min()] if passed_over.any() else buys
    # A stock is not sold to make room for a purchase that is not made, nor while one just like it stays.
    scored_sells = (keys[sells] < np.inf).sum()
    sells = sells[min(len(buys) - len(chosen), scored_sells) :]
    if staying.any() and not len(chosen):
        sells = sells[(keys[sells] > keys[staying].min()) | (keys[sells] == np.inf)]
    return sells, chosen


def line_up(keys: np.ndarray, held: np.ndarray, wanted: int) -> tuple[np.ndarray, np.ndarray]:
    """The `wanted` best stocks that are not held, and these together with the holdings, each best first."""
    others = np.flatnonzero(~held & (keys < np.inf))
    if 0 < wanted < len(others):
        others = others[keys[others] <= np.partition(keys[others], wanted - 1)[wanted - 1]]
    candidates = others[np.argsort(keys[others], kind="stable")][:wanted]
    pool = np.concatenate((np.flatnonzero(held), candidates))
    return candidates, pool[np.argsort(keys[pool], kind="stable")]


def _choose(scores: np.ndarray, held: np.ndarray, top: int, drop: int) -> tuple[np.ndarray, np.ndarray]:
    """Stocks to sell and to buy, best first. Unscored holdings rank last, and frozen ones keep their places."""
    is_frozen = np.isinf(scores)
    top = max(top - (held & is_frozen).sum(), 0)
    held = held & ~is_frozen
    keys = np.where(np.isfinite(scores), -scores, np.inf)
    drop = max(drop, held.sum() - top)
    candidates, pool = line_up(keys, held, drop + top - held.sum())
    kept = max(len(pool) - drop, min(top, (keys[pool] < np.inf).sum()))
    sells = pool[kept:][held[pool[kept:]]]
    return _without_ties(keys, held, sells, candidates[: len(sells) + top - held.sum()])


class TopK(Planner):
    def __init__(self, market: Market, strategy: Strategy) -> None:
        super().__init__(market)
        self.strategy = strategy
        self.top = self.max_holdings = int(strategy.top or DEFAULT_TOP)
        self.drop = int(strategy.drop or math.ceil(self.top * min(market.days_between_trades / strategy.days_ahead, 1)))

    def margins(self, day: int) -> np.ndarray:
        """By how many standard deviations a score must beat a holding's for the swap to pay for itself."""
        gain = EXPECTED_IC * USUAL_VOLATILITY * math.sqrt(self.strategy.days_ahead)
        return COST_AVERSION * self.market.exchange.round_trip_costs(day) / gain

    def choose(self, day: int, scores: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The stocks to sell and to buy, best first."""
        if self.strategy.drop is None:
            scores = np.where(np.isfinite(scores), normal_scores(scores) + self.margins(day) * held, scores)
        return _choose(scores, held, self.top, self.drop)

    def plan(self, day: int, scores: np.ndarray, account: Account) -> Plan:
        held = account.shares != 0
        sells, buys = self.choose(day, scores, held)
        prices = self.market.quotes.quoted_close[day]
        value = account.value(prices)
        weights = account.shares * prices / value
        weights[sells] = 0
        staying = weights > 0
        places = max(min(self.top, int((np.isfinite(scores) | staying).sum())), 1)
        free_places = places - int(staying.sum())
        spare = max(1 - float(weights.sum()), 0)
        purchase = min(spare / max(free_places, 1), LARGEST_PURCHASE / places)
        weights[buys] = purchase
        spare -= purchase * free_places
        stocks = np.concatenate([sells, buys])
        if spare > 0.5 / places:  # from dividends, or from purchases that were cut
            small = np.flatnonzero(staying & np.isfinite(scores) & (weights < 0.75 / places))
            small = small[np.argsort(-scores[small], kind="stable")]
            small = small[np.cumsum(1 / places - weights[small]) - (1 / places - weights[small]) < spare]
            weights[small] = 1 / places
            stocks = np.concatenate([stocks, small])
        stocks = stocks[prices[stocks] > 0]
        return self._ordered(day, Targets(stocks, weights[stocks]), account)

    def reasons(self, is_buy: np.ndarray, is_held: np.ndarray) -> np.ndarray:
        to_buy = np.where(is_held, "topped up from idle cash", f"among the best {self.top}")
        return np.where(is_buy, to_buy, f"not among the best {self.top}")

    def alternatives(self) -> dict[str, dict[str, Any]]:
        drops = {math.ceil(self.top / days) for days in (30, 10, 6, 3, 1)} - {self.strategy.drop}
        return {f"drop {drop}": {"drop": drop} for drop in drops}

    def remarks(self, scores: np.ndarray) -> list[str]:
        if self.top >= np.isfinite(scores).sum(1).max(initial=0):
            return [f"The top {self.top} is every stock, so the scores choose nothing. Hold fewer, with --top."]
        best = np.partition(np.where(np.isfinite(scores), -scores, np.nan), [self.top - 1, self.top], axis=1)
        if tied := (best[:, self.top - 1] == best[:, self.top]).sum():
            return [
                f"On {tied:,} of {len(scores):,} days the scores tie at the last place. Tied scores choose nothing."
            ]
        return []

    def describe(self) -> str:
        if self.strategy.drop is not None:
            return f"Top {self.top}, drop {self.drop}"
        margin = np.median(self.margins(self.market.first))
        return f"Top {self.top}, drop up to {self.drop} for scores {margin:.1f} standard deviations better"
