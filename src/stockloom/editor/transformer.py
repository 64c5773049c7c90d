"""The diffusion transformer (DiffsFormer, §3 and C.10). Checkpoints name this module, so its path is fixed."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from torch import nn
from torch.nn import functional as F

from stockloom.layers import short_attention, sinusoids, zeroed


class AdaptiveNorm(nn.Module):
    """A norm whose shift and scale come from the condition."""

    def __init__(self, width: int, batch_norm: bool) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(width, affine=False) if batch_norm else nn.LayerNorm(width, elementwise_affine=False)

    def forward(self, days: torch.Tensor, shift: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        return torch.addcmul(shift, self.norm(days.flatten(0, 1)).view_as(days), 1 + scale)


class Block(nn.Module):
    """adaLN-Zero: the modulation starts at zero, so a new pre-norm block is the identity."""

    def __init__(self, width: int, heads: int, feed_forward: int, norm_first: bool, batch_norm: bool) -> None:
        super().__init__()
        self.heads = heads
        self.norm_first = norm_first
        self.norms = nn.ModuleList(AdaptiveNorm(width, batch_norm) for _ in range(2))
        self.query_key_value = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.Linear(width, feed_forward), nn.SiLU(), nn.Linear(feed_forward, width))
        self.modulation = zeroed(nn.Linear(width, 6 * width))

    def attend(self, days: torch.Tensor) -> torch.Tensor:
        query, key, value = self.query_key_value(days).chunk(3, -1)
        return self.out(short_attention(query, key, value, self.heads))

    def forward(self, days: torch.Tensor, condition: torch.Tensor) -> torch.Tensor:
        modulations = self.modulation(condition).chunk(2, -1)
        layers: list[Callable[[torch.Tensor], torch.Tensor]] = [self.attend, self.feed_forward]
        for layer, norm, modulation in zip(layers, self.norms, modulations, strict=True):
            shift, scale, gate = modulation.chunk(3, -1)
            if self.norm_first:
                days = torch.addcmul(days, gate, layer(norm(days, shift, scale)))
            else:
                days = norm(torch.addcmul(days, gate, layer(days)), shift, scale)
        return days


class FactorDiT(ModelMixin, ConfigMixin):
    """Predicts the noise in a window, a token for each day. On a prior, it predicts what the prior's estimate misses.

    `trained_steps` is the highest noise level it was trained on. A NaN label and sector 0 are the learned nulls.
    Its config also carries the whole editor's `settings`, `provenance` and `card`, so that they follow the weights into
    any pipeline that is built from them.
    """

    @register_to_config
    def __init__(
        self,
        factors: int = 158,
        window: int = 8,
        sector_names: Sequence[str] = (),
        width: int = 256,
        layers: int = 6,
        heads: int = 4,
        feed_forward: int = 1024,
        trained_steps: int = 300,
        on_prior: bool = False,
        norm_first: bool = True,
        batch_norm: bool = False,
        label_condition: bool = True,
        sector_condition: bool = True,
        settings: dict[str, Any] | None = None,
        provenance: dict[str, Any] | None = None,
        card: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.embed = nn.Linear(2 * factors if on_prior else factors, width)
        self.positions = nn.Parameter(0.1 * sinusoids(torch.arange(window), width))
        self.timestep = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
        self.label = nn.Sequential(nn.Linear(1, 32), nn.SiLU(), nn.Linear(32, width))
        self.null_label = nn.Parameter(torch.zeros(width))
        self.sectors = nn.Embedding(len(sector_names) + 1, width)
        nn.init.normal_(self.sectors.weight, std=0.02)
        self.blocks = nn.ModuleList(Block(width, heads, feed_forward, norm_first, batch_norm) for _ in range(layers))
        self.norm = AdaptiveNorm(width, batch_norm)
        self.modulation = zeroed(nn.Linear(width, 2 * width))
        self.out = zeroed(nn.Linear(width, factors))

    def conditions_in_use(self, labels: torch.Tensor, sectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The labels and sectors, with the null in place of a condition that this transformer was built without."""
        if not self.config.label_condition:
            labels = torch.full_like(labels, torch.nan)
        if not self.config.sector_condition:
            sectors = torch.zeros_like(sectors)
        return labels, sectors

    def forward(
        self,
        sample: torch.Tensor,
        timestep: torch.Tensor,
        labels: torch.Tensor,
        sectors: torch.Tensor,
        prior_estimate: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """`sample` and `prior_estimate` are (B, days, factors); the others are (B,). Returns the shape of `sample`."""
        dtype = self.positions.dtype
        labels, sectors = self.conditions_in_use(labels, sectors)
        condition = torch.where(
            labels.isnan()[:, None], self.null_label, self.label(labels.nan_to_num()[:, None].to(dtype))
        )
        condition = condition + self.sectors(sectors)
        condition = F.silu(condition + self.timestep(sinusoids(timestep, self.config.width).to(dtype)))[:, None]
        days = self.embed((sample if prior_estimate is None else torch.cat([sample, prior_estimate], -1)).to(dtype))
        days = days + self.positions.to(days.dtype)
        for block in self.blocks:
            days = block(days, condition)
        return self.out(self.norm(days, *self.modulation(condition).chunk(2, -1))).float()
