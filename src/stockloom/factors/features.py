"""The factors of a set of bars: Alpha158, formulas and a user's own, in that order."""

from collections import Counter

import numpy as np

from stockloom.errors import InputError, listing
from stockloom.factors import alpha158
from stockloom.factors.formulas import Formulas
from stockloom.factors.own import OwnFactors
from stockloom.prices.dated import DatedTable
from stockloom.prices.side_tables import MAX_FACTORS


class Features:
    """Computes factor rows for whole stocks of repaired `bars`."""

    def __init__(
        self,
        bars: DatedTable,
        own: OwnFactors | None,
        with_alpha158: bool,
        formulas: Formulas | None,
        groups: dict[str, list[str | None]],
    ) -> None:
        self.bars = bars
        self.own = own
        self.with_alpha158 = with_alpha158
        own_names = [*(formulas.texts if formulas else ()), *(factor.name for factor in (own.factors if own else ()))]
        if twice := [name for name, count in Counter(own_names).items() if count > 1]:
            raise InputError(
                f"A formula and a column of your own are both called {listing(twice)}. Rename the formula."
            )
        self.names = (alpha158.NAMES if with_alpha158 else []) + own_names
        if not self.names:
            raise InputError("Without Alpha158 there is no factor. Give `--formulas`, or a table with `--factors`.")
        if len(self.names) > MAX_FACTORS:
            raise InputError(f"There are {len(self.names):,} factors, above the limit of {MAX_FACTORS:,}.")
        if with_alpha158:
            if twice := [name for name in own_names if name in alpha158.NAMES]:
                raise InputError(f"Alpha158 already has {listing(twice)}. Rename them, or pass `--no-alpha158`.")
            alpha158.require_whole_bars(bars)
        self.engine = None if formulas is None else formulas.engine(bars, groups)

    def compute(self, bounds: np.ndarray) -> np.ndarray:
        """The factors (rows, names) of the stocks within `bounds`."""
        bars = self.bars
        rows = slice(bounds[0], bounds[-1])
        blocks = [alpha158.compute(bars, bars["session"], bounds)] if self.with_alpha158 else []
        if self.engine is not None:
            values = np.ascontiguousarray(self.engine.compute(bounds).T)
            values[np.isinf(values)] = np.nan
            blocks.append(values)
        if self.own is not None:
            blocks.append(self.own.at(bars.symbols, bars.stock[rows], bars.date[rows]))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, 1)
