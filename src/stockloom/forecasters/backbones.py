"""Networks that score one stock's window at a time."""

import math
from itertools import pairwise
from typing import Annotated, cast

import torch
from pydantic import Field
from torch import nn
from torch.nn import functional as F

from stockloom.forecasters.base import Backbone, DepthSettings, DropoutSettings, Shape, WidthSettings, backbone
from stockloom.forecasters.feed_forward import tiled_feed_forward
from stockloom.forecasters.gru import gru_outputs
from stockloom.layers import day_mlp, short_attention, sinusoids

CACHED_WINDOWS = 256  # the activations of so many stay in a CPU's cache


def _is_fp32_on_cpu(inputs: torch.Tensor) -> bool:
    """Where the layers whose gradients are written out beat torch's own."""
    return inputs.is_cpu and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def recur(rnn: nn.RNNBase, inputs: torch.Tensor) -> torch.Tensor:
    """The top layer's outputs. Autocast would run cuDNN in fp16 even under bf16, where no scaler guards gradients."""
    if isinstance(rnn, nn.GRU) and _is_fp32_on_cpu(inputs):
        return gru_outputs(rnn, inputs)
    if not inputs.is_cuda:
        return rnn(inputs)[0]
    with torch.autocast("cuda", enabled=False):
        return rnn(inputs.float())[0]


@backbone("mlp", DropoutSettings)
class MLP(Backbone):
    def __init__(self, shape: Shape, settings: DropoutSettings) -> None:
        super().__init__()
        sizes = [shape.factors * shape.window] + [settings.width] * settings.layers
        self.body = nn.Sequential(nn.Flatten())
        for inputs, outputs in pairwise(sizes):
            self.body.extend([nn.Linear(inputs, outputs), nn.LeakyReLU(0.1), nn.Dropout(settings.dropout)])
        self.head = nn.Linear(settings.width, 1)

    def encode(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        return self.body(windows)


@backbone("daymlp", WidthSettings)
class DayMLP(Backbone):
    def __init__(self, shape: Shape, settings: WidthSettings) -> None:
        super().__init__()
        self.body = day_mlp(shape.factors, shape.window, settings.width)
        self.head = nn.Linear(settings.width, 1)

    def encode(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        return self.body(windows)


@backbone("gru", DepthSettings)
class GRU(Backbone):
    cell: type[nn.GRU] | type[nn.LSTM] = nn.GRU

    def __init__(self, shape: Shape, settings: DepthSettings) -> None:
        super().__init__()
        self.rnn = self.cell(shape.factors, settings.width, settings.layers, batch_first=True)
        self.head = nn.Linear(settings.width, 1)

    def encode(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        return recur(self.rnn, windows)[:, -1]


@backbone("lstm", DepthSettings)
class LSTM(GRU):
    cell = nn.LSTM


@backbone("alstm", DropoutSettings)
class ALSTM(Backbone):
    """A GRU whose last output is joined by an attention-weighted sum of all its outputs."""

    def __init__(self, shape: Shape, settings: DropoutSettings) -> None:
        super().__init__()
        width = settings.width
        self.embed = nn.Sequential(nn.Linear(shape.factors, width), nn.Tanh())
        self.rnn = nn.GRU(width, width, settings.layers, batch_first=True)
        self.attend = nn.Sequential(
            nn.Linear(width, width // 2), nn.Dropout(settings.dropout), nn.Tanh(), nn.Linear(width // 2, 1, bias=False)
        )
        self.head = nn.Linear(2 * width, 1)

    def encode(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        outputs = recur(self.rnn, self.embed(windows)).float()
        return torch.cat([outputs[:, -1], (self.attend(outputs).softmax(1) * outputs).sum(1)], 1)


@backbone("sfm", WidthSettings)
class SFM(Backbone):
    """State Frequency Memory (Zhang et al., 2017): each hidden unit keeps a spectrum of its past."""

    frequencies = 25

    def __init__(self, shape: Shape, settings: WidthSettings) -> None:
        super().__init__()
        width = settings.width
        self.sizes = [width, width, width, self.frequencies, width]  # input, output and two forget gates; the cell
        self.from_input = nn.Linear(shape.factors, sum(self.sizes))
        self.from_state = nn.Linear(width, sum(self.sizes), bias=False)
        self.amplitude = nn.Linear(self.frequencies, 1)
        self.head = nn.Sequential(nn.Linear(width, width // 2), nn.Linear(width // 2, 1))
        nn.init.xavier_uniform_(self.from_input.weight)
        nn.init.orthogonal_(self.from_state.weight)
        nn.init.zeros_(self.from_input.bias)
        nn.init.ones_(self.from_input.bias[2 * width : -width])

    def encode(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        inputs = self.from_input(windows)
        days = torch.arange(1, windows.shape[1] + 1, device=windows.device)
        angles = 2 * math.pi / self.frequencies * days[:, None] * torch.arange(self.frequencies, device=days.device)
        waves = torch.cat([angles.cos(), angles.sin()], 1).to(inputs.dtype)
        hidden = inputs.new_zeros(len(inputs), self.sizes[0])
        # The forget gate is an outer product, so the spectrum is Σ over past days of units ⊗ phases. Its power is
        # found from those two factors, and the (width, frequencies) matrix of each window is never built.
        units = inputs.new_zeros(len(inputs), 0, self.sizes[0])  # (B, days so far, width)
        phases = inputs.new_zeros(len(inputs), 0, 2 * self.frequencies)
        for day, wave in zip(inputs.unbind(1), waves, strict=True):
            gates, cell = (day + self.from_state(hidden)).split([sum(self.sizes[:-1]), self.sizes[-1]], 1)
            enter, leave, keep_unit, keep_frequency = F.hardsigmoid(gates).split(self.sizes[:-1], 1)
            units = torch.cat([units * keep_unit[:, None], (enter * cell.tanh())[:, None]], 1)
            phases = torch.cat([phases * keep_frequency.tile(2)[:, None], wave.expand(len(day), 1, -1)], 1)
            overlaps = (phases * self.amplitude.weight.tile(2).to(phases.dtype)) @ phases.mT  # (B, days, days)
            hidden = leave * ((overlaps @ units * units).sum(1) + self.amplitude.bias).to(leave.dtype).tanh()
        return hidden


class EncoderLayer(nn.Module):
    """A post-norm encoder layer that can compute the last day alone."""

    heads = 2

    def __init__(self, width: int, dropout: float, feed_forward_width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, feed_forward_width), nn.ReLU(), nn.Linear(feed_forward_width, width)
        )
        self.first_norm = nn.LayerNorm(width)
        self.second_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, days: torch.Tensor, last_only: bool) -> torch.Tensor:
        wanted = days[:, -1:] if last_only else days
        key, value = self.key_value(days).chunk(2, -1)
        wanted = self.first_norm(
            wanted + self.dropout(self.out(short_attention(self.query(wanted), key, value, self.heads)))
        )
        return self.second_norm(wanted + self.dropout(self._fed_forward(wanted)))

    def _fed_forward(self, days: torch.Tensor) -> torch.Tensor:
        if not _is_fp32_on_cpu(days):
            return self.feed_forward(days)
        first, _, second = self.feed_forward
        return tiled_feed_forward(cast(nn.Linear, first), cast(nn.Linear, second), days)


class TransformerSettings(DropoutSettings):
    width: Annotated[int, Field(ge=EncoderLayer.heads, multiple_of=EncoderLayer.heads)]


@backbone("transformer", TransformerSettings)
class Transformer(Backbone):
    def __init__(self, shape: Shape, settings: TransformerSettings, feed_forward_width: int = 256) -> None:
        super().__init__()
        self.embed = nn.Linear(shape.factors, settings.width)
        self.layers = nn.ModuleList(
            EncoderLayer(settings.width, settings.dropout, feed_forward_width) for _ in range(settings.layers)
        )
        self.head = nn.Linear(settings.width, 1)

    def encode(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        pieces = [windows] if windows.is_cuda else windows.split(CACHED_WINDOWS)
        return torch.cat([self._encode_piece(piece) for piece in pieces])

    def _encode_piece(self, windows: torch.Tensor) -> torch.Tensor:
        days = self.embed(windows)
        days = days + sinusoids(torch.arange(days.shape[1], device=days.device), days.shape[2]).to(days.dtype)
        for layer in self.layers:
            days = layer(days, last_only=layer is self.layers[-1])
        return days[:, 0]
