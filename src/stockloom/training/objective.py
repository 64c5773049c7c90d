"""What the loop trains: a model with its loss, on a schedule."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import nn

from stockloom.errors import require_range

MAX_DECAY = 20.0
WARM_UP_SHARE = 20  # one step in so many


@dataclass(frozen=True)
class Schedule:
    """AdamW with a linear warm-up and a cosine decay. Training ends early once the loss is below `stop_loss`."""

    steps: int
    learning_rate: float
    weight_decay: float = 0.0
    seed: int = 0
    betas: tuple[float, float] = (0.9, 0.99)
    stop_loss: float | None = None

    def __post_init__(self) -> None:
        require_seed(self.seed)

    def rate(self, step: int) -> float:
        warm_up = min(1.0, (step + 1) / (1 + self.steps // WARM_UP_SHARE))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2


def require_seed(seed: int) -> None:
    require_range("`--seed`", seed, 0, 2**32 - 1)


def decay_for(at_a_million: float, samples: int) -> float:
    """Weight decay stands for a fixed prior, so it weighs more against fewer samples."""
    return min(at_a_million * 1e6 / samples, MAX_DECAY)


class Objective(nn.Module):
    """A model with its loss. `forward` takes a tensor of sample indices and gathers its own batch.

    Data is held in plain attributes, not in buffers, which several processes would broadcast at every step.
    `capturable` promises fixed shapes and no reading of values on the host, so that a step can be a CUDA graph.
    Unless `is_divisible`, a sample's loss depends on the others, so each of several processes takes the whole batch.
    """

    capturable = True
    is_divisible = True

    def draw(self, step: int, seed: int) -> np.ndarray:
        """The indices of one step: a function of its arguments alone."""
        raise NotImplementedError

    def move_data(self, device: torch.device) -> None:
        """Bring the tensors that are neither weights nor buffers to the device of training."""

    def running_state(self) -> dict[str, torch.Tensor]:
        """Those of them that training changes, which a checkpoint must keep."""
        return {}


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def draw_without_replacement(count: int, size: int, step: int, seed: int) -> np.ndarray:
    """Batch number `step` of an endless run of shuffled epochs over `count` samples."""
    first = step * size
    end = first + size
    pieces = []
    for epoch in range(first // count, (end - 1) // count + 1):
        start_of_epoch = epoch * count
        pieces.append(_shuffled(count, seed, epoch)[max(first - start_of_epoch, 0) : end - start_of_epoch])
    return np.concatenate(pieces)
