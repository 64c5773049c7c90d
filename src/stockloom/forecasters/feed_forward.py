"""A transformer's feed-forward block for a CPU, with its gradient written out.

The hidden units are most of a transformer's work, and too many for the cache. So they are made and used a tile at a
time. A column of ones carries the first bias, which saves two more passes over them.
"""

from typing import Any

import torch
from torch import nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

TILE_ROWS = 1024
TILE_UNITS = 256


class _Tiled(torch.autograd.Function):
    """`relu([inputs, 1] @ up.T) @ down`, for inputs (rows, width), up (units, width + 1) and down (units, width)."""

    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, up: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
        with_ones = F.pad(inputs, (0, 1), value=1.0)
        outputs = torch.zeros_like(inputs)
        tiles = []
        for rows, units in _tile_slices(len(inputs), len(up)):
            hidden = (with_ones[rows] @ up[units].T).relu_()
            outputs[rows].addmm_(hidden, down[units])
            tiles.append(hidden)
        ctx.save_for_backward(with_ones, up, down, *tiles)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with_ones, up, down, *tiles = ctx.saved_tensors
        d_inputs, d_up, d_down = map(torch.zeros_like, (d_outputs, up, down))
        for (rows, units), hidden in zip(_tile_slices(len(with_ones), len(up)), tiles, strict=True):
            d_down[units].addmm_(hidden.T, d_outputs[rows])
            d_hidden = d_outputs[rows] @ down[units].T
            torch.ops.aten.threshold_backward(d_hidden, hidden, 0, grad_input=d_hidden)
            d_up[units].addmm_(d_hidden.T, with_ones[rows])
            d_inputs[rows].addmm_(d_hidden, up[units, :-1])
        return d_inputs, d_up, d_down


def _tile_slices(rows: int, units: int) -> list[tuple[slice, slice]]:
    return [
        (slice(row, row + TILE_ROWS), slice(unit, unit + TILE_UNITS))
        for row in range(0, rows, TILE_ROWS)
        for unit in range(0, units, TILE_UNITS)
    ]


def tiled_feed_forward(first: nn.Linear, second: nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    """`second(relu(first(inputs)))`."""
    up = torch.cat([first.weight, first.bias[:, None]], 1)
    outputs = _Tiled.apply(inputs.flatten(0, -2), up, second.weight.T.contiguous()) + second.bias
    return outputs.unflatten(0, inputs.shape[:-1])
