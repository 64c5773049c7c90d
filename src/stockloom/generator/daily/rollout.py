"""Drawing a block of paths, one day after another. Every random number comes from the caller."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from stockloom.generator.daily import market_state, prices
from stockloom.generator.daily.attention import PathMemory, sums_ahead
from stockloom.generator.daily.bins import PARTS, RETURN, RETURN_EDGES, SHAPE_EDGES
from stockloom.generator.daily.inputs import Stock, covariates_of
from stockloom.generator.daily.model import HAS_LIMIT, HAS_MARKET, SHAPES, DayTransformer
from stockloom.generator.encodings import CLOSES
from stockloom.generator.history import FIELDS

LARGEST_LOGIT = 60.0


class Draws(Protocol):
    """The chance behind a block of (stocks, paths)."""

    def uniforms(self, day: int) -> np.ndarray:
        """(2 × parts, stocks, paths): for each part, one that picks its bin; then, for each, its place in the bin."""

    def revise(self, day: int, returns: np.ndarray) -> None:
        """Change the day's (stocks, paths) log returns in place, where something other than chance sets them."""


@dataclass
class Start:
    """Where the paths of some stocks begin. Arrays run over the stocks; memories are as `PathMemory` takes them."""

    hidden: torch.Tensor
    memories: list[torch.Tensor]
    flags: np.ndarray
    states: np.ndarray
    closes: np.ndarray
    widths: np.ndarray
    grid: prices.Grid
    market: np.ndarray | None

    @classmethod
    def of(
        cls,
        model: DayTransformer,
        stocks: Sequence[Stock],
        digits: torch.Tensor,
        covariates: torch.Tensor,
        is_day: torch.Tensor,
        market: np.ndarray | None,
        horizon: int,
    ) -> "Start":
        """The tensors hold each stock's latest days, padded on the left."""
        states, memories = model.read_days(digits, covariates, is_day)
        histories = [stock.history for stock in stocks]
        last_states = np.stack([stock.days.states[-1] for stock in stocks])
        return cls(
            hidden=states[-1][:, -1],
            memories=[sums_ahead(*layer, horizon) for layer in zip(model.distance_weights(), memories, strict=True)],
            flags=covariates[:, -1, [HAS_LIMIT, HAS_MARKET]].cpu().numpy(),
            states=last_states,
            closes=np.array([history.close[-1] for history in histories], float),
            widths=np.array([stock.width for stock in stocks]),
            grid=prices.grid_of(histories, last_states),
            market=market,
        )

    @classmethod
    def joined(cls, parts: Sequence["Start"]) -> "Start":
        def join(name: str) -> np.ndarray:
            return np.concatenate([getattr(part, name) for part in parts])

        memories = [torch.cat(layer, 2) for layer in zip(*(part.memories for part in parts), strict=True)]
        grid = prices.Grid(*map(np.concatenate, zip(*(part.grid for part in parts), strict=True)))
        hidden = torch.cat([part.hidden for part in parts])
        return cls(
            hidden, memories, join("flags"), join("states"), join("closes"), join("widths"), grid, parts[0].market
        )


def _pick(logits: torch.Tensor, uniforms: np.ndarray) -> np.ndarray:
    return prices.pick(logits.clamp_(-LARGEST_LOGIT, LARGEST_LOGIT).exp_().cpu().numpy(), uniforms)


class Rollout:
    """Rows are stocks × paths. With `untrained`, the base alone draws the bins."""

    def __init__(self, model: DayTransformer, start: Start, paths: int, horizon: int, untrained: bool = False) -> None:
        self.model = model
        self.shape = (len(start.closes), paths)
        self.horizon = horizon
        self.untrained = untrained
        self.hidden = start.hidden  # one row a stock, until its paths part
        self.past = [
            PathMemory(weights, memory, paths)
            for weights, memory in zip(model.distance_weights(), start.memories, strict=True)
        ]
        self.market = None if start.market is None else start.market[None]
        self.has_limit, self.has_market = start.flags.repeat(paths, 0).T
        self.states = start.states.repeat(paths, 0)
        self.closes = start.closes.repeat(paths)
        self.widths = start.widths.repeat(paths)
        self.grid = prices.Grid(*(values.repeat(paths) for values in start.grid))

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(values).to(self.model.device)
        return tensor.to(self.model.dtype) if tensor.is_floating_point() else tensor

    def _return_bins(self, uniforms: np.ndarray) -> np.ndarray:
        if self.untrained:
            return np.searchsorted(RETURN_EDGES[1:-1], uniforms, "right")
        hidden = self.hidden.view(self.shape[0], -1, self.hidden.shape[-1])
        market = None if self.market is None else self._tensor(self.market)
        return _pick(self.model.head.return_logits(hidden, market).flatten(0, 1), uniforms)

    def _shape_digits(self, return_bins: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        if self.untrained or (self.widths == CLOSES).all():
            pairs = zip(SHAPE_EDGES, uniforms, strict=True)
            return np.stack([np.searchsorted(edges[1:-1], own, "right") for edges, own in pairs])
        head = self.model.head
        hidden = self.hidden.view(self.shape[0], -1, self.hidden.shape[-1])
        known = head.after_return(hidden, self._tensor(return_bins).view(self.shape)).flatten(0, 1)
        digits = [_pick(head.shape_logits(known, 0), uniforms[0])]
        for shape in range(1, SHAPES):
            known = head.after_shape(known, shape - 1, self._tensor(digits[-1]))
            digits.append(_pick(head.shape_logits(known, shape), uniforms[shape]))
        return np.stack(digits)

    def _read(self, digits: np.ndarray, levels: np.ndarray) -> None:
        covariates = covariates_of(levels, self.has_limit, self.has_market)
        states, _ = self.model.read_days(
            self._tensor(digits[:, None]), self._tensor(covariates[:, None]), None, self.past
        )
        self.hidden = states[-1][:, 0]
        if self.market is not None:
            before = np.broadcast_to(self.market, (self.shape[1], self.market.shape[1]))
            self.market = market_state.advance(before, digits.reshape(*self.shape, PARTS))

    @torch.inference_mode()
    def run(self, draws: Draws, out: dict[str, np.ndarray]) -> None:
        """Fill each (stocks, paths, horizon) array of `out`: any of the fields of a bar, and "signature"."""
        needs_last_bar = not set(out) <= {"close", "signature"}
        for day in range(self.horizon):
            uniforms = draws.uniforms(day).reshape(2 * PARTS, -1)
            returns = prices.drawn_returns(self._return_bins(uniforms[RETURN]), uniforms[PARTS], self.states)
            draws.revise(day, returns.reshape(self.shape))
            closes, return_bins = prices.settle_closes(returns, self.closes, self.grid, self.states)
            values = {"close": closes, "signature": return_bins}
            is_last = day == self.horizon - 1
            if needs_last_bar or not is_last:
                shapes = prices.drawn_shapes(self._shape_digits(return_bins, uniforms[1:PARTS]), uniforms[PARTS + 1 :])
                weights = self.model.encoding.weights
                bars, digits, levels = prices.settle_bars(
                    returns, shapes, self.closes, closes, self.grid, self.widths, weights, self.states
                )
                values |= dict(zip(FIELDS, bars, strict=True))
            for name, array in out.items():
                array[:, :, day] = values[name].reshape(self.shape)
            self.closes = closes
            if not is_last and not self.untrained:
                self._read(digits, levels)
