"""A trained forecaster: its network, its normaliser and what it has seen."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from huggingface_hub import ModelHubMixin
from safetensors.torch import load_file, save_file
from torch import nn

from stockloom.dates import Day, require_unseen
from stockloom.errors import InputError, listing, require_known_keywords
from stockloom.factors.labels import centre_within_day
from stockloom.factors.panel import Panel
from stockloom.factors.provenance import Provenance
from stockloom.factors.recent import FactorSource
from stockloom.factors.stocks import open_stocks
from stockloom.factors.windows import Samples, WindowStore, sample_rows
from stockloom.factors.z_scores import Normalizer
from stockloom.forecasters.base import Backbone, Shape
from stockloom.forecasters.last_day import check_last_day
from stockloom.forecasters.own_models import OwnEstimator, OwnModel
from stockloom.forecasters.recipes import Recipe
from stockloom.forecasters.scoring import score_samples
from stockloom.forecasters.selection import Selection, select
from stockloom.hardware import current_hardware, own_random_streams
from stockloom.hub import Pushable, locate, opening, take_hub_options, write_model_card
from stockloom.migrations import forecaster_config
from stockloom.outputs import PathLike, require_same_kind, write_json
from stockloom.prices.dated import DatedTable
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.read import summarize
from stockloom.prices.sources import Source
from stockloom.progress import log
from stockloom.training.runs import weights_digest
from stockloom.weights import accept_weights

MIN_COVERAGE = 0.8
WEIGHTS_FILE = "model.safetensors"


def shape_of(normalizer: Normalizer, window_days: int, groups: dict[str, list[str]]) -> Shape:
    return Shape(len(normalizer.factor_names), window_days, len(groups["sector"]), len(groups["industry"]))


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


class Forecaster(Pushable, ModelHubMixin):  # type: ignore[misc]  # pushes are private by default
    """A model that ranks stocks. Get one from `train_forecaster` or `from_pretrained`.

    Attributes:
        known_groups: the sectors and industries that the network knows.
        card: what its model card shows. Nothing else reads it.
        device: where it scores; by default a GPU if there is one.
    """

    def __init__(
        self,
        network: Backbone,
        normalizer: Normalizer,
        recipe: Recipe,
        known_groups: dict[str, list[str]],
        provenance: Provenance,
    ) -> None:
        self.network = network
        self.normalizer = normalizer
        self.recipe = recipe
        self.known_groups = known_groups
        self.provenance = provenance
        self.card: dict[str, Any] = {}
        self.device: torch.device | None = None

    def __repr__(self) -> str:
        members = listing(member.title for member in self.recipe.members)
        return (
            f"Forecaster ({members}) of {self.provenance.label} for universe '{self.provenance.universe}', from "
            f"{self.window} days of {len(self.normalizer.factor_names)} factors. "
            f"It has seen data until {self.last_day}."
        )

    @property
    def last_day(self) -> str:
        """The last day that it has seen. It predicts only later ones."""
        return self.provenance.last_day

    @property
    def window(self) -> int:
        return self.recipe.data.window_days

    @property
    def uses_sectors(self) -> bool:
        return any(isinstance(part, Backbone) and part.uses_sectors for part in self.network.modules())

    @property
    def estimator(self) -> Any:
        """Your own estimator, fitted, if that is the backbone; else None."""
        return next((part.estimator for part in self.network.modules() if isinstance(part, OwnEstimator)), None)

    def _parts(self) -> nn.Module:
        return nn.ModuleDict({"network": self.network, "normalizer": self.normalizer})

    def save_pretrained(self, save_directory: PathLike, **options: Any) -> None:  # type: ignore[override]
        """Save the weights, the recipe and the card. `push_to_hub` uploads them."""
        require_known_keywords(options, [], "Forecaster.save_pretrained")
        require_same_kind(Path(save_directory), "forecaster")
        super().save_pretrained(Path(save_directory))

    def _save_pretrained(self, save_directory: Path) -> None:
        config = {
            "settings": self.recipe.to_json(),
            "provenance": self.provenance.model_dump(),
            "groups": self.known_groups,
            "factor_names": self.normalizer.factor_names,
        }
        write_json(save_directory / "config.json", config)
        weights = {name: tensor.cpu().contiguous().clone() for name, tensor in self._parts().state_dict().items()}
        save_file(weights, save_directory / WEIGHTS_FILE)
        write_model_card(save_directory, "forecaster", self.card, [save_directory / WEIGHTS_FILE])

    @classmethod
    def from_pretrained(  # type: ignore[override]
        cls, model: PathLike, *, backbone: Any = None, device: torch.device | str | None = None, **hub_options: Any
    ) -> "Forecaster":
        """Load a folder, a Hub id or a shipped checkpoint.

        Args:
            backbone: for a model of your own, whose code is never saved: the module or the function that you trained
                it from, or the fitted `estimator`.
            device: where to score.
            hub_options: the Hub's keywords, such as `revision` and `token`.

        Returns:
            The forecaster. Its `rank` scores prices or a panel.
        """
        hub_options = take_hub_options(hub_options, ("backbone", "device"), "Forecaster.from_pretrained")
        folder, manifest = locate(model, "forecaster", hub_options)
        own = None if backbone is None else OwnModel(backbone)
        with opening(folder), own_random_streams():
            forecaster = super().from_pretrained(folder, manifest=manifest, own=own)
        if device is not None:
            forecaster.device = torch.device(device)
            forecaster.network.to(device)
        return forecaster

    @classmethod
    def _from_pretrained(  # type: ignore[override]
        cls, *, model_id: str, config: dict[str, Any], manifest: dict[str, Any], own: OwnModel | None, **_: Any
    ) -> "Forecaster":
        folder = Path(model_id)
        config = forecaster_config(config, manifest)
        recipe = Recipe.from_json(config["settings"], own)
        normalizer = Normalizer(config["factor_names"])
        network = recipe.build(shape_of(normalizer, recipe.data.window_days, config["groups"])).eval()
        forecaster = cls(network, normalizer, recipe, config["groups"], Provenance.model_validate(config["provenance"]))
        forecaster.card = manifest["facts"]
        try:
            forecaster._parts().load_state_dict(load_file(folder / WEIGHTS_FILE))
        except RuntimeError as error:
            if own is None:
                raise
            raise InputError(f"The saved weights do not fit this backbone: {error}") from error
        accept_weights(folder, forecaster._parts())
        for part in (part for part in network.modules() if isinstance(part, OwnEstimator)):
            part.require_the_saved_one()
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
        provenance = self.provenance
        options = request.options
        stocks = open_stocks(prices, request.sectors, options)
        source = FactorSource.open(stocks, prices, request.factors, self.normalizer, provenance, options)
        selection = select(
            stocks,
            provenance,
            universe=request.universe,
            members=request.members,
            until=request.until,
            transfer=request.transfer,
            options=options,
        )
        faults = check_last_day(selection, source, request.min_coverage, is_latest=request.until is None)
        if not request.transfer:
            provenance.require_market(stocks.bars)
            if stocks.panel is not None:
                provenance.require_label(stocks.panel)
            elif source.formulas is not None and source.formulas.compares_stocks:
                provenance.require_whole_market(int((stocks.bars.date == selection.day).sum()))
            if request.universe is None:
                selection.require_own_universe(provenance)
        rows = selection.rows(self.window, request.since)
        require_unseen(stocks.bars.date[rows].min() + 1, self.last_day)
        if self.uses_sectors and not set(stocks.groups["sector"]) & set(self.known_groups["sector"]):
            raise InputError(
                f"This model needs sectors such as {listing(self.known_groups['sector'], 3)}. Pass `--sectors`."
            )
        scores = self.score_rows(source, stocks.groups, rows)
        if not np.isfinite(scores).any():
            raise InputError("The model gives no finite score for these stocks, so it chooses nothing.")
        findings = stocks.bars.findings
        symbols = stocks.bars.symbols
        findings.leave_out(
            symbols[np.unique(stocks.bars.stock[rows[~np.isfinite(scores)]])], "scores that are not finite"
        )
        for stock, fault in faults.items():
            findings.leave_out([symbols[stock]], f"not traded, as on {selection.day} they have {fault}")
        return Scored(selection, source, stocks.groups, rows, scores, faults)

    def require_panel(self, panel: Panel, transfer: bool) -> None:
        """Refuse a panel that `teach` cannot be used on. `transfer` admits one of another market or label."""
        self.provenance.require_panel(panel, self.normalizer.factor_names, transfer)

    def teach(self, panel: Panel, rows: np.ndarray) -> np.ndarray:
        """Scores of the panel's sorted `rows`, less each day's mean, for another model to learn from.

        These may be days that it was trained on, so the scores are no forecasts. A row with too short a history gets 0.
        """
        has_window = sample_rows(panel.bars, self.window)[rows]
        scored = rows[has_window]
        store = WindowStore.of_panel(panel, self.normalizer, self.window, scored)
        store.to(self.device or current_hardware().device)
        samples = Samples.of_rows(store, panel.bars, scored, panel.groups, self.known_groups)
        scores = score_samples(self.network, samples, self.device)
        centred = np.zeros(len(rows), np.float32)
        centred[has_window] = np.nan_to_num(centre_within_day(scores, samples.days))
        return centred

    def digest(self) -> str:
        """Tells this forecaster's weights from another's."""
        return weights_digest(self._parts())

    def score_rows(self, source: FactorSource, groups: dict[str, list[str | None]], rows: np.ndarray) -> np.ndarray:
        store = source.store(self.normalizer, self.window, rows)
        return score_samples(
            self.network, Samples.of_rows(store, source.bars, rows, groups, self.known_groups), self.device
        )
