"""Backbones that are made of other networks."""

import torch
from torch import nn

from stockloom.forecasters.base import Backbone


class ShakeShake(Backbone):
    """Two branches, mixed by one random share forward and another backward, and evenly in use (Gastaldi, 2017)."""

    def __init__(self, first: Backbone, second: Backbone) -> None:
        super().__init__()
        self.cross_sectional = first.cross_sectional
        self.head = first.head
        first.head = second.head = nn.Identity()
        self.first = first
        self.second = second

    def encode(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        first = self.first.encode(windows, groups).float()
        second = self.second.encode(windows, groups).float()
        if not self.training:
            return (first + second) / 2
        forward, backward = (first.lerp(second, share) for share in torch.rand(2, len(first), 1, device=first.device))
        return backward + (forward - backward).detach()


class Relative(Backbone):
    """A network that sees each window less the mean last day of its date's stocks, so market-wide moves cancel."""

    cross_sectional = True

    def __init__(self, network: Backbone) -> None:
        super().__init__()
        self.network = network

    def forward(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        return self.network(windows - windows[:, -1].mean(0), groups)


class Ensemble(Backbone):
    """The mean of its members' scores, which all estimate the same rank."""

    def __init__(self, members: list[Backbone]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.cross_sectional = any(member.cross_sectional for member in members)

    def parts(self) -> list[Backbone]:
        return [member for member in self.members if isinstance(member, Backbone)]

    def forward(self, windows: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        return torch.stack([member(windows, groups) for member in self.members]).mean(0)
