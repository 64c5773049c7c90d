"""How the rules for jumps do on real prices: python scripts/studies/jumps.py DATA [--tuning]

The rules' constants were chosen with --tuning, which injects splits on other days than the recorded run does.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from records import save_result

from stockloom.prices.findings import Verdict
from stockloom.prices.read import read_bars
from stockloom.prices.repair import jumps_by_row, repair

PRICES = ["open", "high", "low", "close"]
FORMS = {"whole bars": [*PRICES, "volume"], "close and volume": ["close", "volume"], "closes alone": ["close"]}
USUAL_SPLITS = [1.5, 2, 2, 2, 3, 4, 5, 7, 10, 20, 50, 1 / 2, 1 / 5, 1 / 10]  # new shares for each old one
SMALL_SPLITS = [5 / 4, 4 / 3]
SPLITS_A_STOCK = 3
LARGE_MOVE = 1.25


def verdicts(prices, columns, rows):
    """The verdict on each of `rows`, and the repaired returns there."""
    bars = repair(read_bars(prices[["date", "symbol", *columns]]))
    wanted = prices.iloc[rows]
    stocks = np.searchsorted(bars.symbols, wanted["symbol"].to_numpy(object))
    own_rows = bars.latest_rows(stocks, wanted["date"].to_numpy().astype("M8[D]"))
    jumps = jumps_by_row(bars)
    found = np.array([jumps[row].verdict if row in jumps else Verdict.REAL for row in own_rows], object)
    return found, bars["close"][own_rows] / bars["close"][own_rows - 1] - 1


def counts(events, form, found, error=None):
    tally = Counter(map(str, found))
    row = {"events": events, "form": form, "count": len(found)} | {str(name): tally[name] for name in Verdict}
    print(row := row | {"median_error": error}, flush=True)
    return row


def with_splits(prices, shares, random):
    """The prices as they would be quoted with splits on random days, and the rows of those days."""
    later = prices[prices.groupby("symbol").cumcount() > 0]
    rows = np.sort(later.groupby("symbol").sample(SPLITS_A_STOCK, random_state=random).index)
    steps = np.ones(len(prices))
    steps[rows] = random.choice(shares, len(rows))
    factor = pd.Series(steps).groupby(prices["symbol"]).cumprod()
    return prices.assign(**{name: prices[name] / factor for name in PRICES}, volume=prices["volume"] * factor), rows


def split_rows(events, quoted, rows, true_returns):
    for form, columns in FORMS.items():
        found, returns = verdicts(quoted, columns, rows)
        errors = np.abs(returns - true_returns[rows])[found == Verdict.SPLIT]
        yield counts(events, form, found, float(np.median(errors)) if len(errors) else None)


def load(path):
    prices = pd.read_parquet(path).astype({"date": "M8[ns]", "symbol": "str"})
    return prices, prices.groupby("symbol")["close"].pct_change().to_numpy()


def large_moves(returns):
    return np.flatnonzero(np.abs(np.log1p(returns)) > np.log(LARGE_MOVE))


def american_rows(data, random):
    prices, returns = load(data / "us" / "prices_2005_2017.parquet")
    for form, columns in FORMS.items():
        yield counts("US, moves beyond 1.25×", form, verdicts(prices, columns, large_moves(returns))[0])
    for events, shares in (("US, injected splits", USUAL_SPLITS), ("US, injected 5-for-4 and 4-for-3", SMALL_SPLITS)):
        yield from split_rows(events, *with_splits(prices, shares, random), returns)


def chinese_rows(data):
    prices, returns = load(data / "cn_a" / "prices_csi800_2010_2022.parquet")
    factor = prices["factor"]
    quoted = prices.assign(**{name: prices[name] / factor for name in PRICES}, volume=prices["volume"] * factor)
    steps = (factor / factor.groupby(prices["symbol"]).shift()).to_numpy()
    yield from split_rows("CSI800, adjustments above 1.25×", quoted, np.flatnonzero(steps > LARGE_MOVE), returns)
    real = large_moves(np.where(steps < 1.01, returns, 0))
    for form, columns in FORMS.items():
        yield counts("CSI800, real moves beyond 1.25×", form, verdicts(quoted, columns, real)[0])


if __name__ == "__main__":
    folder, tuning = Path(sys.argv[1]), "--tuning" in sys.argv
    rows = [*american_rows(folder, np.random.default_rng(int(tuning))), *chinese_rows(folder)]
    if not tuning:
        save_result("jumps", {"rows": rows})
