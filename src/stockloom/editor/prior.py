"""The closed-form model that the editor starts from. Checkpoints name this module, so its path is fixed."""

from collections.abc import Iterable

import torch
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config

from stockloom.factors.windows import Batch
from stockloom.layers import moments_with_label, summed_products

VARIANCE_FLOOR = 1e-4


class GaussianPrior(ModelMixin, ConfigMixin):
    """Flattened windows as a Gaussian whose mean moves with the label.

    The leading `components` of the covariance are kept, and the other directions share one variance. A window's
    *code* is its position along those components.
    """

    mean: torch.Tensor
    basis: torch.Tensor
    variances: torch.Tensor
    slope: torch.Tensor
    rest: torch.Tensor

    @register_to_config
    def __init__(self, size: int, components: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("basis", torch.eye(components, size))
        self.register_buffer("variances", torch.ones(components))
        self.register_buffer("slope", torch.zeros(components))
        self.register_buffer("rest", torch.ones(()))

    @classmethod
    def fit(cls, batches: Iterable[Batch], components: int) -> "GaussianPrior":
        sums = summed_products((batch.windows.flatten(1), batch.labels) for batch in batches)
        mean, covariance = moments_with_label(sums)
        variances, vectors = torch.linalg.eigh(covariance[:-1, :-1])
        variances = variances.flip(0).clamp(min=VARIANCE_FLOOR)  # largest first
        vectors = vectors.flip(1)
        components = min(components, len(variances))
        prior = cls(len(variances), components)
        basis = vectors[:, :components].T
        prior.load_state_dict(
            {
                "mean": mean[:-1],
                "basis": basis,
                "variances": variances[:components],
                "slope": basis @ covariance[:-1, -1] / covariance[-1, -1].clamp(min=1e-6),
                "rest": variances[min(components, len(variances) - 1) :].mean(),
            }
        )
        return prior

    def encode(self, windows: torch.Tensor, components: int | None = None) -> torch.Tensor:
        """The leading code (B, components) of windows (B, days, factors)."""
        basis = self.basis[:components]
        return (windows.flatten(1).to(basis.dtype) @ basis.T).float() - (basis * self.mean).sum(1)

    def move(self, windows: torch.Tensor, change: torch.Tensor) -> torch.Tensor:
        """Windows whose leading code has changed by `change`."""
        basis = self.basis[: change.shape[1]]
        return torch.addmm(windows.flatten(1).to(basis.dtype), change.to(basis.dtype), basis).view_as(windows)

    def kept(self, sigma: torch.Tensor, components: int | None = None) -> torch.Tensor:
        """The share of each component that survives an edit from noise level `sigma`: √(λ / (λ + σ²))."""
        variances = self.variances[:components].float()
        return (variances / (variances + sigma[:, None].square())).sqrt()

    def noise_estimate(self, noisy: torch.Tensor, sigma: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """E[ε] given `noisy` = x + σε: along each component, σ / (λ + σ²) times the distance from the mean."""
        centred = noisy.flatten(1) - self.mean
        sigma = sigma[:, None]
        code = (centred.to(self.basis.dtype) @ self.basis.T).float()
        elsewhere = sigma / (self.rest + sigma.square())
        along = sigma / (self.variances + sigma.square()) * (code - labels[:, None] * self.slope) - elsewhere * code
        return torch.addcmul((along.to(self.basis.dtype) @ self.basis).float(), elsewhere, centred).view_as(noisy)
