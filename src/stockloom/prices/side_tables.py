"""The tables that go with prices: members, sectors, index weights, scores and a user's own factors."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from stockloom.errors import InputError, listing
from stockloom.prices.columns import SYNONYMS, find_roles, plain_name, require_roles
from stockloom.prices.dated import DatedTable
from stockloom.prices.delimited import DATE_LIKE
from stockloom.prices.layouts import parse_dated
from stockloom.prices.lists import read_by_symbol
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.qlib_folder import is_qlib_folder, read_qlib_members
from stockloom.prices.repeats import MOMENT, merge
from stockloom.prices.sources import RawTable, Source, open_tables
from stockloom.prices.symbols import match_symbols
from stockloom.prices.values import parse_stamps

MAX_FACTORS = 5000
# Larger weights are more likely percentages than so much leverage.
LARGEST_WEIGHT = 2
LARGEST_GROSS_WEIGHT = 10
# Dates that lists of a fund's holdings or an index's members have, and that say nothing of membership.
OTHER_DATES = {"accrualdate", "maturity", "maturitydate", "founded", "ipodate", "listdate", "listingdate", "上市日期"}
# A table of fundamentals gives the end of each period, and the later day on which its figures became known.
ANNOUNCED = (
    "rdq",
    "fanndate",
    "anndate",
    "anndt",
    "filingdate",
    "filed",
    "publishdate",
    "announcementdate",
    "公告日期",
)
PERIOD_ENDS = (*SYNONYMS["date"], "enddate", "periodend", "reportperiod", "reportdate", "报告期")
NOT_A_MEMBER = {"0", "false", "no", "n", "out", "remove", "removed", "delete", "deleted", "drop", "剔除", "调出"}


def _require_plain_spells(raw: RawTable, found: dict[str, str]) -> None:
    """A column that says when or whether a stock is a member must not be passed over: that would pick survivors."""
    for name, column in zip(raw.table.column_names, raw.table.columns, strict=True):
        cells = {str(cell).strip().lower() for cell in column[:200].to_pylist()}
        if name == found.get("universe") and {"0", "1"} <= cells:
            del found["universe"]  # row numbers, as `reset_index` writes them
        elif name not in found.values() and plain_name(name) not in OTHER_DATES and not {"start", "end"} <= set(found):
            is_flag = len(cells) < 5 and cells & NOT_A_MEMBER and plain_name(name) not in ("", "index", "unnamed0")
            if is_flag or any(map(DATE_LIKE.match, cells)):
                raise InputError(
                    f"{raw.origin}: the column {name!r} may say when a stock is a member. Name it with "
                    "`--columns start=NAME` or `--columns end=NAME`, or give one row of symbol, start and end for "
                    "each spell. If it says no such thing, hide it with `--columns ignore=NAME`."
                )


def _members_source(source: Source) -> Source:
    if isinstance(source, list | tuple):
        return list(map(_members_source, source))
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    return read_qlib_members(path) if path and (is_qlib_folder(path) or path.parent.name == "instruments") else source


def read_members(source: Source, options: ReadOptions = INFER) -> pd.DataFrame:
    """Spells of universe, symbol, start and end, both inclusive. A missing start or end is open.

    A table of dated snapshots works too: a stock is a member from one snapshot until the next.
    """
    roles = ["universe", "start", "end", "date"]
    spells, file_names = read_by_symbol(_members_source(source), [], roles, options, _require_plain_spells)
    if "universe" not in spells:
        spells["universe"] = file_names
    if "end" in spells and "start" not in spells:
        spells = spells.rename(columns={"date": "start"})
    elif "date" in spells and "start" not in spells:
        if spells["date"].nunique() > 2 and not spells.duplicated(["universe", "symbol"]).any():
            raise InputError(
                "The members have a date, but no stock is on two dates, as snapshots of an index would be. If these "
                "are the days on which the stocks joined, name that column with `--columns start=NAME`."
            )
        days = spells[["universe", "date"]].drop_duplicates().sort_values("date")
        days["end"] = days.groupby("universe")["date"].shift(-1) - pd.Timedelta(days=1)
        spells = spells.merge(days).rename(columns={"date": "start"})
    for name, open_end in (("start", "1700-01-01"), ("end", "2200-01-01")):
        spells[name] = spells[name].fillna(pd.Timestamp(open_end)) if name in spells else pd.Timestamp(open_end)
    if (backwards := spells["start"] > spells["end"]).any():
        raise InputError(f"The membership of {spells['symbol'][backwards].iloc[0]} ends before it starts.")
    return spells.assign(universe=spells["universe"].fillna("members").str.lower())


def membership(spells: pd.DataFrame, table: DatedTable) -> dict[str, np.ndarray]:
    """For each universe, which rows of `table` are members on their day. Its findings name members with no rows."""
    stocks = match_symbols(spells["symbol"].to_numpy(), table.symbols)
    if len(stocks) and (stocks < 0).all():
        raise InputError(
            f"No member ({listing(spells['symbol'].unique(), 3)}) is among the stocks ({listing(table.symbols, 3)})."
        )
    table.findings.leave_out(spells["symbol"][stocks < 0].unique(), "members that match no prices")
    masks = {name: np.zeros(len(table), bool) for name in sorted(set(spells["universe"]))}
    starts, ends = (spells[name].to_numpy().astype("M8[D]") for name in ("start", "end"))
    for universe, stock, start, end in zip(spells["universe"], stocks, starts, ends, strict=True):
        if stock >= 0:
            first, last = table.bounds[stock : stock + 2]
            low, high = first + np.searchsorted(table.date[first:last], [start, end + 1])
            masks[universe][low:high] = True
    return masks


def read_sectors(source: Source, bars: DatedTable, options: ReadOptions = INFER) -> dict[str, list[str | None]]:
    """The sector and the industry of each stock of `bars`, whose findings name what did not match.

    A table with only one of the two gives the sector.
    """
    symbols = bars.symbols
    if source is None:
        return {name: [None] * len(symbols) for name in ("sector", "industry")}
    table, _ = read_by_symbol(source, [], ["sector", "industry"], options)
    if "sector" not in table:
        table = table.rename(columns={"industry": "sector"})
    require_roles(list(table), ["sector"], list(table), "The table of sectors")
    table = table.reindex(columns=["symbol", "sector", "industry"]).drop_duplicates()
    if (twice := table["symbol"].duplicated()).any():
        raise InputError(f"The table of sectors gives {table['symbol'][twice].iloc[0]} two different rows.")
    stocks = match_symbols(table["symbol"].to_numpy(), symbols)
    if (stocks < 0).all():
        raise InputError(f"No symbol with a sector ({listing(table['symbol'], 3)}) is among the stocks.")
    bars.findings.leave_out(table["symbol"][stocks < 0], "symbols with a sector that match no prices")
    table = table[stocks >= 0].groupby(stocks[stocks >= 0]).first().reindex(range(len(symbols)))
    bars.findings.leave_out(symbols[table["sector"].isna().to_numpy()], "stocks that are kept but have no sector")
    return {name: [None if pd.isna(value) else value for value in table[name]] for name in ("sector", "industry")}


def read_index_weights(source: Source, options: ReadOptions = INFER) -> pd.DataFrame:
    """Symbol, weight and, if it is given, date. Weights may be shares or percentages."""
    table, _ = read_by_symbol(source, ["weight"], ["date", "universe"], options)
    if "universe" in table and 1 < table["universe"].nunique() < len(table):
        raise InputError(f"The index weights hold several indices ({listing(table['universe'].unique())}). Give one.")
    table = table.drop(columns="universe", errors="ignore").drop_duplicates()
    if (is_wrong := table.isna().any(axis=1) | ~table["weight"].between(0, np.inf, "left")).any():
        raise InputError(f"In the index weights, {table['symbol'][is_wrong].iloc[0]} has a missing or negative entry.")
    if (twice := table.duplicated(table.columns.drop("weight"))).any():
        raise InputError(f"The index weights give {table['symbol'][twice].iloc[0]} two weights on one day.")
    totals = table["weight"].groupby(table.get("date", np.zeros(len(table)))).sum()
    if not (totals.between(0.9, 1.1) | totals.between(90, 110)).all() or totals.empty:
        raise InputError(
            f"The index weights of a day add up to {totals.min():.4g} to {totals.max():.4g}, not to 1 or 100. "
            "Each date must list the whole index."
        )
    return table[table["weight"] > 0]


def read_scores(source: Source, options: ReadOptions = INFER) -> DatedTable:
    """Scores by stock and day, or else weights. An infinite score is kept, as one that says nothing."""
    parts = []
    for raw in open_tables(source, options):
        found = find_roles(raw.table.column_names, ["score", "weight"], options.columns)
        role = "weight" if "weight" in found and ("score" not in found or "weight" in options.columns) else "score"
        parts.append(parse_dated(raw, [role, "horizon"], options, wide_role=role))
        require_roles(parts[-1].values, [role], raw.table.column_names, raw.origin)
    table = merge(parts, options)
    if {"score", "weight"} <= set(table.values):
        raise InputError("Some of the files hold scores and others weights. Give one kind.")
    if "weight" in table.values:
        return _as_shares_of_account(table)
    if not np.isfinite(table["score"]).any():
        raise InputError("The scores hold no number.")
    return table.drop(np.isnan(table["score"]), "no score")


def _as_shares_of_account(table: DatedTable) -> DatedTable:
    weights = table["weight"]
    if not np.isfinite(weights).all():
        raise InputError(f"The weight of {table.describe(np.isfinite(weights).argmin())} is not a number.")
    totals = np.bincount(table.slot, weights)
    gross = np.bincount(table.slot, np.abs(weights))
    if totals.max() > 1.01 or gross.max() > LARGEST_GROSS_WEIGHT or np.abs(weights).max() > LARGEST_WEIGHT:
        day = totals.argmax() if totals.max() > 1.01 else gross.argmax()
        raise InputError(
            f"On {table.calendar[day]} the weights add up to {totals[day]:.4g}, or {gross[day]:.4g} without their "
            "signs. They are shares of an account that borrows no cash: divide percentages by 100."
        )
    return table


def _dated_by_announcement(raw: RawTable, options: ReadOptions) -> RawTable:
    """Where a table says when its figures were announced, that is their date: the period's end would look ahead."""
    names = {plain_name(name): name for name in raw.table.column_names}
    announced = next((names[name] for name in ANNOUNCED if name in names), None)
    if announced is None or options.columns.get("date") in raw.table.column_names:
        return raw
    dates = raw.table[announced]
    table = raw.table.drop_columns([name for plain, name in names.items() if plain in (*ANNOUNCED, *PERIOD_ENDS)])
    is_known = ~np.isnat(parse_stamps(dates, options.date_order, raw.origin).days)
    edges = np.cumsum([rows for _, rows in raw.parts])[:-1]
    parts = [(name, int(kept.sum())) for (name, _), kept in zip(raw.parts, np.split(is_known, edges), strict=True)]
    return replace(raw, table=table.append_column("date", dates).filter(is_known), parts=parts)


def read_factors(source: Source, options: ReadOptions = INFER) -> list[DatedTable]:
    """Tables of date, symbol and any numeric columns. Files that share a column become one table."""
    groups: list[list[DatedTable]] = []
    for raw in open_tables(source, options):
        if (count := raw.table.num_columns - 2) > MAX_FACTORS:
            raise InputError(f"{raw.origin} has {count:,} factors, above the limit of {MAX_FACTORS:,}.")
        part = parse_dated(_dated_by_announcement(raw, options), None, options)
        if not (names := set(part.values) - {MOMENT}):
            raise InputError(f"{raw.origin} has no numeric column beside its date and symbol, so it holds no factor.")
        for name in (name for name in names if plain_name(name) in ("label", "label0", "target")):
            raise InputError(f"The column {name!r} looks like a label, which as a factor leaks the future. Remove it.")
        related = [any(names & set(other.values) for other in group) for group in groups]
        joined = [other for group, is_related in zip(groups, related, strict=True) if is_related for other in group]
        groups = [group for group, is_related in zip(groups, related, strict=True) if not is_related]
        groups.append([*joined, part])
    return [merge(group, options) for group in groups]
