"""Factor windows in, edited windows out."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import DiffusionPipeline, SchedulerMixin
from diffusers.utils import BaseOutput, logging
from diffusers.utils.torch_utils import randn_tensor

from stockloom.editor.denoising import denoise, nearest_step_count, noise_levels, scheduler_until
from stockloom.editor.prior import GaussianPrior
from stockloom.editor.settings import EditorSettings
from stockloom.editor.steering import LabelSteering
from stockloom.editor.student import MAX_GUIDANCE, OnePassEditor
from stockloom.editor.transformer import FactorDiT
from stockloom.errors import InputError, require_range
from stockloom.factors.normalizer import RobustNormalizer
from stockloom.factors.provenance import Provenance
from stockloom.factors.windows import group_codes
from stockloom.hardware import own_random_streams
from stockloom.hub import Pushable, locate, opening, take_hub_options, write_model_card
from stockloom.layers import fast_noise
from stockloom.migrations import editor_record
from stockloom.outputs import PathLike, require_same_kind
from stockloom.quiet import quietly
from stockloom.weights import accept_weights

WEIGHTS_FILE = "diffusion_pytorch_model.safetensors"
NETWORKS = ("transformer", "normalizer", "prior", "student", "steering")
LOADING_KEYWORDS = (
    "dtype",
    "torch_dtype",
    "device_map",
    "low_cpu_mem_usage",
    "use_safetensors",
    "scheduler",
    *NETWORKS,
)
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

    @classmethod
    def from_pretrained(
        cls, model: PathLike, device: torch.device | str | None = None, **options: Any
    ) -> "FactorEditPipeline":
        """Load a folder, a Hub id or a shipped checkpoint.

        Args:
            device: where to put it; by default the CPU.
            options: the Hub's keywords, such as `revision`, and diffusers' `dtype`, `device_map` or a component.

        Returns:
            The editor. Call it with windows to edit them.
        """
        hub_options = take_hub_options(options, ("device", *LOADING_KEYWORDS), "FactorEditPipeline.from_pretrained")
        if options.setdefault("use_safetensors", True) is not True:
            raise InputError("Weights are only ever loaded from safetensors.")
        folder, manifest = locate(model, "editor", hub_options)
        with opening(folder), quietly(logging), own_random_streams():
            _require_no_foreign_code(folder)
            loaded = super().from_pretrained(str(folder), **options)
            editor = cls(**{name: getattr(loaded, name) for name in ("scheduler", *NETWORKS)})
            editor.transformer.register_to_config(**editor_record(manifest))
            for name, network in editor._networks().items():
                accept_weights(folder, network, None if name in options else folder / name / WEIGHTS_FILE)
            _ = editor.settings, editor.provenance  # both are checked as they are read
        return editor if device is None else editor.to(device)

    def _networks(self) -> dict[str, torch.nn.Module]:
        return {name: getattr(self, name) for name in NETWORKS if getattr(self, name) is not None}

    def save_pretrained(self, save_directory: PathLike, **options: Any) -> None:
        """Save every component, and the card. `options` are diffusers' own."""
        folder = Path(save_directory)
        require_same_kind(folder, "editor")
        super().save_pretrained(folder, **options)
        for name in self.components:
            for path in (folder / name).glob("*config.json"):
                _forget_origin(path)
        weights = [path for name in self._networks() for path in (folder / name).glob("*.safetensors")]
        write_model_card(folder, "editor", self.transformer.config.card, weights)

    @cached_property
    def settings(self) -> EditorSettings:
        """What it was trained with, which includes its default edit."""
        return EditorSettings.checked(self.transformer.config.settings, "editor")

    @property
    def provenance(self) -> Provenance:
        return Provenance.model_validate(self.transformer.config.provenance)

    @property
    def factor_names(self) -> list[str]:
        return self.normalizer.factor_names

    @property
    def sector_names(self) -> list[str]:
        return list(self.transformer.config.sector_names)

    @property
    def last_day(self) -> str:
        return self.provenance.last_day

    @property
    def window(self) -> int:
        return int(self.transformer.config.window)

    @property
    def generates_labels(self) -> bool:
        return bool(self.transformer.config.factors > len(self.normalizer.center))

    def denoising_steps(self, edit_step: int) -> int:
        """The usual number of steps of the multi-step path, or the nearest that divides `edit_step`."""
        return nearest_step_count(edit_step, self.settings.edit.num_inference_steps)

    def plan(
        self,
        edit_step: int | None = None,
        guidance_scale: float | None = None,
        steering_scale: float | None = None,
        num_inference_steps: int | None = None,
    ) -> Edit:
        """Fill in the editor's own defaults, and check the request. The arguments are those of a call."""
        usual = self.settings.edit
        edit_step = usual.edit_step if edit_step is None else edit_step
        guidance_scale = usual.guidance_scale if guidance_scale is None else guidance_scale
        if not 1 <= edit_step <= (highest := self.transformer.config.trained_steps):
            raise InputError(
                f"edit_step={edit_step} is outside 1 to {highest}, the levels this editor was trained on. "
                f"For stronger edits, train one with `--set trained_steps={max(edit_step, 1)}`."
            )
        require_range("guidance_scale", guidance_scale, 0)
        if steering_scale and self.steering is None:
            raise InputError("This editor was trained without steering, so steering_scale has no meaning for it.")
        if steering_scale is None:
            steering_scale = 0.0 if self.steering is None else usual.steering_scale
        if num_inference_steps is None and (self.student is None or guidance_scale > MAX_GUIDANCE):
            num_inference_steps = self.denoising_steps(edit_step)
        return Edit(edit_step, guidance_scale, steering_scale, num_inference_steps)

    def with_label_factor(self, windows: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Windows as the transformer takes them."""
        if not self.generates_labels:
            return windows
        return torch.cat([windows, labels.nan_to_num()[:, None, None].expand(-1, self.window, 1).to(windows.dtype)], 2)

    def _output(self, windows: torch.Tensor, labels: torch.Tensor) -> FactorEditOutput:
        if self.generates_labels:
            labels = windows[..., -1].float().mean(1)
            windows = windows[..., :-1].contiguous()
        return FactorEditOutput(windows=windows, labels=labels)

    def _steer(self, code: torch.Tensor, labels: torch.Tensor, plan: Edit) -> torch.Tensor:
        _, gradient = self.steering(code)
        return gradient * self.prior.variances[: code.shape[1]] * (plan.steering_scale * labels[:, None])

    def denoise(self, sample: torch.Tensor, labels: torch.Tensor, sectors: torch.Tensor, plan: Edit) -> torch.Tensor:
        """The multi-step path, from the noise level of `plan` down to none."""
        size = WINDOWS_AT_ONCE.get(sample.device.type, WINDOWS_AT_ONCE["cpu"])
        pieces = []
        for part in (slice(first, first + size) for first in range(0, len(sample), size)):
            scheduler = scheduler_until(self.scheduler, plan.edit_step, plan.num_inference_steps or 1)
            pieces.append(
                denoise(
                    self.transformer,
                    self.prior,
                    scheduler,
                    sample[part],
                    labels[part],
                    sectors[part],
                    plan.guidance_scale,
                )
            )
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

        windows = self.with_label_factor(windows, labels)
        if sigma is None:
            sigma = noise_levels(self.scheduler)[[plan.edit_step - 1]].to(windows.device)
        if plan.num_inference_steps is None:
            return self._output(self._edit_in_one_pass(windows, labels, sectors, plan, sigma, generator), labels)
        windows = windows.float()
        sample = (windows + sigma * _noise_like(windows, generator)) / (1 + sigma**2).sqrt()
        return self._output(self._steered(self.denoise(sample, labels, sectors, plan), labels, plan), labels)

    def _edit_in_one_pass(
        self,
        windows: torch.Tensor,
        labels: torch.Tensor,
        sectors: torch.Tensor,
        plan: Edit,
        sigma: torch.Tensor,
        generator: Any,
    ) -> torch.Tensor:
        code = self.prior.encode(windows, self.student.config.components)
        noisy = code.addcmul(sigma[:, None], _noise_like(code, generator))
        guidance = code.new_full((1,), plan.guidance_scale)
        used_labels, used_sectors = self.transformer.conditions_in_use(labels, sectors)
        edited = self.student(self.prior, noisy, sigma, guidance, used_labels.nan_to_num(), used_sectors)
        if plan.steering_scale and self.steering is not None:
            edited = edited + self._steer(edited, labels.nan_to_num(), plan)
        return self.prior.move(windows, edited - code)

    def draw(self, labels: torch.Tensor, sectors: torch.Tensor, plan: Edit, generator: Any = None) -> FactorEditOutput:
        """`generate` for tensors on the editor's device, unchecked."""
        noise = randn_tensor((len(labels), self.window, self.transformer.config.factors), generator, labels.device)
        return self._output(self._steered(self.denoise(noise, labels, sectors, plan), labels, plan), labels)

    def _conditions(self, count: int, labels: Any, sectors: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """A label and a sector code for each of `count` windows, from one for all or one for each."""
        labels = torch.as_tensor(np.nan if labels is None else _as_array(labels)).float().flatten()
        codes = torch.as_tensor(self._sector_codes(sectors)).long().flatten()
        for name, given in (("labels", labels), ("sectors", codes)):
            if len(given) not in (1, count):
                raise InputError(f"There are {count} windows but {len(given)} {name}.")
        device = self.transformer.device
        return labels.expand(count).to(device), codes.expand(count).to(device)

    def _sector_codes(self, sectors: Any) -> np.ndarray:
        if sectors is None:
            return np.zeros(1, int)
        sectors = np.asarray(sectors.cpu() if torch.is_tensor(sectors) else sectors)
        if sectors.dtype.kind in "iu":  # positions in `sector_names`
            return np.where((sectors >= 0) & (sectors < len(self.sector_names)), sectors + 1, 0)
        return group_codes(sectors.ravel().tolist(), self.sector_names)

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
            guidance_scale: how strongly denoising follows the conditions; 1 is plain conditioning.
            generator: seeds the noise; a list has one for each window.
            num_inference_steps: take the multi-step path with this many scheduler steps, not the one-pass student.
            steering_scale: how far each window is moved towards its label; 0 is not at all.

        Returns:
            `windows` (B, days, factors) in float32, and `labels` (B,), on the editor's device.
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
        labels, sectors = self._conditions(len(windows), labels, sectors)
        z_scores = windows if normalized else self.normalizer(windows)
        output = self.edit(z_scores, labels, sectors, plan, generator=generator or torch.default_generator)
        edited = output.windows.float()
        return FactorEditOutput(windows=edited if normalized else self.normalizer.restore(edited), labels=output.labels)

    @torch.no_grad()
    def generate(
        self,
        count: int,
        labels: Any = None,
        sectors: Any = None,
        generator: Any = None,
        *,
        guidance_scale: float | None = None,
        steering_scale: float | None = None,
        num_inference_steps: int = 50,
    ) -> FactorEditOutput:
        """Draw `count` normalised windows from pure noise, which needs an editor that was trained on every level.

        The other arguments and the result are those of a call.
        """
        highest = self.scheduler.config.num_train_timesteps
        plan = self.plan(highest, guidance_scale, steering_scale, num_inference_steps)
        labels, sectors = self._conditions(count, labels, sectors)
        return self.draw(labels, sectors, plan, generator)


def _noise_like(like: torch.Tensor, generator: Any) -> torch.Tensor:
    return fast_noise(like) if generator is None else randn_tensor(like.shape, generator, like.device, like.dtype)


def _require_no_foreign_code(folder: Path) -> None:
    for name, entry in json.loads((folder / "model_index.json").read_text("utf-8")).items():
        module = entry[0] if isinstance(entry, list) else None
        if module and module.partition(".")[0] not in ("stockloom", "diffusers"):
            raise InputError(f"The {name} of {folder} asks for code from {module}, which is never loaded.")


def _forget_origin(config_file: Path) -> None:
    """diffusers notes the folder that a component was loaded from, which has no place in a shared model."""
    config = json.loads(config_file.read_text("utf-8"))
    if config.pop("_name_or_path", None) is not None:
        config_file.write_text(json.dumps(config, indent=2) + "\n", "utf-8")


def _as_array(values: Any) -> Any:
    return values if torch.is_tensor(values) else np.array(values, np.float32)


def load_editor(editor: "PathLike | FactorEditPipeline") -> FactorEditPipeline:
    return editor if isinstance(editor, FactorEditPipeline) else FactorEditPipeline.from_pretrained(editor)
