"""From each run's scores to a table with paired intervals."""

from typing import Any

import numpy as np
import pandas as pd

from stockloom.errors import InputError
from stockloom.factors.labels import rank_within_day
from stockloom.factors.panel import Panel
from stockloom.factors.stocks import panel_bars
from stockloom.metrics import ic
from stockloom.metrics.returns import risk_figures
from stockloom.metrics.significance import Estimate, estimate_mean
from stockloom.prices.benchmarks import pick_index
from stockloom.prices.dated import DatedTable
from stockloom.prices.options import INFER, ReadOptions
from stockloom.studies.arms import TARGET
from stockloom.studies.verdict import annual
from stockloom.trading.backtest import Backtest
from stockloom.trading.market import MarketData
from stockloom.trading.strategy import Strategy

EXTREMES = (30, 100)


class Judge:
    """Turns the scores of the test rows into daily figures. Return columns are dated by their signal."""

    def __init__(
        self,
        panel: Panel,
        rows: np.ndarray,
        strategy: Strategy,
        universe: str | None,
        index: str | None,
        options: ReadOptions = INFER,
        index_weights: pd.DataFrame | None = None,
    ) -> None:
        keys = panel.bars.take(rows)
        keys = DatedTable(keys.symbols, keys.stock, keys.date, {})
        if index is not None and panel.indices is None:
            raise InputError("`--index` chooses among the indices of a benchmark, but the panel has none.")
        closes = None if panel.indices is None else pick_index(panel.indices, index, (universe or "").lower())
        data = MarketData(panel_bars(panel, options), panel.groups["sector"], index_weights)
        self.backtest = Backtest(data, keys, strategy, None if strategy.long_short else closes)
        self.market = self.backtest.market
        setting = self.backtest.setting
        # A price index lacks dividends, so it serves only the paper's measure.
        self.benchmark = setting.equal_weights if setting.benchmark.weights is None else setting.benchmark
        self.days = keys.calendar
        self.slots = keys.slot
        returns = panel.labels[rows]
        known = ~np.isnan(returns)
        ranks = np.full(len(rows), np.nan)
        ranks[known] = rank_within_day(returns[known], self.slots[known])
        self.returns, self.ranks = ic.as_matrices(self.slots, returns, ranks)
        self.extremes = {
            f"{side}_{count}": pd.DataFrame(sign * self.returns).rank(axis=1, method="first").to_numpy() <= count
            for side, sign in (("top", -1), ("tail", 1))
            for count in EXTREMES
        }

    def daily(self, scores: np.ndarray) -> pd.DataFrame:
        (matrix,) = ic.as_matrices(self.slots, scores)
        correlations = {"ic": ic.daily_ic, "rank_ic": ic.daily_rank_ic, "weighted_ic": ic.daily_weighted_ic}
        table = pd.DataFrame({name: measure(matrix, self.returns) for name, measure in correlations.items()})
        # A constant score ranks nothing: that is no skill, not a day to skip.
        table[(~np.isnan(self.returns)).sum(1) > 2] = table.fillna(0)
        errors = np.square(matrix - self.ranks)
        for name, chosen in self.extremes.items():
            table[f"mse_{name}"] = pd.DataFrame(np.where(chosen, errors, np.nan)).mean(axis=1)
        trading = self.backtest.run(scores).daily
        returns = {
            "date": trading["signal_date"],
            "trade_date": trading["date"],
            "excess": trading["return"] - trading["cost"] - self.benchmark.returns,
            "paper_excess": trading["return"] - trading["bench"],
            "turnover": trading["turnover"],
        }
        return table.assign(date=self.days.astype("M8[ns]")).merge(pd.DataFrame(returns), how="outer")


def by_seed(daily: pd.DataFrame, backbone: str, arm: str, column: str) -> np.ndarray:
    """One column of one cell's runs, as (seeds, days)."""
    cell = daily[(daily["backbone"] == backbone) & (daily["arm"] == arm)]
    return cell[column].to_numpy().reshape(cell["seed"].nunique(), -1)


def paired_gain(
    daily: pd.DataFrame, backbones: list[str], arm: str, control: str, column: str, comparisons: int = 1
) -> Estimate:
    """The arm's gain over the control, day by day and seed by seed, averaged over `backbones`."""
    gains = [
        by_seed(daily, backbone, arm, column) - by_seed(daily, backbone, control, column) for backbone in backbones
    ]
    seeds = min(map(len, gains))
    pooled = np.mean([[gain[seed::seeds].mean(0) for seed in range(seeds)] for gain in gains], 0)
    return estimate_mean(pooled, comparisons)


def _risks(runs: pd.DataFrame, days_a_year: int) -> dict[str, float]:
    figures = [
        risk_figures(run["excess"].to_numpy(), days_a_year) for _, run in runs.dropna(subset="excess").groupby("seed")
    ]
    means = pd.DataFrame(figures, columns=["annual", "information_ratio", "drawdown"], dtype=float).mean()
    return means.rename({"annual": "excess"}).to_dict()


def tabulate(daily: pd.DataFrame, days_a_year: int) -> list[dict[str, Any]]:
    """A row for each backbone and arm. Gains are over *target only*, corrected for the number of them."""
    cells = list(daily[["backbone", "arm"]].drop_duplicates().itertuples(index=False))
    comparisons = max(sum(arm != TARGET for _, arm in cells), 1)
    rows = []
    for (backbone, arm), runs in daily.groupby(["backbone", "arm"], sort=False):
        means = runs.drop(columns=["backbone", "arm", "date", "trade_date"]).groupby("seed").mean()
        means[["excess", "paper_excess"]] *= days_a_year
        row = {"backbone": backbone, "arm": arm} | means.mean().to_dict()
        row |= {
            "icir": float(np.mean([ic.icir(run) for run in by_seed(runs, backbone, arm, "ic")])),
            **_risks(runs, days_a_year),
            "seeds": means[["ic", "rank_ic", "weighted_ic", "excess", "paper_excess"]].to_dict("list"),
            "years": {
                str(year): part[["rank_ic", "turnover"]].mean().to_dict() | _risks(part, days_a_year)
                for year, part in runs.groupby(runs["date"].dt.year)
            },
            "signal": estimate_mean(by_seed(runs, backbone, arm, "rank_ic"), len(cells)),
            "profit": annual(estimate_mean(by_seed(runs, backbone, arm, "excess"), len(cells)), days_a_year),
        }
        if arm != TARGET:
            row["rank_ic_gain"] = paired_gain(daily, [backbone], arm, TARGET, "rank_ic", comparisons)
            row["excess_gain"] = annual(paired_gain(daily, [backbone], arm, TARGET, "excess", comparisons), days_a_year)
        rows.append(row)
    return rows
