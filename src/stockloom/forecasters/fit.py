"""Fitting a network to one lesson."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from stockloom.augmenters.base import Augmenter
from stockloom.factors.windows import Batch, SampleObjective, Samples
from stockloom.forecasters.base import Backbone, BatchSettings, Classical, GradientSettings
from stockloom.forecasters.own_models import OwnModule
from stockloom.forecasters.recipes import Member, Recipe
from stockloom.forecasters.wrappers import Ensemble, Relative
from stockloom.hardware import compute_dtype, current_hardware, seeded
from stockloom.progress import progress
from stockloom.training.checkpoints import Loss
from stockloom.training.loop import IN_MEMORY, Workspace, train
from stockloom.training.objective import Schedule, decay_for, draw_without_replacement

MIN_STEPS = 100
MAX_STOCKS_PER_DATE = 1024
ROWS_AT_ONCE = 4096
MEMBER_SEED_STEP = 1_000_003


@dataclass(frozen=True)
class Lesson:
    """What a forecaster trains on.

    Attributes:
        budget_samples: the budget is set as if there were so many samples; by default as many as there are.
        samples_behind: where the labels pass on what was learned from more samples, how many those were.
        start: a trained network to go on from, in place of a new one.
    """

    samples: Samples
    augmenter: Augmenter | None = None
    budget_samples: int | None = None
    samples_behind: int = 0
    start: Backbone | None = None

    @property
    def evidence(self) -> int:
        """The number of samples that its knowledge rests on, which sets the weight decay."""
        passed_on = 0 if self.augmenter is None else self.augmenter.samples_behind
        return max(len(self.samples), self.samples_behind, passed_on)


class Forecasting(SampleObjective):
    """Squared error on the label's rank, with windows augmented afresh in every batch."""

    def __init__(self, network: Backbone, samples: Samples, augmenter: Augmenter | None, batch_size: int) -> None:
        super().__init__(samples, batch_size)
        self.date_means = None
        if isinstance(network, Relative):  # with each date's mean known, a batch can mix dates
            self.date_means = samples.date_means
            network = network.network
        self.network = network
        self.augmenter = augmenter
        is_users = any(isinstance(part, OwnModule) for part in network.modules())
        if is_users or (augmenter is not None and not augmenter.capturable):
            self.capturable = False
        self.running_loss = samples.labels.square() if augmenter is not None and augmenter.loss_guided else None
        self.is_divisible = not network.cross_sectional and self.running_loss is None
        if network.cross_sectional:  # one size for every date, so that steps share a shape
            sizes = [len(indices) for indices in samples.by_day]
            self.batch_size = min(int(np.quantile(sizes, 0.25)), MAX_STOCKS_PER_DATE)

    def move_data(self, device: torch.device) -> None:
        if self.running_loss is not None:
            self.running_loss = self.running_loss.to(device)

    def running_state(self) -> dict[str, torch.Tensor]:
        return {} if self.running_loss is None else {"running_loss": self.running_loss}

    def draw(self, step: int, seed: int) -> np.ndarray:
        if not self.network.cross_sectional:
            return super().draw(step, seed)
        (day,) = draw_without_replacement(len(self.samples.by_day), 1, step, seed)
        return np.resize(np.random.default_rng([seed, step]).permutation(self.samples.by_day[day]), self.batch_size)

    def batch(self, indices: torch.Tensor) -> Batch:
        batch = self.samples.batch(indices, compute_dtype(indices.device))
        if self.augmenter is not None:
            with torch.no_grad():
                batch = self.augmenter(batch, None if self.running_loss is None else self.running_loss[indices])
        if self.date_means is None:
            return batch
        means, dates = self.date_means
        return batch._replace(windows=batch.windows - means[dates[indices.to(dates.device)], None].to(batch.windows))

    def forward(self, indices: torch.Tensor) -> torch.Tensor:
        batch = self.batch(indices)
        losses = (self.network(batch.windows, batch.groups) - batch.labels).square()
        if self.running_loss is not None:
            self.running_loss[indices] = self.running_loss[indices].lerp(losses.detach(), 0.5)
        return losses.mean()


def _fit_in_one_go(network: Backbone, lesson: Lesson, budget: int, seed: int, description: str) -> None:
    hardware = current_hardware()
    objective = Forecasting(network, lesson.samples, lesson.augmenter, ROWS_AT_ONCE).to(hardware.device)
    objective.move_data(hardware.device)
    count = min(budget, len(lesson.samples)) if lesson.augmenter is None else budget  # a plain repeat adds nothing
    drawn = torch.from_numpy(draw_without_replacement(len(lesson.samples), count, 0, seed)).to(hardware.device)

    def batches() -> Iterator[Batch]:
        for indices in drawn.split(ROWS_AT_ONCE):
            with hardware.autocast():
                batch = objective.batch(indices)
            advance(len(indices) / 2)  # the fit itself takes about as long again
            yield batch

    assert isinstance(objective.network, Classical)
    with seeded(seed), progress(description, count) as advance:
        objective.network.fit(batches(), count, seed)


def _fit_member(network: Backbone, member: Member, lesson: Lesson, seed: int, workspace: Workspace) -> list[Loss]:
    settings = member.settings
    budget = settings.budget(lesson.budget_samples or len(lesson.samples))
    description = f"Training {member.title}"
    if not isinstance(settings, GradientSettings):
        _fit_in_one_go(network, lesson, budget, seed, description)
        return []
    usual_size = settings.batch_size if isinstance(settings, BatchSettings) else MAX_STOCKS_PER_DATE
    objective = Forecasting(network, lesson.samples, lesson.augmenter, max(min(usual_size, budget // MIN_STEPS), 2))
    schedule = Schedule(
        steps=max(budget // objective.batch_size, 1),
        learning_rate=settings.learning_rate,
        weight_decay=decay_for(settings.weight_decay, lesson.evidence),
        seed=seed,
        stop_loss=settings.stop_loss or None,
    )
    return train(objective, schedule, description, workspace)


def fit_network(
    network: Backbone, recipe: Recipe, lesson: Lesson, seed: int, workspace: Workspace = IN_MEMORY
) -> list[Loss]:
    """Fit each member of `network`, which `recipe` built, in place. Returns the loss log."""
    parts = network.parts() if isinstance(network, Ensemble) else [network]
    log = []
    for index, (part, member) in enumerate(zip(parts, recipe.members, strict=True)):
        own_seed = (seed + MEMBER_SEED_STEP * index) % 2**32
        log += _fit_member(part, member, lesson, own_seed, workspace.part(str(index)))
    return log
