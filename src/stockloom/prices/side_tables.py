"""The tables that go with prices: members, sectors, benchmarks, scores, holdings and a user's own factors."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from stockloom.errors import InputError, listing
from stockloom.prices.columns import SYNONYMS, plain_name, require_roles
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
# Dates that lists of a fund's holdings or an index's members have, and that say nothing of membership.
OTHER_DATES = {"accrualdate", "maturity", "maturitydate", "founded", "ipodate", "listdate", "listingdate", "上市日期"}
SHORT_SIDES = ("short", "sell", "s", "空", "卖")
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
CASH = re.compile(r"(?i).*\bcash\b.*|usd|cny|rmb|eur|gbp|hkd|jpy|现金")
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


def read_holdings(source: Source, options: ReadOptions = INFER) -> pd.Series:
    """Shares held by symbol; NaN where the file lists symbols alone."""
    table, _ = read_by_symbol(source, [], ["shares", "date", "side"], options)
    if "date" in table and table["date"].nunique() > 1 and table["symbol"].duplicated().any():
        raise InputError(
            "The holdings list a symbol on several dates, which could be a history of positions or lots that add up. "
            "Give only the rows of the latest day, or, for lots, hide their dates with `--columns ignore=NAME`."
        )
    if "side" in table and (is_short := table["side"].astype("str").str.lower().isin(SHORT_SIDES)).any():
        raise InputError(f"{table['symbol'][is_short].iloc[0]} is held short, but the strategy is long only.")
    table = table.reindex(columns=["symbol", "shares"])
    shares = table.groupby("symbol")["shares"].sum(min_count=1)
    if np.isinf(shares).any():
        raise InputError(f"The number of shares of {shares.abs().idxmax()} is infinite.")
    if short := [symbol for symbol in shares.index[shares < 0] if not CASH.fullmatch(symbol)]:
        raise InputError(f"{short[0]} is held short, but the strategy is long only.")
    return shares[shares != 0]


def read_scores(source: Source, options: ReadOptions = INFER) -> DatedTable:
    """Scores by stock and day. An infinite one is kept, as a score that says nothing."""
    parts = []
    for raw in open_tables(source, options):
        parts.append(parse_dated(raw, ["score"], options, wide_role="score"))
        require_roles(parts[-1].values, ["score"], raw.table.column_names, raw.origin)
    scores = merge(parts, options)
    if not np.isfinite(scores["score"]).any():
        raise InputError("The scores hold no number.")
    return scores.drop(np.isnan(scores["score"]), "no score")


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
