"""The editor as an augmenter."""

from dataclasses import replace
from typing import Any

import torch

from stockloom.augmenters.base import with_leading
from stockloom.editor.denoising import nearest_step_count, noise_levels
from stockloom.editor.pipeline import FactorEditOutput, FactorEditPipeline
from stockloom.errors import InputError, require_choice, require_range
from stockloom.factors.panel import Panel
from stockloom.factors.scope import Scope
from stockloom.factors.windows import Batch, group_codes

LOSS_GUIDED_LEVELS = 3
SCARCE_RATIO = 10
EDIT_TYPES: dict[str, Any] = {
    "share": int | float,
    "loss_guided": bool,
    "from_noise": bool,
    "edit_step": int,
    "guidance_scale": int | float,
    "steering_scale": int | float,
    "num_inference_steps": int,
}


def check_edit(edit: dict[str, Any]) -> None:
    for key, value in edit.items():
        require_choice("edit setting", key, EDIT_TYPES)
        if value is not None and not isinstance(value, EDIT_TYPES[key]):
            raise InputError(f"The edit setting {key} cannot be {value!r}.")


class FreshEdits:
    """Edits `share` of every batch anew. `sector_names` are the names behind the batches' sector codes.

    Where the editor has seen over `SCARCE_RATIO` times the `target_samples`, its default steering grows, up to double.
    With `loss_guided` (DiffsFormer, §3.4), the third of a batch with the lowest training loss is edited from the
    editor's highest step, and the others from two thirds and one third of it. With `from_noise`, windows are drawn
    from pure noise. Other keywords are those of `FactorEditPipeline.plan`.
    """

    def __init__(
        self,
        editor: FactorEditPipeline,
        sector_names: list[str],
        target_samples: int | None = None,
        share: float = 1.0,
        loss_guided: bool = False,
        from_noise: bool = False,
        **plan: Any,
    ) -> None:
        check_edit(plan | {"share": share, "loss_guided": loss_guided, "from_noise": from_noise})
        require_range("share", share, 0.01, 1)
        self.editor, self.share, self.loss_guided, self.from_noise = editor, share, loss_guided, from_noise
        self.plan = editor.plan(**plan)
        if target_samples and plan.get("steering_scale") is None:
            scarcity = min(max(editor.config.facts["samples"] / target_samples / SCARCE_RATIO, 1), 2)
            self.plan = replace(self.plan, steering_scale=scarcity * self.plan.steering_scale)
        self.capturable = self.plan.num_inference_steps is None and not from_noise
        self.samples_behind = editor.config.facts["samples"] if self.plan.steering_scale else 0
        self.sectors = torch.from_numpy(group_codes([None, *sector_names], editor.sector_names)).to(editor.device)
        highest = editor.transformer.config.trained_steps
        levels = [max(highest * level // LOSS_GUIDED_LEVELS, 1) for level in range(LOSS_GUIDED_LEVELS, 0, -1)]
        self.steps = levels if loss_guided else [self.plan.edit_step]
        self.sigmas = noise_levels(editor.scheduler)[[step - 1 for step in self.steps]].to(editor.device)

    def _by_level(self, levels: torch.Tensor, *inputs: torch.Tensor) -> FactorEditOutput:
        windows, labels = inputs[0].to(torch.float32, copy=True), inputs[1].clone()
        for level, step in enumerate(self.steps):
            plan = replace(
                self.plan,
                edit_step=step,
                num_inference_steps=nearest_step_count(step, self.plan.num_inference_steps or 1),
            )
            chosen = levels == level
            own = self.editor.edit(inputs[0][chosen], inputs[1][chosen], inputs[2][chosen], plan)
            windows[chosen], labels[chosen] = own.windows.float(), own.labels
        return FactorEditOutput(windows=windows, labels=labels)

    def __call__(self, batch: Batch, losses: torch.Tensor | None = None) -> Batch:
        count = max(round(self.share * len(batch.windows)), 1)
        windows, labels, sectors = batch.windows[:count], batch.labels[:count], self.sectors[batch.groups[:count, 0]]
        if self.from_noise:
            made = self.editor.generate(
                count,
                labels,
                sectors - 1,
                guidance_scale=self.plan.guidance_scale,
                num_inference_steps=self.plan.num_inference_steps or 20,
            )
        elif self.loss_guided and losses is not None:
            levels = losses[:count].argsort().argsort() * LOSS_GUIDED_LEVELS // count
            if self.capturable:
                made = self.editor.edit(windows, labels, sectors, self.plan, self.sigmas[levels])
            else:
                made = self._by_level(levels, windows, labels, sectors)
        else:
            made = self.editor.edit(windows, labels, sectors, self.plan, self.sigmas[:1])
        return with_leading(batch, made.windows, made.labels)


def require_fit(editor: FactorEditPipeline, panel: Panel, window: int, transfer: bool) -> None:
    """Refuse an editor that was not made for this panel. `transfer` admits one of another market or label."""
    editor.normalizer.require_factors(panel.factor_names, "editor")
    scope = Scope.of("editor", editor.config.facts)
    scope.require_offsets(panel)
    if not transfer:
        scope.require_market(panel.bars)
        scope.require_label(panel)
    if editor.window != window:
        raise InputError(
            f"The editor takes windows of {editor.window} days, not {window}. Pass --set window={editor.window}."
        )
