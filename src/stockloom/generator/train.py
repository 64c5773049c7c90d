"""Training and fine-tuning the generator."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import xxhash
from torch import nn
from torch.nn import functional as F

from stockloom.dates import Day, as_day
from stockloom.errors import InputError
from stockloom.generator.daily.encoding import DayEncoding
from stockloom.generator.daily.model import DayConfig, DayTransformer
from stockloom.generator.daily.objective import NextDay
from stockloom.generator.encodings import SHARE_OF_WIDTH, Encoding, make_encoding, why_unusable
from stockloom.generator.engines import engine_of
from stockloom.generator.history import History
from stockloom.generator.model import PriceConfig, PriceTransformer
from stockloom.generator.networks import Network
from stockloom.generator.pipeline import PriceGenerationPipeline
from stockloom.generator.reading import keep_usable, read_histories
from stockloom.generator.settings import GeneratorArchitecture, GeneratorSettings, GeneratorTraining
from stockloom.hardware import seeded
from stockloom.metrics.significance import BLOCK_DAYS, direction, estimate_mean
from stockloom.outputs import OutputFolder, PathLike
from stockloom.prices.findings import Findings, Verdict
from stockloom.prices.jump_choices import UndecidedJumps
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.sources import Source
from stockloom.progress import log as logger
from stockloom.settings import Overrides
from stockloom.training.checkpoints import Loss
from stockloom.training.loop import IN_MEMORY, Workspace, train
from stockloom.training.objective import Objective, Schedule, require_seed
from stockloom.training.runs import Trained, run_identity, train_and_save, weights_digest

MIN_STEPS = 50
HELD_OUT_PART = 5  # one day in so many, at the end, tests a fine-tuning
USUAL_WIDTH = 6  # characters in a day of the paper's encodings, where that varies


class NextCharacter(Objective):
    """Cross-entropy on random stretches of the histories' text. A day's return counts `return_weight` times."""

    def __init__(self, model: Any, stocks: list[History], settings: GeneratorTraining) -> None:
        super().__init__()
        self.model: nn.Module = model
        self.settings = settings
        self.context = model.config.max_position_embeddings
        encoding = model.encoding
        texts = [encoding.encode(history, width) for history in stocks for width in encoding.widths(history)]
        characters = sum(len(history) * (encoding.widths(history)[0] or USUAL_WIDTH) for history in stocks)
        self.stretches = characters / self.context
        self.lengths = np.array([len(text.tokens) for text in texts])
        self.widths = np.array([text.width for text in texts])
        self.offsets = np.cumsum(self.lengths) - self.lengths
        chances = self.lengths / self.widths.clip(min=1) * [SHARE_OF_WIDTH[width] for width in self.widths]
        self.totals = np.cumsum(chances / chances.sum())
        padding = np.zeros(self.context + 1, np.uint8)
        self.corpus = torch.from_numpy(np.concatenate([*(text.tokens for text in texts), padding]))

    def move_data(self, device: torch.device) -> None:
        self.corpus = self.corpus.to(device)

    def draw(self, step: int, seed: int) -> np.ndarray:
        """(batch, 3): where each stretch starts, how much of its text is left, and its width."""
        which, where = np.random.default_rng([seed, step]).random((2, self.settings.batch_size))
        texts = np.searchsorted(self.totals[:-1], which)
        lengths = self.lengths[texts]
        day_widths = self.widths[texts].clip(min=1)
        latest_start = lengths - np.minimum(lengths, self.context) // 2
        skipped = (where * latest_start).astype(int) // day_widths * day_widths
        return np.stack([self.offsets[texts] + skipped, lengths - skipped, self.widths[texts]], 1)

    def forward(self, drawn: torch.Tensor) -> torch.Tensor:
        start, left, width = drawn[:, :, None].unbind(1)
        places = torch.arange(self.context + 1, device=drawn.device)
        text = self.corpus[start + places].long()
        losses = F.cross_entropy(self.model(text[:, :-1]).logits.flatten(0, 1), text[:, 1:].flatten(), reduction="none")
        is_return = (width > 0) & (places[1:] % width.clamp(min=1) < 2)
        weights = torch.where(is_return, self.settings.return_weight, 1.0).masked_fill(places[1:] >= left, 0)
        return (losses * weights.flatten()).sum() / weights.sum()


def _encoding_named(name: str) -> Any:
    return DayEncoding(name) if name == "days" else make_encoding({"name": name})


def new_generator(stocks: list[History], architecture: GeneratorArchitecture, seed: int) -> Network:
    """An untrained model, with its encoding fitted to `stocks`."""
    encoding = _encoding_named(architecture.encoding).fit(stocks)
    shared: dict[str, Any] = {
        "hidden_size": architecture.width,
        "num_hidden_layers": architecture.layers,
        "num_attention_heads": architecture.heads,
        "dropout": architecture.dropout,
        "encoding": encoding.to_dict(),
    }
    with seeded(seed):
        if isinstance(encoding, DayEncoding):
            return DayTransformer(DayConfig(context_days=architecture.context, **shared))
        return PriceTransformer(
            PriceConfig(max_position_embeddings=architecture.context, rotary=architecture.rotary, **shared)
        )


def fit_generator(
    model: Any, stocks: list[History], settings: GeneratorTraining, seed: int, workspace: Workspace = IN_MEMORY
) -> list[Loss]:
    """Train `model` in place. Few days get few steps, or it would learn them by heart."""
    objective = (NextDay if isinstance(model, DayTransformer) else NextCharacter)(model, stocks, settings)
    steps = settings.steps
    if settings.epochs:
        steps = min(steps, max(MIN_STEPS, round(settings.epochs * objective.stretches / settings.batch_size)))
    schedule = Schedule(steps, settings.learning_rate, settings.weight_decay, seed)
    return train(objective, schedule, "Training the generator", workspace)


def _training_stretches(
    stocks: list[History], findings: Findings, encoding: Encoding, until: Day | None
) -> list[History]:
    """The histories up to `until`, cut at their undecided jumps."""
    if until is not None:
        stocks = [history[: np.searchsorted(history.dates, as_day(until), "right")] for history in stocks]
        stocks = [history for history in stocks if len(history)]
        if not stocks:
            raise InputError(f"The prices have no day until {as_day(until)}.")
    stocks = keep_usable(stocks, [why_unusable(history, encoding) for history in stocks], findings)
    pieces = [piece for history in stocks for piece in history.between_undecided() if not why_unusable(piece, encoding)]
    if not pieces:
        raise UndecidedJumps(findings.jumps_with(Verdict.UNDECIDED), "Whether there is enough to train on")
    return pieces


def _digest(stocks: list[History]) -> str:
    digest = xxhash.xxh3_64()
    for history in stocks:
        for column in (history.dates.view(np.int64), *history.values.values()):
            digest.update(column.tobytes())
    return digest.hexdigest()


def _held_out_gain(parent: Network, stocks: list[History], settings: GeneratorTraining, seed: int) -> dict[str, str]:
    """Tune a copy of `parent` without the latest days, and score it on them. They must be new to the parent too."""
    calendar = np.unique(np.concatenate([history.dates for history in stocks]))
    first = max(calendar[-len(calendar) // HELD_OUT_PART], as_day(parent.config.last_day or "0001-01-01") + 1)
    earlier = [history[: np.searchsorted(history.dates, first)] for history in stocks]
    earlier = [history for history in earlier if not why_unusable(history, parent.encoding)]
    if not parent.encoding.has_density or not earlier or (calendar >= first).sum() < 2 * BLOCK_DAYS:
        gain = f"not measured, which takes a likelihood and {2 * BLOCK_DAYS} held-out days that the parent has not seen"
    else:
        tuned = copy.deepcopy(parent)
        fit_generator(tuned, earlier, settings, seed)
        before, after = (
            pd.concat(engine_of(model.eval()).score(stocks, first, joint=True)) for model in (parent, tuned)
        )
        by_date = (after["log_density"].to_numpy() - before["log_density"]).groupby(before["date"].to_numpy())
        found = estimate_mean(by_date.mean().to_numpy(), weights=by_date.size().to_numpy())
        outcome = {1: "better than", 0: "no different from", -1: "worse than"}[direction(found)]
        interval = f"[{found['low']:+.4f}, {found['high']:+.4f}]"
        gain = f"{found['mean']:+.4f} {interval} nats a day from {first}, so {outcome} the parent"
    logger.info("Gain on held-out days: %s.", gain)
    return {"Gain on held-out days": gain}


def _card(stocks: list[History], findings: Findings, log: list[Loss], trial: dict[str, str]) -> dict[str, Any]:
    """Repairs are only counted, since a model that is pushed must hold no prices."""
    jumps = {f"{verdict} jumps": len(findings.jumps_with(verdict)) for verdict in (Verdict.SPLIT, Verdict.UNDECIDED)}
    return {
        "data": f"{sum(map(len, stocks)):,} daily bars of {len({history.symbol for history in stocks}):,} series",
        "repairs": jumps | {"corrections": len(findings.corrections), "left out": len(findings.left_out)},
        "results": trial
        | {f"Training loss a character by step {entry.step}": round(entry.loss, 4) for entry in (log[0], log[-1])},
    }


def train_generator(
    prices: Source,
    out: PathLike,
    *,
    until: Day | None = None,
    preset: str | None = None,
    parent: PathLike | None = None,
    seed: int = 0,
    settings: Overrides | None = None,
    market: str | None = None,
    jumps: Source = None,
    options: ReadOptions = INFER,
    overwrite: bool = False,
) -> PriceGenerationPipeline:
    """Train a generator of price paths. A run that was cut short resumes when it is started again.

    Args:
        prices: any source of daily bars. Nothing is learned from their undecided jumps.
        out: the folder to save it in.
        until: the last day that it may see.
        preset: a table of `hub_configs/generator.toml`; by default "default", or "fine-tune" with a parent.
        parent: a generator to fine-tune, whose architecture is kept. A trial on held-out days goes into the card.
        settings: changes to the preset's keys, such as `{"steps": 1000}`.
        market: as in `ReadOptions`, like `jumps`.
        overwrite: replace an earlier or unfinished generator in `out`.

    Returns:
        Its pipeline, as loaded from `out`.
    """
    require_seed(seed)
    options = options.with_choices(market, jumps)
    chosen = GeneratorSettings.load("generator", preset or ("default" if parent is None else "fine-tune"), settings)
    start = None if parent is None else PriceGenerationPipeline.from_pretrained(parent).model
    if start is not None and (changed := GeneratorArchitecture.own_part(settings or {})):
        raise InputError(f"Fine-tuning keeps the parent's {min(changed)}. Train a new model to change it.")
    encoding = _encoding_named(chosen.architecture.encoding) if start is None else start.encoding
    histories, findings = read_histories(prices, encoding, options)
    stocks = _training_stretches(histories, findings, encoding, until)

    def fit(workspace: Workspace) -> Trained[PriceGenerationPipeline]:
        model = new_generator(stocks, chosen.architecture, seed) if start is None else start
        trial = {} if start is None else _held_out_gain(start, stocks, chosen.training, seed)
        log = fit_generator(model, stocks, chosen.training, seed, workspace)
        last_bar = str(max(history.dates[-1] for history in stocks))
        model.config.last_day = max(last_bar, model.config.last_day or "")
        shown = chosen.flat() if start is None else chosen.training.flat()
        model.config.facts = _card(stocks, findings, log, trial) | {
            "last_day": model.config.last_day,
            "parent": None if parent is None else Path(parent).name,
            "settings": shown | {"encoding": model.encoding.name, "steps": log[-1].step, "seed": seed},
        }
        return Trained(PriceGenerationPipeline.of_model(model), log)

    run = run_identity(_digest(stocks), chosen, seed, weights_digest(start))
    folder = OutputFolder(out, overwrite, run, kind="generator", inputs=[prices, parent, options.jumps])
    return train_and_save(folder, fit, load=PriceGenerationPipeline.from_pretrained)
