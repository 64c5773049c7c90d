"""Drawing paths. Every random number comes from the caller, so a path depends on its own draws alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from transformers import DynamicCache

from stockloom.generator.encodings import Encoded
from stockloom.generator.model import PriceTransformer
from stockloom.generator.shared_prompt import SharedPrompt
from stockloom.generator.text import FORBIDDEN

CPU_CACHE_BYTES = 200 << 20
MOST_GPU_CACHE_BYTES = 8 << 30
WITHOUT_FLOAT64 = ("mps",)


@dataclass
class Start:
    """Where a stock's paths start: after its last encoded day. `leading` (paths, horizon) is uniform, and orders each
    day's outcome from worst to best; `random` gives the rest."""

    encoded: Encoded
    leading: np.ndarray
    random: np.random.Generator


def stride_of(model: PriceTransformer, width: int) -> int:
    """Characters generated between slides of the window: whole days, up to half of the context."""
    unit = width or 1
    return max(min(model.config.max_position_embeddings // 2, 168) // unit, 1) * unit


def prompt_length(model: PriceTransformer, width: int) -> int:
    unit = width or 1
    return (model.config.max_position_embeddings - stride_of(model, width)) // unit * unit


def prompt_of(model: PriceTransformer, encoded: Encoded) -> np.ndarray:
    return encoded.tokens[-prompt_length(model, encoded.width) :]


def _read_prompts(
    model: PriceTransformer, prompts: torch.Tensor, paths: int, room: int
) -> tuple[torch.Tensor, SharedPrompt]:
    cache = DynamicCache()
    logits = model(prompts, cache=cache).logits[:, -1].repeat_interleave(paths, 0)
    return logits, SharedPrompt([(layer.keys, layer.values) for layer in cache.layers], paths, room)


@torch.inference_mode()
def sample_tokens(
    model: PriceTransformer, prompts: np.ndarray, width: int, leading: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """Characters (stocks × paths, length) that hold at least `horizon` values after each of `prompts` (stocks, P).

    Each character is drawn by inverting its distribution. A value's first two take the day's `leading` uniform,
    (stocks × paths, horizon), one after the other; the rest take `others` (stocks × paths, characters).
    """
    rows, horizon = leading.shape
    device = torch.device("cpu") if model.device.type in WITHOUT_FLOAT64 else model.device  # of the draws
    grammar = torch.from_numpy(model.encoding.grammar(width)).to(device)
    barred = torch.where(grammar == FORBIDDEN, -torch.inf, 0.0)
    stride = stride_of(model, width)
    kept = prompt_length(model, width)
    limit = others.shape[1]
    first = torch.from_numpy(leading).to(device)
    rest = torch.from_numpy(others).to(device)
    context = torch.from_numpy(prompts.astype(np.int64)).to(device)
    paths = rows // len(prompts)
    tokens = torch.empty(rows, limit, dtype=torch.int64, device=device)
    state, finished, place = torch.zeros(3, rows, dtype=torch.int64, device=device)
    left_over = torch.zeros(rows, dtype=torch.float64, device=device)
    for step in range(limit):
        if step % stride == 0:
            if step:  # from here on each path has a prompt of its own
                context = torch.cat([context.repeat_interleave(paths, 0), tokens[:, step - stride : step]], 1)[
                    :, -kept:
                ]
                paths = 1
            logits, cache = _read_prompts(model, context.to(model.device), paths, min(stride, limit - step))
        else:
            logits = model(tokens[:, step - 1 : step].to(model.device), cache=cache).logits[:, 0]
        chances = (logits.to(device) + barred[state]).double().softmax(1)
        totals = chances.cumsum(1)
        own = first.gather(1, finished.clamp(max=horizon - 1)[:, None])[:, 0]
        uniform = torch.where(place == 0, own, torch.where(place == 1, left_over, rest[:, step]))
        uniform = uniform.clamp(0, 1 - 1e-12)[:, None] * totals[:, -1:]
        token = (totals <= uniform).sum(1, keepdim=True)
        left_over = (1 + (uniform - totals.gather(1, token)) / chances.gather(1, token))[:, 0]
        tokens[:, step] = token[:, 0]
        state = grammar[state, token[:, 0]]
        finished = finished + (state == 0)
        place = torch.where(state == 0, 0, place + 1)
        if not width and finished.min() >= horizon:
            break
    return tokens[:, : step + 1].to(torch.uint8).cpu().numpy()


def cache_bytes(device: torch.device) -> int:
    """The memory that the key-value cache may take."""
    if device.type != "cuda":
        return CPU_CACHE_BYTES
    reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min((torch.cuda.mem_get_info(device)[0] + reusable) // 3, MOST_GPU_CACHE_BYTES)


def rows_at_once(model: PriceTransformer, width: int, characters: int) -> int:
    """How many paths fit the cache's budget."""
    held = characters if characters <= stride_of(model, width) else 4 * model.config.max_position_embeddings
    per_row = (
        8 * model.config.hidden_size * model.config.num_hidden_layers * held
        + 16 * model.config.max_position_embeddings * model.config.num_attention_heads
    )
    return max(cache_bytes(model.device) // per_row, 1)


def sample_paths(model: PriceTransformer, starts: Sequence[Start], untrained: bool = False) -> dict[str, np.ndarray]:
    """Prices (starts, paths, horizon), and each day's `signature`. The starts share a width and a prompt length.

    With `untrained`, the encoding's base draws the digits instead of the model.
    """
    width = starts[0].encoded.width
    (paths, horizon) = starts[0].leading.shape
    characters = horizon * (width or len(model.encoding.grammar(0)))
    prompts = np.stack([prompt_of(model, start.encoded) for start in starts])
    at_once = max(rows_at_once(model, width, characters) // len(starts), 1)
    pieces = []
    for first in range(0, paths, at_once):
        leading = np.concatenate([start.leading[first : first + at_once] for start in starts])
        count = len(leading) // len(starts)
        others, within = (
            np.concatenate([start.random.random((count, *shape)) for start in starts])
            for shape in ((characters,), (horizon, 5))
        )
        if untrained:
            tokens = (10 * others).astype(np.uint8)
            tokens[:, ::width], tokens[:, 1::width] = np.divmod((100 * leading).astype(np.uint8), 10)
        else:
            tokens = sample_tokens(model, prompts, width, leading, others)
        state = {
            name: np.stack([start.encoded.state[name][-1] for start in starts]).repeat(count, 0)
            for name in starts[0].encoded.state
        }
        piece = model.encoding.decode(tokens, width, state, within)
        piece["signature"] = model.encoding.signatures(tokens, width, horizon)
        pieces.append({name: values.reshape(len(starts), count, horizon) for name, values in piece.items()})
    return {name: np.concatenate([piece[name] for piece in pieces], 1) for name in pieces[0]}
