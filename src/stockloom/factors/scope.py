"""What a model was made for: its markets, its label and its universe. Using it elsewhere needs the user's word."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from stockloom.errors import InputError, listing
from stockloom.factors.own import OwnFactor
from stockloom.factors.panel import Panel
from stockloom.prices.dated import DatedTable
from stockloom.prices.markets import is_simulated, leading_market

WAY_ON = "Pass --transfer to use it there all the same."
SIZE_SLACK = 1.25  # prices with no more stocks than this, over a universe's size, may well be that universe


def panel_facts(panel: Panel) -> dict[str, Any]:
    """What a model stores of the panel that it is trained on."""
    return {
        "label": str(panel.label),
        "markets": sorted(set(panel.bars.markets)),
        "simulated": is_simulated(panel.bars.symbols),
        "own_factors": panel.facts.get("own_factors", []),
    }


def universe_facts(panel: Panel, universe: str | None, trained_rows: np.ndarray) -> dict[str, Any]:
    members = panel.members(universe)
    return {
        "universe": (universe or "all").lower(),
        "universe_size": int(np.bincount(panel.bars.slot[members]).max()),
        "trained_on_all": not members[trained_rows].all(),
    }


@dataclass(frozen=True)
class Scope:
    """`kind` names the model in messages."""

    kind: str
    markets: list[str]
    simulated: bool
    label: str
    own_factors: dict[str, OwnFactor]
    universe: str
    universe_size: int
    trained_on_all: bool

    @classmethod
    def of(cls, kind: str, facts: dict[str, Any]) -> "Scope":
        """Read a model's facts. The first checkpoints have only their card's words to go by."""
        universe, settings = facts.get("universe", "all"), facts.get("settings", {})
        markets = facts.get("markets") or re.findall(r"\(market: (\w+)\)", facts.get("data", ""))
        return cls(
            kind=kind,
            markets=markets,
            simulated=facts.get("simulated", markets == ["other"]),
            label=facts["label"],
            own_factors={entry["name"]: OwnFactor(**entry) for entry in facts.get("own_factors", [])},
            universe=universe,
            universe_size=facts.get("universe_size", int(re.sub(r"\D", "", universe) or 0)),
            trained_on_all=facts.get("trained_on_all", settings.get("backbone") == "ensemble"),
        )

    def is_a_trial(self, bars: DatedTable) -> bool:
        """A model of real stocks may be tried on simulated ones, which belong to no market."""
        return not self.simulated and is_simulated(bars.symbols) and leading_market(bars.markets) == "other"

    def require_market(self, bars: DatedTable) -> None:
        market = leading_market(bars.markets)
        if self.markets and market not in self.markets and not self.is_a_trial(bars):
            raise InputError(
                f"The {self.kind} was trained on the market {listing(self.markets)}, but these stocks "
                f"({listing(bars.symbols[bars.markets == market], 3)}) count as market {market}. What it learned may "
                f"not hold there. {WAY_ON} If the stocks' market is wrong, set it with --market."
            )

    def require_label(self, panel: Panel) -> None:
        if self.label != str(panel.label):
            raise InputError(
                f"The {self.kind} was trained on the label {self.label}, but the panel's is {panel.label}. {WAY_ON}"
            )

    def require_offsets(self, panel: Panel) -> None:
        for factor in panel.own_factors:
            if factor.offset != (offset := self.own_factors.get(factor.name, OwnFactor(factor.name)).offset):
                raise InputError(
                    f"The panel stores {factor.name} less {factor.offset:.15g}, but the {self.kind} knows it less "
                    f"{offset:.15g}. Train one on this panel, or rank from the prices and --factors."
                )

    def may_stand_in(self, stocks: int) -> bool:
        """Whether so many stocks, with no list of members, can be ranked in place of the model's own universe."""
        return self.trained_on_all and stocks <= SIZE_SLACK * self.universe_size
