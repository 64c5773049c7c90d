"""Attention over a year of days, cheap enough to run for every day of every path.

A past day's weight is the softmax of its own key plus a learned bias for its distance, and the query gates the result
(as in Zhai and others' "An Attention Free Transformer"). No score depends on both a query and a key, so what a stock's
real history contributes is computed once for all of its paths.
"""

import torch
from torch import nn
from torch.nn import functional as F

MEMORIES = (1.5, 6.0, 25.0, 80.0)  # in days: half of the heads start as running means
QUARTERS = ((62, 3.0), (251, 1.5), (125, 3.5), (188, 4.0))  # and half look whole quarters back, as earnings recur
LARGEST_KEY = 8.0
SINK = 0.05  # the weight of attending to nothing, which a short history falls back on


def _starting_bias(heads: int, context: int) -> torch.Tensor:
    distance = torch.arange(context, dtype=torch.float32)
    rows = []
    for head in range(heads):
        middle, spread = QUARTERS[head // 2 % len(QUARTERS)]
        if head % 2 == 0 or middle >= context:
            rows.append(-distance / MEMORIES[head // 2 % len(MEMORIES)])
        else:
            rows.append(-((distance - middle) / spread).square() / 2)
    return torch.stack(rows).clamp(min=-14)


def _banded_sum(weights: torch.Tensor, memory: torch.Tensor) -> torch.Tensor:
    """For (heads, distance) and (heads, days, columns), each day's weighted sum of itself and the days before."""
    context = weights.shape[1]
    band = F.pad(weights.flip(1), (context, context)).unfold(1, 2 * context, 1)[:, :context].flip(1)
    sums = []
    for start in range(0, memory.shape[1], context):
        days = min(context, memory.shape[1] - start)
        earlier = min(start, context)
        sums.append(band[:, :days, context - earlier : context + days] @ memory[:, start - earlier : start + days])
    return torch.cat(sums, 1)


def sums_ahead(weights: torch.Tensor, memory: torch.Tensor, horizon: int) -> torch.Tensor:
    """What real days, (heads, days, stocks, size), add to the sums of each coming day that still reaches them."""
    context = weights.shape[1]
    latest_first = memory[:, -context:].flip(1)
    ahead = F.pad(weights, (0, context)).unfold(1, latest_first.shape[1], 1)[:, 1 : min(horizon, context) + 1]
    return (ahead @ latest_first.flatten(2)).unflatten(2, memory.shape[2:])


class PathMemory:
    """What one layer remembers while paths are drawn: each stock's `sums_ahead` once, and each path's own days."""

    def __init__(self, weights: torch.Tensor, history: torch.Tensor, paths: int) -> None:
        heads, room, self.stocks, size = history.shape
        self.weights = weights
        self.history = history
        self.own = history.new_empty(heads, room, self.stocks * paths * size)
        self.days = 0

    def add(self, memory: torch.Tensor) -> torch.Tensor:
        """Take in one day of every path, (heads, 1, rows, size), and return its weighted sums alike."""
        heads, room, _ = self.own.shape
        self.own[:, self.days % room].view_as(memory[:, 0]).copy_(memory[:, 0])
        self.days += 1
        filled = min(self.days, room)
        distances = (self.days - 1 - torch.arange(filled, device=memory.device)) % room
        sums = (self.weights[:, None, distances] @ self.own[:, :filled]).view(heads, self.stocks, -1, memory.shape[-1])
        if self.days <= room:
            sums += self.history[:, self.days - 1, :, None]
        return sums.view(memory.shape)


class DayAttention(nn.Module):
    starting_bias: torch.Tensor

    def __init__(self, width: int, heads: int, context: int) -> None:
        super().__init__()
        self.heads = heads
        inner = width // heads * heads
        self.key = nn.Linear(width, heads)
        self.value = nn.Linear(width, inner)
        self.query = nn.Linear(width, inner)
        self.out = nn.Linear(inner, width)
        self.distance_bias = nn.Parameter(torch.zeros(heads, context))
        self.register_buffer("starting_bias", _starting_bias(heads, context))

    def distance_weights(self) -> torch.Tensor:
        return (self.starting_bias + self.distance_bias).softmax(1)

    def memory(self, inputs: torch.Tensor, is_day: torch.Tensor | None) -> torch.Tensor:
        """(batch, days, width) -> (heads, days, batch, size): each day's weighted value, and last its weight."""
        keys = self.key(inputs).float().clamp(-LARGEST_KEY, LARGEST_KEY).exp()
        if is_day is not None:
            keys = keys * is_day[..., None]
        values = F.pad(self.value(inputs).unflatten(-1, (self.heads, -1)), (0, 1), value=1.0)
        return (values * keys[..., None]).permute(2, 1, 0, 3)

    def forward(
        self, inputs: torch.Tensor, is_day: torch.Tensor | None, past: PathMemory | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The output, and the `memory` of these days."""
        memory = self.memory(inputs, is_day)
        if past is None:
            sums = _banded_sum(self.distance_weights().float(), memory.flatten(2)).unflatten(2, memory.shape[2:])
        else:
            sums = past.add(memory)
        sums = sums.permute(2, 1, 0, 3)
        mixed = (sums[..., :-1] / (sums[..., -1:] + SINK)).flatten(2).to(inputs.dtype)
        return self.out(mixed * self.query(inputs).sigmoid()), memory
