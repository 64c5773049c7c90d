"""`stockloom compare`."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from stockloom.dates import Day, as_period
from stockloom.editor.pipeline import FactorEditPipeline
from stockloom.errors import InputError
from stockloom.factors.panel import Panel, load_panel
from stockloom.forecasters.train import open_editor
from stockloom.outputs import OutputFolder, PathLike
from stockloom.prices.findings import Findings
from stockloom.prices.options import ReadOptions
from stockloom.prices.sources import Source
from stockloom.reports.comparison import comparison_report
from stockloom.reports.page import Report
from stockloom.studies.arms import DEFAULT_ARMS, Arm
from stockloom.studies.comparison import Backbones, Comparison, choose_arms, name_backbones
from stockloom.studies.design import Design
from stockloom.trading.backtest import Strategy


@dataclass
class ComparisonResult:
    """`results` is `results.json`. `daily` has each run's correlations and returns by signal date."""

    results: dict[str, Any]
    daily: pd.DataFrame

    @property
    def verdict(self) -> str:
        return " ".join(self.results["verdict"])

    @property
    def table(self) -> pd.DataFrame:
        """A row for each backbone and arm."""
        rows = [
            {key: value for key, value in row.items() if key not in ("seeds", "years")} for row in self.results["rows"]
        ]
        return pd.json_normalize(rows, sep="_")

    @property
    def findings(self) -> Findings:
        """What was repaired and left out."""
        return Findings.from_json(self.results["findings"])

    @property
    def report(self) -> Report:
        return comparison_report(self.results, self.daily)

    def __repr__(self) -> str:
        return f"{self.table[['backbone', 'arm', 'rank_ic', 'ic', 'excess']]}\n{self.verdict}"


def compare(
    panel: PathLike | Panel,
    test: tuple[Day, Day] | str,
    out: PathLike | None = None,
    *,
    universe: str | None = None,
    backbones: Backbones = ("mlp", "gru"),
    augmenters: Sequence[str | Arm] = DEFAULT_ARMS,
    seeds: int = 3,
    since: Day | None = None,
    editor: PathLike | FactorEditPipeline | None = None,
    editor_preset: str = "default",
    refit_every: int | None = None,
    settings: dict[str, Any] | None = None,
    index: str | None = None,
    market: str | None = None,
    jumps: Source = None,
    transfer: bool = False,
    heading: str = "Comparison",
    overwrite: bool = False,
    **strategy: Any,
) -> ComparisonResult:
    """Train each backbone on the target alone and in each other arm, and judge them on the `test` period.

    Args:
        out: a folder for the report, every run's scores and the models. A run that was cut short resumes in it.
        backbones: names, or your own: an `nn.Module` from (B, days, factors) to (B,), or a function of
            (factors, days) that builds one.
        since: the first day of the target's training data. The editor and its controls still see all of the past.
        editor: a trained editor. Without one, an editor is trained on the days before the test.
        refit_every: walk forward, training everything again after this many test days.
        settings: changes to every backbone's recipe, such as `{"windows": 200_000}`.
        market: whose rules the portfolios trade under, if not the panel's.
        jumps: settles undecided jumps for the portfolios, as in `ReadOptions`. Labels stay as the panel has them.
        transfer: admit an editor of another market or label.
        strategy: fields of `Strategy`, such as `top`, `drop`, `rebalance` and `slippage`.
    """
    panel = load_panel(panel)
    arms = choose_arms(augmenters, bool(panel.members(universe).all()) and since is None)
    pipeline, overrides = open_editor(editor, settings)
    design = Design(panel, universe, since, name_backbones(backbones), arms, pipeline, editor_preset, overrides)
    options = ReadOptions(market=market, jumps=jumps)
    comparison = Comparison(design, as_period(test), seeds, refit_every, Strategy(**strategy), index, options, transfer)
    with tempfile.TemporaryDirectory() as temporary:
        out = out or Path(temporary, "comparison")
        folder = OutputFolder(out, overwrite, comparison.identity(), kind="comparison", inputs=[panel, editor, jumps])
        if not folder.finished:
            with folder.writing() as partial:
                if found := comparison.run(partial):
                    result = ComparisonResult(found[0] | {"heading": heading}, found[1])
                    result.report.save(
                        partial, "comparison", result.results, {"table": result.table, "daily": result.daily}
                    )
        results = json.loads((folder.out / "results.json").read_text("utf-8"))
        result = ComparisonResult(results, pd.read_parquet(folder.out / "daily.parquet"))
    # Jumps are no part of a run's identity, so that a refused run can be settled without training again.
    if result.findings.jumps != comparison.judge.market.findings.jumps:
        raise InputError(f"{out} holds this comparison with its jumps settled otherwise. Pass --overwrite.")
    return result
