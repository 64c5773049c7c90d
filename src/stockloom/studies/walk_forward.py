"""The generator and its baselines, forecasting the same unseen days from the same past."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from stockloom.generator.baselines import BASELINES, MAX_FIT_DAYS, MIN_FIT_DAYS, Recursion, fit_baseline
from stockloom.generator.daily.sampling import Chance
from stockloom.generator.engines import Engine, engine_of
from stockloom.generator.history import History
from stockloom.generator.networks import Network
from stockloom.metrics import paths as metrics
from stockloom.progress import progress
from stockloom.tail_risk.sources import PathSource

MODEL = "generator"
BASE = "untrained base"
HORIZONS = (1, 5, 20)
LONGEST = max(HORIZONS)
KEPT_PATHS = 10  # of each forecast, for the statistics of whole paths
BATCH_PATHS = 8192
Returns = dict[str, np.ndarray]  # by model


@dataclass
class FittedStock:
    """A stock's baselines, refitted each year. Arrays run over its bars, and are NaN where no fit applies."""

    history: History
    year_of_day: np.ndarray
    fits: dict[int, dict[str, Recursion]]
    variances: dict[str, np.ndarray]

    @classmethod
    def of(
        cls, history: History, since: np.datetime64, names: tuple[str, ...] = BASELINES, least: int = MIN_FIT_DAYS
    ) -> "FittedStock":
        returns = np.append(0, history.returns)
        years = history.dates.astype("M8[Y]").astype(int)
        years[(history.dates < since) | (np.arange(len(history)) <= least)] = -1
        fits = {}
        variances = {name: np.full(len(history), np.nan) for name in names}
        for year in np.unique(years[years >= 0]).tolist():
            first, last = np.flatnonzero(years == year)[[0, -1]]
            past = max(first - MAX_FIT_DAYS, 1)
            fits[year] = {name: fit_baseline(name, returns[past:first]) for name in names}
            for name, fit in fits[year].items():
                variances[name][first : last + 1] = fit.variances(returns[past : last + 1])[first - past :]
        return cls(history, years, fits, variances)

    def densities(self) -> Iterator[pd.DataFrame]:
        """For each year: date, symbol, and each baseline's log density and CDF of the day's return."""
        returns = np.append(0, self.history.returns)
        for year, fits in self.fits.items():
            days = self.year_of_day == year
            columns = {"date": self.history.dates[days].astype("M8[ns]"), "symbol": self.history.symbol}
            for name, fit in fits.items():
                columns[name] = fit.log_density(returns[days], self.variances[name][days])
                columns[f"pit {name}"] = fit.cdf(returns[days], self.variances[name][days])
            yield pd.DataFrame(columns)


def paired_densities(scored: pd.DataFrame, stocks: list[FittedStock]) -> pd.DataFrame:
    """The days that every model scored, with a column of log densities and one of CDF values for each."""
    own = scored.rename(
        columns={"log_density": MODEL, "base_log_density": BASE, "pit": f"pit {MODEL}", "base_pit": f"pit {BASE}"}
    )
    return own.merge(pd.concat(table for stock in stocks for table in stock.densities()))


@dataclass
class Forecasts:
    """`scores` has a row per forecast, horizon and model. The rest hold a few paths of each forecast."""

    scores: pd.DataFrame
    returns: dict[str, np.ndarray]
    signatures: np.ndarray
    first_days: np.ndarray


@dataclass(frozen=True)
class Origin:
    """One forecast: a stock, the first day that is predicted, and the history before it as the generator read it."""

    stock: FittedStock
    day: int
    read: Any
    chance: Chance

    def log_closes(self) -> np.ndarray:
        """The last known one, and then those of the horizon."""
        return np.log(self.stock.history.close[self.day - 1 : self.day + LONGEST].astype(float))

    def returns_from(self, source: PathSource, paths: int, seed: int) -> np.ndarray:
        """Log returns (paths, days)."""
        past = self.stock.history[: self.day]
        growth = source.prepare([past], past.dates[-1])(past.dates[-1], LONGEST, paths, seed)
        return np.diff(np.log(growth[0].clip(1e-6)), prepend=0)

    def usual_move(self) -> float:
        return max(np.sqrt(self.stock.variances["EWMA"][self.day]), 1e-4)

    def baseline_returns(self, name: str, normals: np.ndarray) -> np.ndarray:
        """Log returns (paths, days), driven by `normals` of that shape."""
        fit = self.stock.fits[self.stock.year_of_day[self.day]][name]
        return fit.simulate(self.stock.variances[name][[self.day]], normals[None])[0]


def _origins(engine: Engine, stocks: list[FittedStock], pairs: np.ndarray, paths: int, seed: int) -> Iterator[Origin]:
    for index, stock in enumerate(stocks):
        days = pairs[pairs[:, 0] == index, 1].tolist()
        if not days:
            continue
        history = stock.history
        read = engine.read(history, history.dates[int(np.argmax(stock.year_of_day >= 0)) - 1])
        for day in days:
            random = np.random.default_rng([seed, day, *history.symbol.encode()])
            yield Origin(
                stock, day, engine.cut(read, history.dates[day - 1]), Chance(random, random.random((paths, LONGEST)))
            )


def choose_origins(stocks: list[FittedStock], count: int, seed: int) -> np.ndarray:
    """Up to `count` random pairs of stock and first predicted day, each with a whole horizon after it."""
    days = [np.flatnonzero(stock.year_of_day[: len(stock.history) - LONGEST + 1] >= 0) for stock in stocks]
    pairs = np.column_stack([np.repeat(np.arange(len(stocks)), list(map(len, days))), np.concatenate(days)])
    return pairs[np.sort(np.random.default_rng(seed).permutation(len(pairs))[:count])]


def _log_returns(drawn_closes: np.ndarray, last_log_closes: np.ndarray) -> np.ndarray:
    """Of closes (forecasts, paths, days). A model of raw prices can write a zero, which has no logarithm."""
    last = last_log_closes[:, None, None]
    return np.diff(np.log(drawn_closes.clip(1e-6 * np.exp(last))) - last, prepend=0)


def _draw(engine: Engine, batch: list[Origin], last_log_closes: np.ndarray) -> tuple[Returns, np.ndarray]:
    """Each model's log returns (forecasts, paths, days), and the signatures of the generator's days."""
    stocks = [origin.read for origin in batch]
    chances = [origin.chance for origin in batch]
    drawn = engine.draw_each(stocks, chances, untrained=False)
    returns = {MODEL: _log_returns(drawn["close"], last_log_closes)}
    if engine.model.encoding.has_density:
        returns[BASE] = _log_returns(engine.draw_each(stocks, chances, untrained=True)["close"], last_log_closes)
    normals = special.ndtri(np.array([chance.leading for chance in chances]).clip(1e-9))
    for name in BASELINES:
        returns[name] = np.stack([
            origin.baseline_returns(name, own) for origin, own in zip(batch, normals, strict=True)
        ])  # fmt: skip
    return returns, drawn["signature"]


def _scores(name: str, returns: np.ndarray, batch: list[Origin], log_closes: np.ndarray) -> Iterator[pd.DataFrame]:
    """For each horizon, how well the `returns` of one model foretold each forecast's outcome."""
    for horizon in HORIZONS:
        samples = returns[..., :horizon].sum(2)
        outcomes = log_closes[:, horizon] - log_closes[:, 0]
        quantiles = metrics.sample_quantiles(samples)
        columns = {
            "symbol": [origin.stock.history.symbol for origin in batch],
            "date": np.array([origin.stock.history.dates[origin.day] for origin in batch], "M8[ns]"),
            "horizon": horizon,
            "model": name,
            "outcome": outcomes,
            "crps": metrics.crps(samples, outcomes),
            "pinball": metrics.pinball_loss(quantiles[:, metrics.DECILES], outcomes),
        }
        covered = {f"in {level:.0%}": metrics.covered(quantiles, outcomes, level) for level in metrics.INTERVALS}
        yield pd.DataFrame(columns | covered)


def forecast(
    model: Network,
    stocks: list[FittedStock],
    origins: np.ndarray,
    paths: int,
    seed: int,
    sources: Mapping[str, PathSource],
) -> Forecasts:
    """Every model draws as many paths, and all but `sources` from the same uniforms, so sampling noise favours none."""
    engine = engine_of(model)
    waiting = _origins(engine, stocks, origins, paths, seed)
    tables: list[pd.DataFrame] = []
    kept_signatures = []
    kept_returns = defaultdict(list)
    with progress("Forecasting", len(origins)) as advance:
        while batch := list(islice(waiting, max(BATCH_PATHS // paths, 1))):
            log_closes = np.stack([origin.log_closes() for origin in batch])
            usual_moves = np.array([[origin.usual_move()] for origin in batch])
            returns_by_model, signatures = _draw(engine, batch, log_closes[:, 0])
            for name, source in sources.items():
                returns_by_model[name] = np.stack([origin.returns_from(source, paths, seed) for origin in batch])
            kept_signatures.append(signatures[:, :KEPT_PATHS].reshape(-1, LONGEST))
            kept_returns["real"].append(np.diff(log_closes) / usual_moves)
            for name, returns in returns_by_model.items():
                kept_returns[name].append((returns[:, :KEPT_PATHS] / usual_moves[:, None]).reshape(-1, LONGEST))
                tables += _scores(name, returns, batch, log_closes)
            advance(len(batch))
    return Forecasts(
        scores=pd.concat(tables, ignore_index=True),
        returns={name: np.concatenate(parts) for name, parts in kept_returns.items()},
        signatures=np.concatenate(kept_signatures),
        first_days=np.array([stocks[stock].history.dates[day] for stock, day in origins], "M8[ns]"),
    )
