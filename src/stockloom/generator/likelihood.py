"""The exact density of each day's log return, given the days before it."""

import numpy as np
import pandas as pd
import torch

from stockloom.generator import volatility
from stockloom.generator.encodings import WARM_UP
from stockloom.generator.history import History
from stockloom.generator.model import PriceTransformer
from stockloom.generator.sampling import prompt_length, stride_of

LOOKBACK = 1000  # days after which even the slowest running mean has forgotten


@torch.inference_mode()
def _digit_chances(model: PriceTransformer, tokens: np.ndarray, width: int, first_day: int) -> np.ndarray:
    """Chances (days, 2, 10) of a return's two digits, from `first_day` on, in the windows that the sampler uses."""
    kept = prompt_length(model, width)
    stride = stride_of(model, width)
    cuts = np.arange(first_day * width, len(tokens), stride)
    starts = (cuts - kept).clip(min=0)
    windows = torch.from_numpy(np.pad(tokens, (0, kept + stride))[starts[:, None] + np.arange(kept + stride)])
    wanted = torch.from_numpy((cuts - starts - 1)[:, None] + np.arange(stride))
    chances = []
    for text, places in zip(windows.split(32), wanted.split(32), strict=True):
        logits = model(text.to(model.device).long()).logits[..., :10].cpu()
        chances.append(logits.take_along_dim(places[..., None], 1).view(-1, width, 10)[:, :2].double().softmax(-1))
    return torch.cat(chances).numpy()[: len(tokens) // width - first_day]


def score_history(model: PriceTransformer, history: History, since: np.datetime64) -> pd.DataFrame | None:
    """For each day from `since`: the log density under the model and under its base, and the model's CDF (`pit`)."""
    encoding = model.encoding
    first = max(int(np.searchsorted(history.dates, since)), encoding.min_days)
    if first >= len(history):
        return None
    history = history[max(first - LOOKBACK, 0) :]
    first = min(first, LOOKBACK)
    encoded = encoding.encode(history, encoding.widths(history[:first])[0])
    day = first - WARM_UP - 1
    chances = _digit_chances(model, encoded.tokens, encoded.width, day)
    digits = encoded.tokens.reshape(-1, encoded.width)[day:, :2, None].astype(int)
    chance = np.take_along_axis(chances, digits, 2)[..., 0]
    below = np.take_along_axis(chances.cumsum(2), digits, 2)[..., 0] - chance
    returns = encoded.returns[day:]
    scales = encoded.scales[day:]
    within = 100 * volatility.t_cdf(returns / scales) - 10 * digits[:, 0, 0] - digits[:, 1, 0]
    base = volatility.t_log_density(returns / scales) - np.log(scales)
    return pd.DataFrame(
        {
            "date": history.dates[first:].astype("M8[ns]"),
            "symbol": history.symbol,
            "log_density": base + np.log(100 * chance.prod(1)),
            "base_log_density": base,
            "pit": below[:, 0] + chance[:, 0] * (below[:, 1] + chance[:, 1] * within),
            "base_pit": volatility.t_cdf(returns / scales),
            "log_return": returns,
        }
    )
