"""The stocks that a command works on, from prices or from a panel alike."""

import copy
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from stockloom.errors import InputError
from stockloom.factors.panel import Panel, load_panel
from stockloom.outputs import MANIFEST
from stockloom.prices.benchmarks import set_indices_aside
from stockloom.prices.dated import DatedTable
from stockloom.prices.jump_choices import read_jump_choices
from stockloom.prices.options import ReadOptions
from stockloom.prices.read import read_bars, read_repaired
from stockloom.prices.repair import settle
from stockloom.prices.side_tables import read_sectors
from stockloom.prices.sources import Source


@dataclass
class Stocks:
    """Bars with findings of their own, each stock's sector and industry, and any indices that came with them."""

    bars: DatedTable
    groups: dict[str, list[str | None]]
    indices: pd.DataFrame | None
    panel: Panel | None


def panel_bars(panel: Panel, options: ReadOptions) -> DatedTable:
    """A panel's bars under the market and the choices on jumps of `options`."""
    if options.resample or options.timezone:
        raise InputError("A panel's bars are already daily and dated. Give `--resample` and `--timezone` to prepare.")
    bars = copy.copy(panel.bars)
    bars.findings = bars.findings.copy()
    if options.market is not None:
        bars.markets = np.full(len(bars.symbols), options.market, object)
    return settle(bars, read_jump_choices(options))


def open_stocks(prices: Source, sectors: Source, options: ReadOptions, repaired: bool = True) -> Stocks:
    is_saved = isinstance(prices, str | os.PathLike) and Path(prices, MANIFEST).expanduser().is_file()
    if is_saved or isinstance(prices, Panel):
        panel = load_panel(prices)
        bars = panel_bars(panel, options)
        return Stocks(
            bars, panel.groups if sectors is None else read_sectors(sectors, bars, options), panel.indices, panel
        )
    bars, indices = set_indices_aside(read_repaired(prices, options) if repaired else read_bars(prices, options))
    return Stocks(bars, read_sectors(sectors, bars, options), indices, None)
