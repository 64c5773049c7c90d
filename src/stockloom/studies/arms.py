"""The arms of a comparison: the ways in which one backbone can be trained."""

from dataclasses import dataclass, field
from typing import Any

from stockloom.augmenters.edits import check_edit
from stockloom.errors import InputError, require_choice

TARGET = "target"


@dataclass(frozen=True)
class Arm:
    """`method` is one of `ARMS`. An editor arm may train its own editor and change the edit.

    `preset`, `editor_settings` and `editor_universe` are those of `train_editor`, and `edit` holds the keywords of
    `FreshEdits`. With `edit_once`, that many windows are edited one time and shared by every backbone and seed.
    `settings` change the forecaster's recipe for this arm alone.
    """

    name: str
    title: str
    method: str
    preset: str | None = None
    editor_settings: dict[str, Any] = field(default_factory=dict)
    editor_universe: str | None = None
    edit: dict[str, Any] = field(default_factory=dict)
    edit_once: int = 0
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_choice("method", self.method, _TITLES)
        if shared := {"window", "drop_threshold", "drop_percentile"} & {*self.settings, *self.editor_settings}:
            raise InputError(f"All arms share their samples, so give {min(shared)} to compare's own settings.")
        if self.method in ("editor", "placebo"):
            check_edit(self.edit)

    @property
    def own_editor(self) -> bool:
        return bool(self.preset or self.editor_settings or self.editor_universe or self.method == "placebo")


_TITLES = {
    TARGET: "target only",
    "noise": "Gaussian noise",
    "editor": "editor",
    "source": "all stocks, no edits",
    "finetune": "all stocks, then fine-tuned",
    "pseudo": "pseudo-labels",
    "placebo": "placebo editor",
    "shake": "Shake-Shake",
    "timevae": "TimeVAE",
    "quantgan": "QuantGAN",
    "coscigan": "COSCI-GAN",
}
ARMS = {name: Arm(name, title, name) for name, title in _TITLES.items()}
DEFAULT_ARMS = ("noise", "editor", "source")
NEEDS_OTHER_STOCKS = ("source", "finetune")
NEEDS_GRADIENTS = ("shake", "finetune")
