"""Forecasters that are fitted in one go rather than by gradient steps."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import nn

from stockloom.factors.windows import Batch
from stockloom.forecasters.backbones import Backbone, Shape
from stockloom.forecasters.trees import Forest, grow_trees
from stockloom.threads import thread_count


class Classical(Backbone):
    def fit(self, batches: Iterable[Batch], count: int, settings: dict[str, Any], seed: int) -> None:
        raise NotImplementedError


class Ridge(Classical):
    """A linear model of the window's last day and of its mean."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.head = nn.Linear(2 * shape.factors, 1)

    def encode(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        return torch.cat([windows[:, -1].float(), windows.float().mean(1)], 1)

    @torch.no_grad()
    def fit(self, batches: Iterable[Batch], count: int, settings: dict[str, Any], seed: int) -> None:
        moments = torch.zeros((), dtype=torch.float64)
        for batch in batches:
            labels = batch.labels[:, None]
            with torch.autocast(labels.device.type, enabled=False):
                rows = torch.cat([self.encode(batch.windows, batch.groups), labels, torch.ones_like(labels)], 1)
                moments = moments + (rows.T @ rows).cpu().double()
        moments = moments / moments[-1, -1]
        mean = moments[-1, :-1]
        covariance = moments[:-1, :-1] - mean.outer(mean)
        penalty = settings["weight_decay"] * torch.eye(len(mean) - 1)
        weights = torch.linalg.solve(covariance[:-1, :-1] + penalty, covariance[:-1, -1])
        self.head.load_state_dict({"weight": weights[None], "bias": (mean[-1] - weights @ mean[:-1])[None]})


class BoostedTrees(Classical):
    """LightGBM on the window's last day. Its model text is kept as bytes, so it travels in the safetensors file."""

    text: torch.Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.register_buffer("text", torch.zeros(0, dtype=torch.uint8))
        self.factors = shape.factors
        self._forest: Forest | None = None

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        self.text, self._forest = torch.empty_like(state[prefix + "text"]), None
        super()._load_from_state_dict(state, prefix, *args)

    def fit(self, batches: Iterable[Batch], count: int, settings: dict[str, Any], seed: int) -> None:
        features, labels, filled = np.empty((count, self.factors), np.float32), np.empty(count, np.float32), 0
        for batch in batches:
            rows, filled = slice(filled, filled + len(batch.labels)), filled + len(batch.labels)
            features[rows], labels[rows] = batch.windows[:, -1].float().cpu().numpy(), batch.labels.cpu().numpy()
        parameters = {
            "learning_rate": settings["learning_rate"],
            "lambda_l2": settings["weight_decay"],
            "num_leaves": settings["width"],
            "min_data_in_leaf": max(20, len(labels) // 1000),
            "feature_fraction": 1 - settings["dropout"],
            "max_bin": 31,
            "seed": seed % 2**31,
            "num_threads": thread_count(),
            "deterministic": True,
            "force_col_wise": True,
            "verbose": -1,
        }
        # Few rows bear few trees.
        rounds = int(np.clip(settings["layers"] * np.sqrt(len(labels) / 1e6), 1, 2 * settings["layers"]))
        self.text = torch.frombuffer(bytearray(grow_trees(features, labels, parameters, rounds)), dtype=torch.uint8)
        self._forest = None

    def forward(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        if self._forest is None:
            self._forest = Forest.from_text(self.text.cpu().numpy().tobytes().decode())
        scores = self._forest.predict(windows[:, -1].float().cpu().numpy())
        return torch.from_numpy(scores).float().to(windows.device)
