"""From a day's scores and a user's holdings to orders. Missing data never causes a sale."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stockloom.errors import InputError, listing
from stockloom.forecasters.forecaster import Forecaster, Scored
from stockloom.prices.findings import Verdict
from stockloom.prices.holdings import CASH, CASH_LIKE, Holdings
from stockloom.prices.jump_choices import JumpChoices, UndecidedJumps
from stockloom.prices.repair import settle, undecided_jumps
from stockloom.prices.symbols import match_symbols
from stockloom.trading import routine
from stockloom.trading.market import MarketData
from stockloom.trading.routine import Book, Routine, Tomorrow
from stockloom.trading.strategy import Strategy

MANY_UNMATCHED = 3  # if so many holdings match no stock and none does, they are named in another way


def _todays_book(
    holdings: Holdings, cash: float | None, data: MarketData, day: np.datetime64, strategy: Strategy
) -> Book:
    if not strategy.long_short:
        holdings.require_long_only()
    shares = holdings.shares
    is_cash = shares.index.str.lower().isin([CASH, "cash", "现金"])
    is_cash &= match_symbols(shares.index.to_numpy(), data.bars.symbols) < 0
    has_cash = holdings.pending is not None or shares[is_cash].notna().any()
    if has_cash and cash is not None:
        raise InputError("The holdings have a row of cash, so `--cash` would count it twice. Give one of the two.")
    if holdings.pending is not None:
        book = routine.settle(holdings.pending, data, day, strategy)
        return Book(book.shares[book.shares != 0], book.cash)
    return Book(shares[~is_cash], float(shares[is_cash].sum()) if has_cash else cash)


def _covered_stocks(scored: Scored, holdings: pd.Series, index_weights: pd.DataFrame | None) -> np.ndarray:
    """The stock of each holding, or -1 for one that the model and the index never covered. The findings list those."""
    selection = scored.selection
    bars = selection.bars
    stocks = match_symbols(holdings.index.to_numpy(), bars.symbols)
    unmatched = holdings.index[stocks < 0]
    if (stocks < 0).all() and sum(not CASH_LIKE.fullmatch(symbol) for symbol in unmatched) >= MANY_UNMATCHED:
        raise InputError(f"No holding ({listing(unmatched, 3)}) is among the stocks ({listing(bars.symbols, 3)}).")
    bars.findings.leave_out(unmatched, "holdings left alone, as they match no prices")
    named = np.empty(0, object) if index_weights is None else np.asarray(index_weights["symbol"].unique())
    in_index = match_symbols(named, bars.symbols)
    for place, (stock, latest) in enumerate(zip(stocks, selection.latest_rows(stocks), strict=True)):
        is_covered = latest >= 0 and (selection.is_member[bars.bounds[stock] : latest + 1].any() or stock in in_index)
        if stock >= 0 and not is_covered:
            bars.findings.leave_out([bars.symbols[stock]], "holdings left alone, as they are outside the universe")
            stocks[place] = -1
    return stocks


def _frozen(scored: Scored, held: np.ndarray, scores: np.ndarray) -> list[int]:
    """The stocks that lack data, so that they are neither bought nor sold. The findings list those that are held."""
    selection = scored.selection
    bars = selection.bars
    frozen = list(scored.faults)
    for stock, latest in zip(held, selection.latest_rows(held), strict=True):
        if bars.date[latest] < selection.day:
            lack = f"no bar on {selection.day}"
        elif selection.is_member[latest] and np.isnan(scores[stock]):
            lack = scored.faults.get(stock, "no score")
        else:
            continue
        frozen.append(stock)
        bars.findings.leave_out([bars.symbols[stock]], f"holdings left alone, as they have {lack}")
    return frozen


def _by_stock(scored: Scored, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
    bars = scored.selection.bars
    by_stock = np.full(len(bars.symbols), np.nan)
    by_stock[bars.stock[rows]] = np.where(np.isfinite(scores), scores, np.nan)
    by_stock[list(scored.faults)] = np.nan
    return by_stock


def _trades(tomorrow: Tomorrow) -> set[tuple[str, str]]:
    return set(zip(tomorrow.orders["symbol"], tomorrow.orders["side"], strict=True))


def next_orders(
    forecaster: Forecaster,
    scored: Scored,
    holdings: Holdings,
    cash: float | None,
    strategy: Strategy,
    index_weights: pd.DataFrame | None,
) -> Tomorrow:
    """The orders for the day after the last one scored. Refused if an undecided jump could change them."""
    selection = scored.selection
    source = scored.source
    bars = selection.bars
    day = selection.day
    is_today = bars.date[scored.rows] == day
    rows = scored.rows[is_today]
    if not len(rows):
        raise InputError(f"No stock of universe '{selection.universe}' has a score on {day}, so there are no orders.")
    data = MarketData(bars, scored.groups["sector"], index_weights)
    book = _todays_book(holdings, cash, data, day, strategy)
    stocks = _covered_stocks(scored, book.shares, index_weights)
    shares = np.zeros(len(bars.symbols))
    np.add.at(shares, stocks[stocks >= 0], book.shares.to_numpy()[stocks >= 0])
    scores = _by_stock(scored, rows, scored.scores[is_today])
    frozen = _frozen(scored, np.flatnonzero(shares != 0), scores)
    scores[frozen] = np.inf
    daily_routine = Routine(data, scores, shares, book.cash, (day, selection.calendar.next_day(day)), strategy)
    tomorrow = daily_routine.tomorrow(scores)

    looked_at = rows[:, None] - np.arange(source.lookback + forecaster.window if source.lookback else 0)
    if jumps := undecided_jumps(bars, looked_at[looked_at >= bars.bounds[bars.stock[rows], None]]):
        # A panel's factors cannot be computed again, so there any such jump may matter.
        if source.panel is not None:
            raise UndecidedJumps(sorted(jumps.values(), key=str), "The choice of orders")
        as_splits = replace(source, bars=settle(bars, JumpChoices(for_all=Verdict.SPLIT)))
        other_scores = _by_stock(scored, rows, forecaster.score_rows(as_splits, scored.groups, rows))
        other_scores[frozen] = np.inf
        if _trades(daily_routine.tomorrow(other_scores)) != _trades(tomorrow):
            raise UndecidedJumps(sorted(jumps.values(), key=str), "The choice of orders")

    if tomorrow.holdings is not None:
        alone = book.shares[stocks < 0].dropna()
        others = pd.DataFrame(
            {"symbol": alone.index, "shares": alone.array, "shares_before": alone.array, "ordered": 0.0}
        )
        parts = [tomorrow.holdings[:-1], others.assign(signal_date=day.astype("M8[ns]")), tomorrow.holdings[-1:]]
        tomorrow.holdings = pd.concat(parts, ignore_index=True)  # the cash comes last
        tomorrow.holdings["holdings_line"] = tomorrow.holdings.index + 1
    return tomorrow
