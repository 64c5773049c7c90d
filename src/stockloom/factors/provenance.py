"""What a model was trained on. Using it on another market, label or universe needs the user's word."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, field_validator

from stockloom.dates import as_day
from stockloom.errors import InputError, listing
from stockloom.factors.own import OwnFactor
from stockloom.factors.panel import Panel
from stockloom.prices.dated import DatedTable
from stockloom.prices.markets import is_simulated, leading_market

WAY_ON = "Pass `--transfer` to use it there all the same."
SIZE_SLACK = 1.25  # prices with no more stocks than this, over a universe's size, may well be that universe


class Provenance(BaseModel):
    """
    Attributes:
        kind: names the model in messages.
        last_day: the last day that it saw, or that its editor saw if that is later.
        samples: the number of windows that it could learn from.
        universe_size: the most stocks that its universe had on one day.
        trained_on_all: whether it also learned from stocks outside its universe.
        formulas: the text of each factor that is a formula.
        supplied_fields: which of vwap and amount those took from the prices, and not from a stand-in.
        market_size: the stocks in its panel on the last day that it learned from, which such formulas may compare.
        held_out: the first and last day of each stretch whose labels an editor's teacher never saw.
        inherited_markets: those that an editor knows through its teacher or its parent.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: str
    last_day: str
    label: str
    markets: list[str]
    simulated: bool
    samples: int
    own_factors: list[OwnFactor]
    universe: str
    universe_size: int
    trained_on_all: bool
    formulas: dict[str, str] = {}
    supplied_fields: list[str] = []
    market_size: int = 0
    held_out: list[tuple[str, str]] = []
    inherited_markets: list[str] = []

    @field_validator("last_day")
    @classmethod
    def _is_a_day(cls, value: str) -> str:
        return str(as_day(value))

    @classmethod
    def of(cls, kind: str, panel: Panel, rows: np.ndarray, last_day: np.datetime64, universe: str | None) -> Self:
        """For a model of `universe` that learns from these `rows` of the panel."""
        members = panel.members(universe)
        return cls(
            kind=kind,
            last_day=str(last_day),
            label=str(panel.label),
            markets=sorted(set(panel.bars.markets)),
            simulated=is_simulated(panel.bars.symbols),
            samples=len(rows),
            own_factors=panel.own_factors,
            universe=(universe or "all").lower(),
            universe_size=int(np.bincount(panel.bars.slot[members]).max()),
            trained_on_all=not members[rows].all(),
            formulas=panel.formulas,
            supplied_fields=panel.facts.get("supplied_fields", []),
            market_size=int((panel.bars.slot == panel.bars.slot[rows].max()).sum()),
        )

    def own_factor(self, name: str) -> OwnFactor:
        return next((factor for factor in self.own_factors if factor.name == name), OwnFactor(name))

    def is_a_trial(self, bars: DatedTable) -> bool:
        """A model of real stocks may be tried on simulated ones, which belong to no market."""
        return not self.simulated and is_simulated(bars.symbols) and leading_market(bars.markets) == "other"

    def is_new_to_teacher(self, bars: DatedTable, rows: np.ndarray) -> np.ndarray:
        """Which `rows` have labels that this editor's teacher cannot have learned."""
        dates = bars.date[rows]
        is_new = dates > as_day(self.last_day)
        market = leading_market(bars.markets)
        if market in self.inherited_markets and market not in self.markets:  # its stretches are of another market
            return is_new
        for first, last in self.held_out:
            is_new |= (dates >= as_day(first)) & (dates <= as_day(last))
        is_foreign = market not in self.markets or self.simulated != is_simulated(bars.symbols)
        return is_new | is_foreign

    def require_market(self, bars: DatedTable) -> None:
        market = leading_market(bars.markets)
        if market not in self.markets and not self.is_a_trial(bars):
            raise InputError(
                f"The {self.kind} was trained on the market {listing(self.markets)}, but these stocks "
                f"({listing(bars.symbols[bars.markets == market], 3)}) count as market {market}. What it learned may "
                f"not hold there. {WAY_ON} If the stocks' market is wrong, set it with `--market`."
            )

    def require_label(self, panel: Panel) -> None:
        if self.label != str(panel.label):
            raise InputError(
                f"The {self.kind} was trained on the label {self.label}, but the panel's is {panel.label}. {WAY_ON}"
            )

    def require_factors(self, panel: Panel, names: list[str]) -> None:
        """Refuse a panel that lacks one of the model's factors `names`, or stores it less another offset."""
        if missing := [name for name in names if name not in panel.factor_names]:
            raise InputError(f"The {self.kind} was trained on factors that the panel lacks: {listing(missing, 5)}.")
        for name in (name for name in names if self.formulas.get(name) != panel.formulas.get(name)):
            ours, theirs = (texts.get(name, "no formula") for texts in (self.formulas, panel.formulas))
            raise InputError(f"The {self.kind} knows {name} as {ours}, but in the panel it is {theirs}.")
        for factor in (factor for factor in panel.own_factors if factor.name in names):
            if factor.offset != (offset := self.own_factor(factor.name).offset):
                raise InputError(
                    f"The panel stores {factor.name} less {factor.offset:.15g}, but the {self.kind} knows it less "
                    f"{offset:.15g}. Train one on this panel, or rank from the prices and `--factors`."
                )

    def require_panel(self, panel: Panel, names: list[str], transfer: bool) -> None:
        """Refuse a panel that a model of the factors `names` cannot take. `transfer` admits any market or label."""
        self.require_factors(panel, names)
        if not transfer:
            self.require_market(panel.bars)
            self.require_label(panel)

    def require_fields(self, supplied: list[str]) -> None:
        if supplied != self.supplied_fields:
            raise InputError(
                f"Of vwap and amount, the {self.kind}'s formulas had {listing(self.supplied_fields) or 'neither'} in "
                f"training, but these prices have {listing(supplied) or 'neither'}. Give prices with the same columns, "
                "or hide one with `--columns ignore=NAME`."
            )

    def require_whole_market(self, stocks: int) -> None:
        """For formulas that compare stocks, whose values depend on which others there are."""
        if 2 * stocks < self.market_size:
            raise InputError(
                f"The {self.kind}'s formulas compare each stock with the others of its day. In training there were "
                f"{self.market_size:,}, and here there are {stocks:,}. Give the prices of the whole market. {WAY_ON}"
            )

    def may_stand_in(self, stocks: int) -> bool:
        """Whether so many stocks, with no list of members, can be ranked in place of the model's own universe."""
        return self.trained_on_all and stocks <= SIZE_SLACK * self.universe_size


def describe_data(panel: Panel, rows: np.ndarray) -> str:
    """For a model's card."""
    stocks = np.count_nonzero(np.bincount(panel.bars.stock[rows]))
    return f"{len(rows):,} windows of {stocks:,} stocks (market: {panel.market})"
