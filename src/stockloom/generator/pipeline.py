"""Prices in, dated paths or likelihoods out."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForCausalLM, Pipeline
from transformers.pipelines import PIPELINE_REGISTRY
from transformers.utils import logging

from stockloom.dates import Day, as_day, require_unseen
from stockloom.errors import InputError, listing, require_known_keywords, require_range
from stockloom.generator.engines import Request, engine_of
from stockloom.generator.history import History, joint_future_days, own_future_days
from stockloom.generator.networks import Network
from stockloom.generator.paths import MAX_HORIZON, MAX_PATHS, PricePaths, require_memory
from stockloom.generator.reading import current_histories, note_late_stocks, read_histories, read_shock, require_decided
from stockloom.generator.text import ALPHABET, make_tokenizer
from stockloom.hardware import own_random_streams
from stockloom.hub import SHIPPED, Pushable, locate, opening, take_hub_options, write_model_card
from stockloom.outputs import PathLike, require_same_kind
from stockloom.prices.findings import Findings
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.sources import Source
from stockloom.progress import progress
from stockloom.quiet import quietly
from stockloom.weights import accept_weights

SHIPPED_GENERATOR = "generator-daily"
READING = ("joint", "options", "market", "jumps")
DRAWING = ("horizon", "num_paths", "seed", "shock")


@dataclass
class _Whole:
    """A list of files is one source of prices, which transformers would take for a list of inputs."""

    prices: Source


@dataclass
class _Batch:
    stocks: list[History]
    prompts: Any
    joint: bool
    findings: Findings
    values: dict[str, np.ndarray] = field(default_factory=dict)


def _dated(prices: Source, last_day_seen: str | None) -> Source:
    """Closes that come without dates are taken to end today."""
    is_numbers = isinstance(prices, list) and bool(prices) and isinstance(prices[0], float | int)
    is_numbered = isinstance(prices, pd.Series) and isinstance(prices.index, pd.RangeIndex)
    if not (is_numbers or is_numbered or isinstance(prices, np.ndarray | torch.Tensor)):
        return prices
    closes = np.asarray(prices, float)
    if closes.ndim not in (1, 2) or not closes.size:
        raise InputError(f"An array of closes must be (days,) or (days, stocks), not {closes.shape}.")
    closes = closes.reshape(len(closes), -1)
    days = pd.bdate_range(end=max(pd.Timestamp.now(), pd.Timestamp(last_day_seen or 0)), periods=len(closes))
    names = [f"series {column:0{len(str(closes.shape[1]))}}" for column in range(closes.shape[1])]
    symbols = np.repeat([str(prices.name)] if is_numbered and prices.name else names, len(closes))
    return pd.DataFrame({"date": np.tile(days, closes.shape[1]), "symbol": symbols, "close": closes.T.ravel()})


class PriceGenerationPipeline(Pushable, Pipeline):
    """Samples future prices from a history, and scores days that happened."""

    _load_tokenizer = True
    _load_processor = _load_image_processor = _load_feature_extractor = _load_video_processor = False

    @classmethod
    def from_pretrained(
        cls, model: PathLike | None = None, device: Any = None, **options: Any
    ) -> "PriceGenerationPipeline":
        """Load a folder, a Hub id or, with no argument, the shipped model.

        Args:
            device: where to run it; by default a GPU if there is one.
            options: `dtype`, and the Hub's keywords, such as `revision`.

        Returns:
            The pipeline. Call it with prices to draw paths.
        """
        hub_options = take_hub_options(options, ("device", "dtype"), "PriceGenerationPipeline.from_pretrained")
        folder, _ = locate(model or SHIPPED_GENERATOR, "generator", hub_options)
        with opening(folder), quietly(logging), own_random_streams():
            network, report = AutoModelForCausalLM.from_pretrained(
                folder, use_safetensors=True, output_loading_info=True, **options
            )
            if report["missing_keys"]:
                raise KeyError(f"no weights for {listing(report['missing_keys'], 2)}")
            accept_weights(folder, network)
        return cls.of_model(network, device)

    @classmethod
    def of_model(cls, model: Network, device: Any = None) -> "PriceGenerationPipeline":
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        return cls(model=model.eval(), tokenizer=make_tokenizer(), device=device)

    def save_pretrained(self, save_directory: PathLike, **options: Any) -> None:
        """Save the model and tokenizer. The base class would add this source file, and so demand remote code."""
        folder = Path(save_directory)
        require_same_kind(folder, "generator")
        with quietly(logging):
            self.model.save_pretrained(save_directory, **options)
        self.tokenizer.save_pretrained(save_directory)
        write_model_card(folder, "generator", self.model.config.facts, folder.glob("model*.safetensors"))

    def __call__(
        self,
        prices: Source,
        horizon: int | None = None,
        num_paths: int | None = None,
        seed: int | None = None,
        joint: bool | None = None,
        options: ReadOptions | None = None,
        **keywords: Any,
    ) -> PricePaths:
        """Draw paths after each stock's last bar. An argument left at None is the one that the pipeline was made with.

        Args:
            prices: any source of daily bars; or closes alone, as a Series or an array of (days,) or (days, stocks).
            horizon: the trading days in a path; by default 20.
            num_paths: by default 1,000.
            seed: with one, a stock's paths do not depend on the other stocks, unless they are `joint`.
            joint: draw the stocks as one market, so that they move together.
            keywords: `shock`, such as `{"SPY": -0.2}`, gives those symbols just that return by the last day of joint
                paths. `market` and `jumps` are as in `ReadOptions`.

        Returns:
            The paths, with `quantiles()`, `risk()` and `findings`.
        """
        given = {"horizon": horizon, "num_paths": num_paths, "seed": seed, "joint": joint, "options": options}
        parameters = {name: value for name, value in (given | keywords).items() if value is not None}
        require_known_keywords(parameters, [*READING, *DRAWING], "The pipeline")
        return super().__call__(_Whole(prices), **parameters)

    def _sanitize_parameters(self, **parameters: Any) -> tuple[dict[str, Any], ...]:
        require_known_keywords(parameters, [*READING, *DRAWING], "The pipeline")
        require_range("`--horizon`", parameters.get("horizon", 1), 1, MAX_HORIZON)
        require_range("The number of paths", parameters.get("num_paths", 1), 1, MAX_PATHS)
        require_range("`--seed`", parameters.get("seed") or 0, 0)
        if parameters.get("shock"):
            parameters["shock"] = read_shock(parameters["shock"])
            if not parameters.setdefault("joint", True):
                raise InputError("A shock reaches the other stocks only in joint paths. Pass `--joint`.")
        reading, drawing = (
            {name: parameters[name] for name in own if name in parameters} for own in (READING, DRAWING)
        )
        return reading, drawing, {}

    def preprocess(
        self,
        inputs: "_Whole",
        joint: bool = False,
        options: ReadOptions = INFER,
        market: str | None = None,
        jumps: Source = None,
    ) -> "_Batch":
        """Read the prices, and write each stock's latest days in the tokenizer's characters."""
        seen = self.model.config.last_day
        stocks, findings = read_histories(
            _dated(inputs.prices, seen), self.model.encoding, options.with_choices(market, jumps)
        )
        stocks = current_histories(self.model, stocks, findings)
        if joint:
            note_late_stocks(stocks, findings, max(history.dates[-1] for history in stocks))
        engine = engine_of(self.model)
        # A token is a character, so one call gives the id of each. Tokenising a whole market would take seconds.
        token_ids = np.array(self.tokenizer(ALPHABET)["input_ids"], np.uint8)
        return _Batch(
            stocks, engine.prompts([engine.read(history) for history in stocks], joint, token_ids), joint, findings
        )

    def _forward(
        self,
        batch: "_Batch",
        horizon: int = 20,
        num_paths: int = 1000,
        seed: int | None = None,
        shock: dict[str, float] | None = None,
    ) -> "_Batch":
        require_memory(len(batch.stocks), num_paths, horizon)
        request = Request(horizon, num_paths, secrets.randbits(32) if seed is None else seed, batch.joint, shock)
        with progress("Generating paths", len(batch.stocks) * num_paths) as advance:
            batch.values = engine_of(self.model).draw(batch.prompts, request, advance)
        return batch

    def postprocess(self, batch: "_Batch") -> PricePaths:
        """Date the paths."""
        horizon = batch.values["close"].shape[2]
        dates = (
            [joint_future_days(batch.stocks, horizon)] * len(batch.stocks)
            if batch.joint
            else own_future_days(batch.stocks, horizon)
        )
        return PricePaths(batch.stocks, np.stack(dates), batch.values, batch.joint, batch.findings)

    def first_unseen(self, since: Day | None) -> np.datetime64:
        seen = self.model.config.last_day
        first = as_day(seen or "0001-01-01") + 1 if since is None else as_day(since)
        require_unseen(first, seen)
        return first

    def score(self, stocks: list[History], since: np.datetime64, joint: bool = True) -> pd.DataFrame:
        tables = []
        with progress("Scoring days", len(stocks)) as advance:
            for table in engine_of(self.model).score(stocks, since, joint):
                tables.append(table)
                advance()
        if all(table is None for table in tables):
            raise InputError(
                f"No day from {since} on can be scored: each needs {self.model.encoding.min_days} earlier days."
            )
        return pd.concat(tables, ignore_index=True)

    def log_likelihood(
        self,
        prices: Source,
        since: Day | None = None,
        options: ReadOptions = INFER,
        *,
        joint: bool = True,
        market: str | None = None,
        jumps: Source = None,
    ) -> pd.DataFrame:
        """Date, symbol and the log density of that day's log return given the past, from `since` or the first day
        that training did not see. `attrs["summary"]` says what was repaired.

        With `joint` and ten stocks or more, the past includes the state of their market, as it does for joint paths.
        """
        first = self.first_unseen(since)
        stocks, findings = read_histories(prices, self.model.encoding, options.with_choices(market, jumps))
        require_decided(self.model, stocks, first)
        table = self.score(stocks, first, joint)[["date", "symbol", "log_density"]]
        table.attrs["summary"] = repr(findings)
        return table


PIPELINE_REGISTRY.register_pipeline(
    "price-generation",
    PriceGenerationPipeline,
    pt_model=AutoModelForCausalLM,
    default={"model": (str(SHIPPED / SHIPPED_GENERATOR), "main")},
)
