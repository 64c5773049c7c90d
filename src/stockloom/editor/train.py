"""Training the editor: the prior, the transformer, the one-pass student, then the steering."""

from dataclasses import dataclass, field, replace

import numpy as np
from diffusers import DDIMScheduler
from torch import nn

from stockloom.dates import Day
from stockloom.editor.objectives import Denoising, Distillation, Scoring, Transport
from stockloom.editor.pipeline import FactorEditPipeline
from stockloom.editor.prior import GaussianPrior
from stockloom.editor.settings import DIFFUSION_STEPS, EditorSettings, editor_settings
from stockloom.editor.steering import LabelSteering
from stockloom.editor.student import OnePassEditor
from stockloom.editor.transformer import FactorDiT
from stockloom.factors.normalizer import RobustNormalizer
from stockloom.factors.panel import Panel, load_panel
from stockloom.factors.provenance import Provenance, describe_data
from stockloom.factors.training_data import TrainingData
from stockloom.factors.windows import Samples
from stockloom.hardware import current_hardware, seeded
from stockloom.layers import day_mlp
from stockloom.outputs import OutputFolder, PathLike
from stockloom.settings import Overrides
from stockloom.training.checkpoints import Loss
from stockloom.training.loop import Workspace, train
from stockloom.training.objective import Objective, Schedule, decay_for, require_seed
from stockloom.training.runs import Trained, run_identity, train_and_save

PRIOR_WINDOWS = 100_000
HELD_OUT_EVERY = 20  # one stock in so many measures the denoising loss
STUDENT_BATCH = 512
STUDENT_EPOCHS = 12
SCORER_WIDTH = 128
STEERING_BATCH = 1024
MIN_STEERING_STEPS = 300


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
    batches = samples.batches(4096, device, limit=PRIOR_WINDOWS)
    extended = (batch._replace(windows=editor.with_label_factor(batch.windows, batch.labels)) for batch in batches)
    editor.register_modules(prior=GaussianPrior.fit(extended, settings.denoising.components))
    return editor.to(device)


@dataclass
class _Stages:
    """Each stage adds a part to the editor, and resumes from a checkpoint of its own."""

    data: TrainingData
    samples: Samples
    settings: EditorSettings
    seed: int
    workspace: Workspace
    log: list[Loss] = field(default_factory=list)

    def _train(self, stage: str, objective: Objective, steps: int, learning_rate: float, weight_decay: float) -> None:
        schedule = Schedule(steps, learning_rate, weight_decay, self.seed)
        entries = train(objective, schedule, f"Editor: {stage}", self.workspace.part(stage))
        self.log += [replace(entry, stage=stage) for entry in entries]

    def _steps_for(self, max_windows: int, batch_size: int) -> int:
        windows = min(max_windows, round(self.settings.epochs * len(self.samples)))
        return -(-windows // batch_size)

    def _student_components(self, editor: FactorEditPipeline) -> int:
        return min(self.settings.student.student_components, len(editor.prior.variances))

    def teach_transformer(self) -> tuple[FactorEditPipeline, dict[str, float]]:
        """The editor, and its loss on held-out stocks beside the prior's."""
        own = self.settings.denoising
        _, stock_numbers = np.unique(self.data.panel.bars.stock[self.samples.rows], return_inverse=True)
        held_out = stock_numbers % HELD_OUT_EVERY == 1
        with seeded(self.seed, 1):
            editor = new_editor(self.samples, self.data.known_groups["sector"], self.settings)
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

    def add_steering(self, editor: FactorEditPipeline) -> None:
        own = self.settings.steering
        with seeded(self.seed, 3):
            features = day_mlp(len(editor.factor_names), editor.window, SCORER_WIDTH)
            scorer = nn.Sequential(features, nn.Linear(SCORER_WIDTH, 1))
            steering = LabelSteering(self._student_components(editor), own.steering_width)
        scoring = Scoring(scorer, self.samples, STEERING_BATCH)
        steps = self._steps_for(own.scorer_windows, STEERING_BATCH)
        decay = decay_for(own.scorer_decay, len(self.samples))
        self._train("scorer", scoring, steps, learning_rate=1e-3, weight_decay=decay)

        transport = Transport(editor, steering, scorer, self.samples, STEERING_BATCH)
        least_steps = min(MIN_STEERING_STEPS, own.steering_windows // STEERING_BATCH)
        steps = max(self._steps_for(own.steering_windows, STEERING_BATCH), least_steps)
        self._train("steering", transport, steps, learning_rate=2e-3, weight_decay=0.01)
        editor.register_modules(steering=steering)


def fit_editor(
    data: TrainingData, samples: Samples, settings: EditorSettings, seed: int, workspace: Workspace
) -> Trained[FactorEditPipeline]:
    """Train an editor on `samples` of `data`."""
    stages = _Stages(data, samples, settings, seed, workspace)
    editor, results = stages.teach_transformer()
    if settings.student.distil_windows:
        stages.add_student(editor)
    if settings.edit.steering_scale:
        stages.add_steering(editor)
    provenance = Provenance.of("editor", data.panel, samples.rows, data.until, universe=None)
    card = {
        "last_day": provenance.last_day,
        "label": provenance.label,
        "data": describe_data(data.panel, samples.rows),
        "settings": settings.flat() | {"seed": seed},
        "results": results,
    }
    editor.transformer.register_to_config(provenance=provenance.model_dump(), card=card)
    return Trained(editor, stages.log)


def train_editor(
    panel: PathLike | Panel,
    out: PathLike,
    *,
    until: Day | None = None,
    preset: str = "default",
    universe: str | None = None,
    seed: int = 0,
    settings: Overrides | None = None,
    overwrite: bool = False,
) -> FactorEditPipeline:
    """Train an editor of factor windows. A run that was cut short resumes when it is started again.

    Args:
        panel: from `prepare`, or its folder or Hub id.
        out: the folder to save it in.
        until: the last day that it may see, labels included. By default that is the panel's last.
        preset: a table of `hub_configs/editor.toml`.
        universe: the stocks to learn from; by default all.
        settings: changes to the preset's keys, such as `{"window_days": 20}`.
        overwrite: replace an earlier or unfinished editor in `out`.

    Returns:
        The editor, as loaded from `out`.
    """
    require_seed(seed)
    panel = load_panel(panel)
    chosen = editor_settings(preset, settings, len(panel.factor_names))
    data = TrainingData(panel=panel, settings=chosen.data, until=panel.last_day(until), universe=universe)
    run = run_identity(panel.identity(), data.until, universe, chosen, seed)
    folder = OutputFolder(out, overwrite, run, kind="editor", inputs=[panel])
    return train_and_save(
        folder,
        fit=lambda workspace: fit_editor(data, data.target, chosen, seed, workspace),
        load=FactorEditPipeline.from_pretrained,
    )
