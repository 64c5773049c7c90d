"""Forecasters that are fitted in one go rather than by gradient steps."""

from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import nn

from stockloom.factors.windows import Batch
from stockloom.forecasters.base import Classical, FitSettings, Shape, backbone
from stockloom.forecasters.trees import Forest, grow_trees
from stockloom.layers import summed_products
from stockloom.ridge import last_day_and_mean, ridge_weights
from stockloom.settings import Count, NonNegative, Positive, Share
from stockloom.threads import thread_count


def last_days(batches: Iterable[Batch], count: int, factors: int) -> tuple[np.ndarray, np.ndarray]:
    """The last day (count, factors) of every window, and the labels (count,)."""
    features = np.empty((count, factors), np.float32)
    labels = np.empty(count, np.float32)
    first = 0
    for batch in batches:
        end = first + len(batch.labels)
        features[first:end] = batch.windows[:, -1].float().cpu().numpy()
        labels[first:end] = batch.labels.cpu().numpy()
        first = end
    return features, labels


class RidgeSettings(FitSettings):
    penalty: Positive


@backbone("ridge", RidgeSettings)
class Ridge(Classical):
    """A linear model of the window's last day and of its mean."""

    def __init__(self, shape: Shape, settings: RidgeSettings) -> None:
        super().__init__()
        self.penalty = settings.penalty
        self.head = nn.Linear(2 * shape.factors, 1)

    def encode(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        return last_day_and_mean(windows)

    @torch.no_grad()
    def fit(self, batches: Iterable[Batch], count: int, seed: int) -> None:
        rows = ((last_day_and_mean(batch.windows), batch.labels) for batch in batches)
        weights, bias = ridge_weights(summed_products(rows), self.penalty)
        self.head.load_state_dict({"weight": weights[None], "bias": bias[None]})


class TreeSettings(FitSettings):
    """LightGBM's own parameters."""

    num_iterations: Count
    num_leaves: Annotated[int, Field(ge=2, le=131_072)]
    feature_fraction: Share
    learning_rate: Positive
    lambda_l2: NonNegative
    max_bin: Annotated[int, Field(ge=2)]
    min_data_in_leaf: Count


@backbone("lightgbm", TreeSettings)
class BoostedTrees(Classical):
    """LightGBM on the window's last day. Its model text is kept as bytes, so it travels in the safetensors file."""

    text: torch.Tensor

    def __init__(self, shape: Shape, settings: TreeSettings) -> None:
        super().__init__()
        self.register_buffer("text", torch.zeros(0, dtype=torch.uint8))
        self.factors = shape.factors
        self.settings = settings
        self._forest: Forest | None = None

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        self.text = torch.empty_like(state[prefix + "text"])
        self._forest = None
        super()._load_from_state_dict(state, prefix, *args)

    def fit(self, batches: Iterable[Batch], count: int, seed: int) -> None:
        settings = self.settings
        features, labels = last_days(batches, count, self.factors)
        parameters = {
            "learning_rate": settings.learning_rate,
            "lambda_l2": settings.lambda_l2,
            "num_leaves": settings.num_leaves,
            "min_data_in_leaf": max(settings.min_data_in_leaf, count // 1000),
            "feature_fraction": settings.feature_fraction,
            "max_bin": settings.max_bin,
            "seed": seed % 2**31,
            "num_threads": thread_count(),
            "deterministic": True,
            "force_col_wise": True,
            "verbose": -1,
        }
        growth = min(np.sqrt(count / 1e6), 2)  # few rows bear few trees
        rounds = max(int(settings.num_iterations * growth), 1)
        self.text = torch.frombuffer(bytearray(grow_trees(features, labels, parameters, rounds)), dtype=torch.uint8)
        self._forest = None

    def forward(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        if self._forest is None:
            self._forest = Forest.from_text(self.text.cpu().numpy().tobytes().decode())
        scores = self._forest.predict(windows[:, -1].float().cpu().numpy())
        return torch.from_numpy(scores).float().to(windows.device)
