"""A user's own model as a backbone: a torch module, a function that builds one, or a scikit-learn style estimator."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from stockloom.errors import InputError
from stockloom.factors.windows import Batch
from stockloom.forecasters.base import Backbone, BatchSettings, Classical, FitSettings, Shape
from stockloom.forecasters.classical import last_days
from stockloom.hardware import seeded
from stockloom.training.runs import weights_digest

PROBES = 32


class OwnModule(Backbone):
    """A module that maps windows (B, days, factors) to scores (B,) or (B, 1)."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.head = nn.Identity()
        self.cross_sectional = getattr(module, "cross_sectional", False)

    def encode(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        return self.module(windows).reshape(len(windows), 1)


class OwnEstimator(Classical):
    """An estimator of the window's last day (rows, factors).

    Only a pickle could hold it, so it is never saved. Its scores of a few fixed rows are, to know it again by.
    """

    probe_scores: torch.Tensor

    def __init__(self, estimator: Any, factors: int) -> None:
        super().__init__()
        self.estimator = estimator
        self.factors = factors
        self.register_buffer("probe_scores", torch.zeros(PROBES))

    def _predict(self, rows: np.ndarray) -> torch.Tensor:
        return torch.tensor(np.asarray(self.estimator.predict(rows), np.float32).reshape(len(rows)))

    def _probe(self) -> torch.Tensor:
        return self._predict(np.sin(np.arange(PROBES * self.factors, dtype=np.float32) ** 1.5).reshape(PROBES, -1))

    def fit(self, batches: Iterable[Batch], count: int, seed: int) -> None:
        if getattr(self.estimator, "random_state", 0) is None:
            self.estimator.random_state = seed
        self.estimator.fit(*last_days(batches, count, self.factors))
        self.probe_scores.copy_(self._probe())

    def require_the_saved_one(self) -> None:
        problem = "This is not the fitted estimator that the forecaster was saved with. Pass its `estimator`."
        try:
            scores = self._probe()
        except Exception as error:  # an estimator that was never fitted raises what it likes
            raise InputError(problem) from error
        if not torch.allclose(scores, self.probe_scores.cpu(), atol=1e-4):
            raise InputError(problem)

    def forward(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        return self._predict(windows[:, -1].float().cpu().numpy()).to(windows.device)


@dataclass(frozen=True)
class OwnModel:
    """What a user passed as a backbone. It is copied for each run, and never changed."""

    given: Any

    def __post_init__(self) -> None:
        if isinstance(self.given, type) and hasattr(self.given, "predict"):
            raise InputError(f"Pass an estimator, as in {self.given.__name__}(), not its class.")
        if not (self.is_estimator or callable(self.given)):
            raise InputError(
                f"A backbone cannot be a {type(self.given).__name__}. Give a name, an nn.Module, a function of "
                "(factors, days) that builds one, or an estimator with fit and predict."
            )

    @property
    def is_estimator(self) -> bool:
        has_methods = hasattr(self.given, "fit") and hasattr(self.given, "predict")
        return has_methods and not isinstance(self.given, nn.Module)

    @property
    def name(self) -> str:
        return str(getattr(self.given, "__name__", type(self.given).__name__)).strip("<>")

    @property
    def settings_class(self) -> type[FitSettings]:
        return FitSettings if self.is_estimator else BatchSettings

    def build(self, shape: Shape) -> Backbone:
        if self.is_estimator:
            return OwnEstimator(copy.deepcopy(self.given), shape.factors)
        if not isinstance(self.given, nn.Module):
            return OwnModule(self.given(shape.factors, shape.window))
        module = copy.deepcopy(self.given)
        for part in module.modules():  # each seed starts from weights of its own
            is_frozen = not all(weights.requires_grad for weights in part.parameters())
            if hasattr(part, "reset_parameters") and not is_frozen:
                part.reset_parameters()  # type: ignore[operator]
        return OwnModule(module)

    def signature(self, shape: Shape) -> list[str]:
        """Changes when the model does, so that a run is not resumed with another. It refuses one that cannot run."""
        if self.is_estimator:
            parameters = self.given.get_params() if hasattr(self.given, "get_params") else vars(self.given)
            return [self.name, repr(parameters)]
        with seeded(0), torch.no_grad():
            module = self.build(shape).cpu().eval()
            windows = torch.randn(4, shape.window, shape.factors)
            try:
                scores = module(windows, windows)
            except RuntimeError as error:
                raise InputError(
                    f"Your module must map windows (batch, {shape.window}, {shape.factors}) to scores (batch,): {error}"
                ) from error
        return [repr(module), weights_digest(module), str(scores)]
