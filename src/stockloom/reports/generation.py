"""The reports of `stockloom generate` and `stockloom assess`."""

from typing import Any

import numpy as np
import pandas as pd

from stockloom.generator.paths import PricePaths
from stockloom.reports.diagnostics import PALETTE
from stockloom.reports.findings import findings_sections
from stockloom.reports.page import Plot, Report, Section, Table, figure
from stockloom.studies.verdict import spell
from stockloom.studies.walk_forward import MODEL

CHARTS = 12
BLUE = PALETTE[2]


def fan_chart(paths: PricePaths) -> Plot:
    def draw(*panels: Any) -> None:
        for axes, history, dates, closes in zip(
            panels, paths.histories, paths.dates, paths.values["close"], strict=False
        ):
            past = history[-max(3 * len(dates), 40) :]
            days = np.append(past.dates[-1], dates)
            closes = np.insert(closes, 0, past.close[-1], axis=1)
            for level, alpha in ((0.95, 0.12), (0.8, 0.18), (0.5, 0.28)):
                band = np.quantile(closes, [(1 - level) / 2, (1 + level) / 2], axis=0)
                axes.fill_between(days, *band, color=BLUE, alpha=alpha, linewidth=0)
            axes.plot(days, closes[:3].T, color=PALETTE[1], linewidth=0.6)
            axes.plot(days, np.median(closes, 0), color=BLUE, linewidth=1.3)
            axes.plot(past.dates, past.close, color=PALETTE[0], linewidth=1.1)
            axes.set(title=history.symbol)

    return Plot("Fan chart of the generated closes", draw, min(len(paths.histories), CHARTS), per_row=2)


def generation_report(paths: PricePaths, risk: pd.DataFrame, results: dict[str, Any]) -> Report:
    stocks, count, horizon = paths.values["close"].shape
    rows = [
        [row["symbol"], row["horizon"], row["date"].date()]
        + [figure(row[key], "+.1%") for key in ("q05", "median", "q95")]
        + [figure(row[key], ".1%") for key in ("var95", "es95", "var99", "es99")]
        for row in risk.to_dict("records")
    ]
    columns = ["Symbol", "Days", "Date", "5%", "Median", "95%", "VaR 95%", "ES 95%", "VaR 99%", "ES 99%"]
    together = (
        ""
        if stocks == 1
        else " Stocks are drawn jointly."
        if paths.joint
        else " Stocks are drawn independently: use --joint for a portfolio."
    )
    about = (
        f"{count:,} paths to trading day {horizon}, seed {results['seed']}, from a model trained until "
        f"{results['trained_until']}.{together}"
    )
    shown = f" The first {CHARTS} stocks are drawn." if stocks > CHARTS else ""
    sections = [
        Section(
            "Paths", "The median, the central 50%, 80% and 95%, and three single paths." + shown, plot=fan_chart(paths)
        ),
        Section(
            "Return and risk",
            "Quantiles of the return since the last close. Value at risk and expected shortfall are losses.",
            Table(columns, rows),
        ),
    ]
    sections += findings_sections(results)
    return Report(
        f"Price paths: {paths.symbols[0] if stocks == 1 else f'{stocks} stocks'}", results["verdict"], about, sections
    )


def _coverage(row: dict[str, Any]) -> str:
    return " / ".join(figure(found["mean"], ".1%") for found in row["coverage"].values())


def _likelihood_sections(results: dict[str, Any], days: pd.DataFrame) -> list[Section]:
    others = [row["model"] for row in results["likelihood"] if row["model"] not in (MODEL, "random walk", "EWMA")]

    def draw(gain: Any, calibration: Any) -> None:
        for name, colour in zip(others, PALETTE[1:], strict=False):
            gain.plot(
                (days[MODEL] - days[name]).groupby(days["date"]).mean().cumsum(), color=colour, label=f"over {name}"
            )
        gain.axhline(0, color="grey", linewidth=0.6)
        gain.set(title="The generator's summed gain, nats a stock")
        gain.legend()
        for name, colour in ((MODEL, PALETTE[0]), ("GARCH-t", PALETTE[2])):
            calibration.hist(
                days[f"pit {name}"], 20, range=(0, 1), density=True, histtype="step", color=colour, label=name
            )
        calibration.axhline(1, color="grey", linewidth=0.6)
        calibration.set(title="Where outcomes fell in the forecast (flat is right)", ylim=(0, None))
        calibration.legend(loc="lower center", ncols=2)

    rows = [
        [row["model"], figure(row["log_density"], ".4f")]
        + [spell(row[key]) if key in row else "" for key in ("gain", "gain_on_ordinary_days")]
        + [_coverage(row), figure(row["below_1%"]["mean"], ".2%")]
        for row in results["likelihood"]
    ]
    columns = [
        "Model",
        "Log density",
        "Generator's gain [95%]",
        "On ordinary days",
        "Covered by 50 / 80 / 95%",
        "Past the 99% VaR",
    ]
    text = (
        "Nats a day, of every unseen day's log return. Ordinary days leave out unchanged closes and price "
        "limits, where a pile-up flatters any density."
    )
    return [
        Section("One day ahead", text, Table(columns, rows)),
        Section("Gain and calibration", plot=Plot("Gain over time, and calibration", draw, 2)),
    ]


def assessment_report(results: dict[str, Any], tables: dict[str, pd.DataFrame]) -> Report:
    setup = results["setup"]
    facts = pd.DataFrame(results["stylized_facts"])
    copies = results["copies"]
    rows = [
        [
            row["model"],
            row["horizon"],
            figure(row["pinball"], ".4f"),
            figure(row["crps"], ".4f"),
            spell(row["gain"]) if "gain" in row else "",
            _coverage(row),
        ]
        for row in results["paths"]
    ]
    sections = _likelihood_sections(results, tables["likelihood"]) if results["likelihood"] else []
    sections += [
        Section(
            "Paths",
            f"{setup['forecasts']:,} forecasts from random stocks and days, each of {setup['paths']} paths. Losses are "
            "relative to the random walk's, and lower is better. The gain is in pinball loss.",
            Table(["Model", "Days", "Pinball", "CRPS", "Generator's gain [95%]", "Covered by 50 / 80 / 95%"], rows),
        ),
        Section(
            "Tails, clustering and leverage",
            "Of 20-day stretches, in units of the EWMA volatility before each. Clustering is the correlation of sizes, "
            "and leverage that of a return with the next day's size.",
            Table(
                ["", *facts.columns],
                [[name, *(figure(value, ".4f") for value in row)] for name, row in facts.iterrows()],
            ),
        ),
    ]
    if copies:
        text = (
            f"{copies['generated']:.3%} of generated 8-day stretches occur among these stocks' "
            f"{copies['training_stretches']:,} "
            f"training stretches. Of real later stretches, {copies['real']:.3%} do."
        )
        sections.append(Section("Copying", text))
    about = (
        f"{setup['stocks']} series, {setup['days'][0]} to {setup['days'][1]}; the model saw data until "
        f"{setup['trained_until']}. "
        "GARCH models are refitted for each series and year. Intervals resample blocks of dates, and are "
        "widened for the number of baselines."
    )
    return Report("Assessment of the price generator", results["verdict"], about, sections + findings_sections(results))
