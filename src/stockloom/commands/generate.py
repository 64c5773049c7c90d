"""`stockloom generate` and `stockloom assess`."""

import secrets
from collections.abc import Mapping
from typing import Any

from stockloom.dates import Day
from stockloom.generator.baselines import BASELINES
from stockloom.generator.paths import PricePaths
from stockloom.generator.pipeline import PriceGenerationPipeline
from stockloom.generator.reading import describe_shock, read_histories, read_shock
from stockloom.outputs import OutputFolder, PathLike
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.sources import Source
from stockloom.reports.generation import assessment_report, generation_report
from stockloom.studies.assessment import assess_histories, recent_verdict
from stockloom.studies.walk_forward import BASE, MODEL
from stockloom.tail_risk.sources import own_sources

Model = PathLike | PriceGenerationPipeline | None


def load_generator(model: Model) -> PriceGenerationPipeline:
    return model if isinstance(model, PriceGenerationPipeline) else PriceGenerationPipeline.from_pretrained(model)


def generate(
    prices: Source,
    out: PathLike | None = None,
    *,
    model: Model = None,
    horizon: int = 20,
    paths: int = 1000,
    seed: int | None = None,
    joint: bool = False,
    shock: Mapping[str, float] | str | None = None,
    market: str | None = None,
    jumps: Source = None,
    options: ReadOptions = INFER,
    overwrite: bool = False,
    show: bool = False,
) -> PricePaths:
    """Draw future price paths after each stock's last bar.

    Args:
        out: a folder for the paths, their quantiles and risk, and a report, which `show` also prints.
        model: the generator; by default the shipped one.
        horizon: the trading days in a path.
        paths: how many to draw for each stock.
        seed: by default a new one, which the report names.
        joint: draw the stocks as one market, so that they move together.
        shock: a scenario, such as `{"SPY": -0.2}` or "SPY=-20%": that symbol's return by the last day of joint paths.

    Returns:
        The paths, with `quantiles()`, `risk()` and `findings`.
    """
    options = options.with_choices(market, jumps)
    folder = None if out is None else OutputFolder(out, overwrite, kind="paths", inputs=[prices, model, options.jumps])
    pipeline = load_generator(model)
    seed = secrets.randbits(31) if seed is None else seed
    drawn = pipeline(prices, horizon, paths, seed, joint or None, options, shock=shock)
    if folder is not None:
        risk = drawn.risk()
        verdict = recent_verdict(pipeline, drawn.histories) + drawn.omissions
        if shock:
            verdict.insert(0, f"These paths are a scenario, not a forecast: {describe_shock(read_shock(shock))}.")
        results = {"verdict": verdict, "seed": seed, "joint": drawn.joint}
        results |= {"trained_until": pipeline.model.config.last_day, "risk": risk.to_dict("records")}
        results["findings"] = drawn.findings.to_json()
        report = generation_report(drawn, risk, results)
        with folder.writing() as partial:
            report.save(partial, "paths", results, {"paths": drawn.paths, "quantiles": drawn.quantiles(), "risk": risk})
        if show:
            report.show()
    return drawn


def assess(
    prices: Source,
    since: Day | None = None,
    out: PathLike | None = None,
    *,
    model: Model = None,
    max_stocks: int = 100,
    forecasts: int = 500,
    paths: int = 100,
    seed: int = 0,
    sources: Mapping[str, Any] | None = None,
    market: str | None = None,
    jumps: Source = None,
    options: ReadOptions = INFER,
    overwrite: bool = False,
    show: bool = False,
) -> dict[str, Any]:
    """Test a generator on days that it has not seen, beside a random walk, EWMA and GARCH.

    Args:
        since: the first day to predict; by default the first that the generator has not seen.
        out: a folder for the report, which `show` also prints.
        model: the generator; by default the shipped one.
        max_stocks: assess at most this many, evenly spread over the symbols.
        forecasts: the random pairs of stock and day on which paths are scored. Likelihood covers every day.
        paths: how many to draw for each of those forecasts.
        sources: your own sources of paths, as in `risk`, which are scored on the same forecasts.

    Returns:
        What `results.json` holds. Its "verdict" is a list of sentences.
    """
    options = options.with_choices(market, jumps)
    inputs = [prices, model, options.jumps]
    folder = None if out is None else OutputFolder(out, overwrite, kind="assessment", inputs=inputs)
    pipeline = load_generator(model)
    pipeline.first_unseen(since)
    own = own_sources(sources, [MODEL, BASE, *BASELINES])
    stocks, findings = read_histories(prices, pipeline.model.encoding, options)
    results, tables = assess_histories(pipeline, stocks, findings, since, max_stocks, forecasts, paths, seed, own)
    report = assessment_report(results, tables)
    if folder is not None:
        with folder.writing() as partial:
            report.save(partial, "assessment", results, tables)
    if show:
        report.show()
    return results
