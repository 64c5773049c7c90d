"""Where paths come from. The generator, the classical methods and a user's own function all have this one interface."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from stockloom.dates import require_unseen
from stockloom.errors import InputError
from stockloom.generator.engines import Request, engine_of
from stockloom.generator.history import History
from stockloom.generator.networks import Network
from stockloom.generator.pipeline import PriceGenerationPipeline

# From the last day known, the horizon, the number of paths and a seed, to each price as a multiple of its last one:
# (stocks, paths, horizon). It must use no bar after that day.
Simulate = Callable[[np.datetime64, int, int, int], np.ndarray]


class PathSource(Protocol):
    def prepare(self, stocks: list[History], first: np.datetime64) -> Simulate:
        """Get ready to draw paths after the close of `first` and of later days."""


def closes_table(stocks: list[History]) -> pd.DataFrame:
    """A column for each stock, and a row for each day on which any has a bar. A stock keeps its last close."""
    columns = {
        history.symbol: pd.Series(history.close.astype(float), history.dates.astype("M8[ns]")) for history in stocks
    }
    return pd.concat(columns, axis=1, sort=True).ffill()


@dataclass
class GeneratorSource:
    model: Network
    shock: Mapping[str, float] | None = None

    def prepare(self, stocks: list[History], first: np.datetime64) -> Simulate:
        require_unseen(first + 1, self.model.config.last_day)
        engine = engine_of(self.model)
        read = [engine.read(history, first) for history in stocks]

        def simulate(day: np.datetime64, horizon: int, paths: int, seed: int) -> np.ndarray:
            known = [engine.cut(stock, day) for stock in read]
            request = Request(horizon, paths, seed, joint=True, shock=self.shock, closes_only=True)
            closes = engine.draw(engine.prompts(known, joint=True), request, lambda _: None)["close"]
            closes /= np.array([stock.history.close[-1] for stock in known], float)[:, None, None]
            return closes

        return simulate


@dataclass
class FunctionSource:
    """The function is given only the closes that were known, so it cannot look ahead."""

    name: str
    function: Callable[[pd.DataFrame, int, int, int], Any]

    def prepare(self, stocks: list[History], first: np.datetime64) -> Simulate:
        closes = closes_table(stocks)

        def simulate(day: np.datetime64, horizon: int, paths: int, seed: int) -> np.ndarray:
            known = closes.loc[: pd.Timestamp(day)].copy()
            last = known.iloc[-1].to_numpy().copy()
            drawn = np.asarray(self.function(known, horizon, paths, seed), float)
            if drawn.shape != (len(stocks), paths, horizon) or not (np.isfinite(drawn) & (drawn >= 0)).all():
                raise InputError(
                    f"The source {self.name!r} must return prices of shape (stocks, paths, horizon), here "
                    f"{(len(stocks), paths, horizon)}, none missing or negative. It returned shape {drawn.shape}."
                )
            return drawn / last[:, None, None]

        return simulate


def own_sources(sources: Mapping[str, Any] | None, taken: Collection[str]) -> dict[str, PathSource]:
    """By name: functions of (closes, horizon, paths, seed), or other generators."""
    found: dict[str, PathSource] = {}
    for name, source in (sources or {}).items():
        if name in taken:
            raise InputError(f"{name!r} is the name of a built-in source of paths. Choose another.")
        if not callable(source):
            raise InputError(
                f"The source {name!r} must be a function of closes, horizon, paths and seed, or a generator."
            )
        is_generator = isinstance(source, PriceGenerationPipeline)
        found[name] = GeneratorSource(source.model) if is_generator else FunctionSource(name, source)
    return found
