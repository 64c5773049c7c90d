"""Tomorrow's orders, from today's scores and holdings."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stockloom.trading.exchange import choose_orders

ORDER_COLUMNS = ["signal_date", "trade_date", "symbol", "side", "shares", "weight", "score", "rank", "reason"]


@dataclass
class Book:
    """What is known of each stock on the signal day. All arrays run over `symbols`.

    Attributes:
        scores: NaN for a stock that is not to be bought.
        shares: NaN where the holdings give no number.
        frozen: holdings that keep their place in the portfolio but are not traded, since their data is missing.
    """

    symbols: np.ndarray
    scores: np.ndarray
    held: np.ndarray
    shares: np.ndarray
    frozen: np.ndarray


def make_orders(book: Book, top: int, drop: int, signal_day: np.datetime64, trade_day: np.datetime64) -> pd.DataFrame:
    """Sells, then buys, by the backtest's rule.

    A sale gives the shares held. A buy gives its `weight`, the share of the account to spend on it.
    """
    sells, buys = choose_orders(book.scores, book.held, book.frozen, top, drop, False)
    stocks = pd.DataFrame({"symbol": book.symbols, "shares": book.shares, "score": book.scores}).astype(
        {"symbol": "str"}
    )
    stocks["rank"] = stocks["score"].rank(method="first", ascending=False).astype("Int64")
    places = top - int((book.held & book.frozen).sum())
    sales = stocks.iloc[sells].assign(side="sell", weight=0.0)
    sales["reason"] = np.where(sales["score"].isna(), "no longer in the universe", f"not among the best {places}")
    weight = 1 / max(min(top, stocks["score"].count()), 1)
    purchases = stocks.iloc[buys].assign(side="buy", weight=weight, reason=f"among the best {top}")
    orders = pd.concat([sales, purchases], ignore_index=True)
    return orders.assign(signal_date=signal_day.astype("M8[ns]"), trade_date=trade_day.astype("M8[ns]"))[ORDER_COLUMNS]
