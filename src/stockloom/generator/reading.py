"""From a source of prices to the histories that a generator can be trusted on."""

from dataclasses import replace

import numpy as np

from stockloom.errors import InputError, listing
from stockloom.generator.encodings import Encoding
from stockloom.generator.history import History, histories
from stockloom.generator.likelihood import LOOKBACK
from stockloom.generator.model import PriceTransformer
from stockloom.generator.sampling import prompt_length
from stockloom.prices.findings import Findings, Jump
from stockloom.prices.jump_choices import UndecidedJumps
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.read import read_bars, read_repaired, summarize
from stockloom.prices.sources import Source
from stockloom.progress import log

MATERIAL = 0.02  # a change in the forecast scale that is about the sampling error of a quantile of 1,000 paths


def _scaled(history: History, scale: np.ndarray | float) -> History:
    values = {name: column / scale if name == "volume" else column * scale for name, column in history.values.items()}
    return replace(history, values=values)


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


def _jumps_that_matter(model: PriceTransformer, history: History, first: int) -> list[Jump]:
    """The undecided jumps on which forecasts from the day at position `first` depend."""
    start = max(first - LOOKBACK, 0)
    history = history[start:]
    first = first - start
    if not (jumps := history.undecided_days()):
        return []
    width = model.encoding.widths(history)[0]
    if max(jumps) >= first - prompt_length(model, width) // width:
        return list(jumps.values())
    steps = np.ones(len(history))
    steps[list(jumps)] = [1 / jump.ratio for jump in jumps.values()]
    both = (history[:first], _scaled(history, np.cumprod(steps))[:first])
    as_real, as_splits = (model.encoding.encode(version, width).scales[-1] for version in both)
    return list(jumps.values()) if abs(as_real / as_splits - 1) > MATERIAL else []


def require_decided(model: PriceTransformer, stocks: list[History], since: np.datetime64 | None) -> None:
    """Refuse undecided jumps that would change the forecasts from `since`, or those after each stock's last bar."""
    jumps = []
    for history in (history for history in stocks if history.undecided):
        first = len(history) if since is None else int(np.searchsorted(history.dates, since))
        jumps += _jumps_that_matter(model, history, first)
    if jumps:
        raise UndecidedJumps(jumps, "The forecast of risk")
