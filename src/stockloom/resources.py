"""Files that ship with the package: presets, card templates and checkpoints."""

import tomllib
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parent


def resource(folder: str) -> Path:
    """A wheel holds these folders inside the package; a clone holds them at its root."""
    return PACKAGE / folder if (PACKAGE / folder).is_dir() else PACKAGE.parents[1] / folder


def load_presets(family: str) -> dict[str, dict[str, Any]]:
    """The tables of `hub_configs/<family>.toml`."""
    return tomllib.loads((resource("hub_configs") / f"{family}.toml").read_text("utf-8"))


def preset_names(family: str) -> list[str]:
    return [name for name in load_presets(family) if name != "default"]
