"""One training cut-off and the test days after it, with everything that its runs can share."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stockloom.augmenters.base import Augmenter, GaussianNoise
from stockloom.augmenters.edits import FreshEdits
from stockloom.augmenters.rivals import RIVALS, fit_rival
from stockloom.editor.pipeline import FactorEditPipeline
from stockloom.editor.train import editor_settings, fit_editor
from stockloom.factors.normalizer import RobustNormalizer
from stockloom.factors.windows import Samples, WindowStore, group_names, training_rows
from stockloom.forecasters.backbones import Backbone
from stockloom.forecasters.fit import fit_network, score_samples
from stockloom.forecasters.forecaster import Forecaster, sizes_of
from stockloom.forecasters.networks import assemble, build_network
from stockloom.forecasters.train import describe_training
from stockloom.outputs import MANIFEST, SCRATCH, fingerprint
from stockloom.processes import process_rank
from stockloom.resources import load_preset
from stockloom.studies.arms import ARMS, Arm
from stockloom.studies.design import Design
from stockloom.training import get_accelerator, seeded


@dataclass
class Fold:
    design: Design
    until: np.datetime64
    test_rows: np.ndarray
    folder: Path
    _shared: dict[Any, Any] = field(default_factory=dict)

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    @cached_property
    def target_rows(self) -> np.ndarray:
        design = self.design
        return training_rows(design.panel, design.data_settings, self.until, design.since, design.universe)

    @cached_property
    def source_rows(self) -> np.ndarray:
        """Every stock over the whole history: what an editor may learn from, so its controls may too."""
        return training_rows(self.design.panel, self.design.data_settings, self.until)

    @cached_property
    def known(self) -> dict[str, list[str]]:
        return group_names(self.design.panel, self.source_rows)

    @cached_property
    def store(self) -> WindowStore:
        panel, editor = self.design.panel, self.design.editor
        normalizer = RobustNormalizer.fit_panel(panel, self.until) if editor is None else editor.normalizer
        alone = {"target", "noise", "shake"} | ({"editor"} if editor is not None else set())
        wide = any(arm.method not in alone or arm.own_editor for arm in self.design.arms)
        rows = self.source_rows if wide else self.target_rows
        window = self.design.data_settings["window"]
        return WindowStore.of_panel(panel, normalizer, window, rows, self.test_rows).to(get_accelerator().device)

    def samples(self, rows: np.ndarray, labelled: bool = True) -> Samples:
        panel = self.design.panel
        return Samples.of_rows(
            self.store, panel.bars, rows, panel.groups, self.known, panel.labels if labelled else None
        )

    @cached_property
    def target(self) -> Samples:
        return self.samples(self.target_rows)

    @cached_property
    def source(self) -> Samples:
        return self.samples(self.source_rows)

    @cached_property
    def test(self) -> Samples:
        return self.samples(self.test_rows, labelled=False)

    def editor(self, arm: Arm) -> FactorEditPipeline:
        if self.design.editor is not None and not arm.own_editor:
            return self.design.editor.to(get_accelerator().device)
        preset, overrides = arm.preset or self.design.editor_preset, {"window": self.store.window}
        placebo, given = arm.method == "placebo", self.design.editor
        if placebo and given is not None and arm.preset is None:  # the placebo is the given editor's twin
            overrides = {name: value for name, value in given.config.facts["settings"].items() if name != "seed"}
        settings = editor_settings(preset, overrides | arm.editor_settings, len(self.design.panel.factor_names))
        name = f"editor-{fingerprint(settings, arm.editor_universe, placebo)[:8]}" if arm.own_editor else "editor"
        return self._once(name, lambda: self._trained_editor(name, settings, arm.editor_universe, placebo))

    def _trained_editor(
        self, name: str, settings: dict[str, Any], universe: str | None, placebo: bool
    ) -> FactorEditPipeline:
        panel, (rank, _) = self.design.panel, process_rank()
        scratch = self.folder / SCRATCH / f"{self.until}-{name}-{rank}"
        saved = self.folder / "models" / f"{self.until}-{name}" if rank == 0 else scratch / "saved"
        if not (saved / MANIFEST).is_file():
            samples = (
                self.samples(training_rows(panel, self.design.data_settings, self.until, None, universe))
                if universe
                else self.source
            )
            samples = samples.with_shuffled_labels(0) if placebo else samples
            editor, _ = fit_editor(panel, samples, self.known["sector"], self.until, settings, 0, scratch, shared=False)
            editor.save_pretrained(saved)
        return FactorEditPipeline.from_pretrained(saved).to(get_accelerator().device)

    def augmenter(self, arm: Arm) -> Augmenter | None:
        if arm.method == "noise":
            return GaussianNoise(load_preset("augmenter", "default", arm.edit)["noise_scale"])
        if arm.method in RIVALS:
            return self._once(arm.name, lambda: fit_rival(arm.method, self.source, overrides=arm.edit))
        if arm.method in ("editor", "placebo"):
            return FreshEdits(self.editor(arm), self.known["sector"], len(self.target_rows), **arm.edit)
        return None

    def subsample(self, arm: Arm) -> Samples:
        """`edit_once` of the target's samples, with their windows edited if the arm edits."""
        real = self.target.subset(
            np.linspace(0, len(self.target) - 1, min(arm.edit_once, len(self.target))).astype(int)
        )
        if (augmenter := self.augmenter(arm)) is None:
            return real
        with seeded(0), torch.no_grad(), get_accelerator().autocast():
            batches = [augmenter(batch) for batch in real.batches(8192, get_accelerator().device)]
        windows, labels = (
            torch.cat([part[index].half() for part in batches]).to(real.starts.device) for index in (0, 1)
        )
        store = copy.copy(self.store)
        store.values = windows.flatten(0, 1)
        return replace(
            real,
            store=store,
            labels=labels.float(),
            starts=torch.arange(len(real), device=real.starts.device) * store.window,
        )

    def _new_network(self, backbone: str, settings: dict[str, Any], seed: int) -> Backbone:
        with seeded(seed):
            if self.design.backbones[backbone] is None:
                return build_network(settings, sizes_of(self.store.normalizer, self.store.window, self.known))
            return assemble(lambda: self.design.build_own(backbone), settings)

    def _on_source(self, backbone: str, settings: dict[str, Any], seed: int) -> Backbone:
        def fit() -> Backbone:
            network = self._new_network(backbone, settings, seed)
            fit_network(network, settings, self.source, seed, shared=False)
            return network

        return copy.deepcopy(self._once(fingerprint(settings, seed), fit))

    def train(self, backbone: str, arm: Arm, seed: int, scratch: Path) -> Forecaster:
        """One rule sets every budget. Training on all stocks counts their samples, so it never gets the smaller one."""
        settings, samples, augmenter = self.design.recipe(backbone, arm), self.target, None
        if arm.method in ("source", "finetune"):
            network = self._on_source(backbone, settings, seed)
        else:
            network = self._new_network(backbone, settings, seed)
        if arm.edit_once:
            samples = self._once((arm.name, "once"), lambda: self.subsample(arm))
        else:
            augmenter = self.augmenter(arm)
        stage, behind = settings, 0
        if arm.method == "finetune":
            stage = (
                settings
                | {name: settings[name] / 10 for name in ("learning_rate", "epochs")}
                | {"windows": settings["windows"] // 10 + 1}
            )
        elif arm.method == "pseudo":
            guesses = score_samples(
                self._on_source(backbone, self.design.recipe(backbone, ARMS["source"]), seed), samples
            )
            samples = samples.with_labels((guesses - guesses.mean()) / (4 * guesses.std() + 1e-9))
            behind = len(self.source)
        if arm.method != "source":
            fit_network(network, stage, samples, seed, augmenter, len(self.target), scratch, False, behind)
        seen = self.source if arm.method == "source" else samples
        last_day = max(self.until, np.datetime64(self.design.editor.last_day)) if self.design.editor else self.until
        facts = describe_training(
            self.design.panel, network, seen, last_day, self.design.universe, settings, seed=seed, arm=arm.title
        )
        return Forecaster(network, self.store.normalizer, settings, self.known, facts)
