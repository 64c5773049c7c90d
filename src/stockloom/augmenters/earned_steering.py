"""How much steering an editor has earned on a target, judged on days whose labels its teacher never saw.

A teacher with skill beyond noise, and most of that of a ridge model of the target, gets all the steering.
A year of days cannot show more than that. Any other teacher gets only what it surely adds: after steering by s, a
forecaster learns its own score plus s times the teacher's, so the label is regressed on both, and s is the ratio of
the two weights once the teacher's has lost a standard error.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import special

from stockloom.editor.pipeline import FactorEditPipeline
from stockloom.editor.teaching import linear_teacher, some_windows
from stockloom.factors.labels import centre_within_day
from stockloom.factors.panel import Panel
from stockloom.factors.windows import Samples
from stockloom.layers import summed_products
from stockloom.ridge import last_day_and_mean, ridge_weights

MIN_HELD_OUT_DAYS = 30
FOLDS = 5
BEYOND_NOISE = 2  # standard errors
LEAST_SKILL = 2 / 3  # of the ridge model's: a teacher's linear part is only some of what it knows
MOST_WINDOWS = 100_000  # both to fit the ridge model and to judge the teacher
RIDGE_PENALTY = 0.1
LEAST_OWN_WEIGHT = 0.2  # a smaller one is mostly noise, and would give any teacher full steering


class Measured(NamedTuple):
    """`error` is a standard error, from the sums of so many `blocks` of days."""

    value: float
    error: float
    blocks: int

    def less(self, errors: float) -> float:
        """The value less so many standard errors, widened by Student's t, as a few blocks give only a rough one."""
        if self.blocks < 2:
            return -np.inf
        return self.value - self.error * float(special.stdtrit(self.blocks - 1, special.ndtr(errors)))


@dataclass(frozen=True)
class TeachersWorth:
    """
    Attributes:
        days: how many days it was judged on.
        skill: the correlation of the teacher's scores with the labels. `own_skill` is the ridge model's.
        weight: the teacher's, in the label's regression on both. `own_weight` is the ridge model's.
    """

    days: int
    skill: Measured
    own_skill: float
    weight: Measured
    own_weight: float

    def steering(self, most: float) -> float:
        if self.skill.less(BEYOND_NOISE) > 0 and self.skill.value > LEAST_SKILL * self.own_skill:
            return most
        return min(max(self.weight.less(1), 0) / max(self.own_weight, LEAST_OWN_WEIGHT), most)


def _features_and_scores(
    editor: FactorEditPipeline, samples: Samples, columns: torch.Tensor | None
) -> tuple[torch.Tensor, np.ndarray]:
    """The teacher is judged by its linear part, which is what a ridge model can be compared with."""

    def known(windows: torch.Tensor) -> torch.Tensor:
        return windows if columns is None else windows[..., columns.to(windows.device)]

    teacher = linear_teacher(editor, known(some_windows(samples)))
    features = []
    scores = []
    for batch in samples.batches(4096, editor.device):
        features.append(last_day_and_mean(batch.windows).cpu())
        scores.append(teacher(known(batch.windows)).cpu())
    return torch.cat(features), torch.cat(scores).numpy()


def _own_scores(target: Samples, judged: Samples, features: torch.Tensor) -> np.ndarray:
    """Each stretch of the judged days is scored by a ridge model of the target's other days."""
    spread = target.subset(np.arange(0, len(target), -(-len(target) // MOST_WINDOWS)))
    known = torch.cat([last_day_and_mean(batch.windows) for batch in spread.batches(4096)])
    labels = spread.labels.cpu()
    edges = np.quantile(target.days, np.arange(1, FOLDS) / FOLDS)
    folds = np.digitize(spread.days, edges)
    sums = [summed_products([(known[folds == fold], labels[folds == fold])]) for fold in range(FOLDS)]
    whole = torch.stack(sums).sum(0)
    scores = np.zeros(len(judged))
    for fold in range(FOLDS):
        is_scored = np.digitize(judged.days, edges) == fold
        weights, _ = ridge_weights(whole - sums[fold], RIDGE_PENALTY)
        scores[is_scored] = (features[is_scored] @ weights.float()).numpy()
    return scores


def regress(own: np.ndarray, teacher: np.ndarray, labels: np.ndarray, days: np.ndarray, block: int) -> TeachersWorth:
    """A regression within each of the `days`. Labels overlap, so the error is summed by `block`s of days."""
    centred = np.column_stack([centre_within_day(column.astype(float), days) for column in (own, teacher, labels)])
    inputs = centred[:, :2]
    inverse = np.linalg.pinv(inputs.T @ inputs)
    weights = inverse @ inputs.T @ centred[:, 2]
    influence = (inputs @ inverse[1]) * (centred[:, 2] - inputs @ weights)
    standard = centred / (centred.std(0) + 1e-12)
    own_products, products = (standard[:, :2] * standard[:, 2:]).T
    distinct_days, day_numbers = np.unique(days, return_inverse=True)
    blocks = max(len(distinct_days) // block, 1)
    block_numbers = day_numbers * blocks // len(distinct_days)

    def measured(value: float, parts: np.ndarray) -> Measured:
        error = np.linalg.norm(np.bincount(block_numbers, parts)) * np.sqrt(blocks / max(blocks - 1, 1))
        return Measured(float(value), float(error), blocks)

    return TeachersWorth(
        days=len(distinct_days),
        skill=measured(products.mean(), (products - products.mean()) / len(products)),
        own_skill=float(own_products.mean()),
        weight=measured(weights[1], influence),
        own_weight=float(weights[0]),
    )


@torch.no_grad()
def teachers_worth(
    editor: FactorEditPipeline, panel: Panel, target: Samples, columns: torch.Tensor | None
) -> TeachersWorth | None:
    """None where too few of the target's days are new to the teacher. `columns` are the editor's among its factors."""
    is_new = editor.provenance.is_new_to_teacher(panel.bars, target.rows)
    if len(np.unique(target.days[is_new])) < MIN_HELD_OUT_DAYS:
        return None
    new = np.flatnonzero(is_new)
    judged = target.subset(new[:: -(-len(new) // MOST_WINDOWS)])
    features, scores = _features_and_scores(editor, judged, columns)
    own = _own_scores(target, judged, features)
    return regress(own, scores, judged.labels.cpu().numpy(), judged.days, 2 * panel.label.horizon)
