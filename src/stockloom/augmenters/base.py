"""The interface of every augmenter, the simplest one, and a user's own."""

from collections.abc import Callable
from typing import TypeAlias

import torch

from stockloom.errors import InputError
from stockloom.factors.windows import Batch
from stockloom.hardware import seeded
from stockloom.layers import fast_noise

# From windows (B, days, factors) and labels (B,) to new windows, or to new windows and labels.
AugmentFunction: TypeAlias = Callable[[torch.Tensor, torch.Tensor], torch.Tensor | tuple[torch.Tensor, torch.Tensor]]


class Augmenter:
    """A batch of windows in, a batch out.

    Attributes:
        capturable: whether it has fixed shapes and reads no value on the host, as a CUDA graph needs.
        loss_guided: whether it must be given each sample's running training loss.
        samples_behind: how many labelled samples' knowledge it passes on, which sets the weight decay.
    """

    capturable = True
    loss_guided = False
    samples_behind = 0

    def __call__(self, batch: Batch, losses: torch.Tensor | None = None) -> Batch:
        raise NotImplementedError


class GaussianNoise(Augmenter):
    def __init__(self, scale: float) -> None:
        self.scale = scale

    def __call__(self, batch: Batch, losses: torch.Tensor | None = None) -> Batch:
        return batch._replace(windows=batch.windows.add(fast_noise(batch.windows), alpha=self.scale))


class OwnAugmenter(Augmenter):
    """A user's function, which gets float32 copies and may change them in place."""

    capturable = False

    def __init__(self, function: AugmentFunction) -> None:
        self.function = function

    def __call__(self, batch: Batch, losses: torch.Tensor | None = None) -> Batch:
        made = self.function(batch.windows.to(torch.float32, copy=True), batch.labels.clone())
        windows, labels = made if isinstance(made, tuple) else (made, batch.labels)
        shapes = [tuple(getattr(part, "shape", ())) for part in (windows, labels)]
        if shapes != [batch.windows.shape, batch.labels.shape]:
            raise InputError(
                f"Your augmenter was given windows {tuple(batch.windows.shape)}, and returned windows {shapes[0]} with "
                f"labels {shapes[1]}. It must return the shapes that it gets."
            )
        return batch._replace(
            windows=torch.as_tensor(windows).to(batch.windows), labels=torch.as_tensor(labels).to(batch.labels)
        )

    def signature(self, window: int, factors: int) -> list[float]:
        """Changes when the function does, so that a run is not resumed with another."""
        with seeded(0), torch.no_grad():
            made = self(Batch(torch.randn(16, window, factors), torch.randn(16), torch.zeros(16, 2), torch.arange(16)))
        return [*made.windows.square().sum((1, 2)).tolist(), *made.labels.tolist()]


def with_leading(batch: Batch, windows: torch.Tensor, labels: torch.Tensor) -> Batch:
    """The batch with its first samples replaced. Batches are shuffled, so those are a random share."""
    windows = windows.to(batch.windows.dtype)
    if len(windows) < len(batch.windows):
        windows = torch.cat([windows, batch.windows[len(windows) :]])
        labels = torch.cat([labels, batch.labels[len(labels) :]])
    return batch._replace(windows=windows, labels=labels)
