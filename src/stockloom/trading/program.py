"""The optimiser's mathematical program, and how it is solved.

Minimise  costs - expected return + aversion/2 * (active risk / its limit)^2  within the limits.

Costs have a kink at the weight that is held, so on most days most stocks stay there. The solver therefore gets only the
stocks that gain from moving, each on one stretch between its kinks. Its multipliers then show whether any other stock
would gain; once none would, the solution is that of the whole program. The limit on risk is linearised in each round.
"""

from dataclasses import dataclass

import numpy as np
import piqp

from stockloom.errors import InputError
from stockloom.trading.risk_model import RiskModel

PERCENT = 100.0  # the solver's tolerances suit weights and returns in percent
AT_A_KINK = 1e-7
GAIN_TOLERANCE = 2e-5
NEAR_A_GAIN = 1e-4
NEWCOMERS = 20  # stocks a side that join in a round; the solver's time grows with the cube of their number
RISK_TOLERANCE = 1e-3
LIMIT_TOLERANCE = 1e-5
MAX_ROUNDS = 200
PENALTY = 1.0  # what breaking a limit by one unit costs: far more than any stock is expected to earn
RISK_PENALTY = 10.0  # the most return that is given up for a unit of daily volatility, beyond what that earns
RISK, TURNOVER, GROSS = "the tracking error", "the limit on turnover", "the limit on gross exposure"


@dataclass
class Limit:
    """Each row of `exposures` times the active weights must lie within `bound` of zero."""

    name: str
    exposures: np.ndarray
    bound: float


@dataclass
class Program:
    """Arrays run over the stocks. Returns and costs are for one holding period, and `max_risk` for one day."""

    expected: np.ndarray
    risk: RiskModel
    benchmark: np.ndarray
    held: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    buy_cost: np.ndarray
    sell_cost: np.ndarray
    borrow_cost: np.ndarray
    aversion: float
    max_risk: float
    limits: list[Limit]
    max_turnover: float = np.inf
    max_gross: float = np.inf


@dataclass
class Solution:
    """`broken` names the limits that could not be kept, and `opposed` those that were kept at their expense."""

    weights: np.ndarray
    broken: list[str]
    opposed: list[str]


class _Stretches:
    """Each stock's three stretches between its lowest weight, zero, the weight held and its highest: (3, stocks)."""

    def __init__(self, program: Program) -> None:
        held = program.held
        kinks = [program.lowest, np.minimum(held, 0), np.maximum(held, 0), program.highest]
        self.edges = np.clip(kinks, program.lowest, program.highest)
        middle = (self.edges[1:] + self.edges[:-1]) / 2
        self.trade = np.sign(middle - held)
        self.side = np.sign(middle)
        self.slope = np.where(self.trade > 0, program.buy_cost, -program.sell_cost) - program.expected
        self.slope -= program.borrow_cost * (self.side < 0)


class _Solver:
    """Rows of limits are: those of `Program.limits`, then turnover, gross exposure and risk."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.stretches = _Stretches(program)
        self.rows = np.vstack([limit.exposures for limit in program.limits])
        counts = [len(limit.exposures) for limit in program.limits]
        self.names = np.array([*np.repeat([limit.name for limit in program.limits], counts), TURNOVER, GROSS, RISK])
        bounds = np.repeat([limit.bound for limit in program.limits], counts)
        self.upper = np.append(bounds, [program.max_turnover, program.max_gross, 0.5])
        self.lower = np.append(-bounds, np.full(3, -np.inf))
        self.multipliers = np.zeros(len(self.upper))
        # Half of the price of risk that the best portfolio would have without costs and limits.
        best_ratio = np.sqrt(np.square(program.expected) @ (1 / program.risk.specific))
        self.multipliers[-1] = best_ratio * program.max_risk / 2
        self.penalties = np.append(np.full(len(bounds) + 2, PENALTY), (RISK_PENALTY + best_ratio) * program.max_risk)
        self.is_priced = False
        self._move_to(program.held.clip(program.lowest, program.highest))

    def _move_to(self, weights: np.ndarray) -> None:
        program = self.program
        active = weights - program.benchmark
        self.weights = weights
        self.risk_slope = program.risk.times(active) / program.max_risk**2
        totals = [np.abs(weights - program.held).sum(), np.abs(weights).sum(), active @ self.risk_slope / 2]
        self.levels = np.append(self.rows @ active, totals)

    def _excess(self) -> np.ndarray:
        """How far each row lies above its limit, or below it if negative."""
        return self.levels - self.levels.clip(self.lower, self.upper)

    def _candidates(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The stocks that may move, the stretch of each, and the largest gain from moving one."""
        stretches = self.stretches
        *linear, turnover, gross, risk = self.multipliers
        shared = np.array(linear) @ self.rows + (self.program.aversion + risk) * self.risk_slope
        slopes = stretches.slope + turnover * stretches.trade + gross * stretches.side + shared
        above = (stretches.edges <= self.weights + AT_A_KINK).sum(0) - 1
        below = (stretches.edges < self.weights - AT_A_KINK).sum(0) - 1
        every = np.arange(len(self.weights))
        gain_up = np.where(above < 3, -slopes[above.clip(0, 2), every], -np.inf)
        gain_down = np.where(below >= 0, slopes[below.clip(0, 2), every], -np.inf)
        is_chosen = above == below  # between two kinks
        count = min(NEWCOMERS + int(is_chosen.sum()) // 2, len(every))
        for gain in (gain_up, gain_down):
            best = np.argpartition(-np.where(above == below, -np.inf, gain), count - 1)[:count]
            is_chosen[best[gain[best] > -(NEAR_A_GAIN if self.is_priced else np.inf)]] = True
        stocks = np.flatnonzero(is_chosen)
        return stocks, np.where(gain_up > gain_down, above, below)[stocks], float(max(gain_up.max(), gain_down.max()))

    def _step(self, stocks: np.ndarray, stretch: np.ndarray) -> None:
        """Solve for the moves of `stocks`. A row that is broken now gets a slack variable, so a solution exists."""
        program = self.program
        stretches = self.stretches
        excess = self._excess()
        has_slack = excess != 0
        has_slack[-1] = True
        slack = np.diag(np.where(excess < 0, 1.0, -1.0))[:, has_slack]
        own_rows = [stretches.trade[stretch, stocks], stretches.side[stretch, stocks], self.risk_slope[stocks]]
        rows = np.hstack([np.vstack([self.rows[:, stocks], *own_rows]), slack])
        is_limited = np.isfinite(self.upper)

        count = len(stocks)
        exposures = program.risk.exposures[stocks]
        curvature = np.zeros((rows.shape[1], rows.shape[1]), order="F")
        curvature[:count, :count] = exposures @ program.risk.factor_covariance @ exposures.T
        curvature[np.diag_indices(count)] += program.risk.specific[stocks]
        curvature *= (program.aversion + self.multipliers[-1]) / program.max_risk**2
        slopes = stretches.slope[stretch, stocks] + program.aversion * self.risk_slope[stocks]
        start = self.weights[stocks]
        low = stretches.edges[stretch, stocks]
        high = stretches.edges[stretch + 1, stocks]

        solver = piqp.DenseSolver()
        solver.settings.eps_primal_inf = 1e-14  # not moving is always feasible, though narrow limits can hide that
        solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = 1e-7
        solver.setup(
            curvature,
            PERCENT * np.append(slopes, self.penalties[has_slack]),
            G=np.asfortranarray(rows[is_limited]),
            h_l=PERCENT * (self.lower - self.levels - AT_A_KINK)[is_limited],
            h_u=PERCENT * (self.upper - self.levels + AT_A_KINK)[is_limited],
            x_l=PERCENT * np.append(low - start, np.zeros(slack.shape[1])),
            x_u=PERCENT * np.append(high - start, np.full(slack.shape[1], np.inf)),
        )
        if (status := solver.solve()) != piqp.PIQP_SOLVED:
            raise InputError(f"The optimiser found no solution ({status.name}). Loosen its limits.")
        moved = start + solver.result.x[:count] / PERCENT
        weights = self.weights.copy()
        weights[stocks] = np.where(moved < low + AT_A_KINK, low, np.where(moved > high - AT_A_KINK, high, moved))
        self.multipliers[is_limited] = (solver.result.z_u - solver.result.z_l).clip(-1e3, 1e3) / PERCENT
        self.is_priced = True
        self._move_to(weights)

    def solve(self) -> Solution:
        for _ in range(MAX_ROUNDS):
            stocks, stretch, gain = self._candidates()
            is_risk_settled = self._excess()[-1] < RISK_TOLERANCE or self.multipliers[-1] > 0.99 * self.penalties[-1]
            if self.is_priced and gain < GAIN_TOLERANCE and is_risk_settled:
                break
            self._step(stocks, stretch)
        tolerances = np.append(np.full(len(self.upper) - 1, LIMIT_TOLERANCE), RISK_TOLERANCE)
        is_broken = np.abs(self._excess()) > tolerances
        is_opposed = ~is_broken & (np.abs(self.multipliers) > self.penalties / 10)
        broken = list(dict.fromkeys(self.names[is_broken].tolist()))
        opposed = [name for name in dict.fromkeys(self.names[is_opposed].tolist()) if name not in broken]
        return Solution(self.weights, broken, opposed if broken else [])


def solve(program: Program) -> Solution:
    """The best weights within the limits, or else those that break them least."""
    return _Solver(program).solve()
