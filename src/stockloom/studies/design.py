"""What a comparison is asked to compare. Making a design raises every error that can be known before training."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from stockloom.augmenters.edits import require_fit, with_editors_window
from stockloom.dates import Day, require_unseen
from stockloom.editor.pipeline import FactorEditPipeline
from stockloom.errors import InputError, require_choice, require_range
from stockloom.factors.panel import Panel
from stockloom.factors.training_data import TrainingData
from stockloom.factors.windows import sample_rows
from stockloom.forecasters.base import Shape
from stockloom.forecasters.own_models import OwnModel
from stockloom.forecasters.recipes import ENSEMBLE, Recipe, load_recipes
from stockloom.forecasters.train import editor_digest
from stockloom.progress import log
from stockloom.resources import load_presets
from stockloom.settings import Overrides
from stockloom.studies.arms import Arm
from stockloom.studies.methods import Context, Edits, Method

Backbones: TypeAlias = Sequence[Any] | Mapping[str, Any]


def name_backbones(backbones: Backbones) -> dict[str, OwnModel | None]:
    """Each backbone by name: None where it is built in."""
    if isinstance(backbones, Mapping):
        pairs = [(name, None if given is None else OwnModel(given)) for name, given in backbones.items()]
    else:
        entries = backbones.split(",") if isinstance(backbones, str) else backbones
        models = [entry if isinstance(entry, str) else OwnModel(entry) for entry in entries]
        pairs = [(model, None) if isinstance(model, str) else (model.name, model) for model in models]
    require_range("The number of backbones", len(pairs), 1)
    if len({name.lower() for name, _ in pairs}) < len(pairs):  # some file systems ignore case
        raise InputError("Two backbones have the same name. Give each once, or give a dict of names and models.")
    for name, own in pairs:
        if own is not None and (name == ENSEMBLE or not re.fullmatch(r"\w+", name)):
            raise InputError(f"A backbone's name becomes a file name, so {name!r} will not do. Use a dict to name it.")
    return dict(pairs)


@dataclass(frozen=True)
class Cell:
    """One backbone in one arm. It is run once for each seed and fold."""

    arm: Arm
    method: Method
    recipe: Recipe

    def run_name(self, seed: int) -> str:
        return f"{self.recipe.backbone}-{self.arm.name}-{seed}"


@dataclass(kw_only=True)
class Design:
    """The fields are the arguments of `compare`. `rows` are the panel's test samples, and `days` their dates."""

    panel: Panel
    test: tuple[np.datetime64, np.datetime64]
    universe: str | None
    since: Day | None
    backbones: dict[str, OwnModel | None]
    arms: list[Arm]
    seeds: int
    refit_every: int | None
    editor: FactorEditPipeline | None
    editor_preset: str
    settings: Overrides | None
    transfer: bool

    def __post_init__(self) -> None:
        require_range("`--seeds`", self.seeds, 1, 100)
        if self.refit_every is not None:
            require_range("`--refit-every`", self.refit_every, 1)
        require_choice("editor preset", self.editor_preset, load_presets("editor"))
        self.recipes = self._recipes_with({})
        self.data_settings = next(iter(self.recipes.values())).data
        self.rows = self._test_rows()
        self.days = np.unique(self.panel.bars.date[self.rows])
        if self.editor is not None:
            require_fit(self.editor, self.panel, self.data_settings.window_days, self.transfer)
            require_unseen(self.days[0], self.editor.last_day, "The editor")
        self.methods = self._methods()
        context = Context(
            self.panel, self.data_settings, self.editor, self.editor_preset, self.cutoffs[0], self.transfer
        )
        self._method_identities = [method.prepare(context) for method in self.methods.values()]
        self._require_editor_is_used()
        self.cells = self._cells()
        self.training_samples = len(self.fold_data(0).target_rows)

    def _recipes_with(self, changes: Overrides) -> dict[str, Recipe]:
        return load_recipes(self.backbones, with_editors_window(self.editor, self.settings), changes)

    def _test_rows(self) -> np.ndarray:
        panel = self.panel
        start, end = self.test
        in_period = sample_rows(panel.bars, self.data_settings.window_days, start, end)
        rows = np.flatnonzero(in_period & panel.members(self.universe))
        if np.isnan(panel.labels[rows]).all():
            first, last = panel.bars.calendar[[0, -1]]
            raise InputError(
                f"The test period {start} to {end} is empty: it has no labelled day in a panel of {first} to {last}."
            )
        return rows

    def _methods(self) -> dict[str, Method]:
        target_is_everything = self.since is None and bool(self.panel.members(self.universe).all())
        methods = {}
        for arm in self.arms:
            method = arm.new_method()
            if target_is_everything and method.needs_other_stocks:
                log.info(
                    "The universe is the whole panel, so '%s' is the same as 'target only' and is left out.", arm.title
                )
            else:
                methods[arm.name] = method
        self.arms = [arm for arm in self.arms if arm.name in methods]
        return methods

    def _require_editor_is_used(self) -> None:
        methods = self.methods.values()
        if self.editor is not None and not any(method.uses_given_editor for method in methods):
            raise InputError(
                "No arm uses the `--editor` that was given. Add editor to `--augmenters`, or leave it out."
            )
        if self.editor_preset != "default" and not any(method.uses_editor_preset for method in methods):
            raise InputError("No arm trains the usual editor, so `--editor-preset` would have no effect. Leave it out.")

    def _cells(self) -> list[Cell]:
        recipes = {arm.name: self._recipes_with(arm.settings) for arm in self.arms}
        cells = []
        for backbone, usual in self.recipes.items():
            is_one_network = backbone != ENSEMBLE and usual.members[0].is_network
            for arm in self.arms:
                method = self.methods[arm.name]
                recipe = recipes[arm.name][backbone]
                if isinstance(method, Edits) and method.options.loss_guided:
                    recipe.require_running_losses()
                if is_one_network or not method.needs_gradients:
                    cells.append(Cell(arm, method, recipe))
        for arm in (arm for arm in self.arms if all(cell.arm is not arm for cell in cells)):
            raise InputError(f"The arm '{arm.title}' needs a single neural network, and no backbone is one.")
        return cells

    @cached_property
    def fold_starts(self) -> np.ndarray:
        return self.days[:: self.refit_every or len(self.days)]

    @cached_property
    def cutoffs(self) -> list[np.datetime64]:
        """The last day that each fold may see."""
        return [self.panel.last_day(start - 1) for start in self.fold_starts]

    def fold_data(self, number: int) -> TrainingData:
        fold_of_row = np.searchsorted(self.fold_starts, self.panel.bars.date[self.rows], "right") - 1
        return TrainingData(
            panel=self.panel,
            settings=self.data_settings,
            until=self.cutoffs[number],
            since=self.since,
            universe=self.universe,
            fixed_normalizer=None if self.editor is None else self.editor.normalizer,
            needs_source=any(method.needs_source for method in self.methods.values()),
            test_rows=self.rows[fold_of_row == number],
        )

    def identity(self) -> list[object]:
        """What a run must agree on to resume another."""
        shape = Shape(len(self.panel.factor_names), self.data_settings.window_days)
        own_models = [own.signature(shape) for own in self.backbones.values() if own is not None]
        cells = [(cell.arm.name, cell.arm.title, type(cell.method).__name__, cell.recipe) for cell in self.cells]
        period = [self.days[0], self.days[-1], self.since, self.refit_every]
        methods = [self._method_identities, editor_digest(self.editor)]
        return [self.panel.identity(), self.universe, period, self.seeds, cells, own_models, methods]
