"""The generator and its baselines, forecasting the same unseen days from the same past."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from stockloom.generator.baselines import BASELINES, MAX_FIT_DAYS, MIN_FIT_DAYS, Recursion, fit_baseline
from stockloom.generator.encodings import WARM_UP
from stockloom.generator.history import History
from stockloom.generator.likelihood import LOOKBACK
from stockloom.generator.model import PriceTransformer
from stockloom.generator.sampling import Start, prompt_of, rows_at_once, sample_paths
from stockloom.metrics import paths as metrics
from stockloom.progress import progress

MODEL = "generator"
BASE = "untrained base"
HORIZONS = (1, 5, 20)
LONGEST = max(HORIZONS)
KEPT_PATHS = 10  # of each forecast, for the statistics of whole paths
RAW_PROMPT_DAYS = 400  # more than fit in the context of a model of raw prices
RAW_DAY_CHARACTERS = 30  # at most, for such a model's day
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


@dataclass(frozen=True)
class Origin:
    """One forecast: a stock, the first day that is predicted, and where the generator starts from."""

    stock: FittedStock
    day: int
    start: Start

    def log_closes(self) -> np.ndarray:
        """The last known one, and then those of the horizon."""
        return np.log(self.stock.history.close[self.day - 1 : self.day + LONGEST].astype(float))

    def usual_move(self) -> float:
        return max(np.sqrt(self.stock.variances["EWMA"][self.day]), 1e-4)

    def baseline_returns(self, name: str, normals: np.ndarray) -> np.ndarray:
        """Log returns (paths, days), driven by `normals` of that shape."""
        fit = self.stock.fits[self.stock.year_of_day[self.day]][name]
        return fit.simulate(self.stock.variances[name][[self.day]], normals[None])[0]


def _starts(model: PriceTransformer, stock: FittedStock, days: np.ndarray, paths: int, seed: int) -> Iterator[Start]:
    """Where paths start for each of `days`, the first day that they predict."""
    encoding = model.encoding
    history = stock.history
    first = int(np.argmax(stock.year_of_day >= 0))
    skipped = max(first - LOOKBACK, 0)
    if encoding.has_density:
        encoded = encoding.encode(history[skipped:], encoding.widths(history[:first])[0])
    for day in days.tolist():
        random = np.random.default_rng([seed, day, *history.symbol.encode()])
        leading = random.random((paths, LONGEST))
        if encoding.has_density:
            yield Start(encoded, day - skipped - WARM_UP - 1, leading, random)
        else:
            yield Start(encoding.encode(history[max(day - RAW_PROMPT_DAYS, 0) : day], 0), None, leading, random)


def _batches(
    model: PriceTransformer, stocks: list[FittedStock], origins: np.ndarray, paths: int, seed: int
) -> Iterator[list[Origin]]:
    """Forecasts that can be sampled together, as their prompts have one shape."""
    waiting = defaultdict(list)
    for index, stock in enumerate(stocks):
        days = origins[origins[:, 0] == index, 1]
        if not len(days):
            continue
        for day, start in zip(days, _starts(model, stock, days, paths, seed), strict=True):
            width = start.encoded.width
            shape = (width, len(prompt_of(model, start.encoded, start.days)))
            waiting[shape].append(Origin(stock, day, start))
            most_rows = rows_at_once(model, width, LONGEST * (width or RAW_DAY_CHARACTERS))
            if (len(waiting[shape]) + 1) * paths > most_rows:
                yield waiting.pop(shape)
    yield from waiting.values()


def choose_origins(stocks: list[FittedStock], count: int, seed: int) -> np.ndarray:
    """Up to `count` random pairs of stock and first predicted day, each with a whole horizon after it."""
    days = [np.flatnonzero(stock.year_of_day[: len(stock.history) - LONGEST + 1] >= 0) for stock in stocks]
    pairs = np.column_stack([np.repeat(np.arange(len(stocks)), list(map(len, days))), np.concatenate(days)])
    return pairs[np.sort(np.random.default_rng(seed).permutation(len(pairs))[:count])]


def _log_returns(drawn_closes: np.ndarray, last_log_closes: np.ndarray) -> np.ndarray:
    """Of closes (forecasts, paths, days). A model of raw prices can write a zero, which has no logarithm."""
    last = last_log_closes[:, None, None]
    return np.diff(np.log(drawn_closes.clip(1e-6 * np.exp(last))) - last, prepend=0)


def _draw(model: PriceTransformer, batch: list[Origin], last_log_closes: np.ndarray) -> tuple[Returns, np.ndarray]:
    """Each model's log returns (forecasts, paths, days), and the signatures of the generator's days."""
    starts = [origin.start for origin in batch]
    drawn = sample_paths(model, starts)
    returns = {MODEL: _log_returns(drawn["close"], last_log_closes)}
    if model.encoding.has_density:
        returns[BASE] = _log_returns(sample_paths(model, starts, untrained=True)["close"], last_log_closes)
    normals = special.ndtri(np.stack([start.leading for start in starts]).clip(1e-9))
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
    model: PriceTransformer, stocks: list[FittedStock], origins: np.ndarray, paths: int, seed: int
) -> Forecasts:
    """Every model draws the same number of paths from the same uniforms, so sampling noise favours none."""
    tables: list[pd.DataFrame] = []
    kept_signatures = []
    kept_returns = defaultdict(list)
    with progress("Forecasting", len(origins)) as advance:
        for batch in _batches(model, stocks, origins, paths, seed):
            log_closes = np.stack([origin.log_closes() for origin in batch])
            usual_moves = np.array([[origin.usual_move()] for origin in batch])
            returns_by_model, signatures = _draw(model, batch, log_closes[:, 0])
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
    )
