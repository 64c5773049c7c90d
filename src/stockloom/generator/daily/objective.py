"""What the default generator learns from: stretches of stocks, indices and averages, with and without their market."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from stockloom.generator.daily import bins
from stockloom.generator.daily.baskets import baskets_of
from stockloom.generator.daily.encoding import DayEncoding
from stockloom.generator.daily.inputs import Stock
from stockloom.generator.daily.market_state import MARKET_FEATURES, MarketStates
from stockloom.generator.daily.model import COVARIATES, HAS_MARKET
from stockloom.generator.encodings import SHARE_OF_WIDTH, why_unusable
from stockloom.generator.history import History
from stockloom.generator.settings import GeneratorTraining
from stockloom.prices.benchmarks import is_benchmark
from stockloom.prices.limits import LIMIT_SLACK
from stockloom.training.objective import Objective

GROUP_SIZE = 40  # stocks whose mean stands for the market, as those of a portfolio would
INDEX_SHARE = 0.08
BASKET_SHARE = 0.12
MOST_REPEATS = 40  # an index's day counts for at most so many of a stock's
SHARE_WITH_MARKET = 0.5
SHARE_OF_TEXT_ALONE = 0.05


@dataclass
class _Text:
    """`market_rows` index the table of all groups' states, in which row 0 is no state."""

    digits: np.ndarray
    covariates: np.ndarray
    market_rows: np.ndarray
    beyond: np.ndarray
    weight: float


def _beyond(stock: Stock) -> np.ndarray:
    """1 or -1 where a price limit stopped the day, whose return is then only known to be at least so large."""
    moves = np.expm1(stock.days.returns)
    return (np.sign(moves) * (np.abs(moves) >= stock.history.limits(stock.days.dates) - LIMIT_SLACK / 2)).astype(
        np.int8
    )


def _weight_for(share: float, own: list[History], stocks: list[History]) -> float:
    return float(np.clip(share * sum(map(len, stocks)) / max(sum(map(len, own)), 1), 1, MOST_REPEATS))


def _groups(
    histories: list[History], encoding: DayEncoding
) -> Iterator[tuple[list[History], list[tuple[History, float]]]]:
    """Stocks of one market, and the series that are read beside them, each with its weight."""
    random = np.random.default_rng(0)
    by_market = defaultdict(list)
    for history in histories:
        by_market[history.market].append(history)
    for series in by_market.values():
        indices = [history for history in series if is_benchmark(history.symbol)]
        stocks = [history for history in series if not is_benchmark(history.symbol)]
        baskets = [basket for basket in baskets_of(stocks, random) if not why_unusable(basket, encoding)]
        others = [(history, _weight_for(INDEX_SHARE, indices, stocks)) for history in indices]
        others += [(history, _weight_for(BASKET_SHARE, baskets, stocks)) for history in baskets]
        count = max(len(stocks) // GROUP_SIZE, 1)
        order = random.permutation(len(stocks))
        for group in range(count):
            yield [stocks[index] for index in order[group::count]], others[group::count]


class NextDay(Objective):
    """Cross-entropy of each day's digits. Its return counts `return_weight` times."""

    def __init__(self, model: Any, histories: list[History], settings: GeneratorTraining) -> None:
        super().__init__()
        self.model: nn.Module = model
        self.settings = settings
        self.days = 2 * model.config.context_days
        self.stretches = sum(map(len, histories)) / self.days
        encoding = model.encoding
        texts = []
        states = [np.zeros((1, MARKET_FEATURES), np.float32)]
        for stocks, others in _groups(histories, encoding):
            members = [Stock.of(history, encoding).days for history in stocks or [own for own, _ in others]]
            market = MarketStates(members)
            first_row = sum(map(len, states))
            states.append(market.states)
            for history, weight in [*((history, 1.0) for history in stocks), *others]:
                for width in encoding.widths(history):
                    stock = Stock.of(history, encoding, width)
                    slots = market.slots(stock.days.dates)
                    rows = np.where(slots < 0, 0, first_row + slots).astype(np.int32)
                    covariates = stock.covariates(market).astype(np.float16)
                    texts.append(
                        _Text(stock.days.digits, covariates, rows, _beyond(stock), weight * SHARE_OF_WIDTH[width])
                    )
        self.lengths = np.array([len(text.digits) for text in texts])
        self.offsets = np.cumsum(self.lengths) - self.lengths
        chances = self.lengths * [text.weight for text in texts]
        self.totals = np.cumsum(chances / chances.sum())
        self.data = {
            name: torch.from_numpy(np.concatenate([getattr(text, name) for text in texts]))
            for name in ("digits", "covariates", "market_rows", "beyond")
        }
        self.data["states"] = torch.from_numpy(np.concatenate(states))

    def move_data(self, device: torch.device) -> None:
        self.data = {name: tensor.to(device) for name, tensor in self.data.items()}

    def draw(self, step: int, seed: int) -> np.ndarray:
        """(batch, 4): where each stretch starts, its length, and whether it has its covariates and its market."""
        which, where, extras = np.random.default_rng([seed, step]).random((3, self.settings.batch_size))
        texts = np.searchsorted(self.totals[:-1], which)
        lengths = self.lengths[texts]
        # Starts that would fall outside the text move inside, so that its ends are seen as often as its middle.
        skipped = (where * lengths - self.days / 2).astype(int).clip(0, (lengths - self.days - 1).clip(0))
        columns = [
            self.offsets[texts] + skipped,
            lengths - skipped,
            extras > SHARE_OF_TEXT_ALONE,
            extras > 1 - SHARE_WITH_MARKET,
        ]
        return np.stack(columns, 1)

    def forward(self, drawn: torch.Tensor) -> torch.Tensor:
        model: Any = self.model
        start, left, has_covariates, has_market = drawn[:, :, None].unbind(1)
        places = torch.arange(self.days + 1, device=drawn.device)
        rows = start + torch.minimum(places, left - 1)
        digits = self.data["digits"][rows].long()
        is_flag = torch.arange(COVARIATES, device=drawn.device) == HAS_MARKET
        covariates = self.data["covariates"][rows[:, :-1]] * torch.where(is_flag, has_market, has_covariates)[:, None]
        market = self.data["states"][self.data["market_rows"][rows[:, :-1]] * has_market]
        hidden = model.read_days(digits[:, :-1], covariates)[0][-1]

        targets = digits[:, 1:]
        logits = model.head.return_logits(hidden, market)
        chances = logits.softmax(-1)
        offsets = torch.arange(bins.RETURN_BINS, device=drawn.device, dtype=torch.int8) - targets[..., :1].to(
            torch.int8
        )
        is_possible = (offsets == 0) | (offsets.sign() == self.data["beyond"][rows[:, 1:], None])
        losses = -self.settings.return_weight * ((chances * is_possible).sum(-1) + 1e-12).log()
        shape_logits = model.head.all_shape_logits(hidden, targets).permute(0, 3, 1, 2).contiguous()
        losses = losses + F.cross_entropy(
            shape_logits, targets[..., 1:], ignore_index=bins.ABSENT, reduction="none"
        ).sum(-1)
        is_day = places[1:] < left
        return (losses * is_day).sum() / is_day.sum() / (self.settings.return_weight + bins.PARTS - 1)
