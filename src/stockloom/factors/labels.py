"""Forward returns, and how they become training targets."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from stockloom.errors import InputError, require_choice, require_range
from stockloom.factors.expressions.parser import parse
from stockloom.prices.dated import DatedTable

RANK_SCALE = 3.46  # gives a uniform rank unit variance


@dataclass(frozen=True)
class Label:
    """A return over `horizon` days: from the next close, which can be traded, or from today's, as in the paper.

    Any other `kind` is a formula, whose own days give the horizon.
    """

    kind: str = "tradable"
    horizon: int = 5

    def __post_init__(self) -> None:
        if "$" not in self.kind:
            require_choice("label", self.kind, ("tradable", "paper"))
        require_range("The label's horizon", self.horizon, 1, 250)

    @classmethod
    def of(cls, kind: str, horizon: int | None) -> Self:
        if "$" not in kind:
            return cls(kind) if horizon is None else cls(kind, horizon)
        if horizon is not None:
            raise InputError("A formula says how far its label looks, so `--horizon` would have no effect.")
        root = parse("of the label", kind, is_label=True)
        if root.latest <= 0:
            raise InputError(
                "The label's formula looks at no later day, as Ref($close, -5) would. Nothing is predicted."
            )
        return cls(" ".join(kind.split()), int(root.latest - max(min(root.earliest, root.latest - 1), 0)))

    @property
    def is_formula(self) -> bool:
        return "$" in self.kind

    @property
    def entry(self) -> int:
        """How many days pass before the position is entered."""
        if self.is_formula:
            return int(parse("of the label", self.kind, is_label=True).latest) - self.horizon
        return 1 if self.kind == "tradable" else 0

    @property
    def reach(self) -> int:
        """How many days ahead the label looks."""
        return self.entry + self.horizon

    def __str__(self) -> str:
        if self.is_formula:
            return self.kind
        start = f"t+{self.entry}" if self.entry else "t"
        return f"C(t+{self.reach})/C({start}) - 1"

    @staticmethod
    def horizon_of(formula: str) -> int:
        """The days between the first and the last close of a label as `str` writes it."""
        if "$" in formula:
            return Label.of(formula, None).horizon
        days = [int(day or 0) for day in re.findall(r"C\(t\+?(\d*)\)", formula)]
        return max(days) - min(days)

    def compute(self, bars: DatedTable, rows: slice = slice(None), values: np.ndarray | None = None) -> np.ndarray:
        """Labels of `rows`, which must be whole stocks of repaired bars.

        A label is NaN where one of its closes is missing, or where a split or an undecided jump lies between them.
        A formula's needs its `values` on these rows.
        """
        stock = bars.stock[rows]
        session = bars["session"][rows]
        close = bars["close"][rows]
        # The stocks lie end to end on one axis, far enough apart that no label reaches the next.
        steps = np.where(stock[1:] == stock[:-1], np.diff(session), self.reach + 1)
        position = np.append(0, np.cumsum(steps))
        closes = np.full(position[-1] + self.reach + 1, np.nan, close.dtype)
        closes[position] = close
        entry = self.entry
        breaks = position[bars["bridged"][rows] | bars["undecided"][rows]]
        labels = closes[self.reach :] / closes[entry : len(closes) - self.horizon] - 1
        if self.is_formula:
            if values is None:
                raise InputError("A label that is a formula needs the prices. Give it to `prepare`.")
            # Some formulas give a number even where the last day is missing, or has not come yet.
            labels[position] = np.where(np.isfinite(values + labels[position]), values, np.nan)
        for ahead in range(entry, self.reach + 1):
            labels[breaks[(breaks >= ahead) & (breaks - ahead < len(labels))] - ahead] = np.nan
        return labels[position].astype(np.float32)

    def known_by(self, bars: DatedTable, day: np.datetime64) -> np.ndarray:
        """Which rows have a label that ends by `day`, counted on each stock's own calendar."""
        counts = np.add.reduceat(bars.date <= day, bars.bounds[:-1], dtype=np.int32)
        last_session = np.where(counts > 0, bars["session"][bars.bounds[:-1] + counts - 1], -1)
        return bars["session"] + self.reach <= last_session[bars.stock]


def rank_within_day(labels: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Qlib's CSRankNorm: 3.46 (rank / n - 0.5), with ties averaged."""
    order = np.argsort(days.astype(np.uint16) if days.max() < 1 << 16 else days, kind="stable")
    ranks = np.empty(len(labels), np.float32)
    for rows in np.split(order, np.flatnonzero(np.diff(days[order])) + 1):
        _, group, counts = np.unique(labels[rows], return_inverse=True, return_counts=True)
        ranks[rows] = (np.cumsum(counts) - (counts - 1) / 2)[group] / len(rows)
    return RANK_SCALE * (ranks - 0.5)


def is_ordinary(labels: np.ndarray, days: np.ndarray, threshold: float, percentile: float) -> np.ndarray:
    """False for labels beyond ±`threshold`, or in the top or bottom `percentile` percent of their day. 0 is off."""
    keep = np.abs(labels) <= (threshold or np.inf)
    if percentile:
        by_day = pd.Series(labels).groupby(days)
        position = (by_day.rank() - 0.5) / by_day.transform("size")
        keep &= (np.abs(position.to_numpy() - 0.5) <= 0.5 - percentile / 100).astype(bool)
    return keep


def centre_within_day(values: np.ndarray, days: np.ndarray) -> np.ndarray:
    """`values` less the mean of their day's. NaN stays NaN, and is in no mean."""
    return values - pd.Series(values).groupby(days).transform("mean").to_numpy()
