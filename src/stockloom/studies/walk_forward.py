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

MODEL, BASE = "generator", "untrained base"
HORIZONS = (1, 5, 20)
LONGEST = max(HORIZONS)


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
        fits, variances = {}, {name: np.full(len(history), np.nan) for name in names}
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
    """`scores` has a row per forecast, horizon and model. The rest hold one path, and the truth, per forecast."""

    scores: pd.DataFrame
    returns: dict[str, np.ndarray]
    signatures: np.ndarray


def _starts(model: PriceTransformer, stock: FittedStock, days: np.ndarray, paths: int, seed: int) -> Iterator[Start]:
    """Where paths start for each of `days`, the first day that they predict."""
    encoding, history, first = model.encoding, stock.history, int(np.argmax(stock.year_of_day >= 0))
    skipped = max(first - LOOKBACK, 0)
    if encoding.has_density:
        encoded = encoding.encode(history[skipped:], encoding.widths(history[:first])[0])
    for day in days.tolist():
        random = np.random.default_rng([seed, day, *history.symbol.encode()])
        leading = random.random((paths, LONGEST))
        if encoding.has_density:
            yield Start(encoded, day - skipped - WARM_UP - 1, leading, random)
        else:
            yield Start(encoding.encode(history[max(day - 400, 0) : day], 0), None, leading, random)


def _batches(
    model: PriceTransformer, stocks: list[FittedStock], origins: np.ndarray, paths: int, seed: int
) -> Iterator[list[tuple[FittedStock, int, Start]]]:
    waiting = defaultdict(list)
    for index, stock in enumerate(stocks):
        days = origins[origins[:, 0] == index, 1]
        for day, start in zip(days, _starts(model, stock, days, paths, seed) if len(days) else (), strict=True):
            width = start.encoded.width
            waiting[key := (width, len(prompt_of(model, start.encoded, start.days)))].append((stock, day, start))
            if (len(waiting[key]) + 1) * paths > rows_at_once(model, width, LONGEST * (width or 30)):
                yield waiting.pop(key)
    yield from waiting.values()


def choose_origins(stocks: list[FittedStock], count: int, seed: int) -> np.ndarray:
    """Up to `count` random pairs of stock and first predicted day, each with a whole horizon after it."""
    days = [np.flatnonzero(stock.year_of_day[: len(stock.history) - LONGEST + 1] >= 0) for stock in stocks]
    pairs = np.column_stack([np.repeat(np.arange(len(stocks)), list(map(len, days))), np.concatenate(days)])
    return pairs[np.sort(np.random.default_rng(seed).permutation(len(pairs))[:count])]


def forecast(
    model: PriceTransformer, stocks: list[FittedStock], origins: np.ndarray, paths: int, seed: int
) -> Forecasts:
    """Every model draws the same number of paths from the same uniforms, so sampling noise favours none."""
    tables, signatures, kept = [], [], defaultdict(list)
    with progress("Forecasting", len(origins)) as advance:
        for batch in _batches(model, stocks, origins, paths, seed):
            closes = np.log([stock.history.close[day - 1 : day + LONGEST].astype(float) for stock, day, _ in batch])
            starts, returns = [start for _, _, start in batch], {}
            for name in (MODEL, BASE)[: 1 + model.encoding.has_density]:
                drawn = sample_paths(model, starts, untrained=name == BASE)
                returns[name] = np.diff(
                    np.log(drawn["close"].clip(1e-6 * np.exp(closes[:, :1, None]))) - closes[:, :1, None], prepend=0
                )
                signatures += [drawn["signature"][:, :10].reshape(-1, LONGEST)] * (name == MODEL)
            normals = special.ndtri(np.stack([start.leading for start in starts]).clip(1e-9))
            for name in BASELINES:
                returns[name] = np.concatenate([
                    stock.fits[stock.year_of_day[day]][name].simulate(stock.variances[name][[day]], own[None])
                    for (stock, day, _), own in zip(batch, normals, strict=True)
                ])  # fmt: skip
            keys = {
                "symbol": [stock.history.symbol for stock, _, _ in batch],
                "date": np.array([stock.history.dates[day] for stock, day, _ in batch], "M8[ns]"),
            }
            usual = np.sqrt([stock.variances["EWMA"][day] for stock, day, _ in batch]).clip(1e-4)[:, None]
            kept["real"].append(np.diff(closes) / usual)
            for name, drawn_returns in returns.items():
                kept[name].append((drawn_returns[:, :10] / usual[:, None]).reshape(-1, LONGEST))
                for horizon in HORIZONS:
                    samples, outcomes = drawn_returns[..., :horizon].sum(2), closes[:, horizon] - closes[:, 0]
                    quantiles = metrics.sample_quantiles(samples)
                    row = keys | {
                        "horizon": horizon,
                        "model": name,
                        "outcome": outcomes,
                        "crps": metrics.crps(samples, outcomes),
                    }
                    row["pinball"] = metrics.pinball_loss(quantiles[:, metrics.DECILES], outcomes)
                    tables.append(
                        pd.DataFrame(
                            row
                            | {
                                f"in {level:.0%}": metrics.covered(quantiles, outcomes, level)
                                for level in metrics.INTERVALS
                            }
                        )
                    )
            advance(len(batch))
    returns = {name: np.concatenate(parts) for name, parts in kept.items()}
    return Forecasts(pd.concat(tables, ignore_index=True), returns, np.concatenate(signatures))
