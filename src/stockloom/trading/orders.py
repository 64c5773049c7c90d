"""Tomorrow's orders, from today's scores and holdings."""

import numpy as np
import pandas as pd

from stockloom.errors import InputError, listing
from stockloom.prices.calendars import future_days
from stockloom.prices.dated import DatedTable
from stockloom.prices.markets import match_symbols
from stockloom.trading.exchange import choose_orders


def make_orders(today: pd.DataFrame, holdings: pd.Series, bars: DatedTable, top: int, drop: int) -> pd.DataFrame:
    """Sells, then buys, by the backtest's rule. `today` has date, symbol, score and rank for one day.

    A sale gives the shares held. A buy gives its `weight`, the share of the account to spend on it.
    """
    if len(holdings) and (match_symbols(holdings.index.to_numpy(), bars.symbols) < 0).all():
        raise InputError(f"No holding ({listing(holdings.index, 3)}) is among the stocks ({listing(bars.symbols, 3)}).")
    calendar = bars.calendar[bars.calendar <= today["date"].to_numpy()[0]]
    positions = match_symbols(holdings.index.to_numpy(), today["symbol"].to_numpy())
    stocks = today.reset_index(drop=True).assign(held=False, shares=np.nan)
    stocks.loc[positions[positions >= 0], "held"] = True
    stocks.loc[positions[positions >= 0], "shares"] = holdings.to_numpy()[positions >= 0]
    unscored = holdings[positions < 0].rename("shares").rename_axis("symbol").reset_index().assign(held=True)
    stocks = pd.concat([stocks, unscored], ignore_index=True)
    sells, buys = choose_orders(stocks["score"].to_numpy(float), stocks["held"].to_numpy(bool), top, drop, False)
    orders = pd.concat([stocks.iloc[sells].assign(side="sell"), stocks.iloc[buys].assign(side="buy")])
    orders["weight"] = np.where(orders["side"] == "buy", 1 / min(top, len(today)), 0.0)
    orders["reason"] = np.where(
        orders["side"] == "buy",
        f"among the best {top}",
        np.where(orders["score"].isna(), "no score today", f"not among the best {top}"),
    )
    orders["signal_date"], orders["trade_date"] = today["date"].iloc[0], future_days(calendar, 1)[0].astype("M8[ns]")
    columns = ["signal_date", "trade_date", "symbol", "side", "shares", "weight", "score", "rank", "reason"]
    return orders[columns].astype({"rank": "Int64"}).reset_index(drop=True)
