"""Robust z-scores."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from stockloom.factors.panel import Panel

CLIP = 3.0
FIT_VALUES = 32_000_000  # medians of 200,000 rows of Alpha158


class Normalizer(nn.Module):
    """Qlib's RobustZScoreNorm and Fillna: (x - median) / (1.4826 MAD), clipped to ±3, with 0 where missing."""

    center: torch.Tensor
    scale: torch.Tensor

    def __init__(self, factor_names: Sequence[str]) -> None:
        super().__init__()
        self.factor_names = list(factor_names)
        self.register_buffer("center", torch.zeros(len(factor_names)))
        self.register_buffer("scale", torch.ones(len(factor_names)))

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """Follow the device but not the dtype: half precision would round the statistics."""
        return super()._apply(lambda tensor: tensor.to(fn(tensor).device), recurse)

    @classmethod
    def fit(cls, factors: np.ndarray, factor_names: Sequence[str]) -> Self:
        columns = np.ascontiguousarray(factors.T)
        with warnings.catch_warnings(action="ignore"):  # a factor may be missing throughout
            center = np.nanmedian(columns, 1)
            deviations = np.abs(columns - center[:, None])
            scale = 1.4826 * np.nanmedian(deviations, 1)
            # A factor that is mostly one value, such as a flag, has no MAD.
            scale = np.where(scale > 0, scale, np.nanmean(deviations, 1))
        normalizer = cls(list(factor_names))
        normalizer.center.copy_(torch.from_numpy(np.nan_to_num(center)))
        normalizer.scale.copy_(torch.from_numpy(np.where(scale > 0, scale, 1)))
        return normalizer

    @classmethod
    def fit_panel(cls, panel: Panel, until: np.datetime64, factor_names: list[str] | None = None) -> Self:
        """Fit on every stock's days up to `until`, thinned evenly where they are many."""
        names = factor_names or panel.factor_names
        rows = np.flatnonzero(panel.bars.date <= until)
        rows = rows[:: -(-len(rows) * len(names) // FIT_VALUES)]
        return cls.fit(np.concatenate(list(panel.factor_blocks(rows, names))), names)

    def take_over(self, other: "Normalizer") -> None:
        """Use the statistics of `other` for its factors, all of which are among these."""
        columns = [self.factor_names.index(name) for name in other.factor_names]
        self.center[columns] = other.center.cpu()
        self.scale[columns] = other.scale.cpu()

    def forward(self, factors: torch.Tensor) -> torch.Tensor:
        """Raw factors (..., factors) as z-scores of the same shape."""
        centred = factors - self.center.to(factors.device)
        return centred.div_(self.scale.to(factors.device)).clamp_(-CLIP, CLIP).nan_to_num_(0.0)

    def restore(self, scores: torch.Tensor) -> torch.Tensor:
        """Z-scores back in raw units. What was clipped or missing does not come back."""
        return scores * self.scale.to(scores.device) + self.center.to(scores.device)
