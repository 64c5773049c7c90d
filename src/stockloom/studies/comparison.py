"""Train every backbone in every arm over seeds, and judge them on days that none has seen."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stockloom.augmenters.edits import require_fit
from stockloom.dates import Day, as_day, require_unseen
from stockloom.editor.train import editor_settings
from stockloom.errors import InputError, require_choice, require_range
from stockloom.factors.windows import sample_rows
from stockloom.forecasters.fit import score_samples
from stockloom.forecasters.forecaster import score_table
from stockloom.forecasters.networks import BACKBONES
from stockloom.forecasters.train import editor_digest
from stockloom.outputs import SCRATCH, fingerprint, write_json, write_table
from stockloom.prices.findings import Jump
from stockloom.prices.jump_choices import UndecidedJumps
from stockloom.prices.options import ReadOptions
from stockloom.processes import process_rank, wait_for_everyone
from stockloom.progress import log, progress
from stockloom.studies.arms import ARMS, NEEDS_GRADIENTS, NEEDS_OTHER_STOCKS, TARGET, Arm
from stockloom.studies.design import Design, OwnBackbone
from stockloom.studies.diagnostics import diagnose, loss_by_date
from stockloom.studies.fold import Fold
from stockloom.studies.judging import Judge, paired_gain, tabulate
from stockloom.studies.verdict import comparison_verdict
from stockloom.trading.backtest import Strategy

Backbones = Sequence[str | OwnBackbone] | Mapping[str, OwnBackbone | None]
CLASSICAL = ("ridge", "lightgbm", "ensemble")


def name_backbones(backbones: Backbones) -> dict[str, OwnBackbone | None]:
    if isinstance(backbones, Mapping):
        named = dict(backbones)
    else:
        entries = backbones.split(",") if isinstance(backbones, str) else backbones
        named = {
            entry if isinstance(entry, str) else getattr(entry, "__name__", type(entry).__name__): None
            if isinstance(entry, str)
            else entry
            for entry in entries
        }
        if len(named) < len(entries):
            raise InputError("Two backbones have the same name. Give each once, or give a dict of names and modules.")
    require_range("The number of backbones", len(named), 1)
    for name, own in named.items():
        if own is None:
            require_choice("backbone", name, BACKBONES)
        elif not re.fullmatch(r"\w+", name):
            raise InputError(f"A backbone's name becomes a file name, so {name!r} will not do. Use a dict to name it.")
    return named


def choose_arms(augmenters: Sequence[str | Arm], whole_panel: bool) -> list[Arm]:
    arms = {TARGET: ARMS[TARGET]}
    for entry in augmenters.split(",") if isinstance(augmenters, str) else augmenters:
        if isinstance(entry, str):
            require_choice("augmenter", entry, ARMS)
        arm = ARMS[entry] if isinstance(entry, str) else entry
        if whole_panel and arm.method in NEEDS_OTHER_STOCKS:
            log.info(
                "The universe is the whole panel, so '%s' is the same as 'target only' and is left out.", arm.title
            )
        else:
            arms[arm.name] = arm
    return list(arms.values())


@dataclass
class Comparison:
    """A checked request. Making one raises every error that can be known before training."""

    design: Design
    test: tuple[Day, Day]
    seeds: int
    refit_every: int | None
    strategy: Strategy
    index: str | None
    options: ReadOptions
    transfer: bool

    def __post_init__(self) -> None:
        design, panel, (start, end) = self.design, self.design.panel, map(as_day, self.test)
        require_range("seeds", self.seeds, 1, 100)
        require_range("refit_every", 1 if self.refit_every is None else self.refit_every, 1)
        window = design.data_settings["window"]
        self.rows = np.flatnonzero(sample_rows(panel.bars, window, start, end) & panel.members(design.universe))
        if np.isnan(panel.labels[self.rows]).all():
            first, last = panel.bars.calendar[[0, -1]]
            raise InputError(
                f"The test period {start} to {end} is empty: it has no labelled day in a panel of {first} to {last}."
            )
        self.days = np.unique(panel.bars.date[self.rows])
        if design.editor is not None:
            require_fit(design.editor, panel, window, self.transfer)
            require_unseen(self.days[0], design.editor.last_day, "The editor")
        editor_settings(design.editor_preset, None, 1)
        self.cells = [
            (backbone, arm)
            for backbone, arm in product(design.backbones, design.arms)
            if not (arm.method in NEEDS_GRADIENTS and backbone in CLASSICAL)
        ]
        for backbone, arm in self.cells:
            design.recipe(backbone, arm)
        self.training_samples = len(self.fold(0, Path()).target_rows)
        self.judge = Judge(panel, self.rows, self.strategy, design.universe, self.index, self.options)

    @property
    def fold_starts(self) -> np.ndarray:
        return self.days[:: self.refit_every or len(self.days)]

    def fold(self, number: int, folder: Path) -> Fold:
        dates, starts = self.design.panel.bars.date[self.rows], self.fold_starts
        rows = self.rows[np.searchsorted(starts, dates, "right") - 1 == number]
        return Fold(self.design, self.design.panel.last_day(starts[number] - 1), rows, folder)

    def identity(self) -> str:
        design = self.design
        own = [design.describe_own(name) for name, module in design.backbones.items() if module is not None]
        recipes = [(design.recipe(backbone, arm), arm) for backbone, arm in self.cells]
        editor = editor_digest(design.editor), editor_settings(design.editor_preset, None, 1)
        request = (
            self.days[0],
            self.days[-1],
            self.seeds,
            self.refit_every,
            self.strategy,
            self.index,
            self.options.market,
        )
        return fingerprint(design.panel.identity(), design.universe, design.since, own, recipes, editor, request)

    def _train_fold(self, number: int, folder: Path, advance: Any) -> None:
        fold, (rank, processes) = self.fold(number, folder), process_rank()
        last = number == len(self.fold_starts) - 1
        for (backbone, arm), seed in list(product(self.cells, range(self.seeds)))[rank::processes]:
            name = f"{fold.until}-{backbone}-{arm.name}-{seed}"
            done = folder / SCRATCH / f"{name}.parquet"
            if not done.is_file():
                forecaster = fold.train(backbone, arm, seed, folder / SCRATCH / name)
                if last and self.design.backbones[backbone] is None:
                    forecaster.save_pretrained(folder / "models" / name)
                if last and seed == 0 and backbone == self.cells[0][0]:
                    losses = loss_by_date(forecaster.network, fold.target, self.design.panel.bars.calendar)
                    write_json(folder / SCRATCH / f"loss-{arm.name}.json", losses)
                write_table(
                    pd.DataFrame({"row": fold.test_rows, "score": score_samples(forecaster.network, fold.test)}), done
                )
                log.info("Trained %s, %s, seed %d, until %s.", backbone, arm.title, seed, fold.until)
            advance(processes)
        if last and rank == 0 and not (folder / SCRATCH / "diagnostics.json").is_file():
            write_json(folder / SCRATCH / "diagnostics.json", diagnose(fold))

    def run(self, folder: Path) -> tuple[dict[str, Any], pd.DataFrame] | None:
        """Train what `folder` does not yet hold. The first process returns the results and the daily figures."""
        with progress("Comparing", len(self.cells) * self.seeds * len(self.fold_starts)) as advance:
            for number in range(len(self.fold_starts)):
                self._train_fold(number, folder, advance)
        wait_for_everyone()
        if process_rank()[0]:
            return None
        panel, tables = self.design.panel, []
        held_jumps: list[Jump] = []
        cutoffs = [panel.last_day(start - 1) for start in self.fold_starts]
        for (backbone, arm), seed in product(self.cells, range(self.seeds)):
            name = f"{backbone}-{arm.name}-{seed}"
            pieces = pd.concat(pd.read_parquet(folder / SCRATCH / f"{until}-{name}.parquet") for until in cutoffs)
            scores = pieces.sort_values("row")["score"].to_numpy()
            write_table(
                score_table(panel.bars, self.rows, scores), folder / "scores" / f"{name}.parquet", overwrite=True
            )
            try:
                tables.append(self.judge.daily(scores).assign(backbone=backbone, arm=arm.name, seed=seed))
            except UndecidedJumps as refusal:  # every run's are asked about at once
                held_jumps += refusal.undecided
        if held_jumps:
            what = "The training is done and kept, but the profit of the stocks held"
            raise UndecidedJumps(sorted(set(held_jumps), key=str), what)
        daily = pd.concat(tables, ignore_index=True)
        return self._results(daily, folder / SCRATCH, cutoffs), daily

    def _results(self, daily: pd.DataFrame, scratch: Path, cutoffs: list[np.datetime64]) -> dict[str, Any]:
        design, market = self.design, self.judge.market
        rows, titles = tabulate(daily, market.days_a_year), {arm.name: arm.title for arm in design.arms}
        over_source = None
        if {"editor", "source"} <= set(titles):
            over_source = paired_gain(daily, list(design.backbones), "editor", "source", "rank_ic")
        diagnostics = json.loads((scratch / "diagnostics.json").read_text("utf-8"))
        paths = {name: scratch / f"loss-{name}.json" for name in titles}
        diagnostics["loss_by_date"] = {
            name: json.loads(path.read_text()) for name, path in paths.items() if path.is_file()
        }
        return {
            "verdict": comparison_verdict(rows, titles, over_source),
            "setup": {
                "universe": (design.universe or "all").lower(),
                "label": str(design.panel.label),
                "test": [str(self.days[0]), str(self.days[-1])],
                "trained_since": None if design.since is None else str(as_day(design.since)),
                "trained_until": list(map(str, cutoffs)),
                "training_samples": self.training_samples,
                "seeds": self.seeds,
                "trading": market.describe(),
                "index": market.index_name,
                "days_a_year": market.days_a_year,
                "data_fingerprint": design.panel.facts["digest"],
            },
            "arms": titles,
            "rows": rows,
            "editor_over_source": over_source,
            "diagnostics": diagnostics,
            "findings": market.findings.to_json(),
        }
