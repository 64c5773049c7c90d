"""Training the editor: the prior, the transformer, the one-pass student, then the steering."""

from pathlib import Path
from typing import Any

import numpy as np
from diffusers import DDIMScheduler
from torch import nn

from stockloom.dates import Day
from stockloom.editor.objectives import Denoising, Distillation, Scoring, Transport
from stockloom.editor.pipeline import FactorEditPipeline
from stockloom.editor.prior import GaussianPrior
from stockloom.editor.steering import LabelSteering
from stockloom.editor.student import OnePassEditor
from stockloom.editor.transformer import FactorDiT
from stockloom.errors import InputError, require_range
from stockloom.factors.normalizer import RobustNormalizer
from stockloom.factors.panel import Panel, load_panel
from stockloom.factors.scope import panel_facts
from stockloom.factors.windows import Samples, WindowStore, group_names, training_rows
from stockloom.layers import day_mlp
from stockloom.outputs import SCRATCH, OutputFolder, PathLike, fingerprint
from stockloom.processes import process_rank
from stockloom.resources import load_preset
from stockloom.training import Objective, Schedule, decay_for, get_accelerator, seeded, train, write_loss_log

DIFFUSION_STEPS = 1000
MAX_WINDOW_VALUES = 10_000
PRIOR_WINDOWS = 100_000
HELD_OUT_EVERY = 20
_ARCHITECTURE = "window width layers heads feed_forward trained_steps on_prior norm_first batch_norm sector_condition"
_DEFAULTS = ("edit_step", "guidance_scale", "steering_scale", "num_inference_steps")


def editor_settings(preset: str, overrides: dict[str, Any] | None, factors: int) -> dict[str, Any]:
    settings = load_preset("editor", preset, overrides)
    require_range("window", settings["window"], 1)
    require_range("window × factors", settings["window"] * factors, 1, MAX_WINDOW_VALUES)
    require_range("trained_steps", settings["trained_steps"], 1, DIFFUSION_STEPS)
    require_range("edit_step", settings["edit_step"], 1, settings["trained_steps"])
    if settings["width"] % settings["heads"]:
        raise InputError(f"width={settings['width']} must be a multiple of heads={settings['heads']}.")
    if settings["generate_labels"]:
        settings["label_condition"] = False
    if not settings["label_condition"]:
        settings["steering_scale"] = 0.0
    if settings["steering_scale"] and not settings["distil_windows"]:
        raise InputError("Steering is learned on the student's edits: raise distil_windows, or set steering_scale=0.")
    return settings


def new_editor(
    samples: Samples, sector_names: list[str], settings: dict[str, Any], facts: dict[str, Any]
) -> FactorEditPipeline:
    """An editor with its prior fitted and its transformer untrained."""
    device, factors = get_accelerator().device, samples.store.values.shape[1] + settings["generate_labels"]
    architecture = {name: settings[name] for name in [*_ARCHITECTURE.split(), "label_condition"]}
    editor = FactorEditPipeline(
        FactorDiT(factors, sector_names=sector_names, **architecture),
        DDIMScheduler(DIFFUSION_STEPS, 1e-4, 0.02, "linear", clip_sample=False),
        samples.store.normalizer,
        GaussianPrior(1, 1),
        defaults={name: settings[name] for name in _DEFAULTS},
        facts=facts,
    )
    batches = samples.batches(4096, device, PRIOR_WINDOWS)
    extended = (batch._replace(windows=editor.with_label_factor(batch.windows, batch.labels)) for batch in batches)
    editor.register_modules(prior=GaussianPrior.fit(extended, settings["components"]))
    return editor.to(device)


def fit_editor(
    panel: Panel,
    samples: Samples,
    sector_names: list[str],
    until: np.datetime64,
    settings: dict[str, Any],
    seed: int,
    scratch: Path | None = None,
    shared: bool = True,
) -> tuple[FactorEditPipeline, list[dict[str, Any]]]:
    """A trained editor and its loss log. Each stage resumes from its own checkpoint in `scratch`."""
    stocks = np.unique(panel.bars.stock[samples.rows], return_inverse=True)[1]
    facts = {
        "last_day": str(until),
        **panel_facts(panel),
        "data": f"{len(samples):,} windows of {stocks.max() + 1:,} stocks (market: {panel.market})",
        "samples": len(samples),
        "settings": settings | {"seed": seed},
    }
    log: list[dict[str, Any]] = []

    def run(stage: str, objective: Objective, steps: int, learning_rate: float, weight_decay: float) -> None:
        schedule = Schedule(steps, learning_rate, weight_decay, seed)
        entries = train(objective, schedule, f"Editor: {stage}", scratch and scratch / f"{stage}.safetensors", shared)
        log.extend({"stage": stage, **entry} for entry in entries)

    def steps_for(windows: int, batch_size: int) -> int:
        return -(-min(windows, round(settings["epochs"] * len(samples))) // batch_size)

    held_out, size = stocks % HELD_OUT_EVERY == 1, settings["batch_size"]
    with seeded(seed, 1):
        editor = new_editor(samples, sector_names, settings, facts)
        denoising = Denoising(editor, samples.subset(~held_out), size, settings["condition_dropout"])
        run("transformer", denoising, steps_for(settings["windows"], size), settings["learning_rate"], 0.01)
        losses = denoising.evaluate(samples.subset(held_out))
    facts["results"] = {
        "Denoising loss on held-out stocks": round(losses["editor"], 4),
        "The same for the Gaussian prior alone": round(losses["prior"], 4),
    }
    editor.register_to_config(facts=facts)
    components, accelerator = min(settings["student_components"], len(editor.prior.variances)), get_accelerator()
    if settings["distil_windows"]:
        with seeded(seed, 2):
            student = OnePassEditor(components, settings["student_width"], len(sector_names))
            with accelerator.autocast():
                distillation = Distillation(editor, student, samples, settings["distil_windows"], 512)
        run("student", distillation, 12 * len(distillation.examples[0]) // 512 + 1, 2e-3, 0.1)
        editor.register_modules(student=student)
    if settings["steering_scale"]:
        with seeded(seed, 3):
            scorer = nn.Sequential(day_mlp(len(panel.factor_names), settings["window"], 128), nn.Linear(128, 1))
            steering = LabelSteering(components, settings["steering_width"])
        decay = decay_for(settings["scorer_decay"], len(samples))
        run("scorer", Scoring(scorer, samples, 1024), steps_for(settings["scorer_windows"], 1024), 1e-3, decay)
        steps = max(steps_for(settings["steering_windows"], 1024), min(300, settings["steering_windows"] // 1024))
        run("steering", Transport(editor, steering, scorer, samples, 1024), steps, 2e-3, 0.01)
        editor.register_modules(steering=steering)
    return editor, log


def train_editor(
    panel: PathLike | Panel,
    out: PathLike,
    *,
    until: Day | None = None,
    preset: str = "default",
    universe: str | None = None,
    seed: int = 0,
    settings: dict[str, Any] | None = None,
    overwrite: bool = False,
) -> FactorEditPipeline:
    """Train an editor on the panel's stocks up to `until` and save it to `out`. `settings` change the preset's."""
    panel = load_panel(panel)
    chosen, last_day = editor_settings(preset, settings, len(panel.factor_names)), panel.last_day(until)
    rows = training_rows(panel, chosen, last_day, universe=universe)
    run = fingerprint(panel.identity(), last_day, universe, chosen, seed, process_rank()[1])
    folder = OutputFolder(out, overwrite, run, kind="editor", inputs=[panel])
    if not folder.finished:
        with folder.writing() as partial:
            store = WindowStore.of_panel(panel, RobustNormalizer.fit_panel(panel, last_day), chosen["window"], rows)
            known = group_names(panel, rows)
            samples = Samples.of_rows(
                store.to(get_accelerator().device), panel.bars, rows, panel.groups, known, panel.labels
            )
            editor, log = fit_editor(panel, samples, known["sector"], last_day, chosen, seed, partial / SCRATCH)
            if process_rank()[0] == 0:
                editor.save_pretrained(partial)
                write_loss_log(partial, log)
    return FactorEditPipeline.from_pretrained(out)
