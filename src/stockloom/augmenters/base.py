"""The interface of every augmenter, and the simplest one."""

from typing import Protocol

import torch

from stockloom.factors.windows import Batch
from stockloom.layers import fast_noise


class Augmenter(Protocol):
    """Windows in, windows out; labels stay. A loss-guided one is also given each sample's running training loss."""

    capturable: bool
    loss_guided: bool

    def __call__(self, batch: Batch, losses: torch.Tensor | None = None) -> torch.Tensor: ...


class GaussianNoise:
    capturable, loss_guided = True, False

    def __init__(self, scale: float) -> None:
        self.scale = scale

    def __call__(self, batch: Batch, losses: torch.Tensor | None = None) -> torch.Tensor:
        return batch.windows.add(fast_noise(batch.windows), alpha=self.scale)
