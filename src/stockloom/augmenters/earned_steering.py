"""How much steering an editor has earned on a target, judged on days whose labels its teacher never saw.

After steering by s, a forecaster learns what it would have learned alone, plus s times the teacher's score. So the
label is regressed on both, with a ridge model for the first, and s is the ratio of the two weights. The teacher's
weight first loses one standard error, so that a teacher that adds nothing is mostly given none.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from stockloom.editor.pipeline import FactorEditPipeline
from stockloom.factors.panel import Panel
from stockloom.factors.windows import Samples
from stockloom.ridge import last_day_and_mean, ridge_weights

MIN_HELD_OUT_DAYS = 30
FOLDS = 5
MOST_WINDOWS = 100_000  # both to fit the ridge model and to judge the teacher
RIDGE_PENALTY = 0.1
LEAST_OWN_WEIGHT = 0.2  # a smaller one is mostly noise, and would give any teacher full steering


@dataclass(frozen=True)
class TeachersWorth:
    """The weights of the label's regression on the target's own ridge model and on the teacher, over `days`."""

    days: int
    own: float
    teacher: float
    error: float

    @property
    def steering(self) -> float:
        return max(self.teacher - self.error, 0) / max(self.own, LEAST_OWN_WEIGHT)


def _features_and_scores(
    editor: FactorEditPipeline, samples: Samples, columns: torch.Tensor | None
) -> tuple[torch.Tensor, np.ndarray]:
    """The teacher's score f is estimated from the potential φ, by Cov(φ, f) = E[∇φᵀ Λ ∇φ]."""
    features = []
    potentials = []
    covariance = 0.0
    for batch in samples.batches(4096, editor.device):
        known = batch.windows if columns is None else batch.windows[..., columns]
        potential, gradient = editor.steering(editor.prior.encode(known, editor.steering.config.components))
        features.append(last_day_and_mean(batch.windows).cpu())
        potentials.append(potential.cpu())
        covariance += float((gradient.square() * editor.prior.variances[: gradient.shape[1]]).sum()) / len(samples)
    scores = torch.cat(potentials).numpy()
    return torch.cat(features), scores * covariance / (scores.var() + 1e-12)


def _own_scores(target: Samples, judged: Samples, features: torch.Tensor) -> np.ndarray:
    """Each stretch of the judged days is scored by a ridge model of the target's other days."""
    spread = target.subset(np.arange(0, len(target), -(-len(target) // MOST_WINDOWS)))
    known = torch.cat([last_day_and_mean(batch.windows) for batch in spread.batches(4096)])
    labels = spread.labels.cpu()
    edges = np.quantile(target.days, np.arange(1, FOLDS) / FOLDS)
    scores = np.zeros(len(judged))
    for fold in range(FOLDS):
        is_taught = np.digitize(spread.days, edges) != fold
        is_scored = np.digitize(judged.days, edges) == fold
        weights, _ = ridge_weights([(known[is_taught], labels[is_taught])], RIDGE_PENALTY)
        scores[is_scored] = (features[is_scored] @ weights.float()).numpy()
    return scores


def regress(own: np.ndarray, teacher: np.ndarray, labels: np.ndarray, days: np.ndarray, block: int) -> TeachersWorth:
    """A regression within each of the `days`. Labels overlap, so the error is summed by `block`s of days."""
    table = pd.DataFrame({"own": own, "teacher": teacher, "label": labels}, dtype=float)
    centred = (table - table.groupby(days).transform("mean")).to_numpy()
    inputs = centred[:, :2]
    inverse = np.linalg.pinv(inputs.T @ inputs)
    weights = inverse @ inputs.T @ centred[:, 2]
    influence = (inputs @ inverse[1]) * (centred[:, 2] - inputs @ weights)
    error = np.linalg.norm(np.bincount(days // block, influence))
    return TeachersWorth(len(np.unique(days)), float(weights[0]), float(weights[1]), float(error))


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
