"""From a source of prices to the histories that a generator can be trusted on."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from stockloom.dates import as_day, require_unseen
from stockloom.errors import InputError, listing
from stockloom.generator.encodings import Encoding, why_unusable
from stockloom.generator.history import History, histories
from stockloom.generator.likelihood import LOOKBACK
from stockloom.generator.networks import Network
from stockloom.prices.findings import Findings, Jump
from stockloom.prices.jump_choices import UndecidedJumps
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.read import read_bars, read_repaired, summarize
from stockloom.prices.sources import Source
from stockloom.progress import log

STALE_DAYS = 30
MATERIAL = 0.02  # a change in the forecast scale that is about the sampling error of a quantile of 1,000 paths


def _scaled(history: History, scale: np.ndarray | float) -> History:
    values = {name: column / scale if name == "volume" else column * scale for name, column in history.values.items()}
    return replace(history, values=values, factor=None if history.factor is None else history.factor * scale)


def read_histories(prices: Source, encoding: Encoding, options: ReadOptions = INFER) -> tuple[list[History], Findings]:
    """Each stock's history, with its splits taken out, in the units of its last row in the source."""
    if not encoding.has_density and options.jumps is not None:
        raise InputError(
            "This encoding writes the values as they are, so `--jumps` would have no effect. Leave it out."
        )
    bars = read_repaired(prices, options) if encoding.has_density else read_bars(prices, options, positive=False)
    log.info(summarize(bars))
    stocks = list(histories(bars))
    if "rescaled" in bars.values:
        last_scales = bars["rescaled"][bars.bounds[1:] - 1]
        stocks = [_scaled(history, 1 / scale) for history, scale in zip(stocks, last_scales, strict=True)]
    return stocks, bars.findings


def keep_usable(stocks: list[History], reasons: list[str | None], findings: Findings) -> list[History]:
    """Leave out, by name, the stocks that have a reason. If none is left, that is an error."""
    unusable = {history.symbol: why for history, why in zip(stocks, reasons, strict=True) if why}
    problems = [f"{symbol} has {why}" for symbol, why in unusable.items()]
    if len(problems) == len(stocks):
        raise InputError(listing(problems, 2) + ".")
    if problems:
        log.warning("Left out: %s.", listing(problems, 3))
    for symbol, why in unusable.items():
        findings.leave_out([symbol], f"left out, with {why}")
    return [history for history in stocks if history.symbol not in unusable]


def why_not_current(history: History, encoding: Encoding, latest: np.datetime64) -> str | None:
    is_stale = history.dates[-1] < latest - STALE_DAYS
    return why_unusable(history, encoding) or (f"no bar since {history.dates[-1]}" if is_stale else None)


def current_histories(model: Network, stocks: list[History], findings: Findings) -> list[History]:
    """The stocks that paths can start from. The findings name the others."""
    latest = max(history.dates[-1] for history in stocks)
    require_unseen(latest + 1, model.config.last_day)
    earliest = max(latest, as_day(model.config.last_day or "0001-01-01") + STALE_DAYS)
    stocks = keep_usable(stocks, [why_not_current(history, model.encoding, earliest) for history in stocks], findings)
    require_decided(model, stocks, since=None)
    return stocks


def note_late_stocks(stocks: list[History], findings: Findings, latest: np.datetime64) -> None:
    late = [history.symbol for history in stocks if history.dates[-1] < latest]
    findings.leave_out(late, f"kept at their last close, as they have no bar on {latest}")


def read_shock(shock: Mapping[str, float | str] | str) -> dict[str, float]:
    """Each symbol's simple return, from a table of them or from text such as "SPY=-20%,TLT=0.05"."""
    entries = [entry.rpartition("=")[::2] for entry in shock.split(",")] if isinstance(shock, str) else shock.items()
    moves = {}
    for symbol, move in entries:
        text = str(move).strip().replace("−", "-")
        try:
            value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            symbol = ""
        if not symbol.strip() or symbol.strip() in moves:
            raise InputError(f"Write a shock as in `--shock SPY=-20%`, with each symbol once, not {shock!r}.")
        if value >= 1 and not text.endswith("%") and isinstance(move, str):
            raise InputError(f"A shock of {text} would be a rise of {value:.0%}. Write it with its percent sign.")
        moves[symbol.strip()] = value
    return moves


def describe_shock(moves: Mapping[str, float]) -> str:
    return " and ".join(
        f"{symbol} {'falls' if move < 0 else 'rises'} {abs(move):.1%}" for symbol, move in moves.items()
    )


def _jumps_that_matter(model: Network, history: History, first: int) -> list[Jump]:
    """The undecided jumps on which forecasts from the day at position `first` depend."""
    start = max(first - LOOKBACK, 0)
    history = history[start:]
    first = first - start
    if not (jumps := history.undecided_days()):
        return []
    width = model.encoding.widths(history)[0]
    if max(jumps) >= first - model.days_read(width):
        return list(jumps.values())
    steps = np.ones(len(history))
    steps[list(jumps)] = [1 / jump.ratio for jump in jumps.values()]
    both = (history[:first], _scaled(history, np.cumprod(steps))[:first])
    as_real, as_splits = (model.encoding.encode(version, width).scales[-1] for version in both)
    return list(jumps.values()) if abs(as_real / as_splits - 1) > MATERIAL else []


def require_decided(model: Network, stocks: list[History], since: np.datetime64 | None) -> None:
    """Refuse undecided jumps that would change the forecasts from `since`, or those after each stock's last bar."""
    jumps = []
    for history in (history for history in stocks if history.undecided):
        first = len(history) if since is None else int(np.searchsorted(history.dates, since))
        jumps += _jumps_that_matter(model, history, first)
    if jumps:
        raise UndecidedJumps(jumps, "The forecast of risk")
