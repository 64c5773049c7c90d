"""The label's effect on a window, learned by regression. Checkpoints name this module, so its path is fixed.

A label explains so little of a window that the denoising loss hardly teaches its effect. So a scorer f first learns
the label from windows. Moving windows up f's gradient would teach a forecaster the wrong function, because where
windows end up also depends on where they are dense. Instead a potential φ minimises

    E[½ ∇φᵀ Λ ∇φ - (φ - Eφ) f],      Λ: the prior's variances,

at whose minimum E[∇hᵀ Λ ∇φ] = Cov(h, f) for every h. So after the move x + label · Λ∇φ(x), every forecaster h
has, to first order, just the covariance with the label that it has with f.
"""

import torch
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from torch import nn


def _silu_with_slope(inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    gate = inputs.sigmoid()
    outputs = inputs * gate
    return outputs, torch.addcmul(gate, outputs, 1 - gate)


class LabelSteering(ModelMixin, ConfigMixin):
    @register_to_config
    def __init__(self, components: int = 256, width: int = 128) -> None:
        super().__init__()
        self.first = nn.Linear(components, width)
        self.second = nn.Linear(width, width)
        self.last = nn.Linear(width, 1, bias=False)

    def forward(self, code: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """φ (B,) and ∇φ (B, components). The gradient is written out, which is far cheaper than autograd."""
        hidden, first_slope = _silu_with_slope(self.first(code.to(self.first.weight.dtype)))
        hidden, second_slope = _silu_with_slope(self.second(hidden))
        gradient = (second_slope @ (self.last.weight.T * self.second.weight) * first_slope) @ self.first.weight
        return self.last(hidden)[:, 0].float(), gradient.float()
