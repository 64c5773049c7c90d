"""Apply what a vendor says about splits and dividends, once: to prices that do not have it yet."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from stockloom.prices.calendars import session_numbers
from stockloom.prices.dated import DatedTable

PRICES = ("open", "high", "low", "close", "vwap")
# Columns that reading adds: the adjusted close over the close, and what a vendor's layout tells of its conventions.
CLOSE_FACTOR = "close_factor"
VOLUME_LIKELY_ADJUSTED = "volume_likely_adjusted"
SPLITS_LIKELY_APPLIED = "splits_likely_applied"
RETURNS_ARE_THE_VENDORS = "returns_are_the_vendors"
_VENDORS_COLUMNS = {CLOSE_FACTOR, "adj_factor", "split", "dividend", "return", "percent_return", "previous_close"}
USUAL_MOVE = 0.015
USUAL_VOLUME_DRIFT = 0.4  # of the log of the median volume, from one fortnight to the next
STRONG_EVIDENCE = 4.0  # a log of odds
RETURN_ROUNDING = 2e-4


def _filled(values: np.ndarray) -> np.ndarray:
    return values if not np.isnan(values).any() else pd.Series(values).ffill().bfill().fillna(1).to_numpy()


def _steps(values: np.ndarray) -> np.ndarray:
    """The log of each value over the one before; 0 for the first."""
    return np.diff(np.log(values), prepend=np.log(values[0]))


def _factor_of(steps: np.ndarray) -> np.ndarray:
    """The factor that makes these steps and ends at 1, so that the last prices stay as quoted."""
    return np.exp(np.cumsum(steps) - steps.sum())


def _is_power_of_ten(logs: np.ndarray) -> bool:
    return bool(np.abs(logs - np.round(np.median(logs))).mean() < 0.01)


@dataclass
class _Stock:
    """One stock's columns, as the vendor gave them. `sessions` numbers its trading days."""

    columns: dict[str, np.ndarray]
    sessions: np.ndarray | None

    def has(self, name: str) -> bool:
        return name in self.columns and not np.isnan(self.columns[name]).all()

    @cached_property
    def close(self) -> np.ndarray:
        return self.columns["close"].astype(float)

    def shows_no_step(self, steps: np.ndarray) -> bool:
        """Whether the closes clearly go on smoothly where an adjustment by `steps` would have them jump."""

        def surprise(moves: np.ndarray) -> float:
            return float(2.5 * np.log1p((moves / USUAL_MOVE) ** 2 / 4).sum())  # Student's t with 4 degrees

        moves = _steps(self.close)[steps != 0]
        return surprise(moves + steps[steps != 0]) - surprise(moves) > STRONG_EVIDENCE

    def applied_scale(self, factor: np.ndarray) -> float | None:
        """None for quoted prices. For prices that already hold `factor`, what it was multiplied by in them."""
        if not (self.has("amount") and self.has("volume")):
            return 1 / factor[-1] if self.shows_no_step(_steps(factor)) else None
        # Amount over volume is the quoted price, up to a power of ten.
        over_quoted = np.log10(self.close * self.columns["volume"] / self.columns["amount"])
        known = np.isfinite(over_quoted)
        if not known.any():
            return None
        as_quoted = over_quoted[known]
        as_adjusted = (over_quoted - np.log10(factor))[known]
        if _is_power_of_ten(as_adjusted) and not _is_power_of_ten(as_quoted):
            return 1.0
        return 1 / factor[-1] if as_adjusted.std() < 0.9 * as_quoted.std() else None

    def event_steps(self) -> np.ndarray:
        """The steps of the splits and dividends in the vendor's own columns, unless the prices hold them already."""
        steps = np.zeros(len(self.close))
        splits = np.log(np.where(self.columns["split"] > 0, self.columns["split"], 1)) if self.has("split") else steps
        paid = np.nan_to_num(self.columns.get("dividend", steps)).clip(min=0)
        dividends = np.log1p(paid / self.close)
        moves = _steps(self.close)
        # A 2-for-1 is written 2, 1:2 or 0.5, and where it is large the closes show which way it went.
        splits = np.where((np.abs(moves - splits) < np.abs(splits) / 3) & (np.abs(splits) > 0.3), -splits, splits)
        if self.has(SPLITS_LIKELY_APPLIED) or self.shows_no_step(splits):
            splits = np.where(np.abs(moves + splits) < np.abs(moves), splits, 0)  # those that the vendor missed
        steps = splits + (0 if self.shows_no_step(dividends) else dividends)
        steps[0] = 0
        return steps

    def reported_returns(self) -> np.ndarray | None:
        """The vendor's own log returns."""
        if self.has("return"):
            return np.log1p(self.columns["return"])
        if self.has("previous_close"):
            return np.log(self.close / self.columns["previous_close"])
        return np.log1p(self.columns["percent_return"] / 100) if self.has("percent_return") else None

    def missing_steps(self, factor: np.ndarray) -> np.ndarray | None:
        """What the vendor's returns hold beyond the closes and `factor`. None if they are not this stock's returns."""
        if (reported := self.reported_returns()) is None or self.sessions is None:
            return None
        moves = _steps(self.close * factor)
        # After a missing row, a reported return covers a shorter time than the closes do.
        comparable = np.isfinite(reported) & (np.diff(self.sessions, prepend=self.sessions[0]) == 1)
        steps = np.where(comparable, reported - moves, 0)
        differs = np.abs(steps) > RETURN_ROUNDING
        are_log_returns = np.abs(np.expm1(reported) - moves)[comparable].sum() < np.abs(steps).sum() / 10
        if not comparable.any() or differs.sum() > max(comparable.sum() / 5, 1) or are_log_returns:
            return None
        return np.where(differs, steps, 0)

    def volume_holds_splits(self, factor: np.ndarray) -> bool:
        """Whether the volume stays level across splits, as in EODHD's files, whose prices alone are as quoted."""
        odds = STRONG_EVIDENCE / 2 if self.has(VOLUME_LIKELY_ADJUSTED) else -1.4 * STRONG_EVIDENCE
        steps = _steps(factor)
        volume = self.columns["volume"]
        splits = np.flatnonzero(np.abs(steps) > np.log(1.2))
        for row in splits:
            change = np.log(np.median(volume[row : row + 10]) / np.median(volume[max(row - 10, 0) : row]))
            odds += np.nan_to_num(((change - steps[row]) ** 2 - change**2) / (2 * USUAL_VOLUME_DRIFT**2), posinf=0)
        return len(splits) > 0 and odds > 0


@dataclass
class _Scaling:
    """Prices are multiplied by `prices`, and volume is divided by `volume`. The quote is then close / `factor`."""

    prices: np.ndarray | float
    volume: np.ndarray | float
    factor: np.ndarray | float
    how: list[str]


def _by_factor(stock: _Stock) -> _Scaling:
    if stock.has(CLOSE_FACTOR):
        given = stock.columns[CLOSE_FACTOR]
        factor = _filled(given)  # a file of later days may lack the adjusted close
        if stock.has("volume") and stock.volume_holds_splits(factor):
            return _Scaling(factor, 1.0, given, ["prices scaled by the adjusted close; the volume held its splits"])
        return _Scaling(factor, factor, given, ["whole bars scaled by the adjusted close"])
    if stock.has("adj_factor"):
        factor = _filled(stock.columns["adj_factor"])
        if stock.has("dividend_factor"):
            factor = factor * _filled(stock.columns["dividend_factor"])
        if (scale := stock.applied_scale(factor)) is not None:
            return _Scaling(1.0, factor * scale, factor * scale, ["the prices already held their adjustment factor"])
        return _Scaling(factor, factor, factor, ["whole bars scaled by the adjusted factor"])
    if stock.has("factor"):
        return _Scaling(1.0, 1.0, stock.columns["factor"], ["already adjusted, with a factor"])
    if stock.has("split") or stock.has("dividend"):
        steps = stock.event_steps()
        factor = _factor_of(steps)
        how = (
            "whole bars scaled by the splits and dividends" if steps.any() else "no split or dividend was left to apply"
        )
        return _Scaling(factor, factor, factor if stock.has("split") else np.nan, [how])
    return _Scaling(1.0, 1.0, np.nan, [])


def _scaling(stock: _Stock) -> _Scaling:
    scaling = _by_factor(stock)
    if not stock.has(CLOSE_FACTOR) and (steps := stock.missing_steps(np.asarray(scaling.prices))) is not None:
        rest = _factor_of(steps)
        # Returns that never differ from the closes may have been computed from them, and then vouch for nothing.
        vouches = steps.any() or stock.has(RETURNS_ARE_THE_VENDORS)
        factor = np.nan_to_num(scaling.factor, nan=1.0) * rest if vouches else scaling.factor
        how = [*scaling.how, "matched to the vendor's own returns"]
        return _Scaling(scaling.prices * rest, scaling.volume * rest, factor, how)
    return replace(scaling, how=scaling.how or ["none in the file"])


def _vwap(values: dict[str, np.ndarray]) -> np.ndarray:
    """Vendors count amount and volume in units that differ by powers of ten: take the one that fits the day's range."""
    ratio = values["amount"] / values["volume"]
    vwap = ratio * 10 ** np.round(np.log10(values["close"] / ratio))
    slack = 1 + 1e-9  # for the rounding of the adjustment
    return np.where((vwap * slack >= values["low"]) & (vwap <= values["high"] * slack), vwap, np.nan)


def _scale(bars: DatedTable) -> None:
    has_returns = {"return", "percent_return", "previous_close"} & set(bars.values)
    sessions = session_numbers(bars) if has_returns else None
    prices, volume, factor = np.ones((3, len(bars)), bars["close"].dtype)
    for index in range(len(bars.symbols)):
        rows = bars.rows_of(index)
        columns = {name: column[rows] for name, column in bars.values.items()}
        scaling = _scaling(_Stock(columns, None if sessions is None else sessions[rows]))
        prices[rows] = scaling.prices
        volume[rows] = scaling.volume
        factor[rows] = scaling.factor
        bars.findings.adjustments += [how for how in scaling.how if how not in bars.findings.adjustments]
    bars.values |= {name: bars[name] * prices for name in PRICES if name in bars.values} | {"factor": factor}
    if "volume" in bars.values:
        bars.values["volume"] = bars["volume"] / volume


def adjust(bars: DatedTable) -> None:
    """Adjust sorted `bars` in place. `factor` is NaN where the vendor does not vouch for having covered splits."""
    with np.errstate(all="ignore"):
        if _VENDORS_COLUMNS & set(bars.values):
            _scale(bars)
        else:
            has_factor = "factor" in bars.values
            bars.findings.adjustments.append("already adjusted, with a factor" if has_factor else "none in the file")
        if {"amount", "volume", "high", "low"} <= set(bars.values):
            given = bars.values.get("vwap")
            bars.values["vwap"] = (
                _vwap(bars.values) if given is None else np.where(given > 0, given, _vwap(bars.values))
            )
