"""`stockloom compare`."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from stockloom.augmenters.base import AugmentFunction
from stockloom.dates import Day, as_period
from stockloom.editor.pipeline import FactorEditPipeline, load_editor
from stockloom.errors import InputError
from stockloom.factors.panel import Panel, load_panel
from stockloom.outputs import OutputFolder, PathLike, fingerprint
from stockloom.prices.findings import Findings
from stockloom.prices.options import ReadOptions
from stockloom.prices.side_tables import read_index_weights
from stockloom.prices.sources import Source
from stockloom.reports.comparison import comparison_report
from stockloom.reports.page import Report, save_results
from stockloom.settings import Overrides
from stockloom.studies.arms import DEFAULT_ARMS, Arm, choose_arms
from stockloom.studies.comparison import Comparison
from stockloom.studies.design import Backbones, Design, name_backbones
from stockloom.studies.judging import Judge
from stockloom.trading.strategy import Strategy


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
    augmenters: Sequence[str | Arm | AugmentFunction] = DEFAULT_ARMS,
    seeds: int = 3,
    since: Day | None = None,
    editor: PathLike | FactorEditPipeline | None = None,
    editor_preset: str = "default",
    refit_every: int | None = None,
    settings: Overrides | None = None,
    control_settings: Overrides | None = None,
    index: str | None = None,
    index_weights: Source = None,
    market: str | None = None,
    jumps: Source = None,
    transfer: bool = False,
    heading: str = "Comparison",
    overwrite: bool = False,
    **strategy: Any,
) -> ComparisonResult:
    """Train each backbone on the target alone and in each other arm, and judge them on the `test` period.

    Args:
        test: the first and the last day to judge on. Everything trains on the days before.
        out: a folder for the report, every run's scores and the models. A run that was cut short resumes in it.
        universe: the target, which every run is made for and tested on; by default all stocks.
        backbones: names, or your own models as in `train_forecaster`. A dict gives yours their names.
        augmenters: the arms beside the control: names, `Arm`s, or your own functions as in `train_forecaster`.
        seeds: the runs of each backbone in each arm. With one, no arm is called better.
        since: the first day of the target's training data. The editor and its controls still see all of the past.
        editor: a trained editor. Without one, an editor is trained on the days before the test.
        editor_preset: the preset of that editor.
        refit_every: walk forward, training everything again after this many test days.
        settings: changes to the backbones' recipes, such as `{"max_windows": 200_000, "gru.layers": 3}`.
        control_settings: changes for the control alone.
        index: which index of the panel's benchmark the paper's measure is over.
        index_weights: as in `backtest`.
        market: whose rules the portfolios trade under, if not the panel's.
        jumps: settles undecided jumps for the portfolios, as in `ReadOptions`. Labels stay as the panel has them.
        transfer: admit an editor of another market or label.
        heading: the title of the report.
        strategy: fields of `Strategy`, such as `top`, `drop`, `tracking_error` and `slippage`.

    Returns:
        The result, with its `verdict`, its `table`, each run's `daily` figures and its `report`.
    """
    panel = load_panel(panel)
    trading = Strategy.of({"horizon": panel.label.horizon} | strategy, "compare", index_weights is not None)
    if index_weights is not None and index is not None:
        raise InputError("With `--index-weights`, those weights are the benchmark. Leave out `--index`.")
    weights = None if index_weights is None else read_index_weights(index_weights)
    design = Design(
        panel=panel,
        test=as_period(test),
        universe=universe,
        since=since,
        backbones=name_backbones(backbones),
        arms=choose_arms(augmenters, control_settings),
        seeds=seeds,
        refit_every=refit_every,
        editor=None if editor is None else load_editor(editor),
        editor_preset=editor_preset,
        settings=settings,
        transfer=transfer,
    )
    judge = Judge(panel, design.rows, trading, universe, index, ReadOptions(market=market, jumps=jumps), weights)
    run = fingerprint(design.identity(), trading, index, market, None if weights is None else weights.to_csv())
    with tempfile.TemporaryDirectory() as temporary:
        is_kept = bool(out)
        out = out or Path(temporary, "comparison")
        folder = OutputFolder(out, overwrite, run, kind="comparison", inputs=[panel, editor, jumps, index_weights])
        if not folder.finished:
            with folder.writing_together() as partial:
                if outcome := Comparison(design, judge, partial).run():
                    results, daily = outcome
                    result = ComparisonResult(results | {"heading": heading}, daily)
                    save = result.report.save if is_kept else save_results  # drawing the report takes seconds
                    save(partial, "comparison", result.results, {"table": result.table, "daily": daily})
        results = json.loads((folder.out / "results.json").read_text("utf-8"))
        result = ComparisonResult(results, pd.read_parquet(folder.out / "daily.parquet"))
    # Jumps are no part of a run's identity, so that a refused run can be settled without training again.
    if result.findings.jumps != judge.market.findings.jumps:
        raise InputError(f"{out} holds this comparison with its jumps settled otherwise. Pass `--overwrite`.")
    return result
