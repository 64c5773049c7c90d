"""Train every backbone in every arm over seeds, and judge them on days that none has seen."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stockloom.claims import in_turn
from stockloom.dates import as_day
from stockloom.forecasters.forecaster import Forecaster, score_table
from stockloom.forecasters.recipes import Recipe
from stockloom.forecasters.scoring import score_samples
from stockloom.forecasters.train import write_card_facts
from stockloom.outputs import SCRATCH, write_json, write_table
from stockloom.prices.findings import Jump
from stockloom.prices.jump_choices import UndecidedJumps
from stockloom.processes import is_main_process, process_count, process_index, wait_for_everyone
from stockloom.progress import log, progress
from stockloom.studies.design import Cell, Design
from stockloom.studies.diagnostics import diagnose, loss_by_date
from stockloom.studies.fair_decay import DecayChoice, choose_decay, with_decay_times
from stockloom.studies.fold import Fold
from stockloom.studies.judging import Judge, paired_gain, tabulate
from stockloom.studies.verdict import comparison_verdict
from stockloom.training.loop import Workspace


@dataclass
class Comparison:
    """One run of a design in `folder`. Whatever is finished stays in the folder's scratch, so it can resume."""

    design: Design
    judge: Judge
    folder: Path

    @property
    def _scratch(self) -> Path:
        return self.folder / SCRATCH

    def _kept(self, name: str, make: Callable[[], Any]) -> Any:
        """What `make` gives, as JSON, or what it gave in another process or before the run was cut short."""
        path = self._scratch / f"{name}.json"
        with in_turn(path):
            if not path.is_file():
                write_json(path, make())
        return json.loads(path.read_text("utf-8"))

    def _scores_file(self, until: np.datetime64, cell: Cell, seed: int) -> Path:
        return self._scratch / f"{until}-{cell.run_name(seed)}.parquet"

    def _decay_choice(self, fold: Fold, backbone: str) -> DecayChoice | None:
        """None where no arm's decay is lighter than the control's."""
        cells = [cell for cell in self.design.cells if cell.recipe.backbone == backbone]
        control = cells[0].recipe
        counts = [cell.method.samples_behind(fold) for cell in cells]
        ratio = len(fold.data.target_rows) / max(*counts, len(fold.data.target_rows))
        if ratio == 1 or not any(member.is_network for member in control.members):
            return None
        return self._kept(f"decay-{fold.data.until}-{backbone}", lambda: choose_decay(fold, control, ratio))

    def _fair_recipe(self, fold: Fold, cell: Cell) -> Recipe:
        """If the control chose the lighter decay, no arm gets a heavier one, unless it sets its own."""
        sets_its_own = (
            any(key.endswith("weight_decay") for key in cell.arm.settings) and cell.arm is not self.design.arms[0]
        )
        choice = None if sets_its_own else self._decay_choice(fold, cell.recipe.backbone)
        if choice is None or not choice["chose_lighter"]:
            return cell.recipe
        lighter_already = max(cell.method.samples_behind(fold) / len(fold.data.target_rows), 1)
        ratio = choice["ratio"] * lighter_already
        return cell.recipe if math.isclose(ratio, 1) else with_decay_times(cell.recipe, ratio)

    def _keep_last_folds_model(self, fold: Fold, cell: Cell, seed: int, forecaster: Forecaster) -> None:
        design = self.design
        target = fold.data.target
        if forecaster.estimator is None:
            trained_on = fold.data.source if forecaster.provenance.samples > len(target) else target
            write_card_facts(forecaster, design.panel, trained_on, seed=seed, arm=cell.arm.title)
            forecaster.save_pretrained(self.folder / "models" / f"{fold.data.until}-{cell.run_name(seed)}")
        if seed == 0 and cell.recipe.backbone == design.cells[0].recipe.backbone:
            calendar = design.panel.bars.calendar
            self._kept(f"loss-{cell.arm.name}", lambda: loss_by_date(forecaster.network, target, calendar))

    def _train_fold(self, number: int, advance: Callable[[int], None]) -> None:
        design = self.design
        fold = Fold(design.fold_data(number), design.editor, self.folder)
        until = fold.data.until
        is_last = number == len(design.cutoffs) - 1
        runs = list(product(design.cells, range(design.seeds)))
        for cell, seed in runs[process_index() :: process_count()]:
            scores_file = self._scores_file(until, cell, seed)
            if not scores_file.is_file():
                workspace = Workspace(self._scratch / scores_file.stem)
                forecaster = cell.method.fit(fold, self._fair_recipe(fold, cell), seed, workspace)
                if is_last:
                    self._keep_last_folds_model(fold, cell, seed, forecaster)
                scores = score_samples(forecaster.network, fold.data.test)
                write_table(pd.DataFrame({"row": fold.data.test_rows, "score": scores}), scores_file)
                log.info("Trained %s, %s, seed %d, until %s.", cell.recipe.backbone, cell.arm.title, seed, until)
            advance(process_count())
        if is_main_process():
            self._decays[str(until)] = {backbone: self._decay_choice(fold, backbone) for backbone in design.backbones}
            if is_last:
                self._diagnostics = self._kept("diagnostics", lambda: diagnose(fold, design.methods))

    def _judge_runs(self) -> pd.DataFrame:
        design = self.design
        tables = []
        held_jumps: list[Jump] = []
        for cell, seed in product(design.cells, range(design.seeds)):
            folds = pd.concat(pd.read_parquet(self._scores_file(until, cell, seed)) for until in design.cutoffs)
            scores = folds.sort_values("row")["score"].to_numpy()
            table = score_table(design.panel.bars, design.rows, scores)
            write_table(table, self.folder / "scores" / f"{cell.run_name(seed)}.parquet", overwrite=True)
            try:
                daily = self.judge.daily(scores)
            except UndecidedJumps as refusal:  # every run's are asked about at once
                held_jumps += refusal.undecided
            else:
                tables.append(daily.assign(backbone=cell.recipe.backbone, arm=cell.arm.name, seed=seed))
        if held_jumps:
            what = "The training is done and kept, but the profit of the stocks held"
            raise UndecidedJumps(sorted(set(held_jumps), key=str), what)
        return pd.concat(tables, ignore_index=True)

    def run(self) -> tuple[dict[str, Any], pd.DataFrame] | None:
        """Train what the folder does not yet hold. The first process returns `results.json` and the daily figures."""
        design = self.design
        self._decays: dict[str, dict[str, DecayChoice | None]] = {}
        with progress("Comparing", len(design.cells) * design.seeds * len(design.cutoffs)) as advance:
            for number in range(len(design.cutoffs)):
                self._train_fold(number, advance)
        wait_for_everyone()
        if not is_main_process():
            return None
        daily = self._judge_runs()
        return self._results(daily), daily

    def _results(self, daily: pd.DataFrame) -> dict[str, Any]:
        design = self.design
        market = self.judge.market
        papers_benchmark = self.judge.backtest.setting.benchmark
        rows = tabulate(daily, market.days_a_year)
        titles = {arm.name: arm.title for arm in design.arms}
        over_source = None
        if {"editor", "source"} <= set(titles):
            over_source = paired_gain(daily, list(design.backbones), "editor", "source", "rank_ic")
        loss_files = {name: self._scratch / f"loss-{name}.json" for name in titles}
        losses = {name: json.loads(path.read_text()) for name, path in loss_files.items() if path.is_file()}
        verdict = comparison_verdict(rows, titles, over_source, design.seeds, self.judge.benchmark.name)
        return {
            "verdict": verdict + self.judge.backtest.remarks_on_any_scores(),
            "setup": {
                "universe": (design.universe or "all").lower(),
                "label": str(design.panel.label),
                "test": [str(design.days[0]), str(design.days[-1])],
                "trained_since": None if design.since is None else str(as_day(design.since)),
                "trained_until": list(map(str, design.cutoffs)),
                "training_samples": design.training_samples,
                "seeds": design.seeds,
                "weight_decay": self._decays,
                "trading": self.judge.backtest.describe(),
                "benchmark": self.judge.benchmark.name,
                "index": papers_benchmark.name if papers_benchmark.weights is None else None,
                "days_a_year": market.days_a_year,
                "data_fingerprint": design.panel.facts["digest"],
            },
            "arms": titles,
            "rows": rows,
            "editor_over_source": over_source,
            "diagnostics": self._diagnostics | {"loss_by_date": losses},
            "findings": market.findings.to_json(),
        }
