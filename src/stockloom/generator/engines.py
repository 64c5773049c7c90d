"""One way to score days and to draw paths, whichever kind of network a generator has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stockloom.errors import InputError
from stockloom.generator import sampling as by_character
from stockloom.generator.copula import joint_uniforms
from stockloom.generator.daily.inputs import Stock
from stockloom.generator.daily.likelihood import score_stock
from stockloom.generator.daily.market_state import FEWEST_STOCKS, MarketStates
from stockloom.generator.daily.model import DayTransformer
from stockloom.generator.daily.sampling import Chance, Prompts, Values, draw_independent, draw_joint
from stockloom.generator.encodings import CLOSES, RANGES, WARM_UP, WHOLE_BARS, require_density
from stockloom.generator.history import FIELDS, History
from stockloom.generator.likelihood import LOOKBACK, score_history
from stockloom.generator.model import PriceTransformer
from stockloom.generator.networks import Network

Advance = Callable[[int], object]  # hears how many paths of single stocks have been finished
KEPT_DAYS = 512  # of a history, for its correlations and its market's state
FIELDS_OF_WIDTH = {0: ("close",), CLOSES: ("close",), RANGES: FIELDS[:4], WHOLE_BARS: FIELDS}


@dataclass(frozen=True)
class Request:
    """`shock` gives symbols their simple return by the last day. With `closes_only`, no other field is kept."""

    horizon: int
    paths: int
    seed: int
    joint: bool = False
    shock: Mapping[str, float] | None = None
    closes_only: bool = False

    def chance_of(self, history: History) -> np.random.Generator:
        return np.random.default_rng([self.seed, *history.symbol.encode()])

    def empty_values(self, widths: Sequence[int]) -> Values:
        names = ("close",) if self.closes_only else FIELDS_OF_WIDTH[max(widths)]
        ordered = ["close", *(name for name in names if name != "close")]
        return {name: np.full((len(widths), self.paths, self.horizon), np.nan) for name in ordered}


class Engine(ABC):
    """A stock is first `read`, and what that gives can be cut to any earlier day without reading it again."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @abstractmethod
    def read(self, history: History, until: np.datetime64 | None = None) -> Any:
        """With `until`, it can be cut to that day or any later one, and only earlier days choose how it is written."""

    @abstractmethod
    def cut(self, stock: Any, day: np.datetime64) -> Any:
        """The stock as it was after the close of `day`."""

    @abstractmethod
    def prompts(self, stocks: Sequence[Any], joint: bool, token_ids: np.ndarray | None = None) -> Any:
        """What `draw` starts from. `token_ids` has the tokenizer's id of each character."""

    @abstractmethod
    def draw(self, prompts: Any, request: Request, advance: Advance) -> Values: ...

    @abstractmethod
    def draw_each(self, stocks: Sequence[Any], chances: Sequence[Chance], untrained: bool) -> Values:
        """Independent closes and signatures, in the shape of the chances' `leading` uniforms."""

    @abstractmethod
    def score(self, histories: Sequence[History], since: np.datetime64, joint: bool) -> Iterator[pd.DataFrame | None]:
        """For each history, the table of its days from `since`; None if it has none."""

    def _width(self, history: History, until: np.datetime64 | None) -> int:
        known = len(history) if until is None else max(int(np.searchsorted(history.dates, until, "right")), 2 * WARM_UP)
        return int(self.model.encoding.widths(history[:known])[0])


class DayEngine(Engine):
    model: DayTransformer

    def read(self, history: History, until: np.datetime64 | None = None) -> Stock:
        stock = Stock.of(history, self.model.encoding, self._width(history, until))
        later = 0 if until is None else int((history.dates > until).sum())
        return stock.latest(later + max(KEPT_DAYS, 2 * self.model.days_read(0)))

    def cut(self, stock: Stock, day: np.datetime64) -> Stock:
        return stock.until(day)

    def prompts(self, stocks: Sequence[Stock], joint: bool, token_ids: np.ndarray | None = None) -> Prompts:
        return Prompts.of(self.model, stocks, joint, token_ids)

    def draw(self, prompts: Prompts, request: Request, advance: Advance) -> Values:
        values = request.empty_values([stock.width for stock in prompts.stocks])
        if request.joint:
            draw_joint(self.model, prompts, request.seed, request.shock, values, advance)
        else:
            chances = [Chance(request.chance_of(stock.history)) for stock in prompts.stocks]
            draw_independent(self.model, prompts, chances, values, advance)
        return values

    def draw_each(self, stocks: Sequence[Stock], chances: Sequence[Chance], untrained: bool) -> Values:
        shape = (len(stocks), *np.shape(chances[0].leading))  # type: ignore[arg-type]
        values = {"close": np.empty(shape), "signature": np.empty(shape)}
        draw_independent(self.model, self.prompts(stocks, joint=False), chances, values, lambda _: None, untrained)
        return values

    def score(self, histories: Sequence[History], since: np.datetime64, joint: bool) -> Iterator[pd.DataFrame | None]:
        shortest = self.model.encoding.min_days
        stocks = [self.read(history, since - 1) if len(history) > shortest else None for history in histories]
        markets = {}
        for name in {history.market for history in histories} if joint else ():
            members = [stock.days for stock in stocks if stock and stock.history.market == name]
            markets[name] = MarketStates(members) if len(members) >= FEWEST_STOCKS else None
        for stock in stocks:
            if stock is None or stock.history.dates[-1] < since:
                yield None
                continue
            first = int(np.searchsorted(stock.days.dates, max(since, stock.history.dates[shortest])))
            yield score_stock(self.model, stock, markets.get(stock.history.market), first)


@dataclass
class _Written:
    history: History
    width: int


class CharacterEngine(Engine):
    model: PriceTransformer

    def read(self, history: History, until: np.datetime64 | None = None) -> _Written:
        return _Written(history, self._width(history, until))

    def cut(self, stock: _Written, day: np.datetime64) -> _Written:
        return _Written(stock.history[: np.searchsorted(stock.history.dates, day, "right")], stock.width)

    def prompts(self, stocks: Sequence[_Written], joint: bool, token_ids: np.ndarray | None = None) -> Any:
        prompts = []
        for stock in stocks:
            encoded = self.model.encoding.encode(stock.history[-LOOKBACK:], stock.width)
            if token_ids is not None:
                encoded.tokens = token_ids[encoded.tokens]
            encoded.state = {name: values[-1:].copy() for name, values in encoded.state.items()}
            prompts.append((stock.history, encoded))
        return prompts

    def draw(self, prompts: Any, request: Request, advance: Advance) -> Values:
        if request.shock:
            raise InputError("Only a generator with the encoding 'days' takes `--shock`. Use the shipped one.")
        shape = (request.paths, request.horizon)
        histories = [history for history, _ in prompts]
        together = joint_uniforms(histories, shape, request.seed) if request.joint else None
        values = request.empty_values([encoded.width for _, encoded in prompts])
        for index, (history, encoded) in enumerate(prompts):
            random = request.chance_of(history)
            leading = next(together) if together else random.random(shape)
            drawn = by_character.sample_paths(self.model, [by_character.Start(encoded, leading, random)])
            for name in values.keys() & drawn.keys():
                values[name][index] = drawn[name][0]
            advance(request.paths)
        return values

    def draw_each(self, stocks: Sequence[_Written], chances: Sequence[Chance], untrained: bool) -> Values:
        pieces = []
        for (_, encoded), chance in zip(self.prompts(stocks, joint=False), chances, strict=True):
            assert chance.leading is not None
            start = by_character.Start(encoded, chance.leading, chance.random)
            pieces.append(by_character.sample_paths(self.model, [start], untrained))
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in ("close", "signature")}

    def score(self, histories: Sequence[History], since: np.datetime64, joint: bool) -> Iterator[pd.DataFrame | None]:
        require_density(self.model.encoding)
        return (score_history(self.model, history, since) for history in histories)


def engine_of(model: Network) -> Engine:
    return DayEngine(model) if isinstance(model, DayTransformer) else CharacterEngine(model)
