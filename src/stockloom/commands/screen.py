"""`stockloom screen`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stockloom.dates import Day, as_day
from stockloom.errors import InputError, listing
from stockloom.factors.panel import Panel, load_panel
from stockloom.outputs import OutputFolder, PathLike
from stockloom.reports.screening import screening_report
from stockloom.studies.screening import FEWEST_STOCKS, Screening

TOO_GOOD = 0.3  # in RankIC, for daily stock returns
LOW_COVERAGE = 0.5


@dataclass
class ScreenResult:
    """`table` has a row for each factor, the strongest first, and `correlations` their mean rank correlations."""

    results: dict[str, Any]
    table: pd.DataFrame
    correlations: pd.DataFrame

    @property
    def verdict(self) -> str:
        return " ".join(self.results["verdict"])

    def __repr__(self) -> str:
        return f"{self.table[['factor', 'rank_ic', 'adds', 'turnover', 'like']].head(10).round(3)}\n{self.verdict}"


def _beyond_noise(table: pd.DataFrame, name: str) -> pd.DataFrame:
    return table[(table[f"{name}_low"] > 0) | (table[f"{name}_high"] < 0)]


def _verdict(table: pd.DataFrame) -> list[str]:
    if table["rank_ic"].isna().all():
        return ["No factor differs between the stocks of a day, so none ranks them."]
    if np.isinf(table["rank_ic_low"]).all():
        return ["No verdict: there are too few days for an interval."]
    useful = _beyond_noise(table, "rank_ic")
    if useful.empty:
        sentences = [f"None of the {len(table):,} factors ranks the label beyond noise, given how many were tried."]
    else:
        adding = _beyond_noise(table, "adds").sort_values("adds", key=abs, ascending=False)
        sentences = [
            f"{len(useful):,} of {len(table):,} factors rank the label beyond noise, given how many were tried. The "
            f"strongest is {useful['factor'].iloc[0]}, with a RankIC of {useful['rank_ic'].iloc[0]:+.3f}.",
            f"Without near-duplicates there are {table['like'].nunique():,}. "
            + (
                f"These add to all the others: {listing(adding['factor'])}."
                if len(adding)
                else "None adds to all the others."
            ),
        ]
    if len(suspects := useful["factor"][useful["rank_ic"].abs() > TOO_GOOD]):
        sentences.append(
            f"A RankIC above {TOO_GOOD} is rarely real. Check that these use no later day: {listing(suspects)}."
        )
    if len(sparse := table["factor"][table["coverage"] < LOW_COVERAGE]):
        sentences.append(f"Missing on most rows: {listing(sparse)}.")
    return [*sentences, "A factor that is chosen here needs later days to be tested on."]


def screen(
    panel: PathLike | Panel,
    out: PathLike | None = None,
    *,
    universe: str | None = None,
    since: Day | None = None,
    until: Day | None = None,
    overwrite: bool = False,
    show: bool = False,
) -> ScreenResult:
    """Judge each factor of a panel against its label, on the stocks of `universe`.

    Args:
        out: a folder for the report, which `show` also prints.
        since: the first day to look at.
        until: the last day to look at, labels included.

    Returns:
        The result, with its `verdict`, a `table` with a row for each factor, and the factors' `correlations`.
    """
    panel = load_panel(panel)
    folder = None if out is None else OutputFolder(out, overwrite, kind="screen", inputs=[panel])
    bars = panel.bars
    is_known = panel.label.known_by(bars, panel.last_day(until)) & ~np.isnan(panel.labels)
    is_used = is_known & panel.members(universe) & (bars.date >= as_day(since or bars.calendar[0]))
    is_used &= np.bincount(bars.slot, is_used)[bars.slot] >= FEWEST_STOCKS
    if not len(rows := np.flatnonzero(is_used)):
        raise InputError(
            f"No day of this period has {FEWEST_STOCKS} stocks with a known label, so nothing can be ranked."
        )
    screening = Screening(panel, rows, is_known)
    table = screening.table()
    setup = {
        "universe": (universe or "all").lower(),
        "label": str(panel.label),
        "days": screening.days,
        "first_day": str(bars.date[rows].min()),
        "last_day": str(bars.date[rows].max()),
    }
    results = {
        "verdict": _verdict(table),
        "setup": setup,
        "factors": table.to_dict("records"),
        "findings": panel.findings.to_json(),
    }
    result = ScreenResult(
        results, table, pd.DataFrame(screening.correlations(), panel.factor_names, panel.factor_names)
    )
    report = screening_report(results, table)
    if folder is not None:
        with folder.writing() as partial:
            report.save(partial, "screen", results, {"factors": table, "correlations": result.correlations})
    if show:
        report.show()
    return result
