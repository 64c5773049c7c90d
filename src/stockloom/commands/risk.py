"""`stockloom risk`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from stockloom.commands.generate import Model, load_generator
from stockloom.dates import Day
from stockloom.errors import InputError, listing, require_range
from stockloom.generator.baselines import MIN_FIT_DAYS
from stockloom.generator.history import History, joint_future_days
from stockloom.generator.networks import Network
from stockloom.generator.paths import MAX_HORIZON, MAX_PATHS, require_memory
from stockloom.generator.reading import (
    describe_shock,
    note_late_stocks,
    read_histories,
    read_shock,
    require_decided,
    why_not_current,
)
from stockloom.outputs import OutputFolder, PathLike
from stockloom.prices.findings import Findings
from stockloom.prices.holdings import read_holdings
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.sources import Source
from stockloom.prices.symbols import match_symbols
from stockloom.reports.risk import FAN_LEVELS, risk_report
from stockloom.studies.risk_verdict import money, risk_sentences, shock_sentence, trusted_source, untested_sentence
from stockloom.tail_risk.backtest import GENERATOR, forecast_past, judge
from stockloom.tail_risk.book import Book, open_book
from stockloom.tail_risk.classical import Classical
from stockloom.tail_risk.measures import FEWEST_TAIL_PATHS, TailRisk, contributions, require_tail
from stockloom.tail_risk.sources import GeneratorSource, PathSource, own_sources

BACKTEST_PATHS = 2000
BYTES_PER_CLOSE = 32


@dataclass
class RiskResult:
    """Money is in the currency of the prices, or in shares of the portfolio for weights with no `value`.

    Attributes:
        results: the content of `results.json`.
        fan: quantiles of the portfolio's profit on each coming day.
        forecasts: with `since`, each source's past VaR and ES beside the return that followed.
    """

    results: dict[str, Any]
    fan: pd.DataFrame
    forecasts: pd.DataFrame | None

    @property
    def var(self) -> float:
        """The generator's value at risk: the loss that is passed with a chance of 1 - level."""
        return self.results["figures"][0]["var"]

    @property
    def es(self) -> float:
        """Its expected shortfall: the mean loss when that happens."""
        return self.results["figures"][0]["es"]

    @property
    def figures(self) -> pd.DataFrame:
        """Each source's VaR and ES, with their sampling errors."""
        return pd.DataFrame(self.results["figures"])

    @property
    def positions(self) -> pd.DataFrame:
        """Each position's value and its parts of the VaR and ES; with a shock, also its response."""
        return pd.DataFrame(self.results["positions"])

    @property
    def findings(self) -> Findings:
        return Findings.from_json(self.results["findings"])

    @property
    def verdict(self) -> str:
        return "\n".join(self.results["verdict"])

    def __repr__(self) -> str:
        return self.verdict


def _until(histories: list[History], last_day: np.datetime64) -> list[History]:
    return [history[: np.searchsorted(history.dates, last_day, "right")] for history in histories]


def _require_current(model: Network, stocks: list[History], latest: np.datetime64) -> None:
    reasons = {history.symbol: why_not_current(history, model.encoding, latest) for history in stocks}
    if problems := [f"{symbol} has {why}" for symbol, why in reasons.items() if why]:
        raise InputError(f"{listing(problems, 3)}. Give more of its prices, or remove it from the holdings.")
    require_decided(model, stocks, since=None)


def _positions(book: Book, profits: np.ndarray, level: float) -> list[dict[str, Any]]:
    var_parts, es_parts = contributions(profits, level)
    return [
        {
            "symbol": history.symbol,
            "value": value,
            "weight": value / book.capital,
            "var_part": var_part,
            "es_part": es_part,
            "es_alone": TailRisk.of(own, level).es,
        }
        for history, value, var_part, es_part, own in zip(
            book.stocks, book.values, var_parts, es_parts, profits, strict=True
        )
    ]


def _fan(profits: np.ndarray, dates: np.ndarray) -> pd.DataFrame:
    quantiles = np.quantile(profits, FAN_LEVELS, axis=0)
    return pd.DataFrame({"date": dates.astype("M8[ns]"), **dict(zip(map(str, FAN_LEVELS), quantiles, strict=True))})


def _scenario(
    profits: np.ndarray, shock: Mapping[str, float], book: Book, positions: list[dict[str, Any]]
) -> dict[str, Any]:
    """From the (positions, paths) profits under the shock. Each position gains its response."""
    for position, value, own in zip(positions, book.values, profits.mean(1), strict=True):
        position |= {"shock_return": own / value, "shock_profit": own}
    total = profits.sum(0)
    low, high = np.quantile(total, [0.05, 0.95])
    return {"shock": describe_shock(shock), "mean": total.mean(), "low": low, "high": high}


def _verdict(results: dict[str, Any], omissions: list[str]) -> list[str]:
    sentences = risk_sentences(results)
    if results["scenario"]:
        sentences.append(shock_sentence(results))
    if results["backtest"] is None:
        return [*sentences, untested_sentence(results), *omissions]
    results["trusted"], reasons = trusted_source(results["backtest"])
    for other in (row for row in results["figures"][1:] if row["source"] == results["trusted"]):
        var, es = (money(other[key], results["capital"]) for key in ("var", "es"))
        reasons[0] += f" Its value at risk is {var}, and its expected shortfall {es}."
    return sentences + reasons + omissions


def risk(
    prices: Source,
    holdings: Source,
    out: PathLike | None = None,
    *,
    horizon: int = 10,
    level: float = 0.975,
    shock: Mapping[str, float] | str | None = None,
    since: Day | None = None,
    value: float | None = None,
    model: Model = None,
    sources: Mapping[str, Any] | None = None,
    paths: int = 20_000,
    seed: int = 0,
    market: str | None = None,
    jumps: Source = None,
    options: ReadOptions = INFER,
    overwrite: bool = False,
    show: bool = False,
) -> RiskResult:
    """The value at risk and expected shortfall of `holdings` over the `horizon` days after the last bar.

    Args:
        holdings: symbol, and shares or weight. Negative ones are short.
        out: a folder for the report, which `show` also prints.
        horizon: the trading days over which the loss is measured.
        level: the chance that the loss stays below the value at risk.
        shock: a scenario, such as `{"SPY": -0.2}` or "SPY=-20%". Its symbols need prices, but need not be held.
        since: backtest from this day, beside the classical methods, and say which to trust.
        value: the portfolio's, for holdings in weights.
        model: the generator; by default the shipped one.
        sources: your own, by name: generators, or functions of (closes, horizon, paths, seed) that get a DataFrame of
            the closes known and return prices of shape (stocks, paths, horizon).
        paths: how many joint paths to draw. More of them make the sampling error smaller.
        market: as in `ReadOptions`, like `jumps`.

    Returns:
        The result, with `var`, `es`, `positions`, each method's `figures` and the `verdict`.
    """
    require_range("`--horizon`", horizon, 1, MAX_HORIZON)
    require_range("`--paths`", paths, 1, MAX_PATHS)
    require_range("`--seed`", seed, 0)
    require_tail(level, paths)
    moves = read_shock(shock) if shock else {}
    options = options.with_choices(market, jumps)
    folder = (
        None
        if out is None
        else OutputFolder(out, overwrite, kind="risk", inputs=[prices, holdings, model, options.jumps])
    )
    held = read_holdings(holdings, options)
    pipeline = load_generator(model)
    first = None if since is None else pipeline.first_unseen(since)
    histories, findings = read_histories(prices, pipeline.model.encoding, options)
    book = open_book(held, histories, value)
    today = max(history.dates[-1] for history in book.stocks)
    named = [histories[stock] for stock in match_symbols(list(moves), [own.symbol for own in histories]) if stock >= 0]
    beside = [own for own in _until(named, today) if own.symbol not in {history.symbol for history in book.stocks}]
    latest = max(history.dates[-1] for history in histories)
    _require_current(pipeline.model, book.stocks + beside, latest)
    require_memory(len(book.stocks), paths, horizon, BYTES_PER_CLOSE)
    omissions = Findings()
    note_late_stocks(book.stocks, omissions, latest)

    classical = Classical().sources
    methods: dict[str, PathSource] = {GENERATOR: GeneratorSource(pipeline.model)}
    if min(map(len, book.stocks)) > MIN_FIT_DAYS:
        methods |= classical
    methods |= own_sources(sources, [GENERATOR, *classical])

    def profits_under(source: PathSource, stocks: list[History]) -> np.ndarray:
        return book.profits(source.prepare(stocks, today)(today, horizon, paths, seed))

    shocked = (
        profits_under(GeneratorSource(pipeline.model, moves), book.stocks + beside)[..., -1].copy() if moves else None
    )
    forecasts = None
    if first is not None:
        require_decided(pipeline.model, book.stocks, first)
        weights = {"portfolio": book.values / book.capital}
        count = min(paths, max(BACKTEST_PATHS, round(2 * FEWEST_TAIL_PATHS / (1 - level))))
        forecasts = forecast_past(book.stocks, weights, methods, first, sorted({1, horizon}), [level], count, seed)
        forecasts = forecasts.drop(columns="book")
    profits = profits_under(methods[GENERATOR], book.stocks)
    totals = {GENERATOR: profits[..., -1].sum(0)}
    positions = _positions(book, profits[..., -1], level)
    fan = _fan(profits.sum(0), joint_future_days(book.stocks, horizon))
    del profits
    totals |= {
        name: profits_under(source, book.stocks)[..., -1].sum(0)
        for name, source in methods.items()
        if name != GENERATOR
    }

    results = {
        "date": str(today),
        "horizon": horizon,
        "level": level,
        "paths": paths,
        "seed": seed,
        "trained_until": pipeline.model.config.last_day,
        "capital": book.capital,
        "cash": book.cash,
        "figures": [{"source": name, **asdict(TailRisk.of(total, level))} for name, total in totals.items()],
        "positions": positions,
        "scenario": None if shocked is None else _scenario(shocked, moves, book, positions),
        "backtest": None if forecasts is None else judge(forecasts),
        "trusted": None,
        "findings": Findings.joined([findings, omissions]).to_json(),
    }
    results["verdict"] = _verdict(results, omissions.sentences())
    result = RiskResult(results, fan, forecasts)
    report = risk_report(results, fan, forecasts, book)
    if folder is not None:
        tables = {"positions": result.positions, "fan": fan} | ({} if forecasts is None else {"forecasts": forecasts})
        with folder.writing() as partial:
            report.save(partial, "risk", results, tables)
    if show:
        report.show()
    return result
