"""Commands that use models and judge them."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import stockloom as sl
from stockloom.cli import shared
from stockloom.cli.portfolio import chooses_portfolio
from stockloom.cli.reading import reads_prices
from stockloom.cli.shared import app
from stockloom.prices.options import INFER, ReadOptions


@app.command()
@chooses_portfolio
def compare(
    panel: shared.Panel,
    test: Annotated[str, Option(metavar="START:END", help="The test period. Everything is trained before it.")],
    out: shared.Out,
    universe: shared.Universe = None,
    backbones: Annotated[str, Option(help=shared.any_of("forecaster"))] = "mlp,gru",
    augmenters: Annotated[str, Option(help=shared.any_of("augmenter"))] = "noise,editor,source",
    seeds: Annotated[int, Option(help="Runs of each backbone and arm.")] = 3,
    since: Annotated[str | None, Option(metavar="DATE", help="The first day of the target's training data.")] = None,
    editor: shared.Editor = None,
    editor_preset: Annotated[str, Option(help="Of the editor that is trained when none is given.")] = "default",
    refit_every: Annotated[
        int | None, Option(metavar="DAYS", help="Walk forward, refitting after this many test days.")
    ] = None,
    settings: shared.Settings = None,
    rebalance: shared.Rebalance = 1,
    index: shared.Index = None,
    jumps: shared.Jumps = None,
    transfer: shared.Transfer = False,
    overwrite: shared.Overwrite = False,
    *,
    portfolio: dict[str, Any],
) -> None:
    """Find out whether editing, or any other arm, trains a better forecaster. Run it again to resume."""
    from stockloom.processes import is_main_process

    result = sl.compare(
        panel, test, out, universe=universe, backbones=backbones, augmenters=augmenters, seeds=seeds,
        since=since, editor=editor, editor_preset=editor_preset, refit_every=refit_every, index=index,
        settings=shared.settings(settings), overwrite=overwrite, rebalance=rebalance, jumps=jumps,
        transfer=transfer, **portfolio,
    )  # fmt: skip
    if is_main_process():
        result.report.show()
        print(f"Report: {out / 'report.html'}")


@app.command()
@reads_prices
@chooses_portfolio
def rank(
    model: Annotated[str, Argument(help="A forecaster: a folder, a Hub id or forecaster-cn-2020.")],
    prices: Annotated[list[str], Argument(help="Fresh prices, or a panel.")],
    out: shared.Out = Path("scores.csv"),
    since: Annotated[
        str | None, Option(metavar="DATE", help="Score every day from this one, not only the latest.")
    ] = None,
    until: Annotated[str | None, Option(metavar="DATE", help="The last day to score. Default: the latest.")] = None,
    universe: shared.Universe = None,
    members: shared.Members = None,
    sectors: shared.Sectors = None,
    factors: shared.Factors = None,
    holdings: Annotated[
        list[str] | None, Option(metavar="FILE", help="Symbol and shares. Writes orders beside the scores.")
    ] = None,
    rebalance: Annotated[int, Option(help="The days between your runs, if you do not trade daily.")] = 1,
    cash: Annotated[
        float | None,
        Option(help="The account's cash. With it, orders are in shares: whole lots in the markets cn and us."),
    ] = None,
    transfer: shared.Transfer = False,
    min_coverage: Annotated[
        float, Option(help="The share of the universe that needs sound bars and factors on the last day.")
    ] = 0.8,
    options: ReadOptions = INFER,
    overwrite: shared.Overwrite = False,
    *,
    portfolio: dict[str, Any],
) -> None:
    """Score stocks, and make the next day's orders."""
    ranking = sl.rank(
        model, shared.one_or_many(prices), out, since=since, universe=universe, members=members, sectors=sectors,
        factors=factors, holdings=holdings, cash=cash, rebalance=rebalance, until=until, transfer=transfer,
        min_coverage=min_coverage, options=options, overwrite=overwrite, **portfolio,
    )  # fmt: skip
    print(ranking)


@app.command()
@reads_prices
@chooses_portfolio
def backtest(
    scores: Annotated[str, Argument(help="Date, symbol and score; or date, symbol and weight.")],
    prices: Annotated[list[str], Argument(help="Prices, or a panel.")],
    out: shared.Out,
    benchmark: shared.Benchmark = None,
    index: shared.Index = None,
    sectors: shared.Sectors = None,
    rebalance: shared.Rebalance = 1,
    rules: Annotated[str, Option(help="market, or qlib or qlib-directional to reproduce Qlib.")] = "market",
    cash: Annotated[float, Option(help="The starting account.")] = 1e8,
    options: ReadOptions = INFER,
    overwrite: shared.Overwrite = False,
    *,
    portfolio: dict[str, Any],
) -> None:
    """Trade scores or weights, and say whether that is worth doing."""
    sl.backtest(
        scores, shared.one_or_many(prices), benchmark, out=out, index=index, sectors=sectors, options=options,
        overwrite=overwrite, show=True, rebalance=rebalance, rules=rules, cash=cash, **portfolio,
    )  # fmt: skip
    print(f"Report: {out / 'report.html'}")


@app.command()
@reads_prices
def generate(
    prices: shared.Prices,
    out: shared.Out = Path("paths"),
    model: shared.Generator = None,
    horizon: Annotated[int, Option(help="Trading days ahead.")] = 20,
    paths: Annotated[int, Option(help="Paths of each stock.")] = 1000,
    seed: Annotated[int | None, Option(help="Default: a new one, which is printed.")] = None,
    joint: Annotated[bool, Option("--joint", help="Draw the stocks as one market, moving together.")] = False,
    shock: shared.Shock = None,
    options: ReadOptions = INFER,
    overwrite: shared.Overwrite = False,
) -> None:
    """Draw future price paths, with quantiles and risk."""
    sl.generate(
        prices, out, model=model, horizon=horizon, paths=paths, seed=seed, joint=joint, shock=",".join(shock or []),
        options=options, overwrite=overwrite, show=True,
    )  # fmt: skip
    print(f"Report: {out / 'report.html'}")


@app.command()
@reads_prices
def risk(
    prices: shared.Prices,
    holdings: Annotated[list[str], Option(metavar="FILE", help="Symbol, and shares or weight. Shorts are negative.")],
    out: shared.Out,
    horizon: Annotated[int, Option(help="Trading days ahead.")] = 10,
    level: Annotated[float, Option(help="The chance that the loss stays below the value at risk.")] = 0.975,
    shock: shared.Shock = None,
    since: Annotated[
        str | None, Option(metavar="DATE", help="Backtest from this day, beside classical methods.")
    ] = None,
    value: Annotated[float | None, Option(help="The portfolio's value, for holdings in weights.")] = None,
    model: shared.Generator = None,
    paths: Annotated[int, Option(help="Joint paths to draw.")] = 20_000,
    seed: shared.Seed = 0,
    options: ReadOptions = INFER,
    overwrite: shared.Overwrite = False,
) -> None:
    """Give a portfolio's value at risk and expected shortfall, and test them."""
    sl.risk(
        prices, holdings, out, horizon=horizon, level=level, shock=",".join(shock or []), since=since, value=value,
        model=model, paths=paths, seed=seed, options=options, overwrite=overwrite, show=True,
    )  # fmt: skip
    print(f"Report: {out / 'report.html'}")


@app.command()
@reads_prices
def assess(
    prices: shared.Prices,
    out: shared.Out,
    since: Annotated[
        str | None, Option(metavar="DATE", help="The first day to predict. Default: the first unseen.")
    ] = None,
    model: shared.Generator = None,
    max_stocks: Annotated[int, Option(help="Assess at most this many, evenly spread.")] = 100,
    forecasts: Annotated[int, Option(help="Random pairs of stock and day on which paths are scored.")] = 500,
    paths: Annotated[int, Option(help="Paths in each forecast.")] = 100,
    seed: shared.Seed = 0,
    options: ReadOptions = INFER,
    overwrite: shared.Overwrite = False,
) -> None:
    """Test a generator on unseen days, beside a random walk and GARCH."""
    sl.assess(
        prices, since, out, model=model, max_stocks=max_stocks, forecasts=forecasts, paths=paths, seed=seed,
        options=options, overwrite=overwrite, show=True,
    )  # fmt: skip
    print(f"Report: {out / 'report.html'}")
