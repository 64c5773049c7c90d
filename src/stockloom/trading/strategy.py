"""What the user chooses about a portfolio, checked once for `backtest`, `rank` and `compare`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from stockloom.errors import InputError, require_choice, require_known_keywords, require_range

DEFAULT_TOP = 30
DEFAULT_HORIZON = 5
DEFAULT_TRACKING_ERROR = 0.04
STYLES = ("size", "volatility", "momentum")
NEUTRAL_CHOICES = ("sector", "beta", *STYLES)
TOP_K_OPTIONS = ("top", "drop")
OPTIMISER_CHOICES = ("tracking_error", "long_short", "neutral")
OPTIMISER_LIMITS = ("max_weight", "max_sector", "max_style", "max_turnover", "max_gross", "cost_aversion")
_RANGES = {
    "top": (1, float("inf")),
    "drop": (1, float("inf")),
    "horizon": (1, 250),
    "rebalance": (1, float("inf")),
    "cash": (1, 1e18),
    "buy_cost": (0, 0.2),
    "sell_cost": (0, 0.2),
    "slippage": (0, 0.2),
    "borrow_cost": (0, 1),
    "volume_cap": (1e-9, 1),
    "tracking_error": (0.001, 0.5),
    "max_weight": (1e-5, 1),
    "max_sector": (0, 1),
    "max_style": (0, 10),
    "max_turnover": (0, 4),
    "max_gross": (0.01, 10),
    "cost_aversion": (0, 100),
}


def flag(name: str) -> str:
    return f"`--{name.replace('_', '-')}`"


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """A portfolio is top-k unless `tracking_error`, `long_short` or `neutral` asks for the optimiser.

    A field left at None takes the default that the manual's page on portfolios gives.

    Attributes:
        top: the number of stocks that top-k holds.
        drop: the most that it replaces at a time. By default that follows from the horizon and the costs.
        horizon: the days of return that a score predicts.
        rebalance: trade on every n-th day of scores.
        rules: "market", or "qlib" or "qlib-directional" for Qlib's benchmark settings, quirks included.
        trade_at: "close" or "open", of the day after the scores.
        cash: the starting account.
        slippage: lost on each trade, as a share of its value, like `buy_cost` and `sell_cost`.
        borrow_cost: paid on short positions, as a share of their value a year.
        volume_cap: the largest share of a day's volume that one order may take.
        tracking_error: the optimiser's most predicted volatility a year over its benchmark, which long-short is cash.
        neutral: what the optimiser takes no bet on: any of sector, beta, size, volatility and momentum.
        max_weight: how far a stock's weight may lie from its weight in the benchmark, like `max_sector`.
        max_style: how far a style may lie from the benchmark's, in standard deviations across stocks.
        max_turnover: the most that is bought plus sold at a time, as a share of the account. Idle cash comes on top.
        max_gross: the most that long plus short positions may be, as a multiple of the account.
        cost_aversion: how many times the optimiser counts its costs.
    """

    top: int | None = None
    drop: int | None = None
    horizon: int | None = None
    rebalance: int = 1
    rules: str = "market"
    trade_at: str = "close"
    cash: float = 1e8
    buy_cost: float | None = None
    sell_cost: float | None = None
    slippage: float = 0.0
    borrow_cost: float | None = None
    volume_cap: float | None = None
    tracking_error: float | None = None
    long_short: bool = False
    neutral: tuple[str, ...] = ()
    max_weight: float | None = None
    max_sector: float | None = None
    max_style: float | None = None
    max_turnover: float | None = None
    max_gross: float | None = None
    cost_aversion: float | None = None

    def __post_init__(self) -> None:
        require_choice("rules", self.rules, ("market", "qlib", "qlib-directional"))
        require_choice("time to trade", self.trade_at, ("close", "open"))
        for name in self.neutral:
            require_choice("factor to be neutral to", name, NEUTRAL_CHOICES)
        for name in self._given(_RANGES):
            require_range(flag(name), getattr(self, name), *_RANGES[name])
        for name in self._given(("top", "drop", "horizon", "rebalance")):
            if getattr(self, name) % 1:
                raise InputError(f"{flag(name)} must be a whole number, not {getattr(self, name)}.")
        if self.is_optimised:
            self.refuse(TOP_K_OPTIONS, "The optimiser chooses how many stocks to hold and to trade")
        else:
            self.refuse(OPTIMISER_LIMITS, "Only the optimiser has limits, and `--tracking-error` asks for it")
        if not self.long_short:
            self.refuse(["max_gross"], "Without `--long-short` nothing is sold short")
        if "sector" in self.neutral:
            self.refuse(["max_sector"], "The portfolio is neutral to sectors")
        if self.rules != "market":
            self.refuse([*OPTIMISER_CHOICES, "trade_at"], "Qlib's rules are for top-k at the close")

    @classmethod
    def of(cls, keywords: Mapping[str, Any], command: str, has_index_weights: bool = False) -> Self:
        """From a command's keywords, where None is the default and `strategy` may be a name like "top30drop30"."""
        require_known_keywords(keywords, ["strategy", *(field.name for field in fields(cls))], command)
        given = {name: value for name, value in keywords.items() if value is not None}
        if (name := given.pop("strategy", None)) is not None:
            if not (named := re.fullmatch(r"top(\d+)drop(\d+)", name)):
                raise InputError(f"Unknown strategy {name!r}. Write it like the paper's top30drop30.")
            if given.keys() & set(TOP_K_OPTIONS):
                raise InputError("`--strategy` sets `--top` and `--drop`. Give the name or the numbers.")
            given |= {"top": int(named[1]), "drop": int(named[2])}
        neutral = given.get("neutral", ())
        names = neutral.split(",") if isinstance(neutral, str) else neutral
        given["neutral"] = tuple(name.strip().lower() for name in names)
        if has_index_weights and given.get("long_short"):
            raise InputError("A long-short book is measured against cash. Leave out `--index-weights`.")
        if has_index_weights and not given.keys() & set(TOP_K_OPTIONS):
            given.setdefault("tracking_error", DEFAULT_TRACKING_ERROR)
        return cls(**given)

    @property
    def is_optimised(self) -> bool:
        return bool(self._given(OPTIMISER_CHOICES))

    @property
    def days_ahead(self) -> int:
        return int(self.horizon or DEFAULT_HORIZON)

    def _given(self, names: Iterable[str]) -> list[str]:
        defaults = {field.name: field.default for field in fields(self)}
        return [name for name in names if getattr(self, name) != defaults[name]]

    def refuse(self, names: Iterable[str], why: str) -> None:
        """Refuse any of these options that the user set, since it would have no effect."""
        for name in self._given(names):
            raise InputError(f"{why}, so {flag(name)} would have no effect. Leave it out.")
