"""Training and fine-tuning the generator."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from torch import nn
from torch.nn import functional as F

from stockloom.dates import Day, as_day
from stockloom.errors import InputError, require_range
from stockloom.generator.encodings import CLOSES, RANGES, WHOLE_BARS, Encoding, make_encoding, why_unusable
from stockloom.generator.history import History
from stockloom.generator.model import PriceConfig, PriceTransformer
from stockloom.generator.pipeline import PriceGenerationPipeline
from stockloom.generator.reading import keep_usable, read_histories
from stockloom.outputs import SCRATCH, OutputFolder, PathLike, fingerprint
from stockloom.prices.findings import Findings, Verdict
from stockloom.prices.jump_choices import UndecidedJumps
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.sources import Source
from stockloom.processes import process_rank
from stockloom.resources import load_preset
from stockloom.training import Objective, Schedule, seeded, train, weights_digest, write_loss_log

# One model learns every width, so that a file with closes alone works too.
SHARE_OF_WIDTH = {0: 1.0, CLOSES: 0.2, RANGES: 0.05, WHOLE_BARS: 0.75}
MIN_STEPS = 50


class NextCharacter(Objective):
    """Cross-entropy on random stretches of the histories' text. A day's return counts `return_weight` times."""

    def __init__(self, model: nn.Module, encoding: Encoding, stocks: list[History], settings: dict[str, Any]) -> None:
        super().__init__()
        self.model, self.settings = model, settings
        texts = [
            (encoding.encode(history, width).tokens, width) for history in stocks for width in encoding.widths(history)
        ]
        self.lengths, self.widths = np.array([(len(tokens), width) for tokens, width in texts]).T
        self.offsets = np.cumsum(self.lengths) - self.lengths
        chances = self.lengths / self.widths.clip(min=1) * [SHARE_OF_WIDTH[width] for width in self.widths]
        self.totals = np.cumsum(chances / chances.sum())
        padding = np.zeros(settings["context"] + 1, np.uint8)
        self.text: torch.Tensor
        self.register_buffer(
            "text", torch.from_numpy(np.concatenate([tokens for tokens, _ in texts] + [padding])), False
        )

    def draw(self, step: int, seed: int) -> np.ndarray:
        """(batch, 3): where each stretch starts, how much of its text is left, and its width."""
        which, where = np.random.default_rng([seed, step]).random((2, self.settings["batch_size"]))
        texts = np.searchsorted(self.totals[:-1], which)
        lengths, units = self.lengths[texts], self.widths[texts].clip(min=1)
        skipped = (where * (lengths - np.minimum(lengths, self.settings["context"]) // 2)).astype(int) // units * units
        return np.stack([self.offsets[texts] + skipped, lengths - skipped, self.widths[texts]], 1)

    def forward(self, drawn: torch.Tensor) -> torch.Tensor:
        start, left, width = drawn[:, :, None].unbind(1)
        places = torch.arange(self.settings["context"] + 1, device=drawn.device)
        text = self.text[start + places].long()
        losses = F.cross_entropy(self.model(text[:, :-1]).logits.flatten(0, 1), text[:, 1:].flatten(), reduction="none")
        is_return = (width > 0) & (places[1:] % width.clamp(min=1) < 2)
        weights = (places[1:] < left) * torch.where(is_return, self.settings["return_weight"], 1.0)
        return (losses * weights.flatten()).sum() / weights.sum()


def _new_model(stocks: list[History], settings: dict[str, Any]) -> PriceTransformer:
    encoding = make_encoding({"name": settings["encoding"]}).fit(stocks)
    require_range("context", settings["context"], 14)
    if settings["rotary"] and settings["width"] // settings["heads"] % 2:
        raise InputError("Rotary positions need an even head size, width // heads.")
    config = PriceConfig(
        hidden_size=settings["width"],
        num_hidden_layers=settings["layers"],
        num_attention_heads=settings["heads"],
        max_position_embeddings=settings["context"],
        rotary=settings["rotary"],
        dropout=settings["dropout"],
        encoding=encoding.to_dict(),
    )
    return PriceTransformer(config)


def fit_generator(
    stocks: list[History],
    settings: dict[str, Any],
    seed: int,
    model: PriceTransformer | None = None,
    scratch: Path | None = None,
) -> tuple[PriceTransformer, list[dict[str, float]]]:
    """Train a new model, or go on with `model`. Few days get few steps, or the model would learn them by heart."""
    if model is None:
        with seeded(seed):
            model = _new_model(stocks, settings)
    settings = settings | {"context": model.config.max_position_embeddings}
    require_range("batch_size", settings["batch_size"], 1)
    objective = NextCharacter(model, model.encoding, stocks, settings)
    steps = settings["steps"]
    if settings["epochs"]:
        characters = sum(len(history) * (model.encoding.widths(history)[0] or 6) for history in stocks)
        steps = min(
            steps, max(MIN_STEPS, round(settings["epochs"] * characters / settings["batch_size"] / settings["context"]))
        )
    schedule = Schedule.of(settings, steps=steps, seed=seed)
    return model, train(objective, schedule, "Training the generator", scratch and scratch / "checkpoint.safetensors")


def train_generator(
    prices: Source,
    out: PathLike,
    *,
    until: Day | None = None,
    preset: str | None = None,
    parent: PathLike | None = None,
    seed: int = 0,
    settings: dict[str, Any] | None = None,
    market: str | None = None,
    jumps: Source = None,
    options: ReadOptions = INFER,
    overwrite: bool = False,
) -> PriceGenerationPipeline:
    """Train a generator on `prices` up to `until`, or fine-tune the model `parent`, and save it to `out`.

    It does not learn from undecided jumps.
    """
    options = options.with_choices(market, jumps)
    chosen = load_preset("generator", preset or ("fine-tune" if parent else "default"), settings)
    model = None if parent is None else PriceGenerationPipeline.from_pretrained(parent).model
    if model is not None:
        fixed = {"encoding", "width", "layers", "heads", "context", "rotary", "dropout"}
        if changed := fixed & set(settings or {}):
            raise InputError(f"Fine-tuning keeps the parent's {min(changed)}. Train a new model to change it.")
        chosen = {name: value for name, value in chosen.items() if name not in fixed}
    encoding = make_encoding({"name": chosen["encoding"]}) if model is None else model.encoding
    stocks, findings = read_histories(prices, encoding, options)
    if until is not None:
        stocks = [history[: np.searchsorted(history.dates, as_day(until), "right")] for history in stocks]
        if not (stocks := [history for history in stocks if len(history)]):
            raise InputError(f"The prices have no day until {as_day(until)}.")
    stocks = keep_usable(stocks, [why_unusable(history, encoding) for history in stocks], findings)
    series = len(stocks)
    pieces = [piece for history in stocks for piece in history.between_undecided()]
    if not (stocks := [piece for piece in pieces if not why_unusable(piece, encoding)]):
        raise UndecidedJumps(findings.jumps_with(Verdict.UNDECIDED), "Whether there is enough to train on")
    digest = xxhash.xxh3_64()
    for history in stocks:
        for column in (history.dates.view(np.int64), *history.values.values()):
            digest.update(column.tobytes())
    run = fingerprint(digest.hexdigest(), chosen, seed, model and weights_digest(model), process_rank()[1])
    folder = OutputFolder(out, overwrite, run, kind="generator", inputs=[prices, parent, options.jumps])
    if not folder.finished:
        with folder.writing() as partial:
            model, log = fit_generator(stocks, chosen, seed, model, partial / SCRATCH)
            last_day = max(str(max(history.dates[-1] for history in stocks)), model.config.last_day or "")
            model.config.last_day = last_day
            model.config.facts = {
                "last_day": last_day,
                "data": f"{sum(map(len, stocks)):,} daily bars of {series:,} series",
                "parent": parent and Path(parent).name,
                "settings": chosen
                | {"encoding": model.encoding.name, "steps": log[-1]["step"] if log else 0, "seed": seed},
                "repairs": _repair_counts(findings),
                "results": _first_and_last_loss(log),
            }
            if process_rank()[0] == 0:
                PriceGenerationPipeline.of_model(model).save_pretrained(partial)
                write_loss_log(partial, log)
    return PriceGenerationPipeline.from_pretrained(out)


def _repair_counts(findings: Findings) -> dict[str, int]:
    """Counts alone, since a model that is pushed must hold no prices."""
    counts = {f"{verdict} jumps": len(findings.jumps_with(verdict)) for verdict in (Verdict.SPLIT, Verdict.UNDECIDED)}
    return counts | {"corrections": len(findings.corrections), "left out": len(findings.left_out)}


def _first_and_last_loss(log: list[dict[str, float]]) -> dict[str, float]:
    first_and_last = log[:1] + log[-1:]
    return {f"Training loss a character by step {entry['step']}": round(entry["loss"], 4) for entry in first_and_last}
