"""What a comparison is asked to compare."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import nn

from stockloom.dates import Day
from stockloom.editor.pipeline import FactorEditPipeline
from stockloom.factors.panel import Panel
from stockloom.forecasters.networks import recipe
from stockloom.forecasters.wrappers import OwnModule
from stockloom.resources import load_preset
from stockloom.studies.arms import Arm
from stockloom.training import seeded, weights_digest

OwnBackbone = nn.Module | Callable[[int, int], nn.Module]


@dataclass
class Design:
    """What every fold of a comparison has in common. A backbone is None where it is built in."""

    panel: Panel
    universe: str | None
    since: Day | None
    backbones: dict[str, OwnBackbone | None]
    arms: list[Arm]
    editor: FactorEditPipeline | None
    editor_preset: str
    settings: dict[str, Any]

    def recipe(self, backbone: str, arm: Arm) -> dict[str, Any]:
        overrides = self.settings | arm.settings | ({"shake_shake": True} if arm.method == "shake" else {})
        return recipe(backbone if self.backbones[backbone] is None else "default", overrides) | {"backbone": backbone}

    @cached_property
    def data_settings(self) -> dict[str, Any]:
        return load_preset("forecaster", "default", self.settings)

    def build_own(self, name: str) -> OwnModule:
        own: Any = self.backbones[name]
        if not isinstance(own, nn.Module):
            return OwnModule(own(len(self.panel.factor_names), self.data_settings["window"]))
        module = copy.deepcopy(own)
        for part in module.modules():  # each seed starts from weights of its own
            getattr(part, "reset_parameters", lambda: None)()
        return OwnModule(module)

    def describe_own(self, name: str) -> list[str]:
        """Changes when a user's module does: its layers, its first weights, and what it computes from them."""
        with seeded(0), torch.no_grad():
            module = self.build_own(name).cpu().eval()
            windows = torch.randn(4, self.data_settings["window"], len(self.panel.factor_names))
            return [repr(module), weights_digest(module), str(module(windows, windows))]
