"""Files that ship with the package: presets, card templates and checkpoints."""

import tomllib
from pathlib import Path
from typing import Any

from stockloom.errors import InputError, listing, require_choice, require_range

PACKAGE = Path(__file__).parent
MAY_BE_ZERO = ("distil_windows",)


def resource(folder: str) -> Path:
    """A wheel holds these folders inside the package; a clone holds them at its root."""
    return PACKAGE / folder if (PACKAGE / folder).is_dir() else PACKAGE.parents[1] / folder


def load_presets(family: str) -> dict[str, dict[str, Any]]:
    return tomllib.loads((resource("hub_configs") / f"{family}.toml").read_text("utf-8"))


def load_preset(family: str, name: str, overrides: dict[str, Any] | None = None) -> dict[str, Any]:
    """A preset is its family's `default` table, with its own keys and then `overrides` on top."""
    presets = load_presets(family)
    require_choice(f"{family} preset", name, presets)
    preset = presets["default"] | presets[name]
    for key, value in (overrides or {}).items():
        if key not in preset:
            raise InputError(f"Unknown {family} setting {key!r}. Choose from: {listing(preset, 40)}.")
        expected = type(preset[key])
        if not isinstance(value, (int, float) if expected is float else expected):
            raise InputError(f"The setting {key} takes a value like {preset[key]!r}, not {value!r}.")
        if isinstance(value, int | float) and not isinstance(value, bool):
            require_range(key, value, 1 if isinstance(preset[key], int) and key not in MAY_BE_ZERO else 0)
        preset[key] = value
    return preset
