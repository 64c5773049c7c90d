"""The arms of a comparison, as a user describes them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

from stockloom.augmenters.base import AugmentFunction, OwnAugmenter
from stockloom.augmenters.edits import EditSettings
from stockloom.errors import InputError, require_choice, require_range
from stockloom.factors.training_data import DataSettings
from stockloom.settings import Overrides, with_full_names
from stockloom.studies.methods import METHODS, Edits, Method, OwnEditor, OwnFunction

TARGET = "target"
DEFAULT_ARMS = ("noise", "editor", "source")


@dataclass(frozen=True)
class Arm:
    """One way of training each backbone of a comparison.

    Attributes:
        name: in tables and file names. `title` is for the report.
        method: the name of a built-in arm, or your own function from windows (batch, days, factors) and labels (batch,)
            to new windows, or to new windows and labels.
        preset: with `editor_settings` and `editor_universe`, these make an editor arm train an editor of its own.
        edit: the method's own settings: those of `EditSettings` for an editor, or of `hub_configs/augmenter.toml`.
        edit_once: so many windows are augmented one time and shared by every backbone and seed.
        settings: changes to the forecaster's recipe for this arm alone.
    """

    name: str
    title: str
    method: str | AugmentFunction
    preset: str | None = None
    editor_settings: Overrides = field(default_factory=dict)
    editor_universe: str | None = None
    edit: Overrides = field(default_factory=dict)
    edit_once: int = 0
    settings: Overrides = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.=+ -]*", self.name):
            raise InputError(f"An arm's name becomes part of a file's, so {self.name!r} will not do.")
        require_range("edit_once", self.edit_once, 0)
        changed = {*with_full_names(self.settings), *with_full_names(self.editor_settings)}
        if shared := changed & set(DataSettings.key_names()):
            raise InputError(f"All arms share their samples, so give {min(shared)} to compare's own settings.")
        self.new_method()

    def new_method(self) -> Method:
        """What carries this arm out. Refuses a field that the method has no use for."""
        own_editor = OwnEditor(self.preset, self.editor_settings, self.editor_universe)
        made: Method
        if isinstance(self.method, str):
            require_choice("method", self.method, METHODS)
            kind = METHODS[self.method]
            options = kind.settings_class.load("augmenter", self.method, self.edit, self.method)
            if issubclass(kind, Edits):
                return kind(cast(EditSettings, options), self.edit_once, own_editor)
            made = kind(options, self.edit_once)
        elif callable(self.method) and not self.edit:
            made = OwnFunction(OwnAugmenter(self.method), self.edit_once)
        else:
            raise InputError(f"The method of arm {self.name!r} must be a name, or else a function with no edit.")
        if own_editor != OwnEditor():
            raise InputError(
                f"The arm {self.name!r} has no editor, so it takes no preset, settings or universe of one."
            )
        if self.edit_once and not made.takes_edit_once:
            raise InputError(f"The arm {self.name!r} augments no windows, so it takes no edit_once.")
        return made


def _as_arm(entry: str | Arm | AugmentFunction) -> Arm:
    if isinstance(entry, Arm):
        return entry
    if isinstance(entry, str):
        require_choice("augmenter", entry, METHODS)
        return Arm(entry, METHODS[entry].title, entry)
    name = str(getattr(entry, "__name__", type(entry).__name__)).strip("<>")
    return Arm(name, name, entry)


def choose_arms(augmenters: Sequence[str | Arm | AugmentFunction], control_settings: Overrides | None) -> list[Arm]:
    """The control, and then the arms that `augmenters` name."""
    entries = augmenters.split(",") if isinstance(augmenters, str) else augmenters
    control = Arm(TARGET, METHODS[TARGET].title, TARGET, settings=control_settings or {})
    arms = [control, *(_as_arm(entry) for entry in entries if not (isinstance(entry, str) and entry == TARGET))]
    names = [arm.name.lower() for arm in arms]
    for name in (name for name in names if names.count(name) > 1):
        if name == TARGET:
            raise InputError(
                "'target' is the control's name. Name the arm otherwise; control_settings= changes the control."
            )
        raise InputError(f"Two arms have the name {name!r}. Give each a name of its own, with sl.Arm.")
    if "real" in names:
        raise InputError("'real' names the unedited windows in the report. Name the arm otherwise.")
    return arms
