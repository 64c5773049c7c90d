"""The ways in which an arm of a comparison can train a backbone. Each gives a lesson to learn from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch

from stockloom.augmenters.base import Augmenter, GaussianNoise, OwnAugmenter
from stockloom.augmenters.edits import NO_LOSSES, EditSettings, FreshEdits
from stockloom.augmenters.rivals import CosciGAN, QuantGAN, Rival, RivalSettings, TimeVAE, fit_rival
from stockloom.dates import require_unseen
from stockloom.editor.pipeline import FactorEditPipeline
from stockloom.editor.settings import editor_settings
from stockloom.errors import InputError
from stockloom.factors.panel import Panel, load_panel
from stockloom.factors.training_data import DataSettings
from stockloom.factors.windows import Samples
from stockloom.forecasters.fit import Lesson
from stockloom.forecasters.forecaster import Forecaster
from stockloom.forecasters.recipes import Member, Recipe
from stockloom.forecasters.scoring import score_samples
from stockloom.hardware import current_hardware, seeded
from stockloom.outputs import fingerprint
from stockloom.settings import NonNegative, Overrides, Settings
from stockloom.studies.fold import EditorRequest, Fold
from stockloom.training.loop import Workspace

FINE_TUNING_SHARE = 10  # it takes a tenth of the windows, at a tenth of the rate


@dataclass(frozen=True)
class Context:
    """What a method is told of the whole comparison before any work starts."""

    panel: Panel
    data: DataSettings
    editor: FactorEditPipeline | None
    editor_preset: str
    first_cutoff: np.datetime64
    transfer: bool


class Method:
    """Trains on the target alone. A subclass overrides `augmenter`, or else `lesson` or `fit`.

    Attributes:
        options: of `settings_class`, from the method's table in `hub_configs/augmenter.toml` and the arm's `edit`.
        edit_once: if not 0, so many windows are augmented one time and shared by every backbone and seed.
        needs_source: whether it reads stocks or years outside the target.
        needs_other_stocks: whether it is the control again when the target is the whole panel.
        needs_gradients: whether only a single network can be trained so.
        takes_edit_once: whether its lesson is the target's windows, perhaps augmented.
    """

    title: ClassVar[str]
    settings_class: ClassVar[type[Settings]] = Settings
    needs_source = False
    needs_other_stocks = False
    needs_gradients = False
    takes_edit_once = True
    uses_given_editor = False
    uses_editor_preset = False

    def __init__(self, options: Any, edit_once: int = 0) -> None:
        self.options = options
        self.edit_once = edit_once

    def prepare(self, context: Context) -> object:
        """Raise whatever can be known now, and return what a run must agree on to resume another."""
        return self.options, self.edit_once

    def samples_behind(self, fold: Fold) -> int:
        """How many samples outside the target it may pass on the knowledge of, which then set its weight decay."""
        return 0

    def augmenter(self, fold: Fold) -> Augmenter | None:
        return None

    def lesson(self, fold: Fold, recipe: Recipe, seed: int) -> Lesson:
        target = fold.data.target
        if not self.edit_once:
            return Lesson(target, self.augmenter(fold))
        return Lesson(fold.once((self, "once"), lambda: self._augmented_once(fold)), budget_samples=len(target))

    def fit(self, fold: Fold, recipe: Recipe, seed: int, workspace: Workspace) -> Forecaster:
        return fold.fit(recipe, self.lesson(fold, recipe, seed), seed, workspace)

    def _augmented_once(self, fold: Fold) -> Samples:
        target = fold.data.target
        chosen = np.linspace(0, len(target) - 1, min(self.edit_once, len(target))).astype(int)
        chosen = np.random.default_rng(0).permutation(chosen)  # an augmenter takes its share from a batch's start
        samples = target.subset(chosen)
        if (augmenter := self.augmenter(fold)) is not None:
            samples = _augmented(samples, augmenter)
        # A relative model is scored against the mean of a date's stocks, not of the few that were chosen.
        means, dates = target.date_means
        samples.date_means = means, dates[chosen]
        return samples


def _augmented(real: Samples, augmenter: Augmenter) -> Samples:
    hardware = current_hardware()
    windows = []
    labels = []
    with seeded(0), torch.no_grad(), hardware.autocast():
        for batch in map(augmenter, real.batches(8192, hardware.device)):
            windows.append(batch.windows.half())
            labels.append(batch.labels.half())
    return real.with_windows(torch.cat(windows), torch.cat(labels))


METHODS: dict[str, type[Method]] = {}
Kind = TypeVar("Kind", bound=type[Method])


def method(name: str, title: str) -> Callable[[Kind], Kind]:
    """Make a class available as the arm `name`."""

    def register(kind: Kind) -> Kind:
        kind.title = title
        METHODS[name] = kind
        return kind

    return register


@method("target", "target only")
class TargetOnly(Method):
    pass


class NoiseSettings(Settings):
    noise_scale: NonNegative


@method("noise", "Gaussian noise")
class Noise(Method):
    settings_class = NoiseSettings
    options: NoiseSettings

    def augmenter(self, fold: Fold) -> Augmenter:
        return GaussianNoise(self.options.noise_scale)


class OwnFunction(Method):
    """A user's own augmenter."""

    options: OwnAugmenter

    def prepare(self, context: Context) -> object:
        return self.options.signature(context.data.window_days, len(context.panel.factor_names)), self.edit_once

    def augmenter(self, fold: Fold) -> Augmenter:
        return self.options


@dataclass(frozen=True)
class OwnEditor:
    """The arguments of `train_editor`, for an arm that trains an editor of its own."""

    preset: str | None = None
    settings: Overrides = field(default_factory=dict)
    universe: str | None = None


class EditorOrigin(Enum):
    """Where an arm's editor comes from."""

    GIVEN = auto()  # the user's trained editor
    TWIN = auto()  # trained here, with the settings of the given one
    USUAL_PRESET = auto()  # trained here, from the comparison's preset
    OWN_PRESET = auto()  # trained here, from the arm's preset


@method("editor", "editor")
class Edits(Method):
    """Edits by the comparison's editor, or by `own_editor`. `request` is None where nothing is left to train."""

    settings_class = EditSettings
    options: EditSettings
    is_placebo: ClassVar[bool] = False

    def __init__(self, options: EditSettings, edit_once: int, own_editor: OwnEditor) -> None:
        super().__init__(options, edit_once)
        if options.loss_guided and edit_once:
            raise InputError(NO_LOSSES)
        self.own_editor = own_editor
        self.is_shared_editor = own_editor == OwnEditor() and not self.is_placebo
        self.request: EditorRequest | None = None

    def _origin(self, context: Context) -> EditorOrigin:
        if self.own_editor.preset is not None:
            return EditorOrigin.OWN_PRESET
        if context.editor is not None and self.is_shared_editor:
            return EditorOrigin.GIVEN
        if context.editor is not None and self.is_placebo:
            return EditorOrigin.TWIN
        return EditorOrigin.USUAL_PRESET

    def _request(self, context: Context, twin_of: FactorEditPipeline | None = None) -> EditorRequest:
        own = self.own_editor
        context.panel.members(own.universe)
        inherited = {} if twin_of is None else twin_of.settings.flat()
        factor_names = context.panel.factor_names if twin_of is None else twin_of.factor_names
        values = {**inherited, **context.data.flat(), **own.settings}
        settings = editor_settings(own.preset or context.editor_preset, values, len(factor_names))
        self.options.require_possible(settings)
        return EditorRequest(settings, factor_names, own.universe, self.is_placebo)

    def prepare(self, context: Context) -> object:
        origin = self._origin(context)
        self.uses_given_editor = origin in (EditorOrigin.GIVEN, EditorOrigin.TWIN)
        self.uses_editor_preset = origin is EditorOrigin.USUAL_PRESET
        self.needs_source = origin is not EditorOrigin.GIVEN
        if context.editor is None or not self.uses_given_editor:
            self.request = self._request(context)
        elif origin is EditorOrigin.TWIN:
            self.request = self._request(context, twin_of=context.editor)
        else:
            self.options.plan(context.editor)
        return super().prepare(context), self.request

    def samples_behind(self, fold: Fold) -> int:
        """Only steering passes labels on, and windows that are edited once no longer count as an augmenter's."""
        return 0 if self.edit_once else self.augmenter(fold).samples_behind

    def augmenter(self, fold: Fold) -> FreshEdits:
        return fold.once(self, lambda: self._edits(fold))

    def _edits(self, fold: Fold) -> FreshEdits:
        """A placebo would earn no steering, and so control for nothing: it gets its steering on trust."""
        name = "editor" if self.is_shared_editor else f"editor-{fingerprint(self.request)[:8]}"
        data = fold.data
        editor = fold.editor(self.request, name)
        sectors = data.known_groups["sector"]
        return FreshEdits.for_target(editor, data.panel, data.target, sectors, self.options, on_trust=self.is_placebo)


@method("placebo", "placebo editor")
class Placebo(Edits):
    """Edits by the twin of the comparison's editor, which learned from shuffled labels."""

    is_placebo = True


class _FromSource(Method):
    """It starts from a forecaster of every stock over the whole past."""

    needs_source = True
    takes_edit_once = False

    def samples_behind(self, fold: Fold) -> int:
        return len(fold.data.source_rows)


@method("source", "all stocks, no edits")
class AllStocks(_FromSource):
    """Its budget counts the samples of all stocks, so it never gets the smaller one."""

    needs_other_stocks = True

    def fit(self, fold: Fold, recipe: Recipe, seed: int, workspace: Workspace) -> Forecaster:
        return fold.fitted_on_source(recipe, seed, workspace)


def _for_fine_tuning(member: Member) -> Member:
    values = member.settings.flat()
    smaller = {name: values[name] / FINE_TUNING_SHARE for name in ("learning_rate", "epochs")}
    return member.changed(smaller | {"max_windows": values["max_windows"] // FINE_TUNING_SHARE + 1})


@method("finetune", "all stocks, then fine-tuned")
class FineTuning(AllStocks):
    needs_gradients = True

    def fit(self, fold: Fold, recipe: Recipe, seed: int, workspace: Workspace) -> Forecaster:
        start = fold.fitted_on_source(recipe, seed).network
        lesson = Lesson(fold.data.target, samples_behind=self.samples_behind(fold), start=start)
        return fold.fit(recipe.with_each(_for_fine_tuning), lesson, seed, workspace)


class PseudoSettings(Settings):
    """`teacher_panel` has the same bars as the comparison's, with factors that only the teacher takes."""

    teacher: str | None = None
    teacher_panel: str | None = None


@method("pseudo", "pseudo-labels")
class PseudoLabels(_FromSource):
    """The labels are the scores of a saved `teacher`, or else of the same backbone trained on all stocks."""

    settings_class = PseudoSettings
    options: PseudoSettings
    teacher: Forecaster | None = None

    def prepare(self, context: Context) -> object:
        if self.options.teacher is None:
            if self.options.teacher_panel is not None:
                raise InputError("teacher_panel is for a teacher, but none was given.")
            return super().prepare(context)
        self.teacher = Forecaster.from_pretrained(self.options.teacher)
        self.teacher_panel = load_panel(self.options.teacher_panel or context.panel)
        if not self.teacher_panel.bars.keys().equals(context.panel.bars.keys()):
            raise InputError("The teacher's panel must have the same stocks and days as the comparison's.")
        self.teacher.require_panel(self.teacher_panel, context.transfer)
        require_unseen(context.first_cutoff + 1, self.teacher.last_day, "The teacher")
        self.needs_source = False
        return self.teacher.digest(), self.teacher_panel.identity()

    def lesson(self, fold: Fold, recipe: Recipe, seed: int) -> Lesson:
        target = fold.data.target
        if (teacher := self.teacher) is None:
            guesses = score_samples(fold.fitted_on_source(recipe, seed).network, target)
        else:
            guesses = fold.once(self, lambda: teacher.teach(self.teacher_panel, target.rows))
        labels = (guesses - guesses.mean()) / (4 * guesses.std() + 1e-9)
        return Lesson(target.with_labels(labels), samples_behind=self.samples_behind(fold))


@method("shake", "Shake-Shake")
class Shake(Method):
    needs_gradients = True

    def fit(self, fold: Fold, recipe: Recipe, seed: int, workspace: Workspace) -> Forecaster:
        return super().fit(
            fold, recipe.with_each(lambda member: member.changed({"shake_shake": True})), seed, workspace
        )


class _Generative(Method):
    """A share of each batch comes from a generative model of all stocks' windows."""

    settings_class = RivalSettings
    options: RivalSettings
    needs_source = True
    rival: type[Rival]

    def augmenter(self, fold: Fold) -> Augmenter:
        return fold.once(self, lambda: fit_rival(self.rival, fold.data.source, self.options))


@method("timevae", "TimeVAE")
class WithTimeVAE(_Generative):
    rival = TimeVAE


@method("quantgan", "QuantGAN")
class WithQuantGAN(_Generative):
    rival = QuantGAN


@method("coscigan", "COSCI-GAN")
class WithCosciGAN(_Generative):
    rival = CosciGAN
