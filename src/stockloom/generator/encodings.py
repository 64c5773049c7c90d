"""How a history becomes characters, and how characters become prices again."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from stockloom.errors import InputError, require_choice
from stockloom.generator import volatility
from stockloom.generator.history import History
from stockloom.generator.text import COMMA, fixed_width_grammar, number_grammar, to_text, to_tokens

PAPER_ENCODINGS = ("integers", "rounded", "raw")
RETURN_ENCODINGS = ("returns", "bars")
CLOSES = 3
RANGES = 6
WHOLE_BARS = 7  # characters in a day: `57,` and `57412,` and `574123,`
# One model learns every width, so that a file with closes alone works too.
SHARE_OF_WIDTH = {0: 1.0, CLOSES: 0.2, RANGES: 0.05, WHOLE_BARS: 0.75}
WARM_UP = 15  # days that only start the running means
VOLUME_RATE = 0.1
MAX_MOVE = 3.0  # bounds a day's gap, wicks and change of volume, in logs
MAX_DRIFT = 200.0  # keeps a path within what a float can hold


@dataclass
class Encoded:
    """A history's characters. `width` is the characters in a day, or 0 where that varies.

    The scaled encodings add, for each encoded day, its scale, its return, and the state after it.
    """

    tokens: np.ndarray
    width: int = 0
    scales: np.ndarray = field(default_factory=lambda: np.empty(0))
    returns: np.ndarray = field(default_factory=lambda: np.empty(0))
    state: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass
class Encoding:
    """The interface. An encoding's fields are stored in the checkpoint's config."""

    name: str
    has_density = False
    min_days = 2

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def widths(self, history: History) -> list[int]:
        """The widths in which this history can be written, richest first."""
        return [0]

    def grammar(self, width: int) -> np.ndarray:
        raise NotImplementedError

    def encode(self, history: History, width: int) -> Encoded:
        raise NotImplementedError

    def decode(
        self, tokens: np.ndarray, width: int, state: dict[str, np.ndarray], within: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Prices (paths, days) of tokens (paths, characters), continuing from each path's `state`.

        `within` (paths, days, 5) is uniform, and places each value inside the bin that its digits name.
        """
        raise NotImplementedError

    def signatures(self, tokens: np.ndarray, width: int, days: int | None = None) -> np.ndarray:
        """One number for each day of (paths, characters), equal where the day was written alike."""
        raise NotImplementedError


@dataclass
class PlainNumbers(Encoding):
    """The paper's: closes cut to `integers`, `rounded` to three figures, or `raw`, as in `101.5, 99.25, `."""

    digits: int = 6
    decimals: int = 6

    def spell(self, close: Any) -> str:
        if self.name == "integers":
            return str(int(close))
        figures = 3 if self.name == "rounded" else None
        return np.format_float_positional(close, figures, fractional=False, trim="-")

    def fit(self, histories: list[History]) -> "PlainNumbers":
        parts = [self.spell(close).partition(".") for history in histories for close in np.unique(history.close)]
        digits = max(len(whole) for whole, _, _ in parts) + 1
        return PlainNumbers(self.name, max(digits, self.digits), max(len(fraction) for _, _, fraction in parts))

    def grammar(self, width: int) -> np.ndarray:
        return number_grammar(self.digits, self.decimals)

    def encode(self, history: History, width: int) -> Encoded:
        return Encoded(to_tokens("".join(self.spell(close) + ", " for close in history.close)))

    def signatures(self, tokens: np.ndarray, width: int, days: int | None = None) -> np.ndarray:
        return np.array([to_text(row).split(", ")[:-1][:days] for row in tokens]).astype(float)

    def decode(
        self, tokens: np.ndarray, width: int, state: dict[str, np.ndarray], within: np.ndarray
    ) -> dict[str, np.ndarray]:
        return {"close": self.signatures(tokens, width, within.shape[1])}


def bar_shape(history: History) -> np.ndarray:
    """Each day's opening gap and its two wicks, in logs. A missing or impossible part counts as none."""
    with np.errstate(all="ignore"):
        opens, high, low, close = (
            np.log(history.values[name].astype(float)) for name in ("open", "high", "low", "close")
        )
    opens = np.where(np.isfinite(opens[1:]), opens[1:], close[:-1])
    wicks = np.stack([high[1:] - np.maximum(opens, close[1:]), np.minimum(opens, close[1:]) - low[1:]], 1)
    return np.column_stack([opens - close[:-1], np.nan_to_num(wicks, posinf=0).clip(min=0)]).clip(-0.5, 0.5)


def log_volume(history: History) -> np.ndarray:
    """A day without a volume takes the last one there was, or else the first."""
    volume = history.values["volume"].astype(float)
    last = np.maximum.accumulate(np.where(volume > 0, np.arange(len(volume)), np.argmax(volume > 0)))
    return np.log(np.where(volume[last] > 0, volume[last], 1))


@dataclass
class DigitDays(Encoding):
    """A day is two digits for its scaled return, a digit for each other part that the history has, and a comma."""

    has_density = True
    min_days = 2 * WARM_UP

    def widths(self, history: History) -> list[int]:
        values = history[-250:].values
        if self.name == "returns" or not {"open", "high", "low"} <= set(values):
            return [CLOSES]
        if np.mean((values["high"] > values["low"]) & (values["open"] > 0)) < 0.5:
            return [CLOSES]
        with_volume = "volume" in values and np.mean(values["volume"] > 0) > 0.9
        return [WHOLE_BARS] * bool(with_volume) + [RANGES, CLOSES]

    def grammar(self, width: int) -> np.ndarray:
        return fixed_width_grammar(width)

    def signatures(self, tokens: np.ndarray, width: int, days: int | None = None) -> np.ndarray:
        return (10.0 * tokens[:, ::width] + tokens[:, 1::width])[:, :days]


@dataclass
class ScaledReturns(DigitDays):
    """Each log return, divided by its forecast scale and passed through a Student-t CDF, as two digits: `57,03,`.

    With `bars`, a digit each for the opening gap, the two wicks and the volume follows, where a history has them.
    A model that gives all digits the same chance is exactly the classical model in `volatility`.
    """

    close_weights: list[list[float]] = field(default_factory=list)
    bar_weights: list[list[float]] = field(default_factory=list)
    gap_share: float = 0.3  # of the day's return that comes overnight
    gap_scale: float = 0.35
    wick_scale: float = 0.6
    volume_scale: float = 0.35

    def fit(self, histories: list[History], limit: int = 400_000) -> "ScaledReturns":
        """Fit the blends on days spread evenly over the histories."""
        stride = 1 + sum(map(len, histories)) // limit
        fitted = ScaledReturns(self.name)
        for name, width in (("close_weights", CLOSES), ("bar_weights", RANGES)):
            means = []
            returns = []
            for index, history in enumerate(histories):
                if width in self.widths(history):
                    sizes = volatility.day_sizes(history.returns, bar_shape(history) if width > CLOSES else None)
                    days = np.arange(WARM_UP + index % stride, len(sizes), stride)
                    means.append(volatility.running_sizes(sizes)[days - 1])
                    returns.append(history.returns[days])
            if means:
                setattr(fitted, name, volatility.fit_weights(np.concatenate(means), np.concatenate(returns)).tolist())
        fitted.name = self.name if fitted.bar_weights else "returns"
        return fitted

    def _weights(self, width: int) -> np.ndarray:
        return np.array(self.close_weights if width == CLOSES else self.bar_weights)

    def encode(self, history: History, width: int) -> Encoded:
        returns = history.returns
        shape = bar_shape(history) if width > CLOSES else None
        means = volatility.running_sizes(volatility.day_sizes(returns, shape))
        scales = volatility.blend(means, self._weights(width))[WARM_UP - 1 : -1]
        returns = returns[WARM_UP:]
        state = {"means": means[WARM_UP:], "days_seen": np.arange(WARM_UP, len(means)) + 1}
        state["close"] = history.close[WARM_UP + 1 :].astype(float)
        uniforms = []
        if shape is not None:
            gap, upper, lower = shape[WARM_UP:].T
            uniforms.append(volatility.t_cdf((gap - self.gap_share * returns) / (self.gap_scale * scales)))
            uniforms += [-np.expm1(-wick / (self.wick_scale * scales)) for wick in (upper, lower)]
        if width == WHOLE_BARS:
            volume = log_volume(history)
            usual = volatility.running_mean(volume, VOLUME_RATE)
            uniforms.append(volatility.t_cdf((volume[1:] - usual[:-1])[WARM_UP:] / self.volume_scale))
            state["volume"] = usual[WARM_UP + 1 :]
        percent = (100 * volatility.t_cdf(returns / scales)).astype(int).clip(0, 99)
        digits = [percent // 10, percent % 10, *((10 * u).astype(int).clip(0, 9) for u in uniforms)]
        tokens = np.stack([*digits, np.full(len(returns), COMMA)], 1).astype(np.uint8)
        return Encoded(tokens.ravel(), width, scales, returns, state)

    def decode(
        self, tokens: np.ndarray, width: int, state: dict[str, np.ndarray], within: np.ndarray
    ) -> dict[str, np.ndarray]:
        shocks = volatility.t_quantile((self.signatures(tokens, width) + within[..., 0]) / 100)
        others = (tokens.reshape(len(tokens), -1, width)[..., 2:-1] + within[..., 1 : width - 2]) / 10
        if width > CLOSES:
            gaps = self.gap_share * shocks + self.gap_scale * volatility.t_quantile(others[..., 0])
            shapes = np.dstack([gaps, -self.wick_scale * np.log1p(-others[..., 1:3].clip(max=1 - 1e-12))])
        weights = self._weights(width)
        means = state["means"]
        returns = np.empty_like(shocks)
        for day in range(shocks.shape[1]):
            scale = volatility.blend(means, weights)
            returns[:, day] = scale * shocks[:, day]
            if width > CLOSES:
                shapes[:, day] = (scale[:, None] * shapes[:, day]).clip(-MAX_MOVE, MAX_MOVE)
            sizes = volatility.day_sizes(returns[:, day], shapes[:, day] if width > CLOSES else None)
            means = volatility.advance_sizes(means, sizes, state["days_seen"] + day + 1)
        close = state["close"][:, None] * np.exp(returns.cumsum(1).clip(-MAX_DRIFT, MAX_DRIFT))
        if width == CLOSES:
            return {"close": close}
        opens = np.column_stack([state["close"], close[:, :-1]]) * np.exp(shapes[..., 0])
        high = np.maximum(opens, close) * np.exp(shapes[..., 1])
        low = np.minimum(opens, close) / np.exp(shapes[..., 2])
        bars = {"close": close, "open": opens, "high": high, "low": low}
        if width == WHOLE_BARS:
            surprise = (self.volume_scale * volatility.t_quantile(others[..., 3])).clip(-MAX_MOVE, MAX_MOVE)
            usual = state["volume"][:, None] + VOLUME_RATE * (surprise.cumsum(1) - surprise)
            bars["volume"] = np.exp((usual + surprise).clip(-MAX_DRIFT, MAX_DRIFT))
        return bars


def make_encoding(fields: dict[str, Any]) -> PlainNumbers | ScaledReturns:
    require_choice("encoding", fields["name"], RETURN_ENCODINGS + PAPER_ENCODINGS)
    return (PlainNumbers if fields["name"] in PAPER_ENCODINGS else ScaledReturns)(**fields)


def why_unusable(history: History, encoding: Encoding) -> str | None:
    if len(history) < encoding.min_days:
        return f"too short a history: {len(history)} days, where {encoding.min_days} are needed"
    if encoding.has_density and np.ptp(history.close[-4 * WARM_UP :]) == 0:
        return "a constant price, which has no volatility to scale by"
    return None


def require_density(encoding: Encoding) -> None:
    if not encoding.has_density:
        raise InputError(f"The '{encoding.name}' encoding has no likelihood. Train with `--set encoding=days`.")
