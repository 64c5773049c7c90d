"""From a day's scores and a user's holdings to orders. Missing data never causes a sale."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stockloom.errors import InputError, listing
from stockloom.forecasters.forecaster import Forecaster, Scored
from stockloom.prices.findings import Verdict
from stockloom.prices.jump_choices import JumpChoices, UndecidedJumps
from stockloom.prices.repair import settle, undecided_jumps
from stockloom.prices.side_tables import CASH
from stockloom.prices.symbols import match_symbols
from stockloom.trading.orders import Book, make_orders

MANY_UNMATCHED = 3  # if so many holdings match no stock and none does, they are named in another way


@dataclass
class _Positions:
    """For each stock of the bars: whether it takes a place in the portfolio, its shares, and whether it is frozen."""

    held: np.ndarray
    shares: np.ndarray
    frozen: np.ndarray


def _positions(scored: Scored, holdings: pd.Series, scores: np.ndarray) -> _Positions:
    """Sort the holdings, and list in the findings those that are left alone."""
    selection = scored.selection
    bars = selection.bars
    findings = selection.bars.findings
    stocks = match_symbols(holdings.index.to_numpy(), bars.symbols)
    unmatched = holdings.index[stocks < 0]
    if (stocks < 0).all() and sum(not CASH.fullmatch(symbol) for symbol in unmatched) >= MANY_UNMATCHED:
        raise InputError(f"No holding ({listing(unmatched, 3)}) is among the stocks ({listing(bars.symbols, 3)}).")
    findings.leave_out(unmatched, "holdings left alone, as they match no prices")

    shares = holdings[stocks >= 0].groupby(stocks[stocks >= 0]).sum(min_count=1)
    positions = _Positions(np.zeros(len(scores), bool), np.full(len(scores), np.nan), np.zeros(len(scores), bool))
    for stock, latest in zip(shares.index, selection.latest_rows(shares.index.to_numpy()), strict=True):
        if latest < 0 or not selection.is_member[bars.bounds[stock] : latest + 1].any():
            findings.leave_out([bars.symbols[stock]], "holdings left alone, as they are outside the universe")
            continue
        positions.held[stock] = True
        positions.shares[stock] = shares[stock]
        if bars.date[latest] < selection.day:
            lack = f"no bar on {selection.day}"
        elif selection.is_member[latest] and np.isnan(scores[stock]):
            lack = scored.faults.get(stock, "no score")
        else:
            continue
        positions.frozen[stock] = True
        findings.leave_out([bars.symbols[stock]], f"holdings left alone, as they have {lack}")
    return positions


def _by_stock(scored: Scored, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
    bars = scored.selection.bars
    by_stock = np.full(len(bars.symbols), np.nan)
    by_stock[bars.stock[rows]] = np.where(np.isfinite(scores), scores, np.nan)
    by_stock[list(scored.faults)] = np.nan
    return by_stock


def next_orders(forecaster: Forecaster, scored: Scored, holdings: pd.Series, top: int, drop: int) -> pd.DataFrame:
    """The orders for the day after the last one scored. Refused if an undecided jump could change them."""
    selection = scored.selection
    source = scored.source
    bars = selection.bars
    day = selection.day
    is_today = bars.date[scored.rows] == day
    rows = scored.rows[is_today]
    if not len(rows):
        raise InputError(f"No stock of universe '{selection.universe}' has a score on {day}, so there are no orders.")
    scores = _by_stock(scored, rows, scored.scores[is_today])
    positions = _positions(scored, holdings, scores)

    def orders_from(scores: np.ndarray) -> pd.DataFrame:
        book = Book(bars.symbols, scores, positions.held, positions.shares, positions.frozen)
        return make_orders(book, top, drop, day, selection.calendar.next_day(day))

    orders = orders_from(scores)
    looked_at = rows[:, None] - np.arange(source.lookback + forecaster.window if source.with_alpha158 else 0)
    if jumps := undecided_jumps(bars, looked_at[looked_at >= bars.bounds[bars.stock[rows], None]]):
        # A panel's factors cannot be computed again, so there any such jump may matter.
        if source.panel is not None:
            raise UndecidedJumps(sorted(jumps.values(), key=str), "The choice of orders")
        as_splits = replace(source, bars=settle(bars, JumpChoices(for_all=Verdict.SPLIT)))
        others = orders_from(_by_stock(scored, rows, forecaster.score_rows(as_splits, scored.groups, rows)))
        if set(zip(orders["symbol"], orders["side"], strict=True)) != set(
            zip(others["symbol"], others["side"], strict=True)
        ):
            raise UndecidedJumps(sorted(jumps.values(), key=str), "The choice of orders")
    known = np.sort(scores[~np.isnan(scores)])[::-1]
    if len(known) > top and known[top - 1] == known[top]:
        tied = int((known == known[top]).sum())
        bars.findings.notes.append(f"{tied:,} stocks tie for the last places, so the scores choose none of them.")
    return orders
