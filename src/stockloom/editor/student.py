"""The whole guided edit in one forward pass. Checkpoints name this module, so its path is fixed."""

import torch
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from torch import nn
from torch.nn import functional as F

from stockloom.editor.prior import GaussianPrior
from stockloom.layers import zeroed

MAX_GUIDANCE = 4.0  # the student is taught guidance scales from 0 to this


class OnePassEditor(ModelMixin, ConfigMixin):
    """Maps a noisy code to the transformer's edit of it. It starts as the prior's own edit, which has a closed form.

    Along a component of variance λ, let z be the noisy code, σ the noise level, ω the guidance, y the label, s the
    prior's slope on the label, and k = √(λ / (λ + σ²)) the share that an edit keeps. The edited code is

        k z (1 + g₀ (1 - k))  +  ω y s (1 - k) (1 + g₁)  +  σ k · MLP(k z, σ, ω, ω y, sector).

    The gains g and the MLP's last layer start at zero, which leaves the prior's edit, k z + ω y s (1 - k). The MLP is
    scaled by σ k, how far an edit moves that component, so that small edits stay small.
    """

    @register_to_config
    def __init__(self, components: int = 256, width: int = 384, sector_count: int = 0) -> None:
        super().__init__()
        self.enter = nn.Linear(components, width)
        self.leave = zeroed(nn.Linear(width, components))
        self.condition = nn.Linear(4, width, bias=False)
        self.sectors = nn.Embedding(sector_count + 1, width)
        self.gains = nn.Parameter(torch.zeros(2, components))
        nn.init.zeros_(self.sectors.weight)

    def forward(
        self,
        prior: GaussianPrior,
        noisy: torch.Tensor,
        sigma: torch.Tensor,
        guidance: torch.Tensor,
        labels: torch.Tensor,
        sectors: torch.Tensor,
    ) -> torch.Tensor:
        """The edited code of `noisy`, both (B, components). `sigma` and `guidance` are (B,), or (1,) for all."""
        dtype = self.gains.dtype
        kept = prior.kept(sigma, noisy.shape[1])
        push = (guidance * labels)[:, None]
        slope = prior.slope[: noisy.shape[1]] * (1 - kept)
        code = kept * noisy
        features = torch.stack(torch.broadcast_tensors(sigma.log(), sigma.tanh(), guidance, push[:, 0]), 1)
        hidden = self.enter(code.to(dtype)) + self.condition(features.to(dtype))
        hidden = hidden.addcmul(self.sectors(sectors).to(hidden.dtype), guidance[:, None].to(hidden.dtype))
        reach = sigma[:, None] * kept
        edited = torch.addcmul(code * (1 + self.gains[0] * (1 - kept)), push, slope * (1 + self.gains[1]))
        return edited.addcmul(self.leave(F.silu(hidden)).float(), reach)
