"""A trained forecaster: its network, its normaliser and what it has seen."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors.torch import load_file, save_file
from torch import nn

from stockloom.dates import Day, require_unseen
from stockloom.errors import InputError, listing
from stockloom.factors.normalizer import RobustNormalizer
from stockloom.factors.panel import Panel
from stockloom.factors.recent import FactorSource
from stockloom.factors.scope import Scope
from stockloom.factors.stocks import open_stocks
from stockloom.factors.windows import Samples
from stockloom.forecasters.backbones import Backbone
from stockloom.forecasters.fit import score_samples
from stockloom.forecasters.last_day import check_last_day
from stockloom.forecasters.networks import build_network, uses_sectors
from stockloom.forecasters.selection import Selection, select
from stockloom.hub import Pushable, locate, opening, write_model_card
from stockloom.outputs import PathLike, require_same_kind, write_json
from stockloom.prices.dated import DatedTable
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.read import summarize
from stockloom.prices.sources import Source
from stockloom.progress import log
from stockloom.weights import accept_weights

MIN_COVERAGE = 0.8


def sizes_of(normalizer: RobustNormalizer, window: int, known: dict[str, list[str]]) -> dict[str, int]:
    return {
        "factors": len(normalizer.center),
        "window": window,
        "sectors": len(known["sector"]),
        "industries": len(known["industry"]),
    }


def score_table(bars: DatedTable, rows: np.ndarray, scores: np.ndarray) -> pd.DataFrame:
    """Date, symbol, score and rank, each day's best first."""
    table = bars.take(rows).keys().assign(score=scores.astype(float))
    table = table.take(np.lexsort((-scores, bars.slot[rows]))).reset_index(drop=True)
    return table.assign(rank=table.groupby("date").cumcount() + 1)


@dataclass(frozen=True, kw_only=True)
class RankRequest:
    """The keywords of `Forecaster.rank`."""

    since: Day | None
    until: Day | None
    universe: str | None
    members: Source
    sectors: Source
    factors: Source
    transfer: bool
    min_coverage: float
    options: ReadOptions


@dataclass
class Scored:
    """`scores` of the sorted `rows` of the bars. `faults` says why a stock's last score is unfit to trade on."""

    selection: Selection
    source: FactorSource
    groups: dict[str, list[str | None]]
    rows: np.ndarray
    scores: np.ndarray
    faults: dict[int, str]

    def table(self) -> pd.DataFrame:
        finite = np.isfinite(self.scores)
        return score_table(self.selection.bars, self.rows[finite], self.scores[finite])


@dataclass
class Forecaster(Pushable):
    """`groups` lists the sectors and industries that the network knows. `facts` holds `last_day` and its card."""

    network: Backbone
    normalizer: RobustNormalizer
    settings: dict[str, Any]
    groups: dict[str, list[str]]
    facts: dict[str, Any]

    @property
    def last_day(self) -> str:
        return str(self.facts["last_day"])

    @property
    def window(self) -> int:
        return int(self.settings["window"])

    def _parts(self) -> nn.Module:
        return nn.ModuleDict({"network": self.network, "normalizer": self.normalizer})

    def save_pretrained(self, folder: PathLike) -> None:
        folder = Path(folder)
        require_same_kind(folder, "forecaster")
        names = list(self.normalizer.config.factor_names)
        write_json(folder / "config.json", {"settings": self.settings, "groups": self.groups, "factor_names": names})
        save_file(
            {name: tensor.cpu().clone() for name, tensor in self._parts().state_dict().items()},
            folder / "model.safetensors",
        )
        write_model_card(folder, "forecaster", self.facts, [folder / "model.safetensors"])

    @classmethod
    def from_pretrained(cls, model: PathLike, **hub_options: Any) -> "Forecaster":
        """Load a folder, a Hub id or a shipped checkpoint."""
        folder, manifest = locate(model, "forecaster", hub_options)
        with opening(folder):
            config = json.loads((folder / "config.json").read_text("utf-8"))
            settings, normalizer = config["settings"], RobustNormalizer(config["factor_names"])
            network = build_network(settings, sizes_of(normalizer, settings["window"], config["groups"]))
            forecaster = cls(network.eval(), normalizer, settings, config["groups"], manifest["facts"])
            forecaster._parts().load_state_dict(load_file(folder / "model.safetensors"))
            accept_weights(folder, forecaster._parts())
            Scope.of("forecaster", forecaster.facts)
        return forecaster

    def rank(
        self,
        prices: "Source | Panel",
        since: Day | None = None,
        *,
        until: Day | None = None,
        universe: str | None = None,
        members: Source = None,
        sectors: Source = None,
        factors: Source = None,
        market: str | None = None,
        jumps: Source = None,
        transfer: bool = False,
        min_coverage: float = MIN_COVERAGE,
        options: ReadOptions = INFER,
    ) -> pd.DataFrame:
        """Score the latest day of `prices` or a panel, or every day from `since`.

        A score uses that day's close and is traded at the next one.

        Args:
            until: the last day to score.
            universe: defaults to the one that the model was made for, which the panel or `members` must have.
            market: as in `ReadOptions`, like `jumps`.
            transfer: use the model on another market, label or universe than its own.
            min_coverage: the share of the universe that must have sound bars and factors on the last day.

        Returns:
            Date, symbol, score and rank. `attrs["summary"]` says what was repaired and left out.
        """
        request = RankRequest(
            since=since,
            until=until,
            universe=universe,
            members=members,
            sectors=sectors,
            factors=factors,
            transfer=transfer,
            min_coverage=min_coverage,
            options=options.with_choices(market, jumps),
        )
        scored = self.score(prices, request)
        table = scored.table()
        table.attrs["summary"] = summarize(scored.selection.bars)
        log.info(table.attrs["summary"])
        return table

    def score(self, prices: "Source | Panel", request: RankRequest) -> Scored:
        """`rank`, with all that orders are made from."""
        scope, options = Scope.of("forecaster", self.facts), request.options
        stocks = open_stocks(prices, request.sectors, options)
        source = FactorSource.open(stocks, request.factors, self.normalizer, scope, options)
        selection = select(
            stocks,
            scope,
            universe=request.universe,
            members=request.members,
            until=request.until,
            transfer=request.transfer,
            options=options,
        )
        faults = check_last_day(selection, source, request.min_coverage, is_latest=request.until is None)
        if not request.transfer:
            scope.require_market(stocks.bars)
            if stocks.panel is not None:
                scope.require_label(stocks.panel)
            if request.universe is None:
                selection.require_own_universe(scope)
        rows = selection.rows(self.window, request.since)
        require_unseen(stocks.bars.date[rows].min() + 1, self.last_day)
        if uses_sectors(self.network) and not set(stocks.groups["sector"]) & set(self.groups["sector"]):
            raise InputError(f"This model needs sectors such as {listing(self.groups['sector'], 3)}. Pass --sectors.")
        scores = self.score_rows(source, stocks.groups, rows)
        if not np.isfinite(scores).any():
            raise InputError("The model gives no finite score for these stocks, so it chooses nothing.")
        findings, symbols = stocks.bars.findings, stocks.bars.symbols
        findings.leave_out(
            symbols[np.unique(stocks.bars.stock[rows[~np.isfinite(scores)]])], "scores that are not finite"
        )
        for stock, fault in faults.items():
            findings.leave_out([symbols[stock]], f"not traded, as on {selection.day} they have {fault}")
        return Scored(selection, source, stocks.groups, rows, scores, faults)

    def score_rows(self, source: FactorSource, groups: dict[str, list[str | None]], rows: np.ndarray) -> np.ndarray:
        store = source.store(self.normalizer, self.window, rows)
        return score_samples(self.network, Samples.of_rows(store, source.bars, rows, groups, self.groups))
