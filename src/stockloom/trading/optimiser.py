"""Weights that trade expected return against active risk and costs, within the user's limits."""

from typing import Any

import numpy as np

from stockloom.errors import InputError
from stockloom.trading.market import Market
from stockloom.trading.orders import Account, Targets
from stockloom.trading.planner import COST_AVERSION, EXPECTED_IC, Plan, Planner, normal_scores
from stockloom.trading.program import LIMIT_TOLERANCE, Limit, Program, Solution, solve
from stockloom.trading.risk_model import RiskModel, fit_risk_model
from stockloom.trading.strategy import DEFAULT_TRACKING_ERROR, STYLES, Strategy

MAX_WEIGHT = 0.375  # as a multiple of the tracking error
MAX_SECTOR = 0.03
MAX_STYLE = 0.3
MAX_GROSS = 2.0
NEUTRAL_SECTOR = 0.001  # a narrow band, since holding an exposure at exactly zero costs a trade every day
NEUTRAL_STYLE = 0.01
LEAST_AVERSION = 1e-4  # keeps the portfolio from taking risk for nothing
SMALLEST_TRADE = 0.02  # as a share of an equal weight
WELL_BELOW = 0.7  # as a share of the tracking error allowed
STOCK_LIMIT = "the limit on a stock's weight"


def _chosen(value: float | None, default: float) -> float:
    return default if value is None else value


class Optimiser(Planner):
    def __init__(self, market: Market, strategy: Strategy) -> None:
        super().__init__(market)
        self.strategy = strategy
        self.goes_short = strategy.long_short
        self.tracking_error = _chosen(strategy.tracking_error, DEFAULT_TRACKING_ERROR)
        self.max_weight = _chosen(strategy.max_weight, MAX_WEIGHT * self.tracking_error)
        self.max_sector = NEUTRAL_SECTOR if "sector" in strategy.neutral else _chosen(strategy.max_sector, MAX_SECTOR)
        self.max_style = _chosen(strategy.max_style, MAX_STYLE)
        self.max_gross = _chosen(strategy.max_gross, MAX_GROSS) if strategy.long_short else np.inf
        self.cost_aversion = _chosen(strategy.cost_aversion, COST_AVERSION)
        if not market.styles.sector_names and ("sector" in strategy.neutral or strategy.max_sector is not None):
            raise InputError("A limit on sectors needs each stock's sector. Pass `--sectors`.")
        if "size" in strategy.neutral and not market.quotes.has("volume"):
            raise InputError("Size is measured by the value traded, so `--neutral size` needs prices with a volume.")

    def describe(self) -> str:
        strategy = self.strategy
        if strategy.long_short:
            aim = f"Long-short at up to {self.tracking_error:.1%} volatility and at most {self.max_gross:g} times gross"
        else:
            over = "equal weights" if self.market.index is None else "the index's weights"
            aim = f"Optimised at up to {self.tracking_error:.1%} tracking error against {over}"
        limits = [f"±{self.max_weight:.1%} a stock"]
        if self.market.styles.sector_names:
            limits.append(f"±{self.max_sector:.1%} a sector")
        limits.append(f"±{self.max_style:g} a style")
        if strategy.neutral:
            limits.append(f"neutral to {' and '.join(strategy.neutral)}")
        if strategy.max_turnover is not None:
            limits.append(f"turnover up to {strategy.max_turnover:.0%}")
        return f"{aim} ({', '.join(limits)}){self._describe_borrowing()}"

    def alternatives(self) -> dict[str, dict[str, Any]]:
        aversions = (self.cost_aversion / 2, max(2 * self.cost_aversion, 1))
        return {f"cost aversion {aversion:g}": {"cost_aversion": aversion} for aversion in aversions}

    def remarks_on_risk(self, predicted: float) -> list[str]:
        if predicted >= WELL_BELOW * self.tracking_error:
            return []
        return [
            f"The predicted risk averaged only {predicted:.1%} of the {self.tracking_error:.1%} allowed, as the other "
            "limits and the costs held the portfolio back. With few stocks, raise --max-weight."
        ]

    def _benchmark(self, day: int, scores: np.ndarray, held: np.ndarray) -> np.ndarray:
        if self.strategy.long_short:
            return np.zeros(len(scores))
        if self.market.index is not None:
            return self.market.index.weights[day]
        is_member = np.isfinite(scores) | (np.isinf(scores) & (held != 0))
        return is_member / is_member.sum()

    def _limits(self, risk: RiskModel, benchmark: np.ndarray) -> list[Limit]:
        neutral = self.strategy.neutral
        budget = "equal long and short sides" if self.goes_short else "full investment"
        limits = [Limit(budget, np.ones((1, len(benchmark))), 0.0)]
        if self.goes_short or "beta" in neutral:
            limits.append(Limit("neutrality to the market", risk.market_beta[None], NEUTRAL_STYLE))
        limits.append(Limit("the limit on sectors", risk.sectors.T, self.max_sector))
        for name, exposure in zip(STYLES, risk.styles.T, strict=True):
            limits.append(
                Limit(f"the limit on {name}", exposure[None], NEUTRAL_STYLE if name in neutral else self.max_style)
            )
        return limits

    def _reach(self, day: int, stocks: np.ndarray, scores: np.ndarray, value: float) -> np.ndarray:
        """How much of each stock can be traded tomorrow, as a share of the account."""
        market = self.market
        reach = np.full(len(stocks), np.inf)
        if self.strategy.volume_cap is not None:
            reach = np.nan_to_num(market.styles.traded_value[day, stocks]) * self.strategy.volume_cap / value
        reach[np.isinf(scores) | market.exchange.is_suspended(day)[stocks]] = 0
        return reach

    def program(self, day: int, scores: np.ndarray, account: Account) -> tuple[np.ndarray, Program, bool]:
        """The stocks that matter, the program over them, and whether one of them is stuck beyond its limit."""
        strategy = self.strategy
        exchange = self.market.exchange
        terms = exchange.reference_terms(day)
        value = account.value(terms.price)
        held = account.shares * terms.price / value
        benchmark = self._benchmark(day, scores, held)
        is_wanted = np.isfinite(scores) | (benchmark > 0) | (np.isinf(scores) & (held != 0))
        stocks = np.flatnonzero((is_wanted | (held != 0)) & (terms.price > 0))
        scores = scores[stocks]
        held = held[stocks]
        benchmark = benchmark[stocks]

        signal = np.nan_to_num(normal_scores(scores))
        risk = fit_risk_model(self.market.styles, day, stocks, signal)
        days_held = max(strategy.days_ahead, self.market.days_between_trades)
        leeway = self.max_weight * is_wanted[stocks]
        lowest = benchmark - leeway if self.goes_short else (benchmark - leeway).clip(0)
        highest = benchmark + leeway
        reach = self._reach(day, stocks, scores, value)
        is_stuck = (held - reach > highest + LIMIT_TOLERANCE) | (held + reach < lowest - LIMIT_TOLERANCE)
        idle = abs(benchmark.sum() - held.sum()) if held.any() else np.inf
        program = Program(
            expected=EXPECTED_IC * np.sqrt(strategy.days_ahead * np.median(risk.specific)) * signal,
            risk=risk,
            benchmark=benchmark,
            held=held,
            lowest=lowest.clip(held - reach, held + reach),
            highest=highest.clip(held - reach, held + reach),
            buy_cost=self.cost_aversion * (terms.buy[stocks] + terms.slippage),
            sell_cost=self.cost_aversion * (terms.sell[stocks] + terms.slippage),
            borrow_cost=exchange.fees.borrow[stocks] * days_held / exchange.days_a_year,
            aversion=LEAST_AVERSION,
            max_risk=self.tracking_error / np.sqrt(exchange.days_a_year),
            limits=self._limits(risk, benchmark),
            max_turnover=_chosen(strategy.max_turnover, np.inf) + idle,
            max_gross=self.max_gross,
        )
        return stocks, program, bool(is_stuck.any())

    def plan(self, day: int, scores: np.ndarray, account: Account) -> Plan:
        stocks, program, is_stuck = self.program(day, scores, account)
        solution = solve(program)
        weights = solution.weights
        change = np.abs(weights - program.held)
        traded = np.flatnonzero((change > SMALLEST_TRADE / len(stocks)) | ((weights == 0) & (change > 0)))
        traded = traded[np.argsort(-program.expected[traded], kind="stable")]
        plan = self._ordered(day, Targets(stocks[traded], weights[traded]), account)
        plan.risk = program.risk.volatility(weights - program.benchmark) * np.sqrt(self.market.days_a_year)
        if is_stuck:
            plan.breaches.append(f"{STOCK_LIMIT} could not hold, as a stock was suspended or too thinly traded")
        if solution.broken:
            plan.breaches.append(_conflict(solution))
        return plan


def _conflict(solution: Solution) -> str:
    others = " and ".join([*solution.opposed, "what each stock may weigh and trade"])
    return f"{' and '.join(solution.broken)} could not hold together with {others}"
