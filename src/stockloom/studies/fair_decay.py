"""The control's choice of weight decay.

An arm that passes on what all stocks teach has its decay set by their samples, which makes it lighter than the
control's. So that no gain can come from that alone, the control tries both decays, on the last days of its own
training period, and keeps the better.
"""

from typing import TypedDict

import numpy as np

from stockloom.errors import InputError
from stockloom.forecasters.fit import Lesson
from stockloom.forecasters.recipes import Member, Recipe
from stockloom.forecasters.scoring import score_samples
from stockloom.metrics.ic import as_matrices, daily_rank_ic
from stockloom.studies.fold import Fold

VALIDATION_SHARE = 0.2


class DecayChoice(TypedDict):
    """The RankIC of each decay on the validation days. `ratio` is the lighter decay over the control's own."""

    ratio: float
    own: float
    lighter: float
    chose_lighter: bool


def with_decay_times(recipe: Recipe, ratio: float) -> Recipe:
    def scaled(member: Member) -> Member:
        if not member.is_network:
            return member
        return member.changed({"weight_decay": ratio * member.settings.flat()["weight_decay"]})

    return recipe.with_each(scaled)


def choose_decay(fold: Fold, recipe: Recipe, ratio: float) -> DecayChoice:
    target = fold.data.target
    data = fold.data
    days = np.unique(target.days)
    first_validation_day = days[int((1 - VALIDATION_SHARE) * len(days))]
    day_before = data.panel.bars.calendar[first_validation_day] - 1
    earlier = target.subset(data.panel.label.known_by(data.panel.bars, day_before)[target.rows])
    later = target.subset(target.days >= first_validation_day)
    if not len(earlier):
        raise InputError("Too short a history: no label is known before the days on which the control is validated.")
    # The trial has fewer samples, but must have the very decay that the control would.
    lesson = Lesson(earlier, samples_behind=len(target))

    def rank_ic(candidate: Recipe) -> float:
        scores = score_samples(fold.fit(candidate, lesson, seed=0).network, later)
        by_day = daily_rank_ic(*as_matrices(later.days, scores, later.labels.cpu().numpy()))
        return float(np.nan_to_num(by_day).mean())

    own = rank_ic(recipe)
    lighter = rank_ic(with_decay_times(recipe, ratio))
    return DecayChoice(ratio=ratio, own=own, lighter=lighter, chose_lighter=lighter > own)
