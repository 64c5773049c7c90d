"""Layers and arithmetic that several models use."""

import math
from collections.abc import Iterable

import torch
from torch import nn


def zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def sinusoids(positions: torch.Tensor, width: int) -> torch.Tensor:
    """Sine and cosine features (..., width) with wavelengths up to 10,000."""
    frequencies = (-math.log(10_000) * torch.arange(0, width, 2, device=positions.device) / width).exp()
    angles = positions.float()[..., None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)[..., :width]


def short_attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, heads: int) -> torch.Tensor:
    """Unmasked attention over (B, T, width). For a window's few days, plain products beat the fused kernels."""
    query, key, value = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in (query, key, value))
    weights = (query @ key.mT * query.shape[-1] ** -0.5).softmax(-1)
    return (weights.to(value.dtype) @ value).transpose(1, 2).flatten(2)


def fast_noise(like: torch.Tensor) -> torch.Tensor:
    """Standard normal noise. A CPU draws it slowly, so each row is a random stretch of one pool, drawn afresh."""
    width = like[0].numel()
    if like.is_cuda or like.numel() <= 1 << 16:
        return torch.randn_like(like)
    pool = torch.randn((1 << 15) + width).to(like.dtype)
    return pool.unfold(0, width, 1)[torch.randint(1 << 15, (len(like),))].view_as(like).to(like.device)


def summed_products(batches: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> torch.Tensor:
    """Sums of the products of every two of: the features (B, size), their label (B,) and 1. Those of parts add up."""
    sums = torch.zeros((), dtype=torch.float64)
    for features, labels in batches:
        rows = torch.cat([features, labels[:, None], torch.ones_like(labels[:, None])], 1)
        with torch.autocast(rows.device.type, enabled=False):
            sums = sums + (rows.T @ rows).cpu().double()  # on the host, since MPS has no float64
    return sums


def moments_with_label(sums: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean and the covariance, from `summed_products`, with the label as one more, last, feature."""
    moments = sums / sums[-1, -1]
    mean = moments[-1, :-1]
    return mean, moments[:-1, :-1] - mean.outer(mean)


def day_mlp(factors: int, window: int, width: int, day_width: int = 48) -> nn.Sequential:
    """Features (B, width) of windows: one small layer shared by the days, then two layers across them."""
    return nn.Sequential(
        nn.Linear(factors, day_width), nn.ReLU(), nn.Flatten(),
        nn.Linear(window * day_width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(),
    )  # fmt: skip
