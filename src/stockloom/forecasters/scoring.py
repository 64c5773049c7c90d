"""Scoring samples with a fitted network."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from stockloom.factors.windows import Samples
from stockloom.forecasters.base import Backbone
from stockloom.hardware import current_hardware
from stockloom.progress import progress


@contextmanager
def _without_tf32() -> Iterator[None]:
    """By torch's newer switches: its `allow_tf32` ones raise once a user has set one of these."""
    cudnn: Any = torch.backends.cudnn
    backends: list[Any] = [torch.backends, torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn]
    with ExitStack() as restore:
        # The first switch governs those of the others that were never set, which therefore stay unset.
        for backend in backends:
            if backend.fp32_precision != "ieee":
                restore.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
                backend.fp32_precision = "ieee"
        yield


@torch.no_grad()
def score_samples(network: Backbone, samples: Samples, device: torch.device | None = None) -> np.ndarray:
    """Scores (samples,) in full precision, on unedited windows. `device` defaults to that of training."""
    device = device or current_hardware().device
    network.to(device).eval()
    if network.cross_sectional:
        pieces = samples.by_day
    else:
        at_once = 2048 if device.type == "cpu" else 32_768
        pieces = np.array_split(np.arange(len(samples)), -(-len(samples) // at_once))
    scores = torch.empty(len(samples), device=device)
    with progress("Scoring", len(samples)) as advance, _without_tf32():
        for indices in torch.from_numpy(np.concatenate(pieces)).to(device).split([len(piece) for piece in pieces]):
            batch = samples.batch(indices)
            scores[indices] = network(batch.windows, batch.groups)
            advance(len(indices))
    return scores.cpu().numpy()
