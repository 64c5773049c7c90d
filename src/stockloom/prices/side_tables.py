"""The tables that go with prices: members, sectors, benchmarks, scores, holdings and a user's own factors."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from stockloom.errors import InputError, listing
from stockloom.prices.columns import find_roles, plain_name, require_roles
from stockloom.prices.dated import DatedTable, merge
from stockloom.prices.delimited import DATE_LIKE
from stockloom.prices.layouts import parse_dated
from stockloom.prices.markets import match_symbols
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.qlib_folder import is_qlib_folder, read_qlib_members
from stockloom.prices.read import read_repaired
from stockloom.prices.sources import RawTable, Source, open_tables
from stockloom.prices.values import MISSING, parse_dates, parse_numbers, parse_text

NOT_A_MEMBER = {"0", "false", "no", "n", "out", "remove", "removed", "delete", "deleted", "drop", "剔除", "调出"}
INDEX_OF_UNIVERSE = {
    "csi300": ["SH000300", "SZ399300"],
    "csi500": ["SH000905", "SZ399905"],
    "csi800": ["SH000906"],
    "csi1000": ["SH000852"],
    "sp500": ["^GSPC", "^SPX", "SPX", "SPY"],
}


def _require_plain_spells(raw: RawTable, found: dict[str, str]) -> None:
    """A column that says when or whether a stock is a member must not be passed over: that would pick survivors."""
    for name, column in zip(raw.table.column_names, raw.table.columns, strict=True):
        cells = {str(cell).strip().lower() for cell in column[:200].to_pylist()}
        if name == found.get("universe") and {"0", "1"} <= cells:
            del found["universe"]  # row numbers, as `reset_index` writes them
        elif name not in found.values() and not {"start", "end"} <= set(found):
            is_flag = len(cells) < 5 and cells & NOT_A_MEMBER and plain_name(name) not in ("", "index", "unnamed0")
            if is_flag or any(map(DATE_LIKE.match, cells)):
                raise InputError(
                    f"{raw.origin}: the column {name!r} may say when a stock is a member. Name it with --columns "
                    "start=NAME or end=NAME, or give one row of symbol, start and end for each spell."
                )


def _read_by_symbol(
    source: Source, needed: Sequence[str], optional: Sequence[str], options: ReadOptions
) -> pd.DataFrame:
    frames = []
    for raw in open_tables(source, options):
        names = raw.table.column_names
        found = find_roles(names, ["symbol", *needed, *optional], options.columns)
        require_roles(found, ["symbol", *needed], names, raw.origin)
        if "universe" in optional:
            _require_plain_spells(raw, found)
        symbols = parse_text(raw.table.column(names.index(found["symbol"])))
        footer = np.asarray(symbols.isna() | symbols.isin([found["symbol"], "Total", "TOTAL", "合计"]))
        table, columns = raw.table.filter(~footer), {}
        for role, name in found.items():
            column = table.column(names.index(name))
            if role in ("start", "end", "date"):
                columns[role] = parse_dates(column, options.date_order, raw.origin)
                for cell in column.filter(np.isnat(columns[role])).drop_null().to_pylist():
                    if str(cell).strip().lower() not in MISSING.to_pylist() and not str(cell).startswith("9999"):
                        raise InputError(f"{raw.origin}: {cell!r} in the {name} column is not a date.")
            elif role == "shares":
                columns |= parse_numbers({role: column}, options.decimal, raw.separator, raw.origin)
            else:
                columns[role] = np.asarray(parse_text(column), object)
        frame = pd.DataFrame(columns)
        if "universe" in optional and "universe" not in frame:
            frame["universe"] = np.repeat([name for name, _ in raw.parts], [rows for _, rows in raw.parts])[~footer]
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


def read_members(source: Source, options: ReadOptions = INFER) -> pd.DataFrame:
    """Spells of universe, symbol, start and end, both inclusive. A missing start or end is open.

    A table of dated snapshots works too: a stock is a member from one snapshot until the next.
    """
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path and (is_qlib_folder(path) or path.parent.name == "instruments"):
        source = read_qlib_members(path)
    spells = _read_by_symbol(source, [], ["universe", "start", "end", "date"], options)
    if "end" in spells and "start" not in spells:
        spells = spells.rename(columns={"date": "start"})
    elif "date" in spells and "start" not in spells:
        days = spells[["universe", "date"]].drop_duplicates().sort_values("date")
        days["end"] = days.groupby("universe")["date"].shift(-1) - pd.Timedelta(days=1)
        spells = spells.merge(days).rename(columns={"date": "start"})
    for name, open_end in (("start", "1700-01-01"), ("end", "2200-01-01")):
        spells[name] = spells[name].fillna(pd.Timestamp(open_end)) if name in spells else pd.Timestamp(open_end)
    if (backwards := spells["start"] > spells["end"]).any():
        raise InputError(f"The membership of {spells['symbol'][backwards].iloc[0]} ends before it starts.")
    return spells.assign(universe=spells["universe"].fillna("members").str.lower())


def membership(spells: pd.DataFrame, table: DatedTable) -> dict[str, np.ndarray]:
    """For each universe, which rows of `table` are members on their day."""
    stocks = match_symbols(spells["symbol"].to_numpy(), table.symbols)
    if len(stocks) and (stocks < 0).all():
        raise InputError(
            f"No member ({listing(spells['symbol'].unique(), 3)}) is among the stocks ({listing(table.symbols, 3)})."
        )
    masks = {name: np.zeros(len(table), bool) for name in sorted(set(spells["universe"]))}
    starts, ends = (spells[name].to_numpy().astype("M8[D]") for name in ("start", "end"))
    for universe, stock, start, end in zip(spells["universe"], stocks, starts, ends, strict=True):
        if stock >= 0:
            first, last = table.bounds[stock : stock + 2]
            low, high = first + np.searchsorted(table.date[first:last], [start, end + 1])
            masks[universe][low:high] = True
    return masks


def read_sectors(source: Source, symbols: np.ndarray, options: ReadOptions = INFER) -> dict[str, list[str | None]]:
    """The sector and the industry of each of `symbols`. With one column, it serves as the sector."""
    if source is None:
        return {name: [None] * len(symbols) for name in ("sector", "industry")}
    table = _read_by_symbol(source, [], ["sector", "industry"], options)
    if "sector" not in table:
        table = table.rename(columns={"industry": "sector"})
    require_roles(list(table), ["sector"], list(table), "The table of sectors")
    table = table.reindex(columns=["symbol", "sector", "industry"]).drop_duplicates()
    if (twice := table["symbol"].duplicated()).any():
        raise InputError(f"The table of sectors gives {table['symbol'][twice].iloc[0]} two different rows.")
    stocks = match_symbols(table["symbol"].to_numpy(), symbols)
    if (stocks < 0).all():
        raise InputError(f"No symbol with a sector ({listing(table['symbol'], 3)}) is among the stocks.")
    table = table[stocks >= 0].groupby(stocks[stocks >= 0]).first().reindex(range(len(symbols)))
    return {name: [None if pd.isna(value) else value for value in table[name]] for name in ("sector", "industry")}


def read_holdings(source: Source, options: ReadOptions = INFER) -> pd.Series:
    """Shares held by symbol; NaN where the file lists symbols alone."""
    table = _read_by_symbol(source, [], ["shares", "date"], options)
    if "date" in table and table["symbol"].duplicated().any():  # a history of positions
        table = table[table["date"] == table["date"].max()]
    table = table.reindex(columns=["symbol", "shares"])
    shares = table.groupby("symbol")["shares"].sum(min_count=1)
    if (shares < 0).any():
        raise InputError(f"{shares.idxmin()} is held short, but the strategy is long only.")
    return shares[shares != 0]


def read_scores(source: Source, options: ReadOptions = INFER) -> DatedTable:
    parts = []
    for raw in open_tables(source, options):
        parts.append(parse_dated(raw, ["score"], options, wide_role="score"))
        require_roles(parts[-1].values, ["score"], raw.table.column_names, raw.origin)
    scores = merge(parts)
    scores = scores.drop(~np.isfinite(scores["score"]), "no score")
    if not len(scores):
        raise InputError("The scores hold no number.")
    return scores


def read_factors(source: Source, options: ReadOptions = INFER) -> DatedTable:
    """A table of date, symbol and any numeric columns."""
    factors = merge([parse_dated(raw, None, options) for raw in open_tables(source, options)])
    if not factors.values:
        raise InputError("The table of factors has no numeric column beside its date and symbol.")
    for name in factors.values:
        if plain_name(name) in ("label", "label0", "target"):
            raise InputError(f"The column {name!r} looks like a label, which as a factor leaks the future. Remove it.")
    return factors


def pick_index(closes: pd.DataFrame, index: str | None, universe: str | None = None) -> pd.Series | None:
    """The chosen index among columns of closes; else the universe's own; else the only one."""
    wanted = [index] if index else INDEX_OF_UNIVERSE.get(universe or "", [])
    wanted += [symbol[2:] for symbol in wanted if symbol.startswith("SH000")]
    for position in match_symbols(wanted, list(closes.columns)):
        if position >= 0:
            return closes.iloc[:, position].dropna()
    if index:
        raise InputError(f"The benchmark has no index {index!r}. It has: {listing(closes.columns)}.")
    return closes.iloc[:, 0].dropna() if closes.shape[1] == 1 else None


def index_closes(source: Source, options: ReadOptions = INFER) -> pd.DataFrame:
    bars = read_repaired(source, options)
    return pd.DataFrame(bars.matrix("close"), bars.calendar.astype("M8[ns]"), bars.symbols)
