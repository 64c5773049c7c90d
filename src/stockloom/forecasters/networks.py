"""Backbones by name."""

from collections.abc import Callable
from typing import Any

from stockloom.errors import InputError, require_choice
from stockloom.forecasters.backbones import ALSTM, GRU, LSTM, MLP, SFM, Backbone, DayMLP, Shape, Transformer
from stockloom.forecasters.classical import BoostedTrees, Classical, Ridge
from stockloom.forecasters.relational import GAT, HIST, MTMD
from stockloom.forecasters.wrappers import Ensemble, Relative, ShakeShake
from stockloom.resources import load_preset

NETWORKS: dict[str, Callable[[Shape], Backbone]] = {
    "ridge": Ridge,
    "lightgbm": BoostedTrees,
    "mlp": MLP,
    "daymlp": DayMLP,
    "lstm": LSTM,
    "gru": GRU,
    "alstm": ALSTM,
    "sfm": SFM,
    "gat": GAT,
    "hist": HIST,
    "mtmd": MTMD,
    "transformer": Transformer,
}
BACKBONES = (*NETWORKS, "ensemble")


def recipe(backbone: str, overrides: dict[str, Any] | None = None) -> dict[str, Any]:
    """A backbone's settings. `members`, each a name or a table with a `backbone`, become recipes of their own."""
    settings = load_preset("forecaster", backbone, overrides) | {"backbone": backbone}
    members = []
    for member in settings["members"]:
        own = dict(member) if isinstance(member, dict) else {"backbone": member}
        require_choice("member", name := str(own.pop("backbone", None)), NETWORKS)
        members.append(recipe(name, own | (overrides or {}) | {"members": []}))
    return settings | {"members": members}


def assemble(make: Callable[[], Backbone], settings: dict[str, Any]) -> Backbone:
    """What `make` builds, inside the wrappers that `settings` ask for."""
    network = make()
    if settings["shake_shake"]:
        if isinstance(network, Classical):
            raise InputError(f"Shake-Shake needs a neural network, which {settings['backbone']} is not.")
        network = ShakeShake(network, make())
    return Relative(network) if settings.get("relative") else network


def build_network(settings: dict[str, Any], sizes: dict[str, int]) -> Backbone:
    """An untrained network. `sizes` holds the fields of `Shape` that come from the data."""
    if settings["members"]:
        return Ensemble([build_network(member, sizes) for member in settings["members"]])
    shape = Shape(**sizes, width=settings["width"], layers=settings["layers"], dropout=settings["dropout"])
    return assemble(lambda: NETWORKS[settings["backbone"]](shape), settings)


def uses_sectors(network: Backbone) -> bool:
    return any(isinstance(part, HIST) and part.sectors > 0 for part in network.modules())
