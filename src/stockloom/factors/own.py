"""A user's own factors, joined to the bars: each value holds from its date until a newer one, up to an age."""

from dataclasses import dataclass, replace

import numpy as np

from stockloom.errors import InputError, listing, require_range
from stockloom.prices.dated import DatedTable
from stockloom.prices.findings import Findings
from stockloom.prices.symbols import match_symbols

# For values that usually come at most so many days apart: how many days each is carried forward.
DAILY = 3
AGE_BY_SPACING = {DAILY: 7, 10: 21, 45: 70, 135: 200}
LONGEST_AGE = 550
PRECISE_UP_TO = 1e4  # float32 blurs the differences in a column whose level is so many times its spread


@dataclass(frozen=True)
class OwnFactor:
    """How one column is joined. A panel and its models store this, so that fresh tables are joined alike.

    Attributes:
        max_age: the calendar days for which a value is carried forward.
        offset: what is subtracted from the values before they are stored as float32.
        is_daily: whether every trading day should have a value of its own.
        last_date: the date of the column's last value.
        coverage: the share of the panel's rows that have a value.
    """

    name: str
    max_age: int = 0
    offset: float = 0.0
    is_daily: bool = True
    last_date: str = ""
    coverage: float = 0.0


def _offset(values: np.ndarray) -> float:
    sample = values[:: 1 + len(values) // 100_000].astype(float)
    center = np.median(sample)
    deviations = np.abs(sample - center)
    spread = np.median(deviations) or deviations.mean()
    if not 0 < PRECISE_UP_TO * spread < abs(center):
        return 0.0
    return float(np.round(center, -int(np.ceil(np.log10(100 * spread)))))  # coarse, so that later tables agree on it


def _describe(table: DatedTable, name: str, max_age: int | None) -> OwnFactor:
    known = np.isfinite(table[name])
    if not known.any():
        return OwnFactor(name)
    stock = table.stock[known]
    date = table.date[known]
    gaps = np.diff(date.view(np.int64))[stock[1:] == stock[:-1]]
    spacing = float(np.median(gaps)) if len(gaps) else np.inf
    if max_age is None:
        max_age = next((age for most, age in AGE_BY_SPACING.items() if spacing <= most), LONGEST_AGE)
    return OwnFactor(name, max_age, _offset(table[name][known]), spacing <= DAILY, str(date.max()))


@dataclass
class OwnFactors:
    """The columns of `tables` that `factors` name, in that order."""

    tables: list[DatedTable]
    factors: list[OwnFactor]

    @classmethod
    def of_tables(cls, tables: list[DatedTable], max_age: int | None = None) -> "OwnFactors":
        """Every column, each carried forward for `max_age` days or for a time that suits its spacing."""
        require_range("`--factor-age`", max_age or 0, 0)
        return cls(tables, [_describe(table, name, max_age) for table in tables for name in table.values])

    def __post_init__(self) -> None:
        given = {name for table in self.tables for name in table.values}
        if missing := [factor.name for factor in self.factors if factor.name not in given]:
            raise InputError(f"The forecaster needs your own factors ({listing(missing)}). Give them with `--factors`.")

    def record(self, bars: DatedTable, findings: Findings) -> None:
        """Refuse a table that meets no bar, and note how the others are joined."""
        for table in self.tables:
            stocks = match_symbols(table.symbols, bars.symbols)
            last_bars = bars.date[bars.bounds[stocks + 1] - 1]
            if not ((stocks >= 0) & (table.date[table.bounds[:-1]] <= last_bars)).any():
                raise InputError(f"No row of the factors ({table.describe(0)}, ...) has a bar in the prices.")
            findings.leave_out(table.symbols[stocks < 0], "symbols with factors that match no prices")
            findings.unused_columns += [f"{name} (of the factors)" for name in table.findings.unused_columns]
        for age in sorted({factor.max_age for factor in self.factors} - {0}):
            names = listing(factor.name for factor in self.factors if factor.max_age == age)
            findings.notes.append(f"Each value of {names} counts as known on its date, and holds for up to {age} days.")
        for factor in (factor for factor in self.factors if factor.offset):
            findings.notes.append(f"{factor.name} is stored less {factor.offset:.15g}, to keep its precision.")

    def with_coverage(self, bars: DatedTable) -> list[OwnFactor]:
        """The factors, each with its coverage of a sample of `bars`."""
        rows = slice(None, None, 1 + len(bars) // 20_000)
        shares = (~np.isnan(self.at(bars.symbols, bars.stock[rows], bars.date[rows], fresh_only=True))).mean(0)
        return [
            replace(factor, coverage=round(float(share), 3)) for factor, share in zip(self.factors, shares, strict=True)
        ]

    def at(self, symbols: np.ndarray, stock: np.ndarray, date: np.ndarray, fresh_only: bool = False) -> np.ndarray:
        """The factors (rows, factors) as known on each `date`, for `symbols[stock]`; NaN where none is recent.

        With `fresh_only`, a daily factor is not carried forward.
        """
        values = np.full((len(date), len(self.factors)), np.nan, np.float32)
        for table in self.tables:
            latest = table.latest_rows(match_symbols(symbols, table.symbols)[stock], date)
            if (latest < 0).all():
                continue
            span = slice(table.bounds[table.stock[latest[latest >= 0].min()]], latest.max() + 1)
            for position, factor in enumerate(self.factors):
                if factor.name in table.values:
                    rows = _last_known(table, factor.name, latest, span)
                    max_age = 0 if fresh_only and factor.is_daily else factor.max_age
                    is_recent = (rows >= 0) & ((date - table.date[rows]).view(np.int64) <= max_age)
                    values[is_recent, position] = table[factor.name][rows[is_recent]] - np.float64(factor.offset)
        return values


def _last_known(table: DatedTable, name: str, latest: np.ndarray, span: slice) -> np.ndarray:
    """For each of the rows `latest`, all within `span`, the same stock's last row that has a value; or -1."""
    known = np.isfinite(table[name][span])
    if known.all():
        return latest
    last = np.maximum.accumulate(np.where(known, np.arange(span.start, span.stop), -1))
    rows = last[(latest - span.start).clip(min=0)]
    return np.where((latest >= 0) & (table.stock[rows] == table.stock[latest]), rows, -1)
