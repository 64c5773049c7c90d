"""Samples of a panel, and their windows, gathered on demand."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from stockloom.dates import Day, as_day
from stockloom.factors.labels import rank_within_day
from stockloom.factors.panel import Panel
from stockloom.factors.z_scores import Normalizer
from stockloom.prices.dated import DatedTable
from stockloom.training.objective import Objective, draw_without_replacement

FAR_APART = 0.7  # in z-scores


class Batch(NamedTuple):
    windows: torch.Tensor  # (B, days, factors), normalised, oldest day first
    labels: torch.Tensor  # (B,)
    groups: torch.Tensor  # (B, 2): sector and industry, from 1; 0 is unknown
    indices: torch.Tensor  # (B,): which samples these are


def sample_rows(bars: DatedTable, window: int, since: Day | None = None, until: Day | None = None) -> np.ndarray:
    """Which rows lie in the period and end a whole window of their own stock's bars."""
    usable = np.ones(len(bars), bool)
    for age in range(window - 1):
        usable[(bars.bounds[:-1] + age)[np.diff(bars.bounds) > age]] = False
    if since is not None:
        usable &= bars.date >= as_day(since)
    return usable if until is None else usable & (bars.date <= as_day(until))


def with_history(count: int, earlier: int, *samples: np.ndarray) -> np.ndarray:
    """The rows of `samples`, and the `earlier` rows before each."""
    needed = np.zeros(count, bool)
    for rows in samples:
        needed[rows] = True
    for _ in range(earlier):
        needed[:-1] |= needed[1:]
    return np.flatnonzero(needed)


def group_codes(names: Iterable[str | None], known: Sequence[str]) -> np.ndarray:
    codes = {name: code for code, name in enumerate(known, 1)}
    return np.array([codes.get(name or "", 0) for name in names], np.int64)


def group_names(panel: Panel, rows: np.ndarray) -> dict[str, list[str]]:
    """The sectors and industries that occur in `rows`."""
    stocks = np.flatnonzero(np.bincount(panel.bars.stock[rows]))
    return {kind: sorted(filter(None, {names[stock] for stock in stocks})) for kind, names in panel.groups.items()}


class WindowStore:
    """Normalised factor rows in half precision. A window is a run of them, so none is ever stored."""

    def __init__(self, blocks: Iterable[np.ndarray], rows: np.ndarray, normalizer: Normalizer, window: int) -> None:
        self.rows = rows
        self.normalizer = normalizer
        self.window = window
        self.values = torch.empty(len(rows), len(normalizer.center), dtype=torch.float16)
        on_host = copy.deepcopy(normalizer).cpu()
        filled = 0
        for block in blocks:
            self.values[filled : filled + len(block)] = on_host(torch.from_numpy(block))
            filled += len(block)

    @classmethod
    def of_panel(cls, panel: Panel, normalizer: Normalizer, window: int, *samples: np.ndarray) -> "WindowStore":
        """Hold just the rows that the windows of these samples need."""
        rows = with_history(len(panel), window - 1, *samples)
        return cls(panel.factor_blocks(rows, normalizer.factor_names), rows, normalizer, window)

    @property
    def factors(self) -> int:
        return int(self.values.shape[1])

    def to(self, device: torch.device) -> "WindowStore":
        """Move to a GPU if that leaves half of its memory free."""
        if device.type == "cuda" and self.values.nbytes < torch.cuda.mem_get_info(device)[0] / 2:
            self.values = self.values.to(device)
        return self

    def starts(self, rows: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.searchsorted(self.rows, rows) - self.window + 1).to(self.values.device)

    def gather(self, starts: torch.Tensor) -> torch.Tensor:
        if starts.is_cuda:
            return self.values[starts[:, None] + torch.arange(self.window, device=starts.device)]
        count, width = self.values.shape
        windows = self.values.as_strided((count - self.window + 1, self.window * width), (width, 1))
        # torch would first copy the overlapping view; NumPy copies each window as one block.
        return torch.from_numpy(windows.numpy()[starts.numpy()]).view(-1, self.window, width)


@dataclass
class Samples:
    """Windows with their targets. `rows` are rows of the panel, and `days` their calendar slots.

    `is_member` marks those of the universe that the model is made for, where it also learns from others.
    """

    store: WindowStore
    rows: np.ndarray
    days: np.ndarray
    starts: torch.Tensor
    labels: torch.Tensor
    groups: torch.Tensor
    is_member: np.ndarray | None = None

    @classmethod
    def of_rows(
        cls,
        store: WindowStore,
        bars: DatedTable,
        rows: np.ndarray,
        groups: dict[str, list[str | None]],
        known: dict[str, list[str]],
        returns: np.ndarray | None = None,
    ) -> "Samples":
        """`groups` names each stock's sector and industry, coded by `known`. `returns` are ranked within each day."""
        days = bars.slot[rows]
        labels = np.zeros(len(rows), np.float32) if returns is None else rank_within_day(returns[rows], days)
        codes = np.stack([group_codes(groups[kind], known.get(kind, [])) for kind in ("sector", "industry")], 1)
        device = store.values.device
        return cls(
            store=store,
            rows=rows,
            days=days,
            starts=store.starts(rows),
            labels=torch.from_numpy(labels).to(device),
            groups=torch.from_numpy(codes.astype("i2")[bars.stock[rows]]).to(device),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, indices: torch.Tensor, dtype: torch.dtype = torch.float32) -> Batch:
        """These samples, on the device of `indices`."""
        device = indices.device
        own = indices.to(self.starts.device)
        windows = self.store.gather(self.starts[own]).to(device).to(dtype)
        return Batch(windows, self.labels[own].to(device), self.groups[own].to(device).long(), indices)

    def batches(self, size: int, device: torch.device | str = "cpu", limit: int | None = None) -> Iterator[Batch]:
        """Every sample in order, or `limit` of them evenly spread."""
        count = min(len(self), limit or len(self))
        for indices in (torch.arange(count) * len(self) // count).split(size):
            yield self.batch(indices.to(device))

    def subset(self, keep: np.ndarray) -> "Samples":
        chosen = torch.from_numpy(keep).to(self.starts.device)
        return Samples(
            store=self.store,
            rows=self.rows[keep],
            days=self.days[keep],
            starts=self.starts[chosen],
            labels=self.labels[chosen],
            groups=self.groups[chosen],
            is_member=None if self.is_member is None else self.is_member[keep],
        )

    def every_nth_day(self, step: int) -> "Samples":
        """Fewer samples, in whole dates, as a cross-sectional model needs them."""
        return self.subset(np.isin(self.days, np.unique(self.days)[::step]))

    def with_labels(self, labels: np.ndarray) -> "Samples":
        return replace(self, labels=torch.from_numpy(labels.astype(np.float32)).to(self.labels.device))

    def with_windows(self, windows: torch.Tensor, labels: torch.Tensor) -> "Samples":
        """These samples with other windows (samples, days, factors), which are stored end to end, and other labels."""
        device = self.starts.device
        store = copy.copy(self.store)
        store.values = windows.flatten(0, 1).half().to(device)
        starts = torch.arange(len(self), device=device) * store.window
        return replace(self, store=store, starts=starts, labels=labels.float().to(device))

    def shuffled_within_days(self, seed: int) -> np.ndarray:
        """For each sample, one of the same day, with none taken twice."""
        noise = np.random.default_rng(seed).random(len(self))
        others = np.empty(len(self), int)
        others[np.concatenate(self.by_day)] = np.argsort(self.days + noise)
        return others

    def with_shuffled_labels(self, seed: int) -> "Samples":
        """Each day's labels dealt out afresh among that day's stocks."""
        return self.with_labels(self.labels.cpu().numpy()[self.shuffled_within_days(seed)])

    @cached_property
    def by_day(self) -> list[np.ndarray]:
        order = np.argsort(self.days, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.days[order])) + 1)

    def _last_day_means(self, by_day: list[np.ndarray]) -> torch.Tensor:
        last_days = self.starts + self.store.window - 1
        rows = (last_days[torch.from_numpy(day).to(last_days.device)] for day in by_day)
        return torch.stack([self.store.values[day].float().mean(0) for day in rows])

    @cached_property
    def date_means(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Each date's mean of its windows' last days (dates, factors), and which of those dates each sample has.

        A universe is scored less its own mean. Where a factor such as size sets it far apart from the other stocks,
        training must take that mean too.
        """
        means = self._last_day_means(self.by_day)
        if (is_member := self.is_member) is not None and not is_member.all():
            members = [day[is_member[day]] if is_member[day].any() else day for day in self.by_day]
            own_means = self._last_day_means(members)
            if (own_means - means).mean(0).abs().max() > FAR_APART:
                means = own_means
        return means, torch.from_numpy(np.unique(self.days, return_inverse=True)[1]).to(means.device)


class SampleObjective(Objective):
    """An objective over shuffled batches of samples."""

    def __init__(self, samples: Samples, batch_size: int) -> None:
        super().__init__()
        self.samples = samples
        self.batch_size = batch_size
        self.capturable = samples.starts.is_cuda

    def draw(self, step: int, seed: int) -> np.ndarray:
        return draw_without_replacement(len(self.samples), self.batch_size, step, seed)
