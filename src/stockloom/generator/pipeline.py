"""Prices in, dated paths or likelihoods out."""

import secrets
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import torch
from transformers import AutoModelForCausalLM, Pipeline
from transformers.pipelines import PIPELINE_REGISTRY
from transformers.utils import logging

from stockloom.dates import Day, as_day, require_unseen
from stockloom.errors import InputError, listing, require_range
from stockloom.generator.copula import joint_uniforms
from stockloom.generator.encodings import why_unusable
from stockloom.generator.history import FIELDS, History
from stockloom.generator.likelihood import LOOKBACK, score_history
from stockloom.generator.model import PriceTransformer
from stockloom.generator.paths import PricePaths
from stockloom.generator.reading import keep_usable, read_histories, require_decided
from stockloom.generator.sampling import Start, sample_paths
from stockloom.generator.text import make_tokenizer
from stockloom.hardware import own_random_streams
from stockloom.hub import Pushable, locate, opening, take_hub_options, write_model_card
from stockloom.outputs import PathLike, require_same_kind
from stockloom.prices.calendars import future_days
from stockloom.prices.findings import Findings
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.sources import Source
from stockloom.progress import progress
from stockloom.quiet import quietly
from stockloom.weights import accept_weights

SHIPPED_GENERATOR = "generator-daily"
STALE_DAYS = 30
MAX_HORIZON = 2520
MAX_PATHS = 1_000_000
BYTES_PER_VALUE = 160  # five prices, their keys, and one copy of them in a table


class PriceGenerationPipeline(Pushable, Pipeline):
    """Samples future prices from a history, and scores days that happened."""

    _load_tokenizer = True
    _load_processor = _load_image_processor = _load_feature_extractor = _load_video_processor = False

    @classmethod
    def from_pretrained(
        cls, model: PathLike | None = None, device: Any = None, **options: Any
    ) -> "PriceGenerationPipeline":
        """Load a folder, a Hub id or, with no argument, the shipped model.

        `device` defaults to a GPU if there is one. `options` are `dtype` and the Hub's keywords, such as `revision`.
        """
        hub_options = take_hub_options(options, ("device", "dtype"), "PriceGenerationPipeline.from_pretrained")
        folder, _ = locate(model or SHIPPED_GENERATOR, "generator", hub_options)
        with opening(folder), quietly(logging), own_random_streams():
            network, report = PriceTransformer.from_pretrained(
                folder, use_safetensors=True, output_loading_info=True, **options
            )
            if report["missing_keys"]:
                raise KeyError(f"no weights for {listing(report['missing_keys'], 2)}")
            accept_weights(folder, network)
        return cls.of_model(network, device)

    @classmethod
    def of_model(cls, model: PriceTransformer, device: Any = None) -> "PriceGenerationPipeline":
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
        horizon: int = 20,
        num_paths: int = 1000,
        seed: int | None = None,
        joint: bool = False,
        options: ReadOptions = INFER,
        *,
        market: str | None = None,
        jumps: Source = None,
    ) -> PricePaths:
        """Draw `num_paths` paths of `horizon` trading days after each stock's last bar.

        With one `seed`, a stock's paths do not depend on the other stocks, unless `joint` correlates them.
        `market` and `jumps` are as in `ReadOptions`.
        """
        require_range("`--horizon`", horizon, 1, MAX_HORIZON)
        require_range("The number of paths", num_paths, 1, MAX_PATHS)
        require_range("`--seed`", seed or 0, 0)
        stocks, findings = self.preprocess(prices, joint, options.with_choices(market, jumps))
        needed, free = len(stocks) * num_paths * horizon * BYTES_PER_VALUE, psutil.virtual_memory().available
        if needed > free:
            raise InputError(
                f"{len(stocks):,} stocks × {num_paths:,} paths × {horizon:,} days need about {needed / 1e9:,.0f} GB of "
                f"memory, and {free / 1e9:,.0f} GB are free. Ask for fewer paths, days or stocks."
            )
        drawn = self._forward(stocks, (num_paths, horizon), secrets.randbits(32) if seed is None else seed, joint)
        return self.postprocess(stocks, drawn, joint, findings)

    def _sanitize_parameters(self, **parameters: Any) -> tuple[dict[str, Any], ...]:
        return {}, {}, {}

    def preprocess(self, prices: Source, joint: bool, options: ReadOptions) -> tuple[list[History], Findings]:
        stocks, findings = read_histories(prices, self.model.encoding, options)
        seen = self.model.config.last_day
        latest = max(history.dates[-1] for history in stocks)
        require_unseen(latest + 1, seen)
        current = latest if joint else max(as_day(seen or "0001-01-01"), latest - STALE_DAYS)
        stale = [f"no bar since {history.dates[-1]}" if history.dates[-1] < current else None for history in stocks]
        reasons = [
            why_unusable(history, self.model.encoding) or why for history, why in zip(stocks, stale, strict=True)
        ]
        stocks = keep_usable(stocks, reasons, findings)
        require_decided(self.model, stocks, since=None)
        return stocks, findings

    def _forward(self, stocks: list[History], shape: tuple[int, int], seed: int, joint: bool) -> dict[str, np.ndarray]:
        encoding, values = self.model.encoding, dict[str, np.ndarray]()
        together = joint_uniforms(stocks, shape, seed) if joint else None
        with progress("Generating paths", len(stocks)) as advance:
            for index, history in enumerate(stocks):
                random = np.random.default_rng([seed, *history.symbol.encode()])
                recent = history[-LOOKBACK:]
                leading = next(together) if together else random.random(shape)
                start = Start(encoding.encode(recent, encoding.widths(recent)[0]), None, leading, random)
                for name, drawn in sample_paths(self.model, [start]).items():
                    if name in FIELDS:
                        if name not in values:
                            values[name] = np.full((len(stocks), *shape), np.nan)
                        values[name][index] = drawn[0]
                advance()
        return values

    def postprocess(
        self, stocks: list[History], values: dict[str, np.ndarray], joint: bool, findings: Findings
    ) -> PricePaths:
        horizon = values["close"].shape[2]
        if joint:
            exchange = Counter(history.exchange for history in stocks).most_common(1)[0][0]
            recent = [history.dates[-400:] for history in stocks if history.exchange == exchange]
            dates = [future_days(np.unique(np.concatenate(recent)), horizon, exchange)] * len(stocks)
        else:
            dates = [future_days(history.dates, horizon, history.exchange) for history in stocks]
        return PricePaths(stocks, np.stack(dates), values, joint, findings)

    def first_unseen(self, since: Day | None) -> np.datetime64:
        seen = self.model.config.last_day
        first = as_day(seen or "0001-01-01") + 1 if since is None else as_day(since)
        require_unseen(first, seen)
        return first

    def score(self, stocks: list[History], since: np.datetime64) -> pd.DataFrame:
        tables = []
        with progress("Scoring days", len(stocks)) as advance:
            for history in stocks:
                tables.append(score_history(self.model, history, since))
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
        market: str | None = None,
        jumps: Source = None,
    ) -> pd.DataFrame:
        """Date, symbol and the log density of that day's log return given the past, from `since` or the first day
        that training did not see. `attrs["summary"]` says what was repaired."""
        first = self.first_unseen(since)
        stocks, findings = read_histories(prices, self.model.encoding, options.with_choices(market, jumps))
        require_decided(self.model, stocks, first)
        table = self.score(stocks, first)[["date", "symbol", "log_density"]]
        table.attrs["summary"] = repr(findings)
        return table


PIPELINE_REGISTRY.register_pipeline("price-generation", PriceGenerationPipeline, pt_model=AutoModelForCausalLM)
