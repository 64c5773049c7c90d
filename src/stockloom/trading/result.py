"""What a backtest did, as tables."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from stockloom.metrics.returns import return_figures
from stockloom.prices.findings import Findings
from stockloom.trading.analysis import ScoreAnalysis
from stockloom.trading.attribution import attribute
from stockloom.trading.benchmark import Benchmark
from stockloom.trading.exchange import Fills
from stockloom.trading.market import Market
from stockloom.trading.planner import Planner
from stockloom.trading.rules import REASONS, Reason
from stockloom.trading.simulation import Ledger
from stockloom.trading.strategy import Strategy


@dataclass
class Setting:
    """What the runs of one backtest share. `symbols` are spelled as in the scores."""

    market: Market
    symbols: np.ndarray
    equal_weights: Benchmark
    benchmark: Benchmark


class BacktestResult:
    """See `daily`, `trades`, `positions`, `summary`, `analysis`, `attribution`, `tilts()` and `findings`.

    Attributes:
        findings: what was repaired and left out.
        remarks: those of its notes that bear on the result, such as limits that could not all hold.
        rerun: trades the same scores under another strategy; None for a table of weights.
    """

    def __init__(
        self,
        setting: Setting,
        planner: Planner,
        ledger: Ledger,
        scores: np.ndarray,
        findings: Findings,
        remarks: list[str],
    ) -> None:
        self.setting = setting
        self.market = setting.market
        self.planner = planner
        self.ledger = ledger
        self.scores = scores
        self.findings = findings
        self.remarks = remarks
        self.rerun: Callable[[Strategy], BacktestResult] | None = None
        self._trade_days = slice(self.market.first + 1, self.market.last + 1)
        self._dates = self.market.quotes.days[self.market.first : self.market.last + 1].astype("M8[ns]")

    def __repr__(self) -> str:
        figures = self.summary["all"]
        first, last = self.daily["date"].iloc[[0, -1]]
        lines = [
            f"Backtest from {first.date()} to {last.date()}. {self.describe()}.",
            f"After costs it made {figures['excess_after_costs']['annual']:+.1%} a year over {self.benchmark}, with a "
            f"daily turnover of {figures['daily_turnover']:.0%}.",
            *self.remarks,
            "See daily, trades, positions, summary, analysis, attribution and findings.",
        ]
        return "\n".join(lines)

    def describe(self) -> str:
        return self.planner.describe_with_market()

    @property
    def benchmark(self) -> str:
        return self.setting.benchmark.name

    @cached_property
    def holdings(self) -> np.ndarray:
        """The value held at each day's close, as (days, stocks)."""
        return self.ledger.shares * self.market.quotes.quoted_close[self._trade_days]

    @cached_property
    def weights(self) -> np.ndarray:
        """`holdings` as shares of the account."""
        return self.holdings / self.daily["account"].to_numpy()[:, None]

    @cached_property
    def positions(self) -> pd.DataFrame:
        """The value held of each symbol at each day's close."""
        return pd.DataFrame(
            self.holdings, pd.Index(self._dates[1:], name="date"), pd.Index(self.setting.symbols, name="symbol")
        )

    @cached_property
    def fills(self) -> tuple[np.ndarray, Fills]:
        """The row of each order's day, and all the orders."""
        rows, fills = zip(*self.ledger.fills, strict=True)
        counts = [len(own.stocks) for own in fills]
        return np.repeat(rows, counts), Fills(*map(np.concatenate, zip(*fills, strict=True)))

    @cached_property
    def daily(self) -> pd.DataFrame:
        """By trade date: `return` before costs, `cost` and `turnover` as shares of the account, and `bench`."""
        ledger = self.ledger
        rows, fills = self.fills
        account = ledger.cash + self.holdings.sum(1)
        before = np.append(self.market.strategy.cash, account[:-1])
        costs = np.bincount(rows, fills.costs, len(account)) + ledger.borrowing
        daily = {
            "date": self._dates[1:],
            "return": (account - before + costs) / before,
            "cost": costs / before,
            "turnover": np.bincount(rows, np.abs(fills.shares) * fills.prices, len(account)) / before,
            "bench": self.setting.benchmark.returns,
            "equal_weight": self.setting.equal_weights.returns,
            "account": account,
            "cash": ledger.cash,
            "holdings": np.count_nonzero(ledger.shares, 1),
            "signal_date": self._dates[:-1],
        }
        return pd.DataFrame(daily if np.isnan(ledger.risk).all() else daily | {"predicted_risk": ledger.risk})

    @property
    def excess(self) -> np.ndarray:
        """Each day's return after costs, over the benchmark."""
        return (self.daily["return"] - self.daily["cost"] - self.daily["bench"]).to_numpy()

    @cached_property
    def trades(self) -> pd.DataFrame:
        """Every order, in quoted shares and prices: what was `ordered`, the `shares` filled, and any `reason`."""
        rows, fills = self.fills
        shares = np.abs(fills.shares)
        is_cut = np.isin(fills.reasons, [Reason.CAPPED, Reason.NO_CASH])
        return pd.DataFrame(
            {
                "signal_date": self._dates[rows],
                "trade_date": self._dates[rows + 1],
                "symbol": pd.array(self.setting.symbols[fills.stocks], dtype="str"),
                "side": np.where(fills.is_buy, "buy", "sell"),
                "shares": shares.round(4),
                "price": fills.prices,
                "value": shares * fills.prices,
                "cost": fills.costs,
                "status": np.where(shares == 0, "skipped", np.where(is_cut, "partial", "filled")),
                "reason": np.array([REASONS[reason] for reason in Reason])[fills.reasons],
                "ordered": np.abs(fills.ordered).round(4),
            }
        )

    @cached_property
    def summary(self) -> dict[str, Any]:
        """Figures for the whole period, under "all", and for each year."""
        years = {str(year): part for year, part in self.daily.groupby(self.daily["date"].dt.year)}
        periods = {"all": self.daily} | years
        return {name: return_figures(part, self.market.days_a_year) for name, part in periods.items()}

    @cached_property
    def analysis(self) -> ScoreAnalysis:
        """How well the scores rank later returns, whatever portfolio is made of them."""
        return ScoreAnalysis(self.market, self.scores)

    @cached_property
    def attribution(self) -> pd.DataFrame:
        """Each day's return over the benchmark, split into columns that add up to `excess`."""
        setting = self.setting
        reference = setting.benchmark if setting.benchmark.weights is not None else setting.equal_weights
        parts = attribute(self.market, self.weights, reference, setting.equal_weights)
        if reference is not setting.benchmark:
            parts["universe over benchmark"] = reference.returns - setting.benchmark.returns
        parts["costs"] = -self.daily["cost"]
        parts.insert(len(parts.columns) - 1, "selection", self.excess - parts.sum(axis=1))
        return parts.set_index(self.daily["date"])

    def tilts(self) -> dict[str, Any]:
        """Mean weights by sector, and mean trailing volatility, of the portfolio beside the universe's."""
        styles = self.market.styles
        invested = self.ledger.shares.any(1)
        volatility = styles.volatility[self.market.first : self.market.last][invested] * np.sqrt(
            self.market.days_a_year
        )
        universe = (self.setting.benchmark if self.market.index else self.setting.equal_weights).weights
        assert universe is not None
        names = np.array([*styles.sector_names, "unknown"])[styles.sector]
        tilts: dict[str, Any] = {"volatility": {}, "sectors": {}}
        for name, weights in (("portfolio", self.weights[invested]), ("universe", universe[invested])):
            known = np.abs(weights)[~np.isnan(volatility)].sum()
            tilts["volatility"][name] = float(np.nansum(np.abs(weights) * volatility) / known) if known else None
            if styles.sector_names and invested.any():
                for sector, weight in pd.Series(weights.mean(0)).groupby(names).sum().items():
                    tilts["sectors"].setdefault(sector, {})[name] = weight
        return tilts
