"""What may be learned from up to one day. Every forecaster and editor, alone or in a study, gets its samples here."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from stockloom.dates import Day, as_day
from stockloom.errors import InputError
from stockloom.factors.labels import is_ordinary
from stockloom.factors.panel import Panel
from stockloom.factors.windows import Samples, WindowStore, group_names, sample_rows
from stockloom.factors.z_scores import Normalizer
from stockloom.hardware import current_hardware
from stockloom.settings import NonNegative, Settings

MIN_TRAINING_DAYS = 20


class DataSettings(Settings):
    """Which windows are samples. A threshold or percentile of 0 drops no label."""

    window_days: Annotated[int, Field(ge=1, le=250)]
    drop_threshold: NonNegative
    drop_percentile: Annotated[float, Field(ge=0, lt=50)]


def training_rows(
    panel: Panel, settings: DataSettings, until: np.datetime64, since: Day | None = None, universe: str | None = None
) -> np.ndarray:
    """The rows of the samples whose label is known by `until`, less the extreme ones that `settings` drop."""
    bars = panel.bars
    has_label = panel.label.known_by(bars, until) & ~np.isnan(panel.labels)
    rows = np.flatnonzero(sample_rows(bars, settings.window_days, since) & panel.members(universe) & has_label)
    rows = rows[is_ordinary(panel.labels[rows], bars.slot[rows], settings.drop_threshold, settings.drop_percentile)]
    stocks_by_day = np.bincount(bars.slot[rows], minlength=1)
    if (days := np.count_nonzero(stocks_by_day)) < MIN_TRAINING_DAYS:
        period = f"until {until}" if since is None else f"from {as_day(since)} until {until}"
        raise InputError(
            f"Too short a history: {period}, {days} days have a whole window and a known label in "
            f"universe '{universe or 'all'}', and training needs {MIN_TRAINING_DAYS}. Widen the period."
        )
    if stocks_by_day.max() < 3:
        raise InputError("Labels are ranks among a day's stocks, so training needs at least 3 stocks.")
    return rows[stocks_by_day[bars.slot[rows]] > 1]


@dataclass(kw_only=True)
class TrainingData:
    """The *target* is `universe` from `since` to `until`. The *source* is every stock over the whole past.

    Making one checks that the target has samples. Factors are read only when samples are first asked for.

    Attributes:
        factor_names: those of the panel's factors that windows hold; by default all.
        fixed_sectors: an editor's sectors, to code the stocks' by.
        fixed_normalizer: an editor's. Its factors keep its statistics, so that the editor can edit these windows.
        trains_on_all: whether the target is every stock from `since`, though the model is made for `universe`.
        needs_source: whether the source's windows must be held in memory, and not only the target's.
        test_rows: later rows, whose windows are held too.
    """

    panel: Panel
    settings: DataSettings
    until: np.datetime64
    since: Day | None = None
    universe: str | None = None
    fixed_normalizer: Normalizer | None = None
    factor_names: list[str] | None = None
    fixed_sectors: list[str] | None = None
    trains_on_all: bool = False
    needs_source: bool = False
    test_rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    def __post_init__(self) -> None:
        universe = None if self.trains_on_all else self.universe
        self.target_rows = training_rows(self.panel, self.settings, self.until, self.since, universe)

    @cached_property
    def source_rows(self) -> np.ndarray:
        if self.since is None and (self.universe is None or self.trains_on_all):
            return self.target_rows
        return training_rows(self.panel, self.settings, self.until)

    @cached_property
    def known_groups(self) -> dict[str, list[str]]:
        """The sectors and industries that training meets."""
        met = group_names(self.panel, self.source_rows)
        return met if self.fixed_sectors is None else met | {"sector": self.fixed_sectors}

    @cached_property
    def normalizer(self) -> Normalizer:
        fixed = self.fixed_normalizer
        names = self.factor_names or self.panel.factor_names
        if fixed is not None and fixed.factor_names == names:
            return fixed
        fitted = Normalizer.fit_panel(self.panel, self.until, names)
        if fixed is not None:
            fitted.take_over(fixed)
        return fitted

    @cached_property
    def store(self) -> WindowStore:
        rows = self.source_rows if self.needs_source else self.target_rows
        store = WindowStore.of_panel(self.panel, self.normalizer, self.settings.window_days, rows, self.test_rows)
        return store.to(current_hardware().device)

    def labelled(self, rows: np.ndarray) -> Samples:
        panel = self.panel
        samples = Samples.of_rows(self.store, panel.bars, rows, panel.groups, self.known_groups, panel.labels)
        return replace(samples, is_member=panel.members(self.universe)[rows])

    @cached_property
    def target(self) -> Samples:
        return self.labelled(self.target_rows)

    @cached_property
    def source(self) -> Samples:
        return self.labelled(self.source_rows)

    @cached_property
    def test(self) -> Samples:
        """With no labels."""
        return Samples.of_rows(self.store, self.panel.bars, self.test_rows, self.panel.groups, self.known_groups)
