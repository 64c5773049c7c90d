"""A table of what an account holds: a broker's, the user's own, or the one that `rank` wrote the day before."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stockloom.errors import InputError
from stockloom.prices.lists import read_by_symbol
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.sources import Source

SHORT_SIDE = r".*\bshort\b.*|sell|sold|s|-1(\.0)?|.*[空卖].*"
LONG_SIDE = r".*\blong\b.*|buy|bought|l|b|\+?1(\.0)?|.*[多买].*|"
CASH_LIKE = re.compile(r"(?i).*\bcash\b.*|usd|cny|rmb|eur|gbp|hkd|jpy|现金")
CASH = "(cash)"  # the row whose shares are money. No ticker is spelled so.
PENDING_ROLES = ["shares_before", "ordered", "reference_price"]


@dataclass
class Pending:
    """Orders that were placed after the close of `day`. `table` has `PENDING_ROLES` by symbol, in the orders' order."""

    day: np.datetime64
    table: pd.DataFrame


@dataclass
class Holdings:
    """`shares` are by symbol, negative where short, and NaN where the table lists symbols alone.

    With `pending`, they are what was expected of its orders. `weights` is for a table that has those and no shares.
    """

    shares: pd.Series
    weights: pd.Series | None = None
    pending: Pending | None = None

    def require_long_only(self) -> None:
        if short := [symbol for symbol in self.shares.index[self.shares < 0] if not CASH_LIKE.fullmatch(symbol)]:
            raise InputError(f"{short[0]} is held short, but the strategy is long only. See `--long-short`.")


def _pending(table: pd.DataFrame) -> Pending | None:
    """None for any table but one from `rank` whose shares nobody has corrected."""
    if not {"date", "shares", "line", *PENDING_ROLES} <= set(table) or table["date"].nunique() != 1:
        return None
    table = table.sort_values("line")
    if table["line"].tolist() != list(range(1, len(table) + 1)) or table["symbol"].iloc[-1] != CASH:
        return None  # a row was added or removed
    if not np.allclose(table["shares_before"] + table["ordered"], table["shares"], rtol=0, atol=1e-3):
        return None
    return Pending(np.datetime64(table["date"].max(), "D"), table.set_index("symbol")[PENDING_ROLES])


def _by_symbol(table: pd.DataFrame, column: str) -> pd.Series:
    amounts = table[column] if column in table else pd.Series(np.nan, table.index)
    if "side" in table:
        sides = table["side"].astype("str").fillna("").str.lower()
        is_short = sides.str.fullmatch(SHORT_SIDE)
        if (is_unknown := ~is_short & ~sides.str.fullmatch(LONG_SIDE)).any():
            raise InputError(
                f"The side {table['side'][is_unknown].iloc[0]!r} is neither long nor short. Write one of those, or "
                "hide the column with `--columns ignore=NAME` if the numbers carry the sign."
            )
        if (is_short & amounts.isna()).any():
            raise InputError(f"{table['symbol'][is_short].iloc[0]} is held short, but the table does not say how much.")
        amounts = amounts.mask(is_short, -amounts.abs())
    totals = amounts.groupby(table["symbol"]).sum(min_count=1)
    if np.isinf(totals).any():
        raise InputError(f"The holding of {totals.abs().idxmax()} is infinite.")
    return totals[totals != 0]


def read_holdings(source: Source, options: ReadOptions = INFER) -> Holdings:
    table, _ = read_by_symbol(source, [], ["shares", "weight", "date", "side", "line", *PENDING_ROLES], options)
    if "date" in table and table["date"].nunique() > 1 and table["symbol"].duplicated().any():
        raise InputError(
            "The holdings list a symbol on several dates, which could be a history of positions or lots that add up. "
            "Give only the rows of the latest day, or, for lots, hide their dates with `--columns ignore=NAME`."
        )
    if "weight" in table and "shares" not in table:
        weights = _by_symbol(table, "weight")
        return Holdings(pd.Series(np.nan, weights.index), weights)
    return Holdings(_by_symbol(table, "shares"), pending=_pending(table))
