"""Networks that relate the stocks of one date to each other."""

import torch
from torch import nn
from torch.nn import functional as F

from stockloom.forecasters.backbones import recur
from stockloom.forecasters.base import Backbone, GradientSettings, Shape, backbone
from stockloom.settings import Count

MASKED = -1e4


class RelationalSettings(GradientSettings):
    width: Count
    layers: Count


@backbone("gat", RelationalSettings)
class GAT(Backbone):
    """An LSTM, then graph attention over all of the day's stocks."""

    cross_sectional = True

    def __init__(self, shape: Shape, settings: RelationalSettings) -> None:
        super().__init__()
        self.rnn = nn.LSTM(shape.factors, settings.width, settings.layers, batch_first=True)
        self.transform = nn.Linear(settings.width, settings.width)
        self.attend = nn.Linear(settings.width, 2, bias=False)
        self.mix = nn.Sequential(nn.Linear(settings.width, settings.width), nn.LeakyReLU())
        self.head = nn.Linear(settings.width, 1)
        nn.init.normal_(self.attend.weight)

    def encode(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        hidden = recur(self.rnn, windows)[:, -1].float()
        of_other, of_self = self.attend(self.transform(hidden)).unbind(1)
        return self.mix(hidden + F.leaky_relu(of_self[:, None] + of_other).softmax(1) @ hidden)


def _square_layers(width: int, count: int) -> nn.ModuleList:
    return nn.ModuleList(nn.Linear(width, width) for _ in range(count))


def _cosines(rows: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
    return (F.normalize(rows, dim=1, eps=1e-6) @ F.normalize(others, dim=1, eps=1e-6).T).float()


def _share(stocks: torch.Tensor, concepts: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
    """For each stock, the concepts averaged by a softmax of their likeness to it."""
    return _cosines(stocks, concepts).masked_fill(~present, MASKED).softmax(1) @ concepts


@backbone("hist", RelationalSettings)
class HIST(Backbone):
    """Xu et al. (2021): what a stock shares with known concepts, then with hidden ones, then what is its own.

    The known concepts are sectors and industries. Stocks that have neither form one concept together.
    """

    cross_sectional = True
    cell: type[nn.GRU] | type[nn.LSTM] = nn.LSTM

    def __init__(self, shape: Shape, settings: RelationalSettings) -> None:
        super().__init__()
        self.sectors = shape.sectors
        self.industries = shape.industries
        self.uses_sectors = shape.sectors > 0
        self.rnn = self.cell(shape.factors, settings.width, settings.layers, batch_first=True)
        self.shared = _square_layers(settings.width, 2)  # for the known concepts, then for the hidden ones
        self.backcast = _square_layers(settings.width, 2)
        self.forecast = _square_layers(settings.width, 3)  # the third is for what is the stock's own
        self.memory = nn.ModuleList([nn.Identity(), nn.Identity()])
        self.head = nn.Linear(settings.width, 1)

    def known_concepts(self, stocks: torch.Tensor, members: torch.Tensor) -> torch.Tensor:
        return members.T @ stocks / (members.sum(0)[:, None] + 1)

    def encode(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        stocks = recur(self.rnn, windows)[:, -1].float()
        sectors = groups[:, :1] == torch.arange(self.sectors + 1, device=groups.device)
        industries = groups[:, 1:] == torch.arange(1, self.industries + 1, device=groups.device)
        members = torch.cat([sectors, industries], 1).float()  # (stocks, concepts)
        known = self.shared[0](_share(stocks, self.known_concepts(stocks, members), members.sum(0) > 0))
        known = self.memory[0](known)
        rest = stocks - self.backcast[0](known)

        own = torch.eye(len(rest), device=rest.device)
        likeness = _cosines(rest, rest)
        picks = torch.zeros_like(own).scatter_(1, (likeness - 3 * own).argmax(1, keepdim=True), 1.0)
        hidden = self.shared[1](_share(rest, rest + (picks * likeness).T @ rest, picks.sum(0) > 0))
        hidden = self.memory[1](hidden)
        parts = (known, hidden, rest - self.backcast[1](hidden))
        return torch.stack([F.leaky_relu(layer(part)) for layer, part in zip(self.forecast, parts, strict=True)]).sum(0)


class Memory(nn.Module):
    """Unit-length patterns that gate a stock's features. Training writes them, and they are saved with the model."""

    patterns: torch.Tensor

    def __init__(self, width: int, count: int = 96) -> None:
        super().__init__()
        self.register_buffer("patterns", F.normalize(torch.rand(count, width), dim=1))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        read = features.float() * ((features.detach() @ self.patterns.T).softmax(1) @ self.patterns).float()
        if self.training:
            with torch.no_grad():
                match = (read @ self.patterns.T).float()
                best = torch.zeros_like(match).scatter_(1, match.argmax(1, keepdim=True), 1.0)
                written = (best * (match - match.amax(0)).exp()).T @ read
                self.patterns.copy_(F.normalize(self.patterns + written, dim=1))
        return read


@backbone("mtmd", RelationalSettings)
class MTMD(HIST):
    """Wang et al. (2022): HIST on a GRU, with a memory after each shared part. Panels hold no market values, so a
    known concept starts as the plain mean of its members."""

    cell = nn.GRU

    def __init__(self, shape: Shape, settings: RelationalSettings) -> None:
        super().__init__(shape, settings)
        self.memory = nn.ModuleList([Memory(settings.width), Memory(settings.width)])

    def known_concepts(self, stocks: torch.Tensor, members: torch.Tensor) -> torch.Tensor:
        means = members.T @ stocks / members.sum(0)[:, None].clamp(min=1)
        return (stocks @ means.T).softmax(0).T @ stocks
