"""Windows of the latest days, from a panel or from fresh bars, alike to the last digit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stockloom.errors import InputError
from stockloom.factors import alpha158
from stockloom.factors.expressions.parser import parse
from stockloom.factors.features import Features
from stockloom.factors.formulas import Formulas
from stockloom.factors.own import OwnFactor, OwnFactors
from stockloom.factors.panel import Panel
from stockloom.factors.provenance import Provenance
from stockloom.factors.stocks import Stocks
from stockloom.factors.windows import WindowStore, with_history
from stockloom.factors.z_scores import Normalizer
from stockloom.prices.dated import DatedTable
from stockloom.prices.options import ReadOptions
from stockloom.prices.side_tables import read_factors
from stockloom.prices.sources import Source


@dataclass
class FactorSource:
    """The factors that one model takes. They are stored in `panel`, or else computed from `bars` and `own`."""

    bars: DatedTable
    panel: Panel | None
    own: OwnFactors | None
    own_factors: list[OwnFactor]
    with_alpha158: bool
    groups: dict[str, list[str | None]]
    formulas: Formulas | None = None

    @classmethod
    def open(
        cls,
        stocks: Stocks,
        prices: Source,
        factors: Source,
        normalizer: Normalizer,
        provenance: Provenance,
        options: ReadOptions,
    ) -> "FactorSource":
        names = normalizer.factor_names
        with_alpha158 = names[: len(alpha158.NAMES)] == alpha158.NAMES and names[0] not in provenance.formulas
        own_names = [name for name in names[len(alpha158.NAMES) * with_alpha158 :] if name not in provenance.formulas]
        if factors is not None and (stocks.panel is not None or not own_names):
            why = "The forecaster takes no factors of your own" if not own_names else "A panel holds its own factors"
            raise InputError(f"{why}, so `--factors` would have no effect. Leave it out.")
        if stocks.panel is not None:
            provenance.require_factors(stocks.panel, names)
            if names != own_names and not np.array_equal(
                stocks.bars["close"], stocks.panel.bars["close"], equal_nan=True
            ):
                raise InputError(
                    "A panel's factors were computed with those jumps in. Give `--jumps` to prepare instead."
                )
            stored = {factor.name: factor for factor in stocks.panel.own_factors}
            own_factors = [stored.get(name, OwnFactor(name)) for name in own_names]
            unread = {name: parse(name, text) for name, text in provenance.formulas.items()}
            formulas = Formulas(provenance.formulas, list(unread.values()), []) if unread else None
            return cls(stocks.bars, stocks.panel, None, own_factors, with_alpha158, stocks.groups, formulas)
        own_factors = [provenance.own_factor(name) for name in own_names]
        own = OwnFactors([] if factors is None else read_factors(factors, options), own_factors)
        own.record(stocks.bars, stocks.bars.findings)
        formulas = Formulas.of(provenance.formulas, own, prices, options) if provenance.formulas else None
        if formulas is not None:
            provenance.require_fields(formulas.supplied_fields(stocks.bars))
        return cls(stocks.bars, None, own if own_names else None, own_factors, with_alpha158, stocks.groups, formulas)

    @property
    def lookback(self) -> int:
        """How many bars before its own a row's factors depend on."""
        return max((alpha158.HISTORY + 1) * self.with_alpha158, self.formulas.lookback if self.formulas else 0)

    def has_own_values(self, rows: np.ndarray) -> np.ndarray:
        """Whether each of the sorted `rows` has a current value of each own factor: (rows, own factors)."""
        bars = self.bars
        if self.own is not None:
            return ~np.isnan(self.own.at(bars.symbols, bars.stock[rows], bars.date[rows], fresh_only=True))
        if self.panel is None or not self.own_factors:
            return np.ones((len(rows), 0), bool)
        stored = np.concatenate(list(self.panel.factor_blocks(rows, [factor.name for factor in self.own_factors])))
        ends = [
            factor.last_date if factor.is_daily and factor.last_date else "2200-01-01" for factor in self.own_factors
        ]
        return ~np.isnan(stored) & (bars.date[rows, None] <= np.array(ends, "M8[D]"))

    def _whole_market(self, rows: np.ndarray) -> np.ndarray:
        """Every stock's rows on the days of these, with the history that those need."""
        slots = self.bars.slot
        first = slots[rows].min() - 2 * self.lookback  # the calendar may hold days on which most stocks are closed
        is_needed = (slots >= first) & (slots <= slots[rows].max())
        return with_history(len(self.bars), 1, np.flatnonzero(is_needed))

    def store(self, normalizer: Normalizer, window: int, rows: np.ndarray) -> WindowStore:
        """The normalised rows that the windows ending at `rows` need."""
        if self.panel is not None:
            return WindowStore.of_panel(self.panel, normalizer, window, rows)
        fewest = max(alpha158.HISTORY * self.with_alpha158, self.formulas.lookback if self.formulas else 0)
        # With formulas even the first day scored needs it all, as a file that starts later would give other values.
        days = 1 + (self.bars.slot[rows].min() if self.formulas else self.bars.slot[rows].max())
        if fewest and days < fewest + window:
            raise InputError(
                f"Too short a history: the prices hold {days} days, and the factors look back {fewest + window}."
            )
        in_windows = with_history(len(self.bars), window - 1, rows)
        needed = with_history(len(self.bars), self.lookback, in_windows)
        if self.formulas is not None and self.formulas.compares_stocks:
            needed = self._whole_market(in_windows)
        bars = self.bars.take(needed)
        stocks = np.unique(self.bars.stock[needed])
        groups = {name: [names[stock] for stock in stocks] for name, names in self.groups.items()}
        features = Features(bars, self.own, self.with_alpha158, self.formulas, groups)
        kept = np.isin(needed, in_windows, kind="table")

        def blocks() -> Iterator[np.ndarray]:
            for bounds in alpha158.stock_groups(features.bars.bounds, 64_000):
                yield features.compute(bounds)[kept[bounds[0] : bounds[-1]]]

        return WindowStore(blocks(), in_windows, normalizer, window)
