"""Returns that are not left to chance alone: those of near-identical series, and those that a shock sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stockloom.errors import InputError, listing
from stockloom.generator.daily.dependence import SharedDays

NEARLY_IDENTICAL = 0.98  # in correlation
FEWEST_TWIN_DAYS = 40
MOST_REVERSAL = 0.98
SHOCK_RANGE = (-0.99, 10.0)


@dataclass
class Twin:
    """A series whose simple return is `beta` times its leader's, plus an error.

    A share `reversal` of each day's error is undone on the next, as when a fund returns to the value of its holdings.
    """

    stock: int
    leader: int
    beta: float
    reversal: float
    errors: np.ndarray


def _twin(shared: SharedDays, stock: int, leader: int) -> Twin | None:
    moves = np.expm1(shared.returns[:, [stock, leader]])
    is_known = ~np.isnan(moves).any(1)
    if is_known.sum() < FEWEST_TWIN_DAYS:
        return None
    own, led = moves[is_known].T
    if abs(np.corrcoef(own, led)[0, 1]) < NEARLY_IDENTICAL:
        return None
    weights = shared.weights[is_known] / shared.weights[is_known].sum()
    beta = weights @ (own * led) / (weights @ (led * led))
    errors = own - beta * led
    errors -= errors.mean()
    variance = weights @ np.square(errors) + 1e-30
    echo = np.clip(weights[1:] @ (errors[1:] * errors[:-1]) / variance, -0.5, -1e-9)
    reversal = min((np.sqrt(1 - 4 * echo**2) - 1) / (2 * echo), MOST_REVERSAL)  # a moving average of order one
    errors *= np.sqrt(variance / (errors.var() + 1e-30) / (1 + reversal**2))
    return Twin(stock, leader, float(beta), float(reversal), errors)


def find_twins(shared: SharedDays, first: Sequence[int]) -> list[Twin]:
    """Each series that is nearly identical to an earlier one. Those of `first` come before all others."""
    moves = np.nan_to_num(shared.returns).astype(np.float32)
    squares = np.square(moves).T @ (~np.isnan(shared.returns)).astype(np.float32)  # over the days of both
    is_near = np.abs(moves.T @ moves) > (NEARLY_IDENTICAL - 0.01) * np.sqrt(squares * squares.T)
    np.fill_diagonal(is_near, False)
    twins: list[Twin] = []
    leaders: list[int] = []
    for stock in dict.fromkeys([*first, *np.flatnonzero(is_near.any(1)).tolist()]):
        candidates = (_twin(shared, stock, leader) for leader in leaders if is_near[stock, leader])
        if twin := next(filter(None, candidates), None):
            twins.append(twin)
        else:
            leaders.append(stock)
    return twins


@dataclass
class Shock:
    """`stocks` make the log `moves` by the last day. Every stock follows them by its `betas`, (stocks, shocked)."""

    stocks: list[int]
    moves: np.ndarray
    betas: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray


def shocked_stocks(moves: Mapping[str, float], stocks: np.ndarray) -> list[int]:
    """`stocks` has the position of each symbol of `moves`, or -1."""
    for (symbol, move), stock in zip(moves.items(), stocks, strict=True):
        if stock < 0:
            raise InputError(f"The shock names {symbol}, which has no usable prices here. Add its prices.")
        if not SHOCK_RANGE[0] <= move <= SHOCK_RANGE[1]:
            raise InputError(
                f"A shock of {move:+.0%} to {symbol} is impossible. Give a move from {SHOCK_RANGE[0]:+.0%} to "
                f"{SHOCK_RANGE[1]:+.0%}, where -0.2 and -20% are the same."
            )
    if len(set(stocks)) < len(stocks):
        raise InputError(f"The shock names one stock twice: {listing(moves)}.")
    return stocks.tolist()


def plan_shock(
    shared: SharedDays,
    moves: Mapping[str, float],
    stocks: list[int],
    limits: np.ndarray,
    horizon: int,
    twins: list[Twin],
) -> Shock:
    symbols = dict(zip(stocks, moves, strict=True))
    for twin in (twin for twin in twins if twin.stock in symbols):
        raise InputError(f"{symbols[twin.stock]} and {symbols[twin.leader]} move as one, so shock only one of them.")
    targets = np.log1p(list(moves.values()))
    lowest = np.log1p(-limits[stocks].clip(max=1 - 1e-9))
    highest = np.log1p(limits[stocks])
    for place in np.flatnonzero((targets < horizon * lowest - 1e-9) | (targets > horizon * highest + 1e-9)):
        raise InputError(
            f"{symbols[stocks[place]]} may move {limits[stocks[place]]:.0%} a day, so a shock of "
            f"{np.expm1(targets[place]):+.0%} is impossible by day {horizon}. Choose a longer `--horizon`."
        )
    causes = np.nan_to_num(shared.returns[:, stocks])
    weights = shared.weights[:, None] * ~np.isnan(shared.returns)  # each stock's regression uses its own days
    squares = np.einsum("ds,da,db->sab", weights, causes, causes) + 1e-14 * np.eye(len(stocks))
    products = (weights * np.nan_to_num(shared.returns)).T @ causes
    return Shock(
        stocks, targets, np.linalg.solve(squares, products[..., None])[..., 0], lowest[:, None], highest[:, None]
    )


class Ties:
    """Revises the returns of a block of paths, day by day."""

    def __init__(
        self, twins: list[Twin], shock: Shock | None, paths: int, horizon: int, random: np.random.Generator
    ) -> None:
        self.twins = twins
        self.shock = shock
        self.horizon = horizon
        self.random = random
        self.last_errors = [random.choice(twin.errors, paths) for twin in twins]
        self.left = None if shock is None else np.repeat(shock.moves[:, None], paths, 1)

    def revise(self, day: int, returns: np.ndarray) -> None:
        if self.shock is not None and self.left is not None:
            shock = self.shock
            days_after = self.horizon - day - 1
            # A Brownian bridge: the day's share of what is left, and less and less room for chance.
            forced = self.left / (days_after + 1) + returns[shock.stocks] * np.sqrt(days_after / (days_after + 1))
            reach_down, reach_up = (days_after * bound if days_after else 0 for bound in (shock.lowest, shock.highest))
            forced = forced.clip(self.left - reach_up, self.left - reach_down).clip(shock.lowest, shock.highest)
            returns += shock.betas @ (forced - returns[shock.stocks])
            returns[shock.stocks] = forced
            self.left = self.left - forced
        for place, twin in enumerate(self.twins):
            errors = self.random.choice(twin.errors, returns.shape[1])
            moves = twin.beta * np.expm1(returns[twin.leader]) + errors - twin.reversal * self.last_errors[place]
            returns[twin.stock] = np.log1p(moves.clip(-0.99))
            self.last_errors[place] = errors
