"""Whether a generator's forecasts can be trusted: its scores beside the baselines'."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from stockloom.dates import Day
from stockloom.errors import require_range
from stockloom.generator.baselines import BASELINES, MIN_FIT_DAYS
from stockloom.generator.encodings import why_unusable
from stockloom.generator.history import History
from stockloom.generator.pipeline import PriceGenerationPipeline
from stockloom.generator.reading import keep_usable, require_decided
from stockloom.metrics.paths import INTERVALS, stylized_facts
from stockloom.metrics.significance import BLOCK_DAYS, Estimate, estimate_mean
from stockloom.prices.findings import Findings
from stockloom.prices.limits import LIMIT_SLACK, price_limits
from stockloom.progress import log, progress
from stockloom.studies.assessment_verdict import (
    COPY_DAYS,
    assessment_verdict,
    coverage_sentence,
    gain_sentence,
    tail_sentence,
)
from stockloom.studies.walk_forward import (
    BASE,
    LONGEST,
    MODEL,
    FittedStock,
    choose_origins,
    forecast,
    paired_densities,
)
from stockloom.tail_risk.sources import PathSource

RECENT_DAYS = 500


def mean_by_date(
    values: Any, dates: pd.Series, calendar: np.ndarray, comparisons: int = 1, block: int = BLOCK_DAYS
) -> Estimate:
    """A mean over stocks and days. Stocks move together, so only dates are resampled."""
    slots = np.searchsorted(calendar, dates.to_numpy())
    counts = np.bincount(slots, minlength=len(calendar))
    return estimate_mean(
        np.bincount(slots, np.asarray(values, float), len(calendar)) / counts.clip(1), comparisons, counts, block
    )


def _piled_up(days: pd.DataFrame, stocks: list[History]) -> np.ndarray:
    """Unchanged days and price-limit days, where many returns share one value and flatter any density."""
    moves = np.abs(np.expm1(days["log_return"].to_numpy()))
    symbols = np.array([history.symbol for history in stocks], object)
    markets = np.array([history.market for history in stocks], object)
    stock = pd.Index(symbols).get_indexer(days["symbol"])
    limits = price_limits(symbols, markets, stock, days["date"].to_numpy().astype("M8[D]")) - LIMIT_SLACK
    at_lower_limit = np.isfinite(limits) & (np.abs(moves - 0.05) < 0.002)  # 5% is the limit of ST stocks
    return (moves < 1e-6) | (moves >= limits) | at_lower_limit


def likelihood_rows(days: pd.DataFrame, names: list[str], stocks: list[History]) -> list[dict[str, Any]]:
    calendar = np.unique(days["date"])
    ordinary = days[~_piled_up(days, stocks)]
    rows = []
    for name in names:
        row: dict[str, Any] = {"model": name, "log_density": days[name].mean()}
        inside = {level: (days[f"pit {name}"] - 0.5).abs() <= level / 2 for level in INTERVALS}
        row["coverage"] = {
            f"{level:.0%}": mean_by_date(hit, days["date"], calendar, len(INTERVALS)) for level, hit in inside.items()
        }
        row["below_1%"] = mean_by_date(days[f"pit {name}"] < 0.01, days["date"], calendar)
        if name != MODEL:
            for key, part in (("gain", days), ("gain_on_ordinary_days", ordinary)):
                row[key] = mean_by_date(part[MODEL] - part[name], part["date"], calendar, len(names) - 1)
        rows.append(row)
    return rows


def path_rows(scores: pd.DataFrame, calendar: np.ndarray) -> list[dict[str, Any]]:
    """Losses relative to the random walk's. `gain` is how much lower the generator's pinball loss is."""
    rows = []
    for horizon, table in scores.groupby("horizon"):
        models = {
            name: part.sort_values(["symbol", "date"], ignore_index=True)
            for name, part in table.groupby("model", sort=False)
        }
        walk = models["random walk"]
        block = BLOCK_DAYS * (2 if horizon >= BLOCK_DAYS else 1)
        for name, part in models.items():
            row = {"horizon": horizon, "model": name} | {
                key: part[key].mean() / walk[key].mean() for key in ("pinball", "crps")
            }
            hits = {f"{level:.0%}": part.get(f"in {level:.0%}") for level in INTERVALS}
            row["coverage"] = {
                key: mean_by_date(hit, part["date"], calendar, len(INTERVALS), block) for key, hit in hits.items()
            }
            if name != MODEL:
                gain = (part["pinball"] - models[MODEL]["pinball"]) / walk["pinball"].mean()
                row["gain"] = mean_by_date(gain, part["date"], calendar, len(models) - 1, block)
            rows.append(row)
    return rows


def copied_share(
    pipeline: PriceGenerationPipeline, stocks: list[History], generated: np.ndarray
) -> dict[str, float] | None:
    """The share of 8-day stretches that occur in these stocks' training days: generated ones, and later real ones."""
    encoding = pipeline.model.encoding
    seen = np.datetime64(pipeline.model.config.last_day or "0001-01-01")
    mix = np.random.default_rng(0).random(COPY_DAYS)

    def stretches(signatures: np.ndarray) -> np.ndarray:
        if signatures.shape[1] < COPY_DAYS:
            return np.empty(0)
        return (sliding_window_view(signatures, COPY_DAYS, 1) * mix).sum(2).ravel()

    earlier = []
    later = []
    for history in stocks:
        width = encoding.widths(history)[0]
        signatures = encoding.signatures(encoding.encode(history, width).tokens[None], width)
        cut = max(signatures.shape[1] - int((history.dates > seen).sum()), 0)
        earlier.append(stretches(signatures[:, :cut]))
        later.append(stretches(signatures[:, cut:]))
    if not len(training := np.concatenate(earlier)):
        return None
    found = {"generated": stretches(generated), "real": np.concatenate(later)}
    return {name: float(np.isin(values, training).mean()) for name, values in found.items()} | {
        "training_stretches": len(training)
    }


def _leverage(stretches: np.ndarray, first_days: np.ndarray, calendar: np.ndarray) -> Estimate:
    """The correlation of a return with the next day's size, as a mean over stretches, so that it has an interval."""
    moves, sizes = ((part - part.mean()) / part.std() for part in (stretches[:, :-1], np.abs(stretches[:, 1:])))
    return mean_by_date((moves * sizes).mean(1), pd.Series(first_days), calendar, block=2 * BLOCK_DAYS)


def _spread(stocks: list[History], count: int) -> list[History]:
    return [stocks[index] for index in np.linspace(0, len(stocks) - 1, min(count, len(stocks))).astype(int)]


def assess_histories(
    pipeline: PriceGenerationPipeline,
    stocks: list[History],
    findings: Findings,
    since: Day | None,
    max_stocks: int,
    forecasts: int,
    paths: int,
    seed: int,
    sources: Mapping[str, PathSource],
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """The results of `stockloom assess`, and its tables."""
    for name, value, least in (("max-stocks", max_stocks, 1), ("forecasts", forecasts, 10), ("paths", paths, 40)):
        require_range(f"`--{name}`", value, least, 1_000_000)
    require_range("`--seed`", seed, 0)
    first = pipeline.first_unseen(since)
    encoding = pipeline.model.encoding

    def why_not(history: History) -> str | None:
        if (history.dates[MIN_FIT_DAYS + 1 :] >= first).sum() < LONGEST:
            return (
                f"too short a history: baselines need {MIN_FIT_DAYS} days to fit, then {LONGEST} days from {first} on"
            )
        return "a close of zero" if history.close.min() <= 0 else why_unusable(history, encoding)

    usable = keep_usable(stocks, list(map(why_not, stocks)), findings)
    if len(usable) > max_stocks:
        findings.notes.append(f"{max_stocks} of {len(usable)} stocks are assessed, evenly spread; see --max-stocks.")
        log.info(findings.notes[-1])
    chosen = _spread(usable, max_stocks)
    fitted = []
    require_decided(pipeline.model, chosen, first)
    with progress("Fitting baselines", len(chosen)) as advance:
        for history in chosen:
            fitted.append(FittedStock.of(history, first))
            advance()
    tables = {}
    likelihood = []
    if encoding.has_density:
        tables["likelihood"] = paired_densities(pipeline.score(chosen, first), fitted)
        likelihood = likelihood_rows(tables["likelihood"], [MODEL, BASE, *BASELINES], chosen)
    origins = choose_origins(fitted, forecasts, seed)
    drawn = forecast(pipeline.model, fitted, origins, paths, seed, sources)
    calendar = np.unique(np.concatenate([stock.history.dates[stock.year_of_day >= 0] for stock in fitted])).astype(
        "M8[ns]"
    )
    rows = path_rows(drawn.scores, calendar)
    copies = copied_share(pipeline, usable, drawn.signatures)
    setup = {
        "stocks": len(chosen),
        "days": [str(day)[:10] for day in calendar[[0, -1]]],
        "forecasts": len(origins),
        "paths": paths,
        "trained_until": pipeline.model.config.last_day,
    }
    facts = {name: stylized_facts(drawn.returns[name]) for name in ("real", MODEL, "GJR-GARCH-t", "random walk")}
    leverage = _leverage(drawn.returns["real"], drawn.first_days, calendar)
    results = {
        "verdict": assessment_verdict(likelihood, rows, copies, facts[MODEL]["leverage"], leverage),
        "real_leverage": leverage,
        "setup": setup,
        "likelihood": likelihood,
        "paths": rows,
        "findings": findings.to_json(),
    }
    return results | {"stylized_facts": facts, "copies": copies}, tables | {"forecasts": drawn.scores}


def recent_verdict(pipeline: PriceGenerationPipeline, stocks: list[History]) -> list[str]:
    """A quick check for `generate`: one-day forecasts of these stocks' latest unseen days, beside EWMA."""
    advice = (
        "The paths show the spread of outcomes, not the direction. The assess command tests longer horizons "
        "against GARCH."
    )
    if not pipeline.model.encoding.has_density:
        return ["Unchecked: this encoding has no likelihood.", advice]
    chosen = [history.between_undecided()[-1] for history in _spread(stocks, 30)]
    first = max(
        pipeline.first_unseen(None), np.unique(np.concatenate([history.dates for history in chosen]))[-RECENT_DAYS:][0]
    )
    fitted = [FittedStock.of(history, first, ("EWMA",), pipeline.model.encoding.min_days) for history in chosen]
    if max((stock.year_of_day >= 0).sum() for stock in fitted) < 2 * BLOCK_DAYS:
        return [
            f"Unchecked: these prices hold fewer than {2 * BLOCK_DAYS} days that the model could be tested on.",
            advice,
        ]
    days = paired_densities(pipeline.score(chosen, first), fitted)
    own, ewma, base = likelihood_rows(days, [MODEL, "EWMA", BASE], chosen)
    when = f"One day ahead, on {days['date'].nunique()} recent days that it never saw"
    return [
        coverage_sentence(own["coverage"], when),
        tail_sentence(own["below_1%"]),
        gain_sentence(ewma, "a Gaussian EWMA forecast"),
        gain_sentence(base, "its own untrained base, a classical model with fat tails"),
        advice,
    ]
