"""A set of formulas over bars and a user's own columns."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from stockloom.errors import InputError
from stockloom.factors.expressions.engine import Engine
from stockloom.factors.expressions.nodes import Kind, Node, reachable
from stockloom.factors.expressions.operators import DERIVED
from stockloom.factors.expressions.parser import parse
from stockloom.factors.expressions.sets import FormulaSource, read_formulas
from stockloom.factors.own import OwnFactors
from stockloom.prices.calendars import session_numbers
from stockloom.prices.dated import DatedTable
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.read import read_repaired, summarize
from stockloom.prices.side_tables import read_factors, read_sectors
from stockloom.prices.sources import Source

BAR_FIELDS = ("open", "high", "low", "close", "volume", "vwap", "amount", "factor")


def _bar_field(bars: DatedTable, name: str) -> np.ndarray:
    """Where the bars lack them, vwap is the mean of high, low and close, and amount is vwap times volume."""
    given = bars.values.get(name)
    if name not in ("vwap", "amount", "factor") or (given is not None and not np.isnan(given).any()):
        if given is None:
            raise InputError(
                f"A formula needs the {name} column. If it has another name, pass `--columns {name}=NAME`."
            )
        return given
    if name == "vwap":
        usual = (_bar_field(bars, "high") + _bar_field(bars, "low") + bars["close"]) / 3
    elif name == "amount":
        usual = _bar_field(bars, "vwap" if "high" in bars.values else "close") * _bar_field(bars, "volume")
    else:
        usual = np.ones(len(bars), np.float32)
    return usual if given is None else np.where(np.isnan(given), usual, given)


@dataclass
class Formulas:
    """`roots` are the graphs of `texts`, and `own` has the columns that are no fields of a bar."""

    texts: dict[str, str]
    roots: list[Node]
    own: list[OwnFactors]

    @classmethod
    def of(
        cls,
        texts: Mapping[str, str],
        own: OwnFactors | None,
        prices: Source,
        options: ReadOptions,
        is_label: bool = False,
    ) -> Self:
        """A column that neither a bar nor `own` has is looked for among the other columns of `prices`."""
        tables = [] if own is None else [own]
        columns = [*BAR_FIELDS, *(factor.name for table in tables for factor in table.factors)]
        for name, text in texts.items():
            parse(name, text, None, is_label)
        named = {name for text in texts.values() for name in re.findall(r"\$(\w+)", text)}
        if unknown := named - {*columns, *DERIVED}:
            found = OwnFactors.of_tables(read_factors(prices, options), max_age=0)
            tables.append(replace(found, factors=[factor for factor in found.factors if factor.name in unknown]))
            columns += [factor.name for factor in tables[-1].factors]
        return cls(dict(texts), [parse(name, text, columns, is_label) for name, text in texts.items()], tables)

    @property
    def lookback(self) -> int:
        """How many days before its own a value depends on. Refused where that is the whole history."""
        for name, root in zip(self.texts, self.roots, strict=True):
            if math.isinf(root.earliest):
                raise InputError(
                    f"The formula {name} has a window of 0, which is the whole history. Its value would depend on "
                    "where a file starts, so `rank` could not repeat it. Give it a number of days."
                )
        return int(-min(0, *(root.earliest for root in self.roots)))

    @property
    def compares_stocks(self) -> bool:
        return any(node.kind is Kind.ACROSS for node in reachable(self.roots))

    def supplied_fields(self, bars: DatedTable) -> list[str]:
        """Which of vwap and amount `bars` have, if a formula uses either. Their stand-ins give other values."""
        used = {node.constants[0] for node in reachable(self.roots) if node.kind is Kind.COLUMN}
        return [name for name in ("vwap", "amount") if name in bars.values and used & {name, "amount"}]

    def engine(self, bars: DatedTable, groups: Mapping[str, list[str | None]]) -> Engine:
        """`groups` has the sector and the industry of each stock of `bars`."""

        def read(name: str) -> np.ndarray:
            for table in self.own if name not in BAR_FIELDS else ():
                for factor in (factor for factor in table.factors if factor.name == name):
                    stored = replace(table, factors=[factor]).at(bars.symbols, bars.stock, bars.date)
                    return stored[:, 0] + np.float64(factor.offset)
            return _bar_field(bars, name)

        sessions = bars["session"] if "session" in bars.values else session_numbers(bars)
        return Engine(bars, sessions, read, groups, self.roots)


def formulas(
    prices: Source,
    formulas: FormulaSource,
    sectors: Source = None,
    *,
    factors: Source = None,
    market: str | None = None,
    jumps: Source = None,
    options: ReadOptions = INFER,
) -> pd.DataFrame:
    """Compute formulas in Qlib's syntax, such as `{"momentum": "$close / Ref($close, 20) - 1"}`.

    Args:
        prices: any source of daily bars. They are repaired as for `prepare`.
        formulas: a dict of names and formulas, a file of them, a named set, or a list of any of these.
        sectors: needed by the operators that compare stocks within a sector or an industry.
        factors: tables of your own columns, beside any that the prices have.
        market: as in `ReadOptions`, like `jumps`.

    Returns:
        Date, symbol and a column for each formula. `attrs["summary"]` says what was repaired.
    """
    options = options.with_choices(market, jumps)
    own = None if factors is None else OwnFactors.of_tables(read_factors(factors, options))
    chosen = Formulas.of(read_formulas(formulas), own, prices, options)
    bars = read_repaired(prices, options)
    if own is not None:
        own.record(bars, bars.findings)
    values = chosen.engine(bars, read_sectors(sectors, bars, options)).compute(bars.bounds)
    table = pd.concat([bars.keys(), pd.DataFrame(values.T, columns=list(chosen.texts), copy=False)], axis=1)
    table.attrs["summary"] = summarize(bars)
    return table
