"""Generated paths, and what a user reads from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import psutil

from stockloom.errors import InputError, listing, require_range
from stockloom.generator.history import History
from stockloom.metrics.paths import tail_risk
from stockloom.prices.findings import Findings

PORTFOLIO = "Equal-weighted portfolio"
MAX_HORIZON = 2520
MAX_PATHS = 1_000_000
BYTES_PER_VALUE = 160  # five prices, their keys, and one copy of them in a table
FEWEST_TAIL_PATHS = 1  # beyond a level, or there is no figure for it


def require_memory(stocks: int, paths: int, horizon: int, bytes_per_value: int = BYTES_PER_VALUE) -> None:
    needed = stocks * paths * horizon * bytes_per_value
    if needed > (free := psutil.virtual_memory().available):
        raise InputError(
            f"{stocks:,} stocks × {paths:,} paths × {horizon:,} days need about {needed / 1e9:,.0f} GB of memory, and "
            f"{free / 1e9:,.0f} GB are free. Ask for fewer paths, days or stocks."
        )


@dataclass
class PricePaths:
    """Future paths of one or more stocks. Prices are in the file's units.

    Attributes:
        values: an array of (stocks, paths, horizon) for "close", and for each other field that the history has.
        dates: the day of each step, as (stocks, horizon).
        findings: what was repaired and left out.
    """

    histories: list[History]
    dates: np.ndarray
    values: dict[str, np.ndarray]
    joint: bool
    findings: Findings

    def __repr__(self) -> str:
        _, paths, horizon = self.values["close"].shape
        heading = f"{paths:,} {'joint ' if self.joint else ''}paths of {horizon} days for {listing(self.symbols, 5)}."
        table = self.risk([horizon]).to_string(index=False, max_rows=10, float_format="%.3f")
        return "\n".join([heading, table, *self.omissions])

    @property
    def omissions(self) -> list[str]:
        """Sentences on the stocks that were left out, or that lack the last bar."""
        return Findings(left_out=self.findings.left_out).sentences()

    @property
    def symbols(self) -> list[str]:
        return [history.symbol for history in self.histories]

    @cached_property
    def paths(self) -> pd.DataFrame:
        """Symbol, path, date and close; with open, high, low and volume where the history has them."""
        stocks, paths, horizon = self.values["close"].shape
        keys = {
            "symbol": pd.array(self.symbols, dtype="str").repeat(paths * horizon),
            "path": np.tile(np.arange(paths).repeat(horizon), stocks),
            "date": self.dates.astype("M8[ns]").repeat(paths, 0).ravel(),
        }
        return pd.DataFrame(keys | {name: values.ravel() for name, values in self.values.items()}, copy=False)

    def quantiles(self, levels: Sequence[float] = (0.05, 0.25, 0.5, 0.75, 0.95)) -> pd.DataFrame:
        """Symbol, date and the close's quantile at each level, in a column named by the level."""
        for level in levels:
            require_range("A quantile's level", level, 0, 1)
        closes = np.quantile(self.values["close"], levels, axis=1).reshape(len(levels), -1)
        keys = {"symbol": np.repeat(self.symbols, self.dates.shape[1]), "date": self.dates.ravel().astype("M8[ns]")}
        return pd.DataFrame(keys).assign(**dict(zip(map(str, levels), closes, strict=True)))

    def risk(self, horizons: Sequence[int] | None = None) -> pd.DataFrame:
        """Quantiles of the return, value at risk and expected shortfall, by stock and horizon in days.

        Joint paths add an equal-weighted portfolio, bought at the last close and held.
        """
        longest = self.dates.shape[1]
        days = np.array(horizons or sorted({min(days, longest) for days in (1, 5, 20, 60, 250, longest)}))
        for horizon in days:
            require_range("A horizon", horizon, 1, longest)
        last = np.array([history.close[-1] for history in self.histories], float)
        with np.errstate(all="ignore"):  # the paper's encodings admit a last value of zero
            returns = dict(
                zip(self.symbols, self.values["close"][..., days - 1] / last[:, None, None] - 1, strict=True)
            )
        dates = dict(zip(self.symbols, self.dates[:, days - 1], strict=True))
        if self.joint and len(returns) > 1:
            returns = {PORTFOLIO: np.mean(list(returns.values()), 0)} | returns
            dates[PORTFOLIO] = self.dates[0, days - 1]
        rows = []
        for symbol, outcomes in returns.items():
            for horizon, date, outcome in zip(days, dates[symbol], outcomes.T, strict=True):
                row = {"symbol": symbol, "horizon": int(horizon), "date": pd.Timestamp(date)}
                row |= dict(zip(("q05", "median", "q95"), np.quantile(outcome, [0.05, 0.5, 0.95]), strict=True))
                for level in (95, 99):
                    has_tail = len(outcome) * (100 - level) >= 100 * FEWEST_TAIL_PATHS
                    row[f"var{level}"], row[f"es{level}"] = (
                        tail_risk(outcome, level / 100) if has_tail else (np.nan, np.nan)
                    )
                rows.append(row)
        return pd.DataFrame(rows)
