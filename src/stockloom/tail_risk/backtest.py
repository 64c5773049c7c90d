"""How each source's VaR and ES would have fared on past days."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stockloom.errors import InputError
from stockloom.generator.baselines import MIN_FIT_DAYS
from stockloom.generator.history import History
from stockloom.metrics import coverage
from stockloom.metrics.paths import tail_risk
from stockloom.metrics.significance import estimate_mean
from stockloom.progress import progress
from stockloom.tail_risk.sources import PathSource, closes_table

GENERATOR = "generator"
SIGNIFICANCE = 0.05
BLOCK_DAYS = 20


def forecast_past(
    stocks: list[History],
    books: Mapping[str, np.ndarray],
    sources: Mapping[str, PathSource],
    since: np.datetime64,
    horizons: Sequence[int],
    levels: Sequence[float],
    paths: int,
    seed: int,
) -> pd.DataFrame:
    """Book, source, horizon, level, the last date known, the return that followed, and its VaR and ES.

    A book is a weight for each stock, which it is given anew before each period. Periods do not overlap, so their
    breaches are independent if the forecasts are right.
    """
    closes = closes_table(stocks)
    dates = closes.index.to_numpy().astype("M8[D]")
    first = int(np.searchsorted(dates, since)) - 1
    for history in stocks:
        if (known := int((history.dates < since).sum())) <= MIN_FIT_DAYS:
            enough = (
                f"from {history.dates[MIN_FIT_DAYS + 1]}" if len(history) > MIN_FIT_DAYS + 1 else "once it has them"
            )
            raise InputError(
                f"{history.symbol} has {known} days before {since}, and a backtest needs over {MIN_FIT_DAYS} to fit "
                f"the classical methods. `--since` can be {enough}."
            )
    if first + max(horizons) >= len(dates):
        raise InputError(f"From {since} to {dates[-1]} there is no whole period of {max(horizons)} days to test.")
    prices = closes.to_numpy()
    weights = np.array(list(books.values()))
    origins = [(horizon, row) for horizon in horizons for row in range(first, len(dates) - horizon, horizon)]
    rows = []
    with progress("Backtesting", len(sources) * len(origins)) as advance:
        for name, source in sources.items():
            simulate = source.prepare(stocks, dates[first])
            for horizon, row in origins:
                outcomes = weights @ (simulate(dates[row], horizon, paths, seed + row)[:, :, -1] - 1)
                returns = weights @ (prices[row + horizon] / prices[row] - 1)
                for book, drawn, real in zip(books, outcomes, returns, strict=True):
                    rows += [
                        (book, name, horizon, level, dates[row], real, *tail_risk(drawn, level)) for level in levels
                    ]
                advance()
    columns = ["book", "source", "horizon", "level", "date", "return", "var", "es"]
    return pd.DataFrame(rows, columns=columns).astype({"date": "M8[ns]"})


def losses_of(forecasts: pd.DataFrame) -> np.ndarray:
    columns = (forecasts[name].to_numpy() for name in ("return", "var", "es", "level"))
    return coverage.fissler_ziegel(*columns)


def _tested(forecasts: pd.DataFrame) -> dict[str, Any]:
    """Of one source at one horizon."""
    level = forecasts["level"].iloc[0]
    returns, var, es = (forecasts[column].to_numpy() for column in ("return", "var", "es"))
    breaches = -returns > var
    tests = {
        "kupiec": coverage.kupiec(breaches, level),
        "christoffersen": coverage.christoffersen(breaches),
        "shortfall": coverage.shortfall_test(returns, var, es),
    }
    return {
        "periods": len(forecasts),
        "breaches": int(breaches.sum()),
        "expected": len(forecasts) * (1 - level),
        **tests,
        "failed": [test for test, p_value in tests.items() if p_value < SIGNIFICANCE / len(tests)],
        "traffic_light": coverage.traffic_light(breaches, level),
        "loss": losses_of(forecasts).mean(),
    }


def judge(forecasts: pd.DataFrame) -> list[dict[str, Any]]:
    """A row for each horizon and source, from the forecasts of one book and level.

    `behind` is a source's loss over that of the best one that fails no test at any horizon.
    """
    cells = dict(list(forecasts.sort_values("horizon", kind="stable").groupby(["horizon", "source"], sort=False)))
    rows = [{"source": source, "horizon": int(horizon), **_tested(own)} for (horizon, source), own in cells.items()]
    failing = {row["source"] for row in rows if row["failed"]}
    for row in rows:
        horizon = row["horizon"]
        rivals = [other for other in rows if other["horizon"] == horizon]
        best = min(rivals, key=lambda other: (other["source"] in failing, other["loss"]))
        extra = losses_of(cells[horizon, row["source"]]) - losses_of(cells[horizon, best["source"]])
        row["behind"] = (
            None if row is best else estimate_mean(extra, len(rivals) - 1, block=max(BLOCK_DAYS // horizon, 2))
        )
    return rows
