"""Training the editor: the prior, the transformer, the one-pass student, then the steering."""

import copy
from dataclasses import dataclass, field, replace

import numpy as np
from diffusers import DDIMScheduler
from torch import nn

from stockloom.editor.objectives import Denoising, Distillation, Scoring, Transport
from stockloom.editor.pipeline import FactorEditPipeline
from stockloom.editor.prior import GaussianPrior
from stockloom.editor.settings import DIFFUSION_STEPS, EditorSettings
from stockloom.editor.steering import LabelSteering
from stockloom.editor.student import OnePassEditor
from stockloom.editor.teaching import (
    FROM_NOTHING,
    Origin,
    Scorer,
    Teacher,
    as_stretches,
    clear_of,
)
from stockloom.editor.transformer import FactorDiT
from stockloom.factors.normalizer import RobustNormalizer
from stockloom.factors.provenance import Provenance, describe_data
from stockloom.factors.training_data import TrainingData
from stockloom.factors.windows import Samples
from stockloom.hardware import current_hardware, seeded
from stockloom.layers import day_mlp
from stockloom.training.checkpoints import Loss
from stockloom.training.loop import Workspace, train
from stockloom.training.objective import Objective, Schedule, decay_for
from stockloom.training.runs import Trained

PRIOR_WINDOWS = 100_000
FEWEST_PRIOR_WINDOWS = 25_000  # also for an editor with a small budget
HELD_OUT_EVERY = 20  # one stock in so many measures the denoising loss
STUDENT_BATCH = 512
STUDENT_EPOCHS = 12
SCORER_WIDTH = 128
SCORER_EPOCHS = 0.5  # of `epochs`: labels are noisy, and more passes would only memorise them
STEERING_BATCH = 1024
MIN_STEERING_STEPS = 300
PASSES = 2  # over stored scores and edits, which cost more to make than to learn from


def new_editor(samples: Samples, sector_names: list[str], settings: EditorSettings) -> FactorEditPipeline:
    """An editor with its prior fitted and its transformer untrained."""
    device = current_hardware().device
    label_factors = 1 if settings.denoising.generate_labels else 0
    transformer = FactorDiT(
        factors=samples.store.factors + label_factors,
        window=settings.data.window_days,
        sector_names=sector_names,
        settings=settings.flat(),
        **settings.architecture.flat(),
    )
    scheduler = DDIMScheduler(
        DIFFUSION_STEPS, beta_start=1e-4, beta_end=0.02, beta_schedule="linear", clip_sample=False
    )
    normalizer = RobustNormalizer.like(samples.store.normalizer)
    editor = FactorEditPipeline(transformer, scheduler, normalizer, GaussianPrior(size=1, components=1))
    prior_windows = int(np.clip(2 * settings.denoising.max_windows, FEWEST_PRIOR_WINDOWS, PRIOR_WINDOWS))
    batches = samples.batches(4096, device, limit=prior_windows)
    extended = (batch._replace(windows=editor.with_label_factor(batch.windows, batch.labels)) for batch in batches)
    editor.register_modules(prior=GaussianPrior.fit(extended, settings.denoising.components))
    return editor.to(device)


def _denoiser_of(parent: FactorEditPipeline, settings: EditorSettings) -> FactorEditPipeline:
    """A copy with no student or steering. It keeps the parent's prior, on which the transformer builds."""
    parts = (parent.transformer, parent.scheduler, parent.normalizer, parent.prior)
    editor = FactorEditPipeline(*copy.deepcopy(parts))
    editor.transformer.register_to_config(settings=settings.flat())  # the later stages train on its default edit
    return editor.to(current_hardware().device)


@dataclass
class _Stages:
    """Each stage adds a part to the editor, and resumes from a checkpoint of its own."""

    data: TrainingData
    samples: Samples
    settings: EditorSettings
    seed: int
    workspace: Workspace
    origin: Origin = FROM_NOTHING
    log: list[Loss] = field(default_factory=list)
    held_out: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    def _train(self, stage: str, objective: Objective, steps: int, learning_rate: float, weight_decay: float) -> None:
        schedule = Schedule(steps, learning_rate, weight_decay, self.seed)
        entries = train(objective, schedule, f"Editor: {stage}", self.workspace.part(stage))
        self.log += [replace(entry, stage=stage) for entry in entries]

    def _steps_for(self, max_windows: int, batch_size: int, share_of_epochs: float = 1.0) -> int:
        windows = min(max_windows, round(share_of_epochs * self.settings.epochs * len(self.samples)))
        return -(-windows // batch_size)

    def _student_components(self, editor: FactorEditPipeline) -> int:
        return min(self.settings.student.student_components, len(editor.prior.variances))

    def teach_transformer(self) -> tuple[FactorEditPipeline, dict[str, float]]:
        """The editor, and its loss on held-out stocks beside the prior's."""
        own = self.settings.denoising
        _, stock_numbers = np.unique(self.data.panel.bars.stock[self.samples.rows], return_inverse=True)
        held_out = stock_numbers % HELD_OUT_EVERY == 1
        with seeded(self.seed, 1):
            if self.origin.parent is None:
                editor = new_editor(self.samples, self.data.known_groups["sector"], self.settings)
            else:
                editor = _denoiser_of(self.origin.parent, self.settings)
            denoising = Denoising(editor, self.samples.subset(~held_out), own.batch_size, own.condition_dropout)
            steps = self._steps_for(own.max_windows, own.batch_size)
            self._train("transformer", denoising, steps, own.learning_rate, weight_decay=0.01)
            losses = denoising.evaluate(self.samples.subset(held_out))
        return editor, {
            "Denoising loss on held-out stocks": round(losses.editor, 4),
            "The same for the Gaussian prior alone": round(losses.prior, 4),
        }

    def add_student(self, editor: FactorEditPipeline) -> None:
        own = self.settings.student
        with seeded(self.seed, 2):
            student = OnePassEditor(self._student_components(editor), own.student_width, len(editor.sector_names))
            with current_hardware().autocast():
                distillation = Distillation(editor, student, self.samples, own.distil_windows, STUDENT_BATCH)
        steps = STUDENT_EPOCHS * len(distillation.examples.target) // STUDENT_BATCH + 1
        self._train("student", distillation, steps, learning_rate=2e-3, weight_decay=0.1)
        editor.register_modules(student=student)

    def _new_scorer(self, editor: FactorEditPipeline) -> Scorer:
        with seeded(self.seed, 3):
            features = day_mlp(len(editor.factor_names), editor.window, SCORER_WIDTH)
            return Scorer(nn.Sequential(features, nn.Linear(SCORER_WIDTH, 1)))

    def _scorer_of_labels(self, editor: FactorEditPipeline) -> Scorer:
        own = self.settings.steering
        taught = self.samples.subset(clear_of(self.held_out, self.samples.days, self.data.panel.label.reach))
        scorer = self._new_scorer(editor)
        if (parent := self.origin.steered_parent) is not None:
            scorer.inherit(parent, taught.every_nth_day(1 + len(taught) // PRIOR_WINDOWS))
        steps = self._steps_for(own.scorer_windows, STEERING_BATCH, SCORER_EPOCHS)
        decay = decay_for(own.scorer_decay, len(taught))
        self._train("scorer", Scoring(scorer, taught, STEERING_BATCH), steps, learning_rate=1e-3, weight_decay=decay)
        return scorer

    def _scorer_of_teacher(self, editor: FactorEditPipeline, teacher: Teacher) -> Scorer:
        """A copy of the teacher that needs only the editor's factors of one stock, so that it can score edits."""
        budget = self.settings.steering.steering_windows
        step = 1 + PASSES * len(self.samples) // budget
        taught = self.samples.every_nth_day(step)  # whole days, since a teacher may compare a day's stocks
        taught = taught.with_labels(teacher.teach(self.data.panel, taught.rows))
        scorer = self._new_scorer(editor)
        steps = self._steps_for(budget, STEERING_BATCH)
        self._train("scorer", Scoring(scorer, taught, STEERING_BATCH), steps, learning_rate=2e-3, weight_decay=0.05)
        return scorer

    def add_steering(self, editor: FactorEditPipeline) -> None:
        own = self.settings.steering
        teacher = self.origin.teacher
        self.held_out = self.origin.days_to_hold_out(self.data.panel, self.samples)
        scorer = self._scorer_of_labels(editor) if teacher is None else self._scorer_of_teacher(editor, teacher)
        least_steps = min(MIN_STEERING_STEPS, own.steering_windows // STEERING_BATCH)
        steps = max(self._steps_for(own.steering_windows, STEERING_BATCH), least_steps)
        edits = steps * STEERING_BATCH // PASSES
        with seeded(self.seed, 4), current_hardware().autocast():
            steering = LabelSteering(self._student_components(editor), own.steering_width)
            transport = Transport(editor, steering, scorer, self.samples, edits, STEERING_BATCH)
        self._train("steering", transport, steps, learning_rate=2e-3, weight_decay=0.01)
        editor.register_modules(steering=steering)


def fit_editor(
    data: TrainingData,
    samples: Samples,
    settings: EditorSettings,
    seed: int,
    workspace: Workspace,
    origin: Origin = FROM_NOTHING,
) -> Trained[FactorEditPipeline]:
    """Train an editor on `samples` of `data`. After a parent, their sector codes must be the parent's."""
    stages = _Stages(data, samples, settings, seed, workspace, origin)
    editor, results = stages.teach_transformer()
    if settings.student.distil_windows:
        stages.add_student(editor)
    if settings.edit.steering_scale:
        stages.add_steering(editor)
    panel = data.panel
    provenance = Provenance.of("editor", panel, samples.rows, origin.last_day(data.until), universe=None)
    record = provenance.model_dump()
    record["held_out"] = as_stretches(stages.held_out, panel.bars.calendar)
    record["inherited_markets"] = origin.markets
    if origin.teacher is not None:
        record["samples"] = max(provenance.samples, origin.teacher.provenance.samples)
    card = {
        "last_day": provenance.last_day,
        "label": provenance.label,
        "data": describe_data(panel, samples.rows),
        "teacher": origin.describe_teacher() if settings.edit.steering_scale else None,
        "parent": origin.parent_name,
        "settings": settings.flat() | {"seed": seed},
        "results": results,
    }
    editor.transformer.register_to_config(provenance=record, card=card)
    return Trained(editor, stages.log)
