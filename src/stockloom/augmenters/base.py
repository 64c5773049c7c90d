"""The interface of every augmenter, and the simplest one."""

from typing import Protocol

import torch

from stockloom.factors.windows import Batch
from stockloom.layers import fast_noise


class Augmenter(Protocol):
    """A batch of windows in, a batch out. A loss-guided one is also given each sample's running training loss."""

    capturable: bool
    loss_guided: bool
    samples_behind: int  # how many labelled samples' knowledge it passes on, which sets the weight decay

    def __call__(self, batch: Batch, losses: torch.Tensor | None = None) -> Batch: ...


class GaussianNoise:
    capturable, loss_guided, samples_behind = True, False, 0

    def __init__(self, scale: float) -> None:
        self.scale = scale

    def __call__(self, batch: Batch, losses: torch.Tensor | None = None) -> Batch:
        return batch._replace(windows=batch.windows.add(fast_noise(batch.windows), alpha=self.scale))


def with_leading(batch: Batch, windows: torch.Tensor, labels: torch.Tensor) -> Batch:
    """The batch with its first samples replaced. Batches are shuffled, so those are a random share."""
    windows = windows.to(batch.windows.dtype)
    if len(windows) < len(batch.windows):
        windows = torch.cat([windows, batch.windows[len(windows) :]])
        labels = torch.cat([labels, batch.labels[len(labels) :]])
    return batch._replace(windows=windows, labels=labels)
