"""The settings of each stage of the editor. `hub_configs/editor.toml` has their values and their meaning."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from stockloom.errors import InputError, require_range
from stockloom.factors.training_data import DataSettings
from stockloom.settings import BatchSize, Count, Dropout, NonNegative, Overrides, Positive, Settings, with_full_names

DIFFUSION_STEPS = 1000
MAX_WINDOW_VALUES = 10_000


class Architecture(Settings):
    """The keywords of `FactorDiT`."""

    width: Count
    layers: Count
    heads: Count
    feed_forward: Count
    trained_steps: Annotated[int, Field(ge=1, le=DIFFUSION_STEPS)]
    on_prior: bool
    norm_first: bool
    batch_norm: bool
    label_condition: bool
    sector_condition: bool

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width={self.width} must be a multiple of heads={self.heads}.")
        return self


class DenoisingSettings(Settings):
    components: Count
    generate_labels: bool
    condition_dropout: Dropout
    max_windows: Count
    batch_size: BatchSize
    learning_rate: Positive


class DefaultEdit(Settings):
    edit_step: Count
    guidance_scale: NonNegative
    steering_scale: NonNegative
    num_inference_steps: Count


class StudentSettings(Settings):
    distil_windows: Annotated[int, Field(ge=0)]
    student_components: Count
    student_width: Count


class SteeringSettings(Settings):
    scorer_windows: Count
    scorer_decay: NonNegative
    steering_windows: Count
    steering_width: Count


class EditorSettings(Settings):
    data: DataSettings
    epochs: Positive
    architecture: Architecture
    denoising: DenoisingSettings
    edit: DefaultEdit
    student: StudentSettings
    steering: SteeringSettings

    @model_validator(mode="after")
    def _stages_agree(self) -> Self:
        if self.edit.edit_step > (highest := self.architecture.trained_steps):
            raise ValueError(f"edit_step={self.edit.edit_step} is above trained_steps={highest}.")
        return self


def editor_settings(preset: str, overrides: Overrides | None, factors: int) -> EditorSettings:
    """The settings of a new editor of so many `factors`. Without the label as a condition, it has no steering."""
    given = dict(overrides or {})
    settings = EditorSettings.load("editor", preset, given)
    require_range("window_days × factors", settings.data.window_days * factors, 1, MAX_WINDOW_VALUES)
    if settings.denoising.generate_labels or not settings.architecture.label_condition:
        if given.get("label_condition") or given.get("steering_scale"):
            raise InputError("An editor that generates or ignores the label can have no label_condition or steering.")
        settings = EditorSettings.load("editor", preset, given | {"label_condition": False, "steering_scale": 0.0})
    if settings.edit.steering_scale and not settings.student.distil_windows:
        raise InputError("Steering is learned on the student's edits: raise distil_windows, or set steering_scale=0.")
    return settings


def fine_tuning_settings(parent: EditorSettings, preset: str | None, overrides: Overrides | None) -> EditorSettings:
    """The budgets of a preset, with the shape and the default edit of `parent`."""
    shape = parent.architecture.flat() | {
        "window_days": parent.data.window_days,
        "components": parent.denoising.components,
        "generate_labels": parent.denoising.generate_labels,
    }
    changes = with_full_names(overrides)
    for key in (key for key in shape if changes.get(key, shape[key]) != shape[key]):
        raise InputError(f"A fine-tuned editor keeps its parent's {key}, which is {shape[key]}.")
    return editor_settings(preset or "default", parent.edit.flat() | changes | shape, factors=1)
