"""Factor windows in, edited windows out."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import DiffusionPipeline, SchedulerMixin
from diffusers.utils import BaseOutput
from diffusers.utils.logging import disable_progress_bar
from diffusers.utils.torch_utils import randn_tensor

from stockloom.editor.denoising import denoise, nearest_step_count, noise_levels, scheduler_until
from stockloom.editor.prior import GaussianPrior
from stockloom.editor.steering import LabelSteering
from stockloom.editor.student import MAX_GUIDANCE, OnePassEditor
from stockloom.editor.transformer import FactorDiT
from stockloom.errors import InputError, require_range
from stockloom.factors.normalizer import RobustNormalizer
from stockloom.factors.windows import group_codes
from stockloom.hub import Pushable, locate, opening, write_model_card
from stockloom.layers import fast_noise
from stockloom.outputs import PathLike, require_same_kind
from stockloom.weights import accept_weights

WEIGHTS_FILE = "diffusion_pytorch_model.safetensors"
WINDOWS_AT_ONCE = {"cpu": 256, "cuda": 8192}


@dataclass
class FactorEditOutput(BaseOutput):
    """`labels` are the ones given, unless the editor generates the label as one more factor."""

    windows: torch.Tensor
    labels: torch.Tensor


@dataclass(frozen=True)
class Edit:
    """How to edit. `num_inference_steps` is None for the one-pass student."""

    edit_step: int
    guidance_scale: float
    steering_scale: float
    num_inference_steps: int | None


class FactorEditPipeline(Pushable, DiffusionPipeline):
    """Noises windows part of the way and denoises them under their label and sector, so that they keep the label."""

    _optional_components = ["student", "steering"]

    def __init__(
        self,
        transformer: FactorDiT,
        scheduler: SchedulerMixin,
        normalizer: RobustNormalizer,
        prior: GaussianPrior,
        student: OnePassEditor | None = None,
        steering: LabelSteering | None = None,
        defaults: dict[str, Any] | None = None,
        facts: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.register_modules(
            transformer=transformer,
            scheduler=scheduler,
            normalizer=normalizer,
            prior=prior,
            student=student,
            steering=steering,
        )
        self.register_to_config(defaults=defaults, facts=facts)

    @classmethod
    def from_pretrained(cls, model: PathLike, **options: Any) -> "FactorEditPipeline":
        """Load a folder, a Hub id or a shipped checkpoint. Takes diffusers' keywords, such as `dtype`."""
        folder, _ = locate(model, "editor", options)
        with opening(folder):
            for name, entry in json.loads((folder / "model_index.json").read_text("utf-8")).items():
                if isinstance(entry, list) and entry[0] and entry[0].split(".")[0] not in ("stockloom", "diffusers"):
                    raise InputError(f"The {name} of {model} asks for code from {entry[0]}, which is never loaded.")
            disable_progress_bar()
            editor = super().from_pretrained(str(folder), **options | {"use_safetensors": True})
            for name, module in editor._networks().items():
                accept_weights(folder, module, None if name in options else folder / name / WEIGHTS_FILE)
        return editor

    def _networks(self) -> dict[str, torch.nn.Module]:
        parts = {name: getattr(self, name) for name in ("transformer", "normalizer", "prior", "student", "steering")}
        return {name: part for name, part in parts.items() if part is not None}

    def save_pretrained(self, save_directory: PathLike, **options: Any) -> None:
        require_same_kind(Path(save_directory), "editor")
        super().save_pretrained(save_directory, **options)
        configs = [path for name in self.components for path in Path(save_directory, name).glob("*config.json")]
        for path in (Path(save_directory, "model_index.json"), *configs):  # diffusers notes where they were loaded from
            if "_name_or_path" in (config := json.loads(path.read_text("utf-8"))):
                del config["_name_or_path"]
                path.write_text(json.dumps(config, indent=2) + "\n", "utf-8")
        weights = [path for name in self._networks() for path in Path(save_directory, name).glob("*.safetensors")]
        write_model_card(Path(save_directory), "editor", self.config.facts, weights)

    @property
    def factor_names(self) -> list[str]:
        return list(self.normalizer.config.factor_names)

    @property
    def sector_names(self) -> list[str]:
        return list(self.transformer.config.sector_names)

    @property
    def last_day(self) -> str:
        return str(self.config.facts["last_day"])

    @property
    def window(self) -> int:
        return int(self.transformer.config.window)

    @property
    def generates_labels(self) -> bool:
        return bool(self.transformer.config.factors > len(self.normalizer.center))

    def plan(
        self,
        edit_step: int | None = None,
        guidance_scale: float | None = None,
        steering_scale: float | None = None,
        num_inference_steps: int | None = None,
    ) -> Edit:
        """Fill in the editor's own defaults, and check the request."""
        given = {"edit_step": edit_step, "guidance_scale": guidance_scale, "steering_scale": steering_scale}
        chosen: dict[str, Any] = {
            name: self.config.defaults[name] if value is None else value for name, value in given.items()
        }
        if not 1 <= chosen["edit_step"] <= (highest := self.transformer.config.trained_steps):
            raise InputError(
                f"edit_step={chosen['edit_step']} is outside 1 to {highest}, the levels this editor was trained on. "
                "For stronger edits, train one with a higher --set trained_steps."
            )
        require_range("guidance_scale", chosen["guidance_scale"], 0)
        if steering_scale and self.steering is None:
            raise InputError("This editor was trained without steering, so steering_scale has no meaning for it.")
        if num_inference_steps is None and (self.student is None or chosen["guidance_scale"] > MAX_GUIDANCE):
            num_inference_steps = nearest_step_count(chosen["edit_step"], self.config.defaults["num_inference_steps"])
        return Edit(**chosen, num_inference_steps=num_inference_steps)

    def with_label_factor(self, windows: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Windows as the transformer takes them."""
        if not self.generates_labels:
            return windows
        return torch.cat([windows, labels.nan_to_num()[:, None, None].expand(-1, self.window, 1).to(windows.dtype)], 2)

    def _output(self, windows: torch.Tensor, labels: torch.Tensor) -> FactorEditOutput:
        if self.generates_labels:
            windows, labels = windows[..., :-1].contiguous(), windows[..., -1].float().mean(1)
        return FactorEditOutput(windows=windows, labels=labels)

    def _steer(self, code: torch.Tensor, labels: torch.Tensor, plan: Edit) -> torch.Tensor:
        return self.steering(code)[1] * self.prior.variances[: code.shape[1]] * (plan.steering_scale * labels[:, None])

    def denoise(self, sample: torch.Tensor, labels: torch.Tensor, sectors: torch.Tensor, plan: Edit) -> torch.Tensor:
        """The teacher's multi-step path, from the noise level of `plan` down to none."""
        size, pieces = WINDOWS_AT_ONCE.get(sample.device.type, 256), []
        for part in (slice(first, first + size) for first in range(0, len(sample), size)):
            scheduler = scheduler_until(self.scheduler, plan.edit_step, plan.num_inference_steps or 1)
            conditions = labels[part], sectors[part], plan.guidance_scale
            pieces.append(denoise(self.transformer, self.prior, scheduler, sample[part], *conditions))
        return torch.cat(pieces)

    def _steered(self, windows: torch.Tensor, labels: torch.Tensor, plan: Edit) -> torch.Tensor:
        if self.steering is None or not plan.steering_scale:
            return windows
        code = self.prior.encode(windows, self.steering.config.components)
        return self.prior.move(windows, self._steer(code, labels.nan_to_num(), plan))

    def edit(
        self,
        windows: torch.Tensor,
        labels: torch.Tensor,
        sectors: torch.Tensor,
        plan: Edit,
        sigma: torch.Tensor | None = None,
        generator: Any = None,
    ) -> FactorEditOutput:
        """Edit normalised tensors on the editor's device, unchecked. The student can take a `sigma` for each window."""

        def noise(like: torch.Tensor) -> torch.Tensor:
            return (
                fast_noise(like) if generator is None else randn_tensor(like.shape, generator, like.device, like.dtype)
            )

        windows = self.with_label_factor(windows, labels)
        if sigma is None:
            sigma = noise_levels(self.scheduler)[[plan.edit_step - 1]].to(windows.device)
        if plan.num_inference_steps is not None:
            windows = windows.float()
            edited = self.denoise((windows + sigma * noise(windows)) / (1 + sigma**2).sqrt(), labels, sectors, plan)
            return self._output(self._steered(edited, labels, plan), labels)
        code, known = self.prior.encode(windows, self.student.config.components), labels.nan_to_num()
        noisy, guidance = code.addcmul(sigma[:, None], noise(code)), code.new_full((1,), plan.guidance_scale)
        edited = self.student(
            self.prior,
            noisy,
            sigma,
            guidance,
            known * self.transformer.config.label_condition,
            sectors * self.transformer.config.sector_condition,
        )
        if self.steering is not None and plan.steering_scale:
            edited = edited + self._steer(edited, known, plan)
        return self._output(self.prior.move(windows, edited - code), labels)

    def _conditions(self, count: int, labels: Any, sectors: Any) -> tuple[torch.Tensor, torch.Tensor]:
        labels = torch.as_tensor(np.nan if labels is None else _as_array(labels)).float()
        sectors = np.asarray("" if sectors is None else sectors.cpu() if torch.is_tensor(sectors) else sectors)
        if sectors.dtype.kind in "iu":  # positions in `sector_names`
            codes = np.where((sectors >= 0) & (sectors < len(self.sector_names)), sectors + 1, 0)
        else:
            codes = group_codes(sectors.ravel().tolist(), self.sector_names)
        for name, size in (("labels", labels.numel()), ("sectors", codes.size)):
            if size not in (1, count):
                raise InputError(f"There are {count} windows but {size} {name}.")
        both = labels.flatten().expand(count), torch.as_tensor(codes).long().flatten().expand(count)
        return both[0].to(self.transformer.device), both[1].to(self.transformer.device)

    @torch.no_grad()
    def __call__(
        self,
        windows: Any,
        labels: Any = None,
        sectors: Sequence[str | None] | Any = None,
        edit_step: int | None = None,
        guidance_scale: float | None = None,
        generator: torch.Generator | list[torch.Generator] | None = None,
        normalized: bool = True,
        num_inference_steps: int | None = None,
        steering_scale: float | None = None,
    ) -> FactorEditOutput:
        """Edit `windows` (B, days, factors), normalised by `self.normalizer`, or raw both ways if not `normalized`.

        Args:
            labels: ranks within each day, 3.46 (rank / n - 0.5). Give other labels to edit towards them.
            sectors: names, or positions in `sector_names`. A missing or unseen one is the null.
            edit_step: the noise level, of 1,000, that the edit starts from.
            num_inference_steps: take the multi-step path with this many scheduler steps, not the one-pass student.
        """
        plan = self.plan(edit_step, guidance_scale, steering_scale, num_inference_steps)
        windows = torch.as_tensor(_as_array(windows)).to(self.transformer.device, torch.float32)
        if windows.shape[1:] != (expected := (self.window, len(self.normalizer.center))) or not len(windows):
            raise InputError(
                f"The windows have shape {tuple(windows.shape)}; this editor takes (batch, {expected[0]}, "
                f"{expected[1]})."
            )
        if normalized and not bool(windows.abs().max() < 100):
            raise InputError(
                "These windows hold NaN or values far beyond z-scores. For raw factors, pass normalized=False."
            )
        conditions = self._conditions(len(windows), labels, sectors)
        output = self.edit(
            windows if normalized else self.normalizer(windows),
            *conditions,
            plan,
            generator=generator or torch.default_generator,
        )
        edited = output.windows.float()
        return FactorEditOutput(windows=edited if normalized else self.normalizer.restore(edited), labels=output.labels)

    @torch.no_grad()
    def generate(
        self, count: int, labels: Any = None, sectors: Any = None, generator: Any = None, **options: Any
    ) -> FactorEditOutput:
        """Draw normalised windows from pure noise. Needs an editor trained on every level; `options` as in `plan`."""
        steps = self.scheduler.config.num_train_timesteps
        plan = self.plan(steps, **{"num_inference_steps": 50} | options)
        labels, sectors = self._conditions(count, labels, sectors)
        noise = randn_tensor((count, self.window, self.transformer.config.factors), generator, labels.device)
        return self._output(self._steered(self.denoise(noise, labels, sectors, plan), labels, plan), labels)


def _as_array(values: Any) -> Any:
    return values if torch.is_tensor(values) else np.array(values, np.float32)


def load_editor(editor: "PathLike | FactorEditPipeline") -> FactorEditPipeline:
    return editor if isinstance(editor, FactorEditPipeline) else FactorEditPipeline.from_pretrained(editor)
