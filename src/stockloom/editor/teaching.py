"""The teacher, whose scores the steering passes on, and the days that it is kept from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
import torch
from torch import nn

from stockloom.dates import as_day
from stockloom.editor.pipeline import FactorEditPipeline
from stockloom.factors.panel import Panel
from stockloom.factors.provenance import Provenance
from stockloom.factors.windows import Samples
from stockloom.hardware import current_hardware, seeded

HELD_OUT_DAYS = 30  # in a row
HELD_OUT_EVERY = 7  # one such stretch in so many
SOME_WINDOWS = 8192
Score = Callable[[torch.Tensor], torch.Tensor]  # from windows (B, days, factors) to (B,)


class Teacher(Protocol):
    """A trained forecaster."""

    provenance: Provenance

    def teach(self, panel: Panel, rows: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Origin:
    """What an editor takes from elsewhere.

    Attributes:
        teacher: whose scores it passes on. Without one, it trains a small scorer of its own.
        parent: the editor that it is fine-tuned from, which its card calls `parent_name`.
    """

    teacher: Teacher | None = None
    parent: FactorEditPipeline | None = None
    parent_name: str | None = None

    def last_day(self, until: np.datetime64) -> np.datetime64:
        models = [model for model in (self.teacher, self.parent) if model is not None]
        return max([until, *(as_day(model.provenance.last_day) for model in models)])

    def describe_teacher(self) -> str:
        """For the card."""
        if self.teacher is None:
            return "a small scorer of its own"
        taught = self.teacher.provenance
        return f"a forecaster of {taught.samples:,} windows until {taught.last_day}"


FROM_NOTHING = Origin()


def held_out_days(days: np.ndarray) -> np.ndarray:
    """Stretches of the sorted `days`, counted from the last, which is never among them."""
    stretch = np.arange(len(days))[::-1] // HELD_OUT_DAYS
    return days[stretch % HELD_OUT_EVERY == HELD_OUT_EVERY // 2]


def clear_of(held_out: np.ndarray, days: np.ndarray, reach: int) -> np.ndarray:
    """Which of `days` have a label that shares no day's return with the label of a held-out day."""
    return ~np.isin(days, np.add.outer(held_out, np.arange(-reach, reach + 1)))


def as_stretches(days: np.ndarray, calendar: np.ndarray) -> list[tuple[str, str]]:
    """The first and last date of each run of the sorted `days`."""
    runs = np.split(days, np.flatnonzero(np.diff(days) > 1) + 1)
    return [(str(calendar[run[0]]), str(calendar[run[-1]])) for run in runs if len(run)]


@torch.no_grad()
def centred_scores(score: Score, samples: Samples) -> np.ndarray:
    """`score` of each window, less its day's mean: a label is a rank within its day, so no mean can be learned."""
    hardware = current_hardware()
    with hardware.autocast():
        pieces = [score(batch.windows).float().flatten() for batch in samples.batches(2048, hardware.device)]
    scores = pd.Series(torch.cat(pieces).cpu().numpy())
    return (scores - scores.groupby(samples.days).transform("mean")).to_numpy()


@torch.no_grad()
def linear_teacher(editor: FactorEditPipeline, windows: torch.Tensor) -> Score:
    """The linear part of what an editor passes on to stocks like those of `windows`.

    By the steering's own equation, the mean of ∇φ over edits is the regression of the teacher's score on the code.
    """
    components = editor.steering.config.components
    with seeded(0):
        edits = editor(windows, steering_scale=0.0).windows
    slope = editor.steering(editor.prior.encode(edits, components))[1].mean(0)
    return lambda others: editor.prior.encode(others, components) @ slope


def some_windows(samples: Samples) -> torch.Tensor:
    return next(samples.batches(SOME_WINDOWS, limit=SOME_WINDOWS)).windows


class Scorer(nn.Module):
    """An editor's own teacher: a network, plus any share of a parent's score that it has inherited."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.inherited: Score | None = None
        self.share = 0.0

    def inherit(self, parent: FactorEditPipeline, samples: Samples) -> None:
        """Take as much of the parent's score as holds on these samples: the label's slope on it, from 0 to 1."""
        self.inherited = linear_teacher(parent, some_windows(samples))
        scores = centred_scores(self.inherited, samples)
        self.share = float(np.clip(scores @ samples.labels.cpu().numpy() / (scores @ scores + 1e-9), 0, 1))

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        scores = self.network(windows)[:, 0].float()
        if self.inherited is None:
            return scores
        with torch.no_grad():
            inherited = self.share * self.inherited(windows)
        return scores + inherited - inherited.mean()
