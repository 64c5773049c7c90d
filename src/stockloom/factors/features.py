"""The factors of a set of bars: Alpha158, a user's own, or both."""

import numpy as np

from stockloom.errors import InputError, listing
from stockloom.factors import alpha158
from stockloom.prices.dated import DatedTable
from stockloom.prices.markets import match_symbols


class Features:
    """Computes factor rows for whole stocks of `bars`. An own factor is NaN on a day that its table lacks."""

    def __init__(self, bars: DatedTable, own: DatedTable | None, with_alpha158: bool) -> None:
        self.bars, self.own, self.with_alpha158 = bars, own, with_alpha158
        self.names = alpha158.NAMES * with_alpha158 + list(own.values if own else [])
        if not self.names:
            raise InputError("Without Alpha158 there is no factor. Give a table of your own with --factors.")
        if len(set(self.names)) < len(self.names):
            twice = [name for name in alpha158.NAMES if own and name in own.values]
            raise InputError(f"Alpha158 already has {listing(twice)}. Rename them, or pass --no-alpha158.")
        if with_alpha158:
            alpha158.require_whole_bars(bars)
        if own is not None:
            self._own_keys = (own.stock.astype(np.int64) << 32) + own.date.view(np.int64)
            self._own_stock = match_symbols(bars.symbols, own.symbols)
            if not self._own_rows(slice(None))[1].any():
                raise InputError(f"No row of the factors ({own.describe(0)}, ...) has a bar in the prices.")

    def _own_rows(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        keys = (self._own_stock[self.bars.stock[rows]].astype(np.int64) << 32) + self.bars.date[rows].view(np.int64)
        found = np.searchsorted(self._own_keys, keys).clip(max=len(self._own_keys) - 1)
        return found, self._own_keys[found] == keys

    def compute(self, bounds: np.ndarray, slots: np.ndarray | None = None) -> np.ndarray:
        blocks = [alpha158.compute(self.bars, slots, bounds)] if self.with_alpha158 else []
        if self.own is not None:
            found, present = self._own_rows(slice(bounds[0], bounds[-1]))
            own = np.stack([column[found] for column in self.own.values.values()], 1, dtype=np.float32)
            blocks.append(np.where(present[:, None] & np.isfinite(own), own, np.nan))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, 1)
