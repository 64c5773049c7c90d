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
from stockloom.factors.recent import FactorSource, open_source
from stockloom.factors.windows import Samples
from stockloom.forecasters.backbones import Backbone
from stockloom.forecasters.fit import score_samples
from stockloom.forecasters.networks import build_network, uses_sectors
from stockloom.hub import Pushable, locate, opening, write_card
from stockloom.outputs import PathLike, write_json
from stockloom.prices.dated import DatedTable
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.sources import Source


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

    def _parts(self) -> nn.Module:
        return nn.ModuleDict({"network": self.network, "normalizer": self.normalizer})

    def save_pretrained(self, folder: PathLike) -> None:
        folder = Path(folder)
        names = list(self.normalizer.config.factor_names)
        write_json(folder / "config.json", {"settings": self.settings, "groups": self.groups, "factor_names": names})
        save_file(
            {name: tensor.cpu().clone() for name, tensor in self._parts().state_dict().items()},
            folder / "model.safetensors",
        )
        write_card(folder, "forecaster", self.facts)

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
        return forecaster

    def rank(
        self,
        prices: "Source | Panel",
        since: Day | None = None,
        *,
        universe: str | None = None,
        members: Source = None,
        sectors: Source = None,
        factors: Source = None,
        options: ReadOptions = INFER,
    ) -> pd.DataFrame:
        """Date, symbol, score and rank for the latest day of `prices` or a panel, or for every day from `since`.

        A score uses that day's close and is traded at the next one. The universe defaults to the one the model was
        made for, where the panel or `members` has it.
        """
        source = open_source(prices, members, sectors, factors, options)
        return self.rank_source(source, since, universe)

    def rank_source(self, source: FactorSource, since: Day | None, universe: str | None) -> pd.DataFrame:
        rows = source.rows_to_rank(self.settings["window"], since, universe, self.facts["universe"])
        require_unseen(source.bars.date[rows].min() + 1, self.last_day)
        if uses_sectors(self.network) and not set(source.groups["sector"]) & set(self.groups["sector"]):
            raise InputError(f"This model needs sectors such as {listing(self.groups['sector'], 3)}. Pass --sectors.")
        store = source.store(self.normalizer, self.settings["window"], rows)
        samples = Samples.of_rows(store, source.bars, rows, source.groups, self.groups)
        return score_table(source.bars, rows, score_samples(self.network, samples))
