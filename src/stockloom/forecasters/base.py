"""What every backbone is: a model from windows to scores, with settings of its own and a name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import torch
from torch import nn

from stockloom.factors.windows import Batch
from stockloom.settings import BatchSize, Count, Dropout, NonNegative, Positive, Settings


@dataclass(frozen=True)
class Shape:
    """The sizes that come from the data. `sectors` and `industries` count the known ones."""

    factors: int
    window: int
    sectors: int = 0
    industries: int = 0


class FitSettings(Settings):
    """Those of every backbone. `hub_configs/forecaster.toml` has the values and the meaning of all these settings."""

    max_windows: Count
    epochs: Positive
    relative: bool

    def budget(self, samples: int) -> int:
        """How many windows a run sees: `epochs` passes over `samples`, up to `max_windows`."""
        return max(min(self.max_windows, round(self.epochs * samples)), 1)


class GradientSettings(FitSettings):
    learning_rate: Positive
    weight_decay: NonNegative
    stop_loss: NonNegative
    shake_shake: bool


class BatchSettings(GradientSettings):
    """For a network that trains on shuffled batches, not on one date at a time."""

    batch_size: BatchSize


class WidthSettings(BatchSettings):
    width: Count


class DepthSettings(WidthSettings):
    layers: Count


class DropoutSettings(DepthSettings):
    dropout: Dropout


class Backbone(nn.Module):
    """`encode` gives features, and `head` turns them into a score. A cross-sectional one takes one date's stocks."""

    settings_class: ClassVar[type[FitSettings]]
    cross_sectional = False
    uses_sectors = False
    head: nn.Module

    def encode(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def forward(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        """Scores (B,) of windows (B, days, factors), whose stocks have the sector and industry `groups` (B, 2)."""
        features = self.encode(windows, groups)
        with torch.autocast(features.device.type, enabled=False):
            return self.head(features.float()).squeeze(-1)


class Classical(Backbone):
    """A backbone that is fitted in one go rather than by gradient steps."""

    def fit(self, batches: Iterable[Batch], count: int, seed: int) -> None:
        """`batches` hold `count` samples in all."""
        raise NotImplementedError


BACKBONES: dict[str, Any] = {}
Kind = TypeVar("Kind", bound=type[Backbone])


def backbone(name: str, settings_class: type[FitSettings]) -> Callable[[Kind], Kind]:
    """Make a class, which is built from a `Shape` and these settings, available under `name`."""

    def register(kind: Kind) -> Kind:
        kind.settings_class = settings_class
        BACKBONES[name] = kind
        return kind

    return register
