"""Indices: series to measure against, which cannot be bought."""

import numpy as np
import pandas as pd

from stockloom.errors import InputError, listing
from stockloom.prices.dated import DatedTable
from stockloom.prices.findings import Findings, Verdict
from stockloom.prices.jump_choices import UndecidedJumps, read_jump_choices
from stockloom.prices.options import ReadOptions
from stockloom.prices.read import read_bars
from stockloom.prices.repair import repair
from stockloom.prices.sources import Source
from stockloom.prices.symbols import is_index, match_symbols

INDEX_OF_UNIVERSE = {
    "csi300": ["SH000300", "SZ399300"],
    "csi500": ["SH000905", "SZ399905"],
    "csi800": ["SH000906"],
    "csi1000": ["SH000852"],
    "sp500": ["^GSPC", "^SPX", "SPX", "SPY"],
}
LARGEST_FALL_OF_AN_INDEX = -0.23  # beyond that of 1987, which looks much like a 5-for-4 split


def is_benchmark(symbol: str) -> bool:
    """Whether this is an index, or a fund that commonly stands for one."""
    return is_index(symbol) or any(symbol in names for names in INDEX_OF_UNIVERSE.values())


def _closes(bars: DatedTable) -> pd.DataFrame:
    return pd.DataFrame(bars.matrix("close"), bars.calendar.astype("M8[ns]"), bars.symbols)


def index_closes(source: Source, options: ReadOptions, findings: Findings) -> pd.DataFrame:
    """A column of closes for each index in `source`. What was repaired in them is added to `findings`."""
    bars = read_bars(source, options, is_side_table=True)
    bars.markets[:] = "other"  # an index has no price limit
    bars = repair(bars, read_jump_choices(options))
    undecided = bars.findings.jumps_with(Verdict.UNDECIDED)
    if doubtful := [jump for jump in undecided if not LARGEST_FALL_OF_AN_INDEX < jump.move < 0.3]:
        raise UndecidedJumps(doubtful, "The benchmark's return")
    findings.jumps += bars.findings.jumps_with(Verdict.SPLIT)
    findings.corrections += bars.findings.corrections
    return _closes(bars)


def set_indices_aside(bars: DatedTable) -> tuple[DatedTable, pd.DataFrame | None]:
    """The stocks, and the closes of any indices that came with them, as in a Qlib folder."""
    indices = np.array([is_index(symbol) for symbol in bars.symbols])
    if indices.all() or not indices.any():
        return bars, None
    stocks = bars.leave_out(indices, "indices, which serve as benchmarks and are not bought")
    return stocks, _closes(bars.take(indices[bars.stock]))


def pick_index(closes: pd.DataFrame, index: str | None, universe: str | None = None) -> pd.Series | None:
    """The chosen index among columns of closes; else the universe's own; else the only one."""
    wanted = [index] if index else INDEX_OF_UNIVERSE.get(universe or "", [])
    wanted = wanted + [symbol[2:] for symbol in wanted if symbol.startswith("SH000")]
    for position in match_symbols(wanted, list(closes.columns)):
        if position >= 0:
            return closes.iloc[:, position].dropna()
    if index:
        raise InputError(f"The benchmark has no index {index!r}. It has: {listing(closes.columns)}.")
    return closes.iloc[:, 0].dropna() if closes.shape[1] == 1 else None
