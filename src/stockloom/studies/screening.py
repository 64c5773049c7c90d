"""Which of a panel's factors rank its label, how long that lasts, and which factors repeat each other."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from stockloom.factors.panel import Panel
from stockloom.metrics.ic import daily_ic
from stockloom.metrics.ranks import average_ranks
from stockloom.metrics.significance import BLOCK_DAYS, estimate_mean
from stockloom.progress import progress
from stockloom.threads import thread_map

DELAYS = (5, 20)
FEWEST_STOCKS = 5
VALUES_AT_ONCE = 100_000_000
NEAR_DUPLICATE = 0.9
RIDGE = 0.02  # keeps near-duplicates from explaining each other to the last digit


@dataclass
class _Day:
    """One day's figures, each with a value for every factor."""

    known: np.ndarray
    rank_ics: np.ndarray  # (1 + delays, factors)
    with_label: np.ndarray
    stocks: np.ndarray
    ranks: np.ndarray
    scores: np.ndarray  # (factors, stocks): ranks, centred and of unit length, with 0 where missing


def _unit_scores(ranks: np.ndarray) -> np.ndarray:
    counts = (~np.isnan(ranks)).sum(1, keepdims=True)
    scores = np.nan_to_num(ranks - (counts + 1) / 2).astype(np.float32)
    return scores / np.linalg.norm(scores, axis=1, keepdims=True).clip(1e-12)


def _one_day(factors: np.ndarray, labels: np.ndarray, stocks: np.ndarray) -> _Day:
    """From (stocks, factors) and (1 + delays, stocks). Every stock has the first label."""
    ranks = average_ranks(np.where(np.isfinite(factors), factors, np.nan).T)
    label_ranks = average_ranks(labels)
    rank_ics = np.stack([daily_ic(ranks, np.broadcast_to(own, ranks.shape)) for own in label_ranks])
    scores = _unit_scores(ranks)
    with_label = np.where(scores.any(1), scores @ _unit_scores(label_ranks[:1])[0], np.nan)
    return _Day((~np.isnan(ranks)).sum(1), rank_ics, with_label, stocks, ranks.astype(np.float32), scores)


def _later_labels(panel: Panel, rows: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Each row's own label, and those of its stock `DELAYS` trading days later."""
    bars = panel.bars
    labels = [panel.labels[rows]]
    for delay in DELAYS:
        slots = bars.slot[rows] + delay
        later = bars.latest_rows(bars.stock[rows], bars.calendar[slots.clip(max=len(bars.calendar) - 1)])
        labels.append(np.where((bars.slot[later] == slots) & is_known[later], panel.labels[later], np.nan))
    return np.stack(labels)


def _clusters(correlations: np.ndarray) -> np.ndarray:
    """Every two factors of one cluster are near-duplicates."""
    if len(correlations) == 1:
        return np.ones(1, int)
    distances = squareform((1 - np.abs(correlations)).clip(0), checks=False)
    return hierarchy.fcluster(hierarchy.linkage(distances, "complete"), 1 - NEAR_DUPLICATE, "distance")


class Screening:
    """The figures of `rows` of a panel, a day at a time. `is_known` marks the rows whose label may be looked at."""

    def __init__(self, panel: Panel, rows: np.ndarray, is_known: np.ndarray) -> None:
        self.names = panel.factor_names
        self.block = max(BLOCK_DAYS, 2 * panel.label.horizon)
        self.rows = len(rows)
        count = len(self.names)
        self.known = np.zeros(count)
        self.products = np.zeros((count, count))
        self._rank_ics: list[np.ndarray] = []
        self._with_label: list[np.ndarray] = []
        self._lasting: list[np.ndarray] = []
        self._last: _Day | None = None
        slots = panel.bars.slot[rows]
        part_of_slot = np.cumsum(np.bincount(slots)) * count // VALUES_AT_ONCE
        with progress("Screening factors", len(rows)) as advance:
            for part in np.unique(part_of_slot[slots]):
                own = rows[part_of_slot[slots] == part]
                self._add_days(panel, own, is_known)
                advance(len(own))

    def _add_days(self, panel: Panel, rows: np.ndarray, is_known: np.ndarray) -> None:
        factors = np.concatenate(list(panel.factor_blocks(rows)))
        labels = _later_labels(panel, rows, is_known)
        stocks = panel.bars.stock[rows]
        slots = panel.bars.slot[rows]
        order = np.argsort(slots, kind="stable")
        days = np.split(order, np.flatnonzero(np.diff(slots[order])) + 1)
        for day in thread_map(lambda own: _one_day(factors[own], labels[:, own], stocks[own]), days):
            self.known += day.known
            self.products += day.scores @ day.scores.T
            self._rank_ics.append(day.rank_ics)
            self._with_label.append(day.with_label)
            if self._last is not None:
                _, before, now = np.intersect1d(self._last.stocks, day.stocks, assume_unique=True, return_indices=True)
                self._lasting.append(daily_ic(self._last.ranks[:, before], day.ranks[:, now]))
            self._last = day

    @property
    def days(self) -> int:
        return len(self._rank_ics)

    def correlations(self) -> np.ndarray:
        """The mean rank correlation of each two factors, over the days on which both vary."""
        varies = (~np.isnan(self._with_label)).astype(float)
        correlations = self.products / (varies.T @ varies).clip(1)
        np.fill_diagonal(correlations, 1)
        return correlations

    def _estimates(self, daily: np.ndarray, prefix: str) -> pd.DataFrame:
        found = [estimate_mean(own, len(self.names), block=self.block) for own in daily.T]
        return pd.DataFrame(found).add_prefix(f"{prefix}_").rename(columns={f"{prefix}_mean": prefix})

    def table(self) -> pd.DataFrame:
        """A row for each factor, the strongest first. Intervals are widened for the number of factors."""
        rank_ics = np.array(self._rank_ics)
        correlations = self.correlations()
        table = self._estimates(rank_ics[:, 0], "rank_ic")
        table.insert(0, "factor", self.names)
        table.insert(1, "coverage", self.known / self.rows)
        for place, delay in enumerate(DELAYS, 1):
            table[f"rank_ic_after_{delay}"] = pd.DataFrame(rank_ics[:, place]).mean()
        table["turnover"] = 1 - pd.DataFrame(self._lasting, columns=table.index, dtype=float).mean()

        # A factor is set against the best of each other cluster, since its own duplicates would explain all of it.
        strongest_first = np.argsort(-table["rank_ic"].abs().fillna(0).to_numpy(), kind="stable")
        clusters = _clusters(correlations)
        leaders = strongest_first[np.sort(np.unique(clusters[strongest_first], return_index=True)[1])]
        leader_of = dict(zip(clusters[leaders], leaders, strict=True))
        table["like"] = [self.names[leader_of[cluster]] for cluster in clusters]
        strengths, axes = np.linalg.eigh(correlations[np.ix_(leaders, leaders)])
        strengths = strengths.clip(0)  # pairs are measured on different days, so some may come out negative
        inverse = axes / (strengths + RIDGE) @ axes.T
        residuals = inverse / np.sqrt(np.square(axes) @ (strengths / (strengths + RIDGE) ** 2)).clip(1e-12)
        added = np.full((self.days, len(self.names)), np.nan)
        with_label = np.array(self._with_label)[:, leaders]
        added[:, leaders] = np.nan_to_num(with_label) @ residuals + 0 * with_label
        return pd.concat([table, self._estimates(added, "adds")], axis=1).iloc[strongest_first].reset_index(drop=True)
