"""Paths of many stocks, independent or joint, in blocks that fit the processor's caches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from stockloom.generator.daily import market_state
from stockloom.generator.daily.bins import PARTS
from stockloom.generator.daily.dependence import Dependence, JointChance, SharedDays
from stockloom.generator.daily.encoding import spell
from stockloom.generator.daily.inputs import Stock
from stockloom.generator.daily.market_state import MarketStates
from stockloom.generator.daily.model import COVARIATES, DayTransformer, Text
from stockloom.generator.daily.rollout import Rollout, Start
from stockloom.generator.daily.ties import Ties, find_twins, plan_shock, shocked_stocks
from stockloom.generator.text import SPACE
from stockloom.prices.symbols import match_symbols

BLOCK_ROWS = 8192
BLOCK_ROW_DAYS = 4_000_000
STOCKS_AT_ONCE = 128  # whose histories the trunk reads together
Values = dict[str, np.ndarray]  # by field: (stocks, paths, horizon)


@dataclass
class Prompts:
    """The stocks' latest days as a batch of text, padded on the left, and what goes beside it."""

    stocks: Sequence[Stock]
    input_ids: torch.Tensor
    attention_mask: torch.Tensor
    covariates: torch.Tensor
    market: np.ndarray | None

    @classmethod
    def of(
        cls, model: DayTransformer, stocks: Sequence[Stock], joint: bool, token_ids: np.ndarray | None = None
    ) -> "Prompts":
        """`token_ids` has the tokenizer's id of each character of the alphabet."""
        days = slice(-model.days_read(0), None)
        market = None
        if joint and len(stocks) >= market_state.FEWEST_STOCKS:
            market = MarketStates([stock.days[2 * days.start :] for stock in stocks])
        texts = [spell(stock.days.digits[days], stock.width) for stock in stocks]
        characters = np.full((len(stocks), max(map(len, texts))), SPACE, np.uint8)
        covariates = np.zeros((len(stocks), -days.start, COVARIATES), np.float32)
        for row, (stock, text) in enumerate(zip(stocks, texts, strict=True)):
            characters[row, -len(text) :] = text
            covariates[row, : len(text) // stock.width] = stock.covariates(market, days)
        ids = torch.from_numpy(characters if token_ids is None else token_ids[characters])
        state = None if market is None else market.states[-1]
        return cls(stocks, ids, torch.from_numpy(characters != SPACE), torch.from_numpy(covariates), state)

    def _read(self, model: DayTransformer, rows: slice, horizon: int) -> Start:
        text = Text(self.input_ids[rows].to(model.device).long(), self.attention_mask[rows].to(model.device))
        # Each row's days are numbered from its first, and the cache wants them to end together.
        places = torch.arange(-int(text.days.max()), 0, device=model.device) + text.days[:, None]
        digits = text.digits.take_along_dim(places.clamp(min=0)[..., None], 1)
        covariates = self.covariates[rows].to(model.device).take_along_dim(places.clamp(min=0)[..., None], 1)
        return Start.of(model, self.stocks[rows], digits, covariates, places >= 0, self.market, horizon)

    @torch.inference_mode()
    def start(self, model: DayTransformer, rows: slice, horizon: int) -> Start:
        first, stop, _ = rows.indices(len(self.stocks))
        steps = range(first, stop, STOCKS_AT_ONCE)
        return Start.joined([self._read(model, slice(row, min(row + STOCKS_AT_ONCE, stop)), horizon) for row in steps])


@dataclass
class Chance:
    """One stock's own random numbers. `leading` (paths, horizon), if given, picks the bins of the returns."""

    random: np.random.Generator
    leading: np.ndarray | None = None


class _IndependentDraws:
    def __init__(self, chances: Sequence[Chance], paths: slice, horizon: int) -> None:
        shape = (paths.stop - paths.start, horizon, 2 * PARTS)
        self.drawn = np.stack([chance.random.random(shape, np.float32) for chance in chances])
        for own, chance in zip(self.drawn, chances, strict=True):
            if chance.leading is not None:
                own[..., 0] = chance.leading[paths]

    def uniforms(self, day: int) -> np.ndarray:
        return np.ascontiguousarray(self.drawn[:, :, day].transpose(2, 0, 1))

    def revise(self, day: int, returns: np.ndarray) -> None:
        pass


@dataclass
class _JointDraws:
    chance: JointChance
    ties: Ties

    def uniforms(self, day: int) -> np.ndarray:
        return self.chance.uniforms()

    def revise(self, day: int, returns: np.ndarray) -> None:
        self.ties.revise(day, returns)


def _blocks(count: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]


def _rows_at_once(horizon: int) -> int:
    return min(BLOCK_ROWS, BLOCK_ROW_DAYS // horizon)


def draw_independent(
    model: DayTransformer,
    prompts: Prompts,
    chances: Sequence[Chance],
    out: Values,
    advance: Callable[[int], object],
    untrained: bool = False,
) -> None:
    """Fill `out`. A stock's paths depend on its own history and chance alone. `advance` hears of finished paths."""
    stocks, paths, horizon = out["close"].shape
    rows = _rows_at_once(horizon)
    for own in _blocks(stocks, max(rows // paths, 1)):
        start = prompts.start(model, own, horizon)
        for block in _blocks(paths, rows):
            rollout = Rollout(model, start, block.stop - block.start, horizon, untrained)
            rollout.run(_IndependentDraws(chances[own], block, horizon), {name: out[name][own, block] for name in out})
            advance(len(rollout.closes))


def draw_joint(
    model: DayTransformer,
    prompts: Prompts,
    seed: int | Sequence[int],
    shock: Mapping[str, float] | None,
    out: Values,
    advance: Callable[[int], object],
) -> None:
    """Fill `out` with paths of one market. With a `shock`, its symbols make just those moves by the last day."""
    stocks, paths, horizon = out["close"].shape
    symbols = [stock.history.symbol for stock in prompts.stocks]
    shocked = shocked_stocks(shock, match_symbols(list(shock), symbols)) if shock else []
    shared = SharedDays(prompts.stocks)
    dependence = Dependence.of(shared)
    twins = find_twins(shared, shocked)
    start = prompts.start(model, slice(None), horizon)
    plan = plan_shock(shared, shock, shocked, start.grid.limit, horizon, twins) if shock else None
    start.grid.tick[shocked] = 0
    random = np.random.default_rng(seed)
    has_shapes = horizon > 1 or len(out) > 1
    for block in _blocks(paths, max(_rows_at_once(horizon) // stocks, 1)):
        count = block.stop - block.start
        draws = _JointDraws(
            JointChance(dependence, count, random, has_shapes), Ties(twins, plan, count, horizon, random)
        )
        Rollout(model, start, count, horizon).run(draws, {name: out[name][:, block] for name in out})
        advance(count * stocks)
