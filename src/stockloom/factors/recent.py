"""Windows of the latest days, from a panel or from fresh bars, alike to the last digit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stockloom.dates import Day, as_day
from stockloom.errors import InputError, listing, require_choice
from stockloom.factors import alpha158
from stockloom.factors.features import Features
from stockloom.factors.normalizer import RobustNormalizer
from stockloom.factors.panel import Panel, open_bars
from stockloom.factors.windows import WindowStore, sample_rows, with_history
from stockloom.prices.dated import DatedTable
from stockloom.prices.options import ReadOptions
from stockloom.prices.side_tables import membership, read_factors, read_members
from stockloom.prices.sources import Source


@dataclass
class FactorSource:
    bars: DatedTable
    groups: dict[str, list[str | None]]
    universes: dict[str, np.ndarray]
    universes_given: bool
    panel: Panel | None
    own: DatedTable | None

    def rows_to_rank(self, window: int, since: Day | None, universe: str | None, usual: str) -> np.ndarray:
        name = universe.lower() if universe else usual if usual in self.universes else "all"
        if universe is None and name == "all" and self.universes_given:
            if len(self.universes) > 1:
                raise InputError(f"The members hold several universes ({listing(self.universes)}). Pass --universe.")
            name = next(iter(self.universes))
        require_choice("universe", name, ["all", *self.universes])
        first = self.bars.calendar[-1] if since is None else as_day(since)
        wanted = (self.bars.date >= first) & self.universes.get(name, True)
        rows = np.flatnonzero(wanted & sample_rows(self.bars, window))
        if not wanted.any():
            raise InputError(
                f"No stock of universe '{name}' has a bar from {first} on; the data ends on {self.bars.calendar[-1]}."
            )
        if not len(rows):
            raise InputError(f"Too short a history: a score needs {window} bars of a stock.")
        return rows

    def store(self, normalizer: RobustNormalizer, window: int, rows: np.ndarray) -> WindowStore:
        if self.panel is not None:
            normalizer.require_factors(self.panel.factor_names, "forecaster")
            return WindowStore.of_panel(self.panel, normalizer, window, rows)
        names = list(normalizer.config.factor_names)
        with_alpha158 = names[: len(alpha158.NAMES)] == alpha158.NAMES
        own_names = names[len(alpha158.NAMES) * with_alpha158 :]
        if missing := [name for name in own_names if self.own is None or name not in self.own.values]:
            raise InputError(f"The forecaster needs your own factors ({listing(missing)}). Give them with --factors.")
        if self.own is not None:
            self.own.values = {name: self.own[name] for name in own_names}
            if self.own.calendar[-1] < self.bars.date[rows].max():
                raise InputError(f"The factors end on {self.own.calendar[-1]}, before the last day to rank.")
        if with_alpha158 and (days := self.bars.slot[rows].max() + 1) < alpha158.HISTORY + window:
            raise InputError(
                f"Too short a history: the prices hold {days} days, and the factors look back "
                f"{alpha158.HISTORY + window}."
            )
        in_windows = with_history(len(self.bars), window - 1, rows)
        needed = with_history(len(self.bars), alpha158.HISTORY + 1, in_windows)
        features = Features(self.bars.take(needed), self.own if own_names else None, with_alpha158)
        slots, kept = self.bars.slot[needed], np.isin(needed, in_windows, kind="table")

        def blocks() -> Iterator[np.ndarray]:
            for bounds in alpha158.stock_groups(features.bars.bounds, 64_000):
                yield features.compute(bounds, slots)[kept[bounds[0] : bounds[-1]]]

        return WindowStore(blocks(), in_windows, normalizer, window)


def open_source(
    prices: Source, members: Source, sectors: Source, factors: Source, options: ReadOptions
) -> FactorSource:
    panel, bars, groups = open_bars(prices, sectors, options)
    if members is not None:
        universes = membership(read_members(members, options), bars)
    else:
        universes = {} if panel is None else {name: panel.members(name) for name in panel.universes[1:]}
    own = None if factors is None else read_factors(factors, options)
    return FactorSource(bars, groups, universes, members is not None, panel, own)
