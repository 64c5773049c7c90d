"""The report of `stockloom screen`."""

from typing import Any

import numpy as np
import pandas as pd

from stockloom.reports.diagnostics import PALETTE
from stockloom.reports.findings import findings_sections
from stockloom.reports.page import Plot, Report, Section, Table, figure
from stockloom.studies.screening import DELAYS, NEAR_DUPLICATE

CHARTED = 30


def _interval(row: dict[str, Any], name: str) -> str:
    bounds = ", ".join(figure(row[f"{name}_{side}"], "+.3f") for side in ("low", "high"))
    return "" if np.isnan(row[name]) else f"{row[name]:+.3f} [{bounds}]"


def screening_report(results: dict[str, Any], table: pd.DataFrame) -> Report:
    leaders = table[table["factor"] == table["like"]]

    def draw(axes: Any) -> None:
        shown = leaders.head(CHARTED)
        places = np.arange(len(shown))
        for offset, name, label, colour in (
            (-0.15, "rank_ic", "RankIC", PALETTE[2]),
            (0.15, "adds", "what it adds", PALETTE[1]),
        ):
            margins = (shown[f"{name}_high"] - shown[name]).replace(np.inf, np.nan)
            axes.errorbar(places + offset, shown[name], margins, fmt="o", markersize=3, color=colour, label=label)
        axes.axhline(0, color="grey", linewidth=0.6)
        axes.set_xticks(places, [name[:18] for name in shown["factor"]], rotation=60, ha="right")
        axes.set(title="The strongest factors that are no duplicates, with their intervals")
        axes.legend()

    rows = [
        [
            row["factor"],
            "" if row["like"] == row["factor"] else row["like"],
            figure(row["coverage"], ".0%"),
            _interval(row, "rank_ic"),
            *(figure(row[f"rank_ic_after_{delay}"], "+.3f") for delay in DELAYS),
            figure(row["turnover"], ".2f"),
            _interval(row, "adds"),
        ]
        for row in table.to_dict("records")
    ]
    columns = [
        "Factor",
        "Duplicate of",
        "Coverage",
        "RankIC [95%]",
        *(f"{delay} days later" for delay in DELAYS),
        "Turnover",
        "Adds [95%]",
    ]
    text = (
        "RankIC is the mean, over days, of a factor's rank correlation with the label; the next columns use the label "
        "of so many days later. Turnover is 1 less the correlation of its ranks from one day to the next. What it adds "
        "is the RankIC of the part that the other factors do not explain. Factors whose ranks correlate above "
        f"{NEAR_DUPLICATE} are duplicates of the strongest among them."
    )
    setup = results["setup"]
    about = (
        f"Universe {setup['universe']}, {setup['days']:,} days from {setup['first_day']} to {setup['last_day']}. "
        f"Label: {setup['label']}. Intervals resample blocks of days, and are widened for all {len(table):,} factors."
    )
    sections = [Section("Factors", text, Table(columns, rows, labels=2), Plot("The strongest factors", draw, height=4))]
    return Report("Factor screen", results["verdict"], about, sections + findings_sections(results))
