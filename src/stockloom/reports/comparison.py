"""The report of `stockloom compare`."""

from typing import Any

import numpy as np
import pandas as pd

from stockloom.reports.diagnostics import arm_colours, diagnostic_sections
from stockloom.reports.findings import findings_sections
from stockloom.reports.page import Plot, Report, Section, Table, figure
from stockloom.studies.verdict import spell
from stockloom.trading.benchmark import EQUAL_WEIGHTS


def _cumulative_plot(results: dict[str, Any], daily: pd.DataFrame) -> Plot:
    by_backbone = list(daily.dropna(subset="excess").groupby("backbone", sort=False))
    colours = arm_colours(results)

    def draw(*panels: Any) -> None:
        for axes, (backbone, runs) in zip(panels, by_backbone, strict=True):
            for arm, part in runs.groupby("arm", sort=False):
                curves = 100 * part.pivot(index="trade_date", columns="seed", values="excess").cumsum()
                axes.plot(curves.mean(axis=1), color=colours[arm], label=results["arms"][arm], linewidth=1.3)
                axes.fill_between(
                    curves.index, curves.min(axis=1), curves.max(axis=1), color=colours[arm], alpha=0.12, linewidth=0
                )
            axes.axhline(0, color="grey", linewidth=0.6)
            axes.set(title=backbone, ylabel="summed excess return, %")
        panels[0].legend()

    return Plot("Cumulative excess return of each arm", draw, len(by_backbone), per_row=2)


def _seed_plot(results: dict[str, Any]) -> Plot:
    rows = results["rows"]
    colours = arm_colours(results)

    def draw(*panels: Any) -> None:
        measures = (("rank_ic", "RankIC", 1), ("excess", "Excess return a year, %", 100))
        for axes, (key, title, scale) in zip(panels, measures, strict=True):
            for place, row in enumerate(rows):
                values = scale * np.array(row["seeds"][key], float)
                axes.plot(values, np.full(len(values), place), "o", color=colours[row["arm"]], alpha=0.7)
            axes.set(title=title, ylim=(len(rows) - 0.5, -0.5), yticks=range(len(rows)), yticklabels=[])
            axes.locator_params(axis="x", nbins=5)
            axes.grid(axis="y", alpha=0.25)
        panels[0].set_yticklabels([f"{row['backbone']}, {results['arms'][row['arm']]}" for row in rows])

    return Plot("Each seed's result", draw, 2, height=0.8 + 0.25 * len(rows))


def _decay_sentence(setup: dict[str, Any]) -> str:
    folds = setup["weight_decay"].values()
    choices = [choice["chose_lighter"] for fold in folds for choice in fold.values() if choice is not None]
    if not choices:
        return ""
    return (
        " Arms that draw on all stocks are regularised less, by a lighter weight decay. The control tried it too, on "
        f"the last fifth of its training days, and kept it for {sum(choices)} of {len(choices)} models."
    )


def comparison_report(results: dict[str, Any], daily: pd.DataFrame) -> Report:
    setup = results["setup"]
    rows = results["rows"]

    def table(columns: dict[str, Any]) -> Table:
        cells = [
            [row["backbone"], results["arms"][row["arm"]], *(cell(row) for cell in columns.values())] for row in rows
        ]
        return Table(["Backbone", "Arm", *columns], cells, labels=2)

    def plain(key: str, style: str) -> Any:
        return lambda row: figure(row[key], style)

    def gain(key: str, style: str) -> Any:
        return lambda row: spell(row[key], style) if key in row else ""

    def in_year(year: str) -> Any:
        styles = {"rank_ic": ".3f", "excess": "+.1%", "information_ratio": ".1f", "drawdown": ".0%", "turnover": ".0%"}
        return lambda row: " / ".join(figure(row["years"][year][key], style) for key, style in styles.items())

    def errors(key: str) -> Any:
        return lambda row: f"{figure(row[key], '.3f')} ({figure(row[key] and row[key] ** 0.5, '.3f')})"

    folds = len(setup["trained_until"])
    refits = f", then refitted {folds - 1} times" if folds > 1 else ""
    seeds = f"{setup['seeds']} seeds" if setup["seeds"] > 1 else "one seed"
    benchmark = setup.get("benchmark", EQUAL_WEIGHTS)
    dividends = " Adjusted stock prices include dividends, and a price index does not." if setup["index"] else ""
    about = (
        f"Label {setup['label']}. Trained on {setup['training_samples']:,} windows until {setup['trained_until'][0]}"
        f"{refits}; tested {setup['test'][0]} to {setup['test'][1]}, over {seeds}. "
        f"{setup['trading']}. Excess return is summed, after costs, over {benchmark}, "
        f"at {setup['days_a_year']} days a year.{_decay_sentence(setup)}"
    )
    for arm, sentence in results["diagnostics"].get("steering", {}).items():
        about += f" Arm '{results['arms'][arm]}': {sentence}"
    main = {"RankIC": plain("rank_ic", ".4f"), "Gain [95% interval]": gain("rank_ic_gain", "+.4f")}
    main |= {"Excess a year": plain("excess", "+.1%"), "Its gain [95% interval]": gain("excess_gain", "+.1%")}
    more = {"IC": plain("ic", ".4f"), "ICIR": plain("icir", ".2f"), "Weighted IC": plain("weighted_ic", ".4f")}
    more |= {"Information ratio": plain("information_ratio", ".2f"), "Drawdown": plain("drawdown", ".1%")}
    more |= {"Daily turnover": plain("turnover", ".0%"), "Paper's measure": plain("paper_excess", "+.1%")}
    extremes = {
        f"{side.title()} {count}": errors(f"mse_{side}_{count}") for side in ("top", "tail") for count in (30, 100)
    }
    sections = [
        Section(
            "Results",
            "Gains are over 'target only', paired by day and seed. Intervals resample seeds and 20-day blocks, and are "
            "widened for the number of gains shown.",
            table(main),
        ),
        Section(
            "Cumulative excess return",
            "The line is the mean over seeds, the band their range.",
            plot=_cumulative_plot(results, daily),
        ),
        Section(
            "Each seed",
            "Seeds share their test days, so their spread understates the uncertainty.",
            plot=_seed_plot(results),
        ),
        Section(
            "More measures",
            "ICIR is the mean daily IC over its standard deviation, and weighted IC counts the best scores most. "
            "The DiffsFormer paper's measure is the annual excess before costs over "
            f"{setup['index'] or benchmark}." + dividends + " Turnover counts both purchases and sales.",
            table(more),
        ),
        Section(
            "By year",
            "RankIC / excess a year / information ratio / drawdown / daily turnover.",
            table({year: in_year(year) for year in rows[0]["years"]}),
        ),
        Section(
            "Error on the extremes",
            "MSE (RMSE) of the score against the label's rank, on each day's biggest winners and losers.",
            table(extremes),
        ),
    ]
    title = f"{results.get('heading', 'Comparison')}: universe {setup['universe']}"
    return Report(
        title, results["verdict"], about, sections + diagnostic_sections(results) + findings_sections(results)
    )
