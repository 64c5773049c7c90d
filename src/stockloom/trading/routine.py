"""The backtest's path for one day at a time: settle yesterday's orders, and place tomorrow's."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stockloom.errors import InputError, listing
from stockloom.prices.holdings import CASH, Pending
from stockloom.prices.jump_choices import UndecidedJumps
from stockloom.prices.repair import undecided_jumps
from stockloom.prices.symbols import match_symbols
from stockloom.trading.market import Market, MarketData
from stockloom.trading.orders import NO_ORDERS, Account, Orders, cost_of
from stockloom.trading.planner import Plan
from stockloom.trading.portfolios import planner_of, rules_of
from stockloom.trading.risk_model import FEWEST_HISTORY_DAYS
from stockloom.trading.rules import REASONS, Reason
from stockloom.trading.strategy import Strategy
from stockloom.trading.top_k import TopK

ORDER_COLUMNS = ["signal_date", "trade_date", "symbol", "side", "shares", "weight", "score", "rank", "reason"]
DECIMALS = {"weight": 6, "reference_price": 4, "value": 2, "estimated_cost": 2}
SAME_PRICE = 1e-3


@dataclass
class Book:
    """`shares` are by symbol, and NaN where their number is unknown. `cash` is None where that is unknown."""

    shares: pd.Series
    cash: float | None


@dataclass
class Tomorrow:
    """`holdings` are those that result if every order fills; None where the orders have no sizes."""

    orders: pd.DataFrame
    holdings: pd.DataFrame | None
    notes: list[str]


def settle(pending: Pending, data: MarketData, day: np.datetime64, strategy: Strategy) -> Book:
    """The account on `day`, once the orders have been filled as a backtest would fill them."""
    if pending.day > day:
        raise InputError(f"The holdings were written for {pending.day}, but the last day here is {day}.")
    before = pending.table["shares_before"]
    cash = float(before.get(CASH, 0))
    stocks = match_symbols(before.index.to_numpy(), data.bars.symbols)
    is_traded = pending.table["reference_price"].notna().to_numpy()
    if (is_traded & (stocks < 0)).any():
        raise InputError(f"The holdings have {before.index[is_traded & (stocks < 0)][0]}, which now has no prices.")
    if pending.day == day or not is_traded.any():
        return Book(before.drop(CASH, errors="ignore"), cash)
    table = pending.table[is_traded]
    market = Market(
        MarketData(data.bars, data.sectors), stocks[is_traded], (pending.day, day), strategy, rules_of(strategy)
    )
    quotes = market.quotes
    if quotes.days[market.first] != pending.day:
        raise InputError(f"The holdings were written for {pending.day}, on which the prices have no bars.")
    for jump in undecided_jumps(data.bars).values():
        if jump.symbol in quotes.symbols and pending.day < np.datetime64(jump.date) <= day:
            raise UndecidedJumps([jump], "The number of shares held")

    columns = market.columns_of(stocks[is_traded])
    account = Account(np.zeros(len(columns)), cash)
    account.shares[columns] = table["shares_before"]
    ordered = table["ordered"].to_numpy()
    orders = Orders(columns[ordered != 0], ordered[ordered != 0], ordered[ordered != 0] > 0)
    # A vendor that adjusts its history afresh shows a split or a dividend as a change of the old price.
    growth = np.ones(len(columns))
    growth[columns] = table["reference_price"] / quotes.quoted_close[market.first, columns]
    growth[np.abs(growth - 1) < SAME_PRICE] = 1
    orders = market.exchange.adjust(account, orders, growth, quotes.quoted_close[market.first])

    planner = planner_of(market, strategy)
    for trade_day in range(market.first + 1, market.last + 1):
        market.exchange.charge_borrowing(trade_day, account)
        orders = market.exchange.open_day(trade_day, account, orders)
        fills = market.exchange.fill(trade_day, account, orders, planner.max_holdings)
        for stock, reason in zip(fills.stocks, fills.reasons, strict=True):
            if reason != Reason.FILLED:
                why = f"orders of {pending.day} taken as cut or not filled ({REASONS[Reason(reason)]})"
                data.bars.findings.leave_out([quotes.symbols[stock]], why)
        orders = NO_ORDERS
    untouched = before[~is_traded].drop(CASH, errors="ignore")
    return Book(pd.concat([pd.Series(account.shares[columns], table.index), untouched]), account.cash)


class Routine:
    """Orders for the day after `day`. `scores` and `shares` run over the bars' stocks, as for a `Planner`."""

    def __init__(
        self,
        data: MarketData,
        scores: np.ndarray,
        shares: np.ndarray,
        cash: float | None,
        days: tuple[np.datetime64, np.datetime64],
        strategy: Strategy,
    ) -> None:
        signal_day, trade_day = days
        stocks = np.flatnonzero(np.isfinite(scores) | (shares != 0))
        self.market = market = Market(data, stocks, (signal_day, signal_day), strategy, rules_of(strategy))
        self.planner = planner_of(market, strategy)
        self.shares = shares[market.stocks]
        self.cash = cash
        self.dates = {"signal_date": signal_day.astype("M8[ns]"), "trade_date": trade_day.astype("M8[ns]")}
        if strategy.is_optimised and market.first < FEWEST_HISTORY_DAYS:
            raise InputError(f"The optimiser's risk model needs {FEWEST_HISTORY_DAYS} days of prices before the last.")

    def tomorrow(self, scores: np.ndarray) -> Tomorrow:
        scores = scores[self.market.stocks]
        notes = self.planner.remarks(scores[None])
        if self.cash is None:
            return Tomorrow(self._unsized_orders(scores), None, notes)
        account = Account(self.shares, self.cash)
        if np.isnan(self.shares).any():
            unknown = self.market.quotes.symbols[np.isnan(self.shares)][0]
            raise InputError(f"To size orders, the holdings need their numbers of shares, and {unknown} has none.")
        if account.value(self.market.quotes.quoted_close[self.market.last]) <= 0:
            raise InputError("The holdings and the cash are worth nothing, so there is nothing to invest.")
        plan = self.planner.plan(self.market.last, scores, account)
        notes += [f"{breach.capitalize()}." for breach in plan.breaches]
        if len(too_small := plan.orders.stocks[plan.orders.shares == 0]):
            notes.append(
                f"Not ordered, as they come to less than a lot: {listing(self.market.quotes.symbols[too_small])}."
            )
        if self.market.index is not None:
            notes.append(self.market.index.describe())
        orders = plan.orders.without(too_small)
        table = self._sized_orders(plan, orders, scores)
        return Tomorrow(table.round(DECIMALS), self._holdings(orders, table, self.cash), notes)

    def _table(self, stocks: np.ndarray, is_buy: np.ndarray, weights: np.ndarray, scores: np.ndarray) -> pd.DataFrame:
        finite = pd.Series(np.where(np.isfinite(scores), scores, np.nan))
        reasons = self.planner.reasons(is_buy, self.shares[stocks] != 0)
        columns = {
            "symbol": pd.array(self.market.quotes.symbols[stocks], dtype="str"),
            "side": np.where(is_buy, "buy", "sell"),
            "shares": np.where(is_buy, np.nan, self.shares[stocks]),
            "weight": weights,
            "score": finite.to_numpy()[stocks],
            "rank": finite.rank(method="first", ascending=False).astype("Int64").array[stocks],
            "reason": np.where(np.isnan(scores[stocks]) & (weights == 0), "no longer in the universe", reasons),
        }
        return pd.DataFrame(columns).assign(**self.dates)[ORDER_COLUMNS]

    def _unsized_orders(self, scores: np.ndarray) -> pd.DataFrame:
        """Without the cash, a purchase is given as its share of the account."""
        if not isinstance(self.planner, TopK):
            raise InputError("The optimiser needs the value of the account. Pass `--cash`, even if it is 0.")
        sells, buys = self.planner.choose(self.market.last, scores, self.shares != 0)
        is_buy = np.arange(len(sells) + len(buys)) >= len(sells)
        weight = 1 / max(min(self.planner.top, np.isfinite(scores).sum()), 1)
        return self._table(np.concatenate([sells, buys]), is_buy, is_buy * weight, scores)

    def _sized_orders(self, plan: Plan, orders: Orders, scores: np.ndarray) -> pd.DataFrame:
        terms = self.market.exchange.reference_terms(self.market.last)
        weights = pd.Series(plan.targets.weights, plan.targets.stocks)[orders.stocks].to_numpy()
        table = self._table(orders.stocks, orders.is_buy, weights, scores)
        table["shares"] = np.abs(orders.shares)
        table["reference_price"] = terms.price[orders.stocks]
        table["value"] = table["shares"] * table["reference_price"]
        table["estimated_cost"] = np.array(
            [cost_of(terms, *order) for order in zip(orders.stocks, orders.shares, strict=True)]
        )
        return table

    def _holdings(self, orders: Orders, table: pd.DataFrame, cash: float) -> pd.DataFrame:
        """The stocks ordered come first and in their order, on which it depends what the cash suffices for."""
        stocks = np.append(orders.stocks, np.setdiff1d(np.flatnonzero(self.shares), orders.stocks))
        ordered = np.zeros(len(stocks))
        ordered[: len(orders.stocks)] = orders.shares
        prices = self.market.quotes.quoted_close[self.market.last, stocks]
        spent = ordered @ prices + table["estimated_cost"].sum()
        holdings = pd.DataFrame(
            {
                "symbol": [*self.market.quotes.symbols[stocks], CASH],
                "shares_before": np.append(self.shares[stocks], cash),
                "ordered": np.append(ordered, 0 - spent),  # a plain minus would write -0.0 on a day with no orders
                "reference_price": np.append(prices, np.nan),
                "signal_date": self.dates["signal_date"],
            }
        )
        holdings.insert(1, "shares", holdings["shares_before"] + holdings["ordered"])
        return holdings
