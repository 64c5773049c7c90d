"""The editor as an augmenter."""

from dataclasses import replace
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator

from stockloom.augmenters.base import Augmenter, with_leading
from stockloom.augmenters.earned_steering import TeachersWorth, teachers_worth
from stockloom.editor.denoising import nearest_step_count, noise_levels
from stockloom.editor.pipeline import Edit, FactorEditOutput, FactorEditPipeline
from stockloom.editor.settings import DIFFUSION_STEPS, EditorSettings
from stockloom.errors import InputError
from stockloom.factors.panel import Panel
from stockloom.factors.windows import Batch, Samples, group_codes
from stockloom.settings import Count, NonNegative, Overrides, Settings, with_full_names

LOSS_GUIDED_LEVELS = 3
SCARCE_RATIO = 10
MOST_EXTRA_STEERING = 2
STEPS_FROM_NOISE = 20
NO_LOSSES = (
    "loss_guided goes by a forecaster's running training loss, so it works only while stockloom trains one. "
    "Leave it out, or set edit_step."
)


class EditSettings(Settings):
    """What a user passes as `edit=`. The last four are as in `FactorEditPipeline`, and None is the editor's own.

    Attributes:
        share: of each batch that is edited.
        loss_guided: edit the third of a batch with the lowest training loss from the editor's highest step, and the
            others from two thirds and one third of it (DiffsFormer, §3.4).
        from_noise: draw the windows from pure noise.
    """

    share: Annotated[float, Field(ge=0.01, le=1)] = 1.0
    loss_guided: bool = False
    from_noise: bool = False
    edit_step: Count | None = None
    guidance_scale: NonNegative | None = None
    steering_scale: NonNegative | None = None
    num_inference_steps: Count | None = None

    @model_validator(mode="after")
    def _one_noise_level(self) -> Self:
        if sum([self.loss_guided, self.from_noise, self.edit_step is not None]) > 1:
            raise ValueError("loss_guided, from_noise and edit_step each set the noise level. Give one of them.")
        return self

    def require_possible(self, editor: EditorSettings) -> None:
        """Refuse, before that editor is trained, an edit that it could not make."""
        level = DIFFUSION_STEPS if self.from_noise else self.edit_step or editor.edit.edit_step
        if level > (highest := editor.architecture.trained_steps):
            raise InputError(f"This edit starts from step {level}, but its editor has trained_steps={highest}.")
        if self.steering_scale and not editor.edit.steering_scale:
            raise InputError("This edit has a steering_scale, but its editor would be trained without steering.")
        if self.num_inference_steps and not self.loss_guided and level % self.num_inference_steps:
            raise InputError(
                f"num_inference_steps={self.num_inference_steps} does not divide the edit's step, {level}."
            )

    def plan(self, editor: FactorEditPipeline) -> Edit:
        """Raises if this editor cannot edit so."""
        self.require_possible(editor.settings)
        edit_step = self.edit_step
        steps = self.num_inference_steps
        if self.from_noise:
            edit_step = DIFFUSION_STEPS
            steps = steps or STEPS_FROM_NOISE
        return editor.plan(edit_step, self.guidance_scale, self.steering_scale, steps)


USUAL_EDIT = EditSettings()


class FreshEdits(Augmenter):
    """Edits every batch anew.

    Args:
        sector_names: the names behind the batches' sector codes.
        factor_names: those of the batches, if they have more than the editor. The others pass through unedited.
    """

    def __init__(
        self,
        editor: FactorEditPipeline,
        sector_names: list[str],
        settings: EditSettings = USUAL_EDIT,
        factor_names: list[str] | None = None,
    ) -> None:
        self.editor = editor
        self.settings = settings
        self.plan = settings.plan(editor)
        self.worth: TeachersWorth | None = None
        self.loss_guided = settings.loss_guided
        self.capturable = self.plan.num_inference_steps is None
        self.sectors = torch.from_numpy(group_codes([None, *sector_names], editor.sector_names)).to(editor.device)
        self.columns = None
        if factor_names is not None and factor_names != editor.factor_names:
            self.columns = torch.tensor(
                [factor_names.index(name) for name in editor.factor_names], device=editor.device
            )
        self.steps = self._guided_steps() if settings.loss_guided else [self.plan.edit_step]
        self.sigmas = noise_levels(editor.scheduler)[[step - 1 for step in self.steps]].to(editor.device)

    @classmethod
    def for_target(
        cls,
        editor: FactorEditPipeline,
        panel: Panel,
        target: Samples,
        sector_names: list[str],
        settings: EditSettings,
        on_trust: bool = False,
    ) -> "FreshEdits":
        """Edits of `target`, with the steering that the editor earns there, unless `settings` give one.

        The editor's own steering is the most that it can earn, and what it gets `on_trust` or with no held-out days.
        That grows where the editor has seen over `SCARCE_RATIO` times the target's samples.
        """
        edits = cls(editor, sector_names, settings, target.store.normalizer.factor_names)
        scale = edits.plan.steering_scale
        if scale and settings.steering_scale is None:
            edits.worth = None if on_trust else teachers_worth(editor, panel, target, edits.columns)
            if edits.worth is not None:
                scale = edits.worth.steering(most=scale)
            scarcity = editor.provenance.samples / len(target) / SCARCE_RATIO
            scale *= min(max(scarcity, 1), MOST_EXTRA_STEERING)
            edits.plan = replace(edits.plan, steering_scale=round(scale, 2))
        if scale:  # steering by s makes the label's signal 1 + s times as strong
            edits.samples_behind = min(editor.provenance.samples, round(len(target) * (1 + scale) ** 2))
        return edits

    def describe_steering(self) -> str:
        """One sentence, for a card or a report."""
        scale = self.plan.steering_scale
        if self.settings.steering_scale is not None or self.editor.steering is None:
            return f"Steering is {scale:g}, as it was set."
        if self.worth is None:
            return f"Steering is {scale:g}, which was not checked on held-out days."
        if not scale:
            return f"Steering is off: the teacher added nothing on {self.worth.days:,} held-out training days."
        return f"Steering is {scale:g}, from what the teacher added on {self.worth.days:,} held-out training days."

    def _guided_steps(self) -> list[int]:
        highest = self.editor.transformer.config.trained_steps
        return [max(highest * level // LOSS_GUIDED_LEVELS, 1) for level in range(LOSS_GUIDED_LEVELS, 0, -1)]

    def _edit_by_loss(
        self, windows: torch.Tensor, labels: torch.Tensor, sectors: torch.Tensor, losses: torch.Tensor
    ) -> FactorEditOutput:
        levels = losses.argsort().argsort() * LOSS_GUIDED_LEVELS // len(losses)
        if self.plan.num_inference_steps is None:  # the student takes a level for each window
            return self.editor.edit(windows, labels, sectors, self.plan, self.sigmas[levels])
        made = FactorEditOutput(windows=windows.to(torch.float32, copy=True), labels=labels.clone())
        for level, step in enumerate(self.steps):
            count = nearest_step_count(step, self.plan.num_inference_steps)
            plan = replace(self.plan, edit_step=step, num_inference_steps=count)
            chosen = levels == level
            if chosen.any():
                edited = self.editor.edit(windows[chosen], labels[chosen], sectors[chosen], plan)
                made.windows[chosen] = edited.windows.float()
                made.labels[chosen] = edited.labels
        return made

    def __call__(self, batch: Batch, losses: torch.Tensor | None = None) -> Batch:
        count = max(round(self.settings.share * len(batch.windows)), 1)
        real = batch.windows[:count]
        windows = real if self.columns is None else real[..., self.columns]
        labels = batch.labels[:count]
        sectors = self.sectors[batch.groups[:count, 0]]
        if self.settings.from_noise:
            made = self.editor.draw(labels, sectors, self.plan)
        elif not self.loss_guided:
            made = self.editor.edit(windows, labels, sectors, self.plan, self.sigmas)
        elif losses is not None:
            made = self._edit_by_loss(windows, labels, sectors, losses[:count])
        else:
            raise InputError(NO_LOSSES)
        edited = made.windows if self.columns is None else real.index_copy(2, self.columns, made.windows.to(real.dtype))
        return with_leading(batch, edited, made.labels)


def with_editors_window(editor: FactorEditPipeline | None, settings: Overrides | None) -> dict[str, object]:
    """A forecaster's `settings`, with the editor's window as their default."""
    return ({} if editor is None else {"window_days": editor.window}) | with_full_names(settings)


def require_fit(editor: FactorEditPipeline, panel: Panel, window_days: int, transfer: bool) -> None:
    """Refuse an editor that was not made for this panel. `transfer` admits one of another market or label."""
    editor.provenance.require_panel(panel, editor.factor_names, transfer)
    if editor.window != window_days:
        raise InputError(
            f"The editor takes windows of {editor.window} days, not {window_days}. "
            f"Pass `--set window_days={editor.window}`."
        )
