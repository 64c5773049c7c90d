"""An index's own weights, which drift with prices from one snapshot to the next."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stockloom.errors import InputError, listing
from stockloom.prices.dated import DatedTable
from stockloom.prices.symbols import match_symbols
from stockloom.trading.quotes import Quotes

MOST_WITHOUT_PRICES = 0.25
OLDEST_SNAPSHOT_DAYS = 400


@dataclass
class IndexWeights:
    """`weights` is (days, stocks), and sums to 1 from the first signal day on.

    `unpriced` is the share of the index that has no prices on each of those days. The other stocks stand in for it.
    """

    weights: np.ndarray
    unpriced: np.ndarray

    def describe(self) -> str:
        return (
            f"Stocks with no prices hold {self.unpriced.mean():.1%} of the index's weight, and at most "
            f"{self.unpriced.max():.1%}. The others stand in for them."
        )


def snapshots_for(table: pd.DataFrame, first: np.datetime64, last: np.datetime64) -> pd.DataFrame:
    """The rows of date, symbol and weight that are in force from `first` to `last`."""
    if "date" not in table:
        if first != last:
            raise InputError(
                "The index weights have no dates. One day's weights would tell earlier days which stocks did well, "
                "so give snapshots of date, symbol and weight."
            )
        return table.assign(date=pd.Timestamp(last))
    earlier = table["date"][table["date"] <= first]
    if earlier.empty:
        raise InputError(f"The index weights start on {table['date'].min().date()}, but are needed from {first}.")
    table = table[(table["date"] >= earlier.max()) & (table["date"] <= last)]
    if table["date"].max() < last - OLDEST_SNAPSHOT_DAYS:
        raise InputError(f"The index weights end on {table['date'].max().date()}, over a year before {last}.")
    return table


def priced_members(snapshots: pd.DataFrame, bars: DatedTable) -> np.ndarray:
    """The stocks of `bars` that the snapshots name. The findings list the other names."""
    symbols = snapshots["symbol"].unique()
    stocks = match_symbols(np.asarray(symbols, object), bars.symbols)
    bars.findings.leave_out(symbols[stocks < 0], "members of the index that match no prices")
    return stocks[stocks >= 0]


def drift(snapshots: pd.DataFrame, quotes: Quotes, first: int) -> IndexWeights:
    """The weights on each day of `quotes` from `first`, from the latest snapshot and the prices since."""
    weights = np.zeros(quotes.close.shape)
    unpriced = np.zeros(len(weights))
    names = pd.Categorical(snapshots["symbol"])
    columns = match_symbols(np.asarray(names.categories, object), quotes.symbols)[names.codes]
    for date, snapshot in snapshots.assign(column=columns).groupby("date"):
        day = np.datetime64(date, "D")
        column = snapshot["column"].to_numpy()
        rows = quotes.bars.latest_rows(np.where(column >= 0, quotes.stocks[column], -1), np.full(len(column), day))
        shares = snapshot["weight"].to_numpy() / snapshot["weight"].sum()
        is_priced = rows >= 0
        if (missing := shares[~is_priced].sum()) > MOST_WITHOUT_PRICES:
            raise InputError(
                f"On {day}, stocks with no prices hold {missing:.0%} of the index's weight "
                f"({listing(snapshot['symbol'][~is_priced], 3)}). Give their prices, from that day on."
            )
        units = np.zeros(len(quotes.stocks))
        np.add.at(units, column[is_priced], shares[is_priced] / quotes.bars["close"][rows[is_priced]])
        start = max(int(np.searchsorted(quotes.days, day)), first)
        stop = int(np.searchsorted(quotes.days, _next_date(snapshots, date)))
        is_listed = np.arange(start, max(stop, start))[:, None] <= quotes.last_day
        values = np.nan_to_num(quotes.last_close[start:stop]) * units * is_listed
        weights[start:stop] = values / values.sum(1, keepdims=True).clip(1e-300)
        unpriced[start:stop] = missing
    return IndexWeights(weights, unpriced[first:])


def _next_date(snapshots: pd.DataFrame, date: pd.Timestamp) -> np.datetime64:
    later = snapshots["date"][snapshots["date"] > date]
    return np.datetime64(later.min(), "D") if len(later) else np.datetime64("2200-01-01")
