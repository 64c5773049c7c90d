"""The teacher, whose scores the steering passes on, and the days that it is kept from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import nn

from stockloom.dates import as_day
from stockloom.editor.pipeline import FactorEditPipeline
from stockloom.factors.labels import centre_within_day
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

    @property
    def provenance(self) -> Provenance: ...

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

    @property
    def _sources(self) -> list[Provenance]:
        return [model.provenance for model in (self.teacher, self.parent) if model is not None]

    @property
    def markets(self) -> list[str]:
        return sorted({market for source in self._sources for market in source.markets + source.inherited_markets})

    @property
    def steered_parent(self) -> FactorEditPipeline | None:
        """The parent, if it has a score to pass on."""
        return None if self.parent is None or self.parent.steering is None else self.parent

    def last_day(self, until: np.datetime64) -> np.datetime64:
        return max([until, *(as_day(source.last_day) for source in self._sources)])

    def days_to_hold_out(self, panel: Panel, samples: Samples) -> np.ndarray:
        """Days of `samples` whose labels neither the teacher nor a score that it inherits will have seen."""

        def new_to(model: Teacher | FactorEditPipeline) -> np.ndarray:
            return np.unique(samples.days[model.provenance.is_new_to_teacher(panel.bars, samples.rows)])

        if self.teacher is not None:
            return new_to(self.teacher)
        reach = panel.label.reach
        if (parent := self.steered_parent) is None:
            return held_out_days(np.unique(samples.days), reach)
        # The parent's own stretches stay whole, since others would seldom line up with them.
        runs = _runs(new_to(parent))
        return np.concatenate([run if len(run) <= _stretch_days(reach) else held_out_days(run, reach) for run in runs])

    def describe_teacher(self) -> str:
        """For the card."""
        if self.teacher is None:
            return "a small scorer of its own"
        taught = self.teacher.provenance
        return f"a forecaster of {taught.samples:,} windows until {taught.last_day}"


FROM_NOTHING = Origin()


def _stretch_days(reach: int) -> int:
    """A long label needs long stretches, or the days kept clear around them would leave none to learn from."""
    return max(HELD_OUT_DAYS, 2 * reach)


def _runs(days: np.ndarray) -> list[np.ndarray]:
    return np.split(days, np.flatnonzero(np.diff(days) > 1) + 1)


def held_out_days(days: np.ndarray, reach: int) -> np.ndarray:
    """Stretches of the sorted `days`, counted from the last, which is never among them."""
    stretch = np.arange(len(days))[::-1] // _stretch_days(reach)
    return days[stretch % HELD_OUT_EVERY == HELD_OUT_EVERY // 2]


def clear_of(held_out: np.ndarray, days: np.ndarray, reach: int) -> np.ndarray:
    """Which of `days` have a label that shares no day's return with the label of a held-out day."""
    return ~np.isin(days, np.add.outer(held_out, np.arange(-reach, reach + 1)))


def as_stretches(days: np.ndarray, calendar: np.ndarray) -> list[tuple[str, str]]:
    """The first and last date of each run of the sorted `days`."""
    return [(str(calendar[run[0]]), str(calendar[run[-1]])) for run in _runs(days) if len(run)]


@torch.no_grad()
def centred_scores(score: Score, samples: Samples) -> np.ndarray:
    """`score` of each window, less its day's mean: a label is a rank within its day, so no mean can be learned."""
    hardware = current_hardware()
    with hardware.autocast():
        pieces = [score(batch.windows).float().flatten() for batch in samples.batches(2048, hardware.device)]
    return centre_within_day(torch.cat(pieces).cpu().numpy(), samples.days)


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
