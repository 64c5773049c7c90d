"""Which rules and which planner a strategy stands for."""

from stockloom.trading.market import Market
from stockloom.trading.optimiser import Optimiser
from stockloom.trading.planner import Planner
from stockloom.trading.qlib import QlibRules, QlibTopK
from stockloom.trading.rules import Rules
from stockloom.trading.strategy import Strategy
from stockloom.trading.top_k import TopK


def rules_of(strategy: Strategy) -> Rules:
    return Rules() if strategy.rules == "market" else QlibRules(limits_block_both_sides=strategy.rules == "qlib")


def planner_of(market: Market, strategy: Strategy) -> Planner:
    """The planner for scores. `strategy` may differ from the market's in how it chooses, but not in what it pays."""
    if not strategy.long_short:
        strategy.refuse(["borrow_cost"], "Without `--long-short` nothing is sold short")
    if strategy.is_optimised:
        return Optimiser(market, strategy)
    return TopK(market, strategy) if strategy.rules == "market" else QlibTopK(market, strategy)
