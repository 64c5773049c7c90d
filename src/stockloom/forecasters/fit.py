"""Fitting a network to samples, and scoring samples with it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stockloom.augmenters.base import Augmenter
from stockloom.errors import require_range
from stockloom.factors.windows import Batch, SampleObjective, Samples
from stockloom.forecasters.backbones import Backbone
from stockloom.forecasters.classical import Classical
from stockloom.forecasters.wrappers import Ensemble, OwnModule, Relative
from stockloom.progress import progress
from stockloom.training import (
    Schedule,
    compute_dtype,
    decay_for,
    draw_without_replacement,
    get_accelerator,
    seeded,
    train,
)

MIN_STEPS = 100
MAX_STOCKS_PER_DATE = 1024


class Forecasting(SampleObjective):
    """Squared error on the label's rank, with windows augmented afresh in every batch."""

    running_loss: torch.Tensor

    def __init__(self, network: Backbone, samples: Samples, augmenter: Augmenter | None, batch_size: int) -> None:
        super().__init__(samples, batch_size)
        self.date_means = samples.date_means if isinstance(network, Relative) else None
        if isinstance(network, Relative):  # with each date's mean known, a batch can mix dates
            network = network.network
        self.network, self.augmenter = network, augmenter
        self.capturable &= not isinstance(network, OwnModule) and (augmenter is None or augmenter.capturable)
        self.tracks_loss = augmenter is not None and augmenter.loss_guided
        if self.tracks_loss:
            self.register_buffer("running_loss", samples.labels.square())
        if network.cross_sectional:  # one size for every date, so that steps share a shape
            sizes = [len(indices) for indices in samples.by_day]
            self.batch_size = min(int(np.quantile(sizes, 0.25)), MAX_STOCKS_PER_DATE)

    def draw(self, step: int, seed: int) -> np.ndarray:
        if not self.network.cross_sectional:
            return super().draw(step, seed)
        day = self.samples.by_day[draw_without_replacement(len(self.samples.by_day), 1, step, seed)[0]]
        return np.resize(np.random.default_rng([seed, step]).permutation(day), self.batch_size)

    def batch(self, indices: torch.Tensor) -> Batch:
        batch = self.samples.batch(indices, compute_dtype(indices.device))
        if self.augmenter is not None:
            with torch.no_grad():
                batch = self.augmenter(batch, self.running_loss[indices] if self.tracks_loss else None)
        if self.date_means is None:
            return batch
        means, dates = self.date_means
        return batch._replace(windows=batch.windows - means[dates[indices.to(dates.device)], None].to(batch.windows))

    def forward(self, indices: torch.Tensor) -> torch.Tensor:
        batch = self.batch(indices)
        losses = (self.network(batch.windows, batch.groups) - batch.labels).square()
        if self.tracks_loss:
            self.running_loss[indices] = self.running_loss[indices].lerp(losses.detach(), 0.5)
        return losses.mean()


def window_budget(settings: dict[str, Any], samples: int) -> int:
    """How many windows a run sees: `epochs` passes over `samples`, up to `windows`."""
    require_range("windows", settings["windows"], 1)
    require_range("epochs", settings["epochs"], 0.01)
    return min(settings["windows"], round(settings["epochs"] * samples))


def fit_network(
    network: Backbone,
    settings: dict[str, Any],
    samples: Samples,
    seed: int,
    augmenter: Augmenter | None = None,
    budget_samples: int | None = None,
    scratch: Path | None = None,
    shared: bool = True,
    samples_behind: int = 0,
) -> list[dict[str, float]]:
    """Fit in place and return the loss log.

    The budget is set as if there were `budget_samples` samples. Where labels pass on what was learned from more
    samples, `samples_behind` counts those, and sets the weight decay.
    """
    if isinstance(network, Ensemble):
        log = []
        for index, (member, own) in enumerate(zip(network.parts(), settings["members"], strict=True)):
            folder, own_seed = scratch and scratch / str(index), (seed + 1_000_003 * index) % 2**32
            log += fit_network(
                member, own, samples, own_seed, augmenter, budget_samples, folder, shared, samples_behind
            )
        return log
    windows = window_budget(settings, budget_samples or len(samples))
    require_range("batch_size", settings["batch_size"], 2)
    batch_size = max(min(settings["batch_size"], windows // MIN_STEPS), 2)
    objective = Forecasting(network, samples, augmenter, batch_size)
    description = f"Training {settings['backbone']}"
    if isinstance(objective.network, Classical):
        accelerator = get_accelerator()
        count = windows if augmenter else min(windows, len(samples))  # a repeat of the same window adds nothing
        drawn = torch.from_numpy(draw_without_replacement(len(samples), count, 0, seed)).to(accelerator.device)

        def batches() -> Iterator[Batch]:
            for indices in drawn.split(4096):
                with accelerator.autocast():
                    batch = objective.batch(indices)
                advance(len(indices) / 2)
                yield batch

        with seeded(seed), progress(description, count) as advance:
            objective.to(accelerator.device)
            objective.network.fit(batches(), count, settings, seed)
        return []
    decay = decay_for(
        settings["weight_decay"], max(len(samples), samples_behind, augmenter.samples_behind if augmenter else 0)
    )
    schedule = Schedule.of(settings, steps=max(windows // objective.batch_size, 1), seed=seed, weight_decay=decay)
    return train(objective, schedule, description, scratch and scratch / "checkpoint.safetensors", shared)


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
def score_samples(network: Backbone, samples: Samples) -> np.ndarray:
    """Scores in full precision, on unedited windows."""
    device = get_accelerator().device if torch.cuda.is_available() else torch.device("cpu")
    network.to(device).eval()
    size = 2048 if device.type == "cpu" else 32_768
    pieces = (
        samples.by_day if network.cross_sectional else np.array_split(np.arange(len(samples)), -(-len(samples) // size))
    )
    scores = torch.empty(len(samples), device=device)
    with progress("Scoring", len(samples)) as advance, _without_tf32():
        for indices in torch.from_numpy(np.concatenate(pieces)).to(device).split([len(piece) for piece in pieces]):
            batch = samples.batch(indices)
            scores[indices] = network(batch.windows, batch.groups)
            advance(len(indices))
    return scores.cpu().numpy()
