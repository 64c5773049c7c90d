"""The exact density of each day's log return, given the days before it."""

import numpy as np
import pandas as pd
import torch

from stockloom.generator import volatility
from stockloom.generator.daily.bins import RETURN, RETURN_EDGES
from stockloom.generator.daily.inputs import Stock
from stockloom.generator.daily.market_state import MarketStates
from stockloom.generator.daily.model import DayTransformer


@torch.inference_mode()
def _bin_chances(model: DayTransformer, stock: Stock, market: MarketStates | None, first: int) -> np.ndarray:
    """(days, bins), for the stock's days from position `first` on."""
    read = slice(max(first - model.days_read(stock.width), 0), -1)
    digits = torch.tensor(stock.days.digits[None, read], dtype=torch.long, device=model.device)
    covariates = torch.tensor(stock.covariates(market, read)[None], device=model.device)
    hidden = model.read_days(digits, covariates)[0][-1][0, first - 1 - read.start :]
    states = torch.tensor(stock.market_states(market)[first - 1 : -1], device=model.device, dtype=model.dtype)
    return model.head.return_logits(hidden, states).cpu().double().softmax(-1).numpy()


def score_stock(model: DayTransformer, stock: Stock, market: MarketStates | None, first: int) -> pd.DataFrame:
    """For each day from position `first`: the log density and the CDF (`pit`) under the model and under its base."""
    chances = _bin_chances(model, stock, market, first)
    days = stock.days[first:]
    every = np.arange(len(days))
    own_bin = days.digits[:, RETURN].astype(int)
    chance = chances[every, own_bin].clip(1e-300)
    mass = np.diff(RETURN_EDGES)[own_bin]
    z = days.returns / days.scales
    base = volatility.t_log_density(z) - np.log(days.scales)
    within = ((volatility.t_cdf(z) - RETURN_EDGES[own_bin]) / mass).clip(0, 1)
    return pd.DataFrame(
        {
            "date": days.dates.astype("M8[ns]"),
            "symbol": stock.history.symbol,
            "log_density": base + np.log(chance / mass),
            "base_log_density": base,
            "pit": chances.cumsum(1)[every, own_bin] - chance * (1 - within),
            "base_pit": volatility.t_cdf(z),
            "log_return": days.returns,
        }
    )
