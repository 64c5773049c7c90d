"""Every operator that a formula may name, each built from a few window routines and NumPy's functions.

The rules for missing values, short windows and constant series are Qlib's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from stockloom.factors.expressions import across, windows
from stockloom.factors.expressions.nodes import Kind, Node, column, constant, each, node

FLAT = 2e-5  # Qlib takes a window with no more standard deviation than this for constant
FORGOTTEN = 1e-7  # the weight below which an exponential mean needs a day no longer
WHOLE_HISTORY = 1 << 30  # what a window of 0 stands for
CLOCK = node(Kind.CLOCK, None)


class Argument(Enum):
    SERIES = "a series"
    WINDOW = "a whole number of days, or 0 for the whole history"
    OFFSET = "a whole number of days"
    SPAN = "a number of days, or a rate between 0 and 1"
    LEVEL = "a number from 0 to 1"


@dataclass(frozen=True)
class Operator:
    """With `takes_more`, the last argument may be repeated."""

    build: Callable[..., Node]
    arguments: tuple[Argument, ...]
    takes_more: bool = False


def _as_number(test: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: test(*values).astype(float)


def _chosen(condition: np.ndarray, chosen: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.where(condition != 0, chosen, other)


# Most operators use the next three, each of which numba makes in one pass where NumPy would take several.
@windows.kernel
def _kept_above(values: np.ndarray, sizes: np.ndarray, least: float) -> np.ndarray:
    kept = np.empty_like(values)
    for day in range(len(values)):
        for stock in range(values.shape[1]):
            value = values[day, stock]
            kept[day, stock] = value if sizes[day, stock] > least else np.nan
    return kept


@windows.kernel
def _centred_squares(squares: np.ndarray, total: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """0 where the difference is within rounding."""
    return (squares - total * mean) * (squares - total * mean > 1e-14 * squares)


@windows.kernel
def _missing_with(values: np.ndarray, other: np.ndarray) -> np.ndarray:
    return values + other * 0


def _along(function: Callable[..., Any], *series: Node, window: int, others: tuple[float, ...] = ()) -> Node:
    earliest = 1 - window if window else -math.inf
    return node(Kind.ALONG, function, series, (window or WHOLE_HISTORY, *others), (earliest, 0))


def _total(series: Node, window: int) -> Node:
    return _along(windows.total, series, window=window)


def _with_the_other(series: Node, other: Node) -> Node:
    """Missing where `other` is."""
    return each(_missing_with, series, other)


def ref(series: Node, days: int) -> Node:
    if days == 0:  # Qlib's quirk
        return node(Kind.ALONG, windows.first, (series,), (), (-math.inf, 0))
    return node(Kind.ALONG, windows.shifted, (series,), (days,), (-days, -days))


def count(series: Node, window: int) -> Node:
    return _along(windows.count, series, window=window)


def _of_some(values: Node, series: Node, window: int, fewest: int = 1) -> Node:
    return each(_kept_above, values, count(series, window), fewest - 1)


def mean(series: Node, window: int) -> Node:
    return _total(series, window) / count(series, window)


def _squares(series: Node, window: int) -> Node:
    """The sum of squares about the mean."""
    return each(_centred_squares, _total(series * series, window), _total(series, window), mean(series, window))


def _products(first: Node, second: Node, window: int) -> Node:
    """The sum of products about the means, of series that are missing on the same days."""
    return _total(first * second, window) - _total(first, window) * mean(second, window)


def variance(series: Node, window: int) -> Node:
    return _squares(series, window) / (count(series, window) - 1)


def deviation(series: Node, window: int) -> Node:
    return each(np.sqrt, variance(series, window))


def _unless_flat(values: Node, series: Node, window: int) -> Node:
    return each(_kept_above, values, variance(series, window), FLAT**2)


def covariance(first: Node, second: Node, window: int) -> Node:
    first, second = _with_the_other(first, second), _with_the_other(second, first)
    return _of_some(_products(first, second, window) / (count(first, window) - 1), first, window, 2)


def correlation(first: Node, second: Node, window: int) -> Node:
    one, other = _with_the_other(first, second), _with_the_other(second, first)
    spreads = each(np.sqrt, _squares(one, window) * _squares(other, window))
    found = each(_kept_above, _products(one, other, window) / spreads, spreads, 0)
    return _unless_flat(_unless_flat(found, first, window), second, window)


def slope(series: Node, window: int) -> Node:
    days = _with_the_other(CLOCK, series)
    return _of_some(_products(days, series, window) / _squares(days, window), series, window, 2)


def r_square(series: Node, window: int) -> Node:
    explained = slope(series, window) * _products(_with_the_other(CLOCK, series), series, window)
    return _unless_flat(explained / _squares(series, window), series, window)


def residual(series: Node, window: int) -> Node:
    days = _with_the_other(CLOCK, series)
    return series - mean(series, window) - slope(series, window) * (days - mean(days, window))


def _moment(series: Node, window: int, power: int) -> Node:
    """The central moment, by the binomial theorem, over the variance to the matching power."""
    shift = mean(series, window) * -1
    central = each(np.power, shift, power) * (1 - power)
    for own in range(2, power + 1):
        central += (
            mean(each(np.power, series, own), window) * each(np.power, shift, power - own) * math.comb(power, own)
        )
    return central / each(np.power, _squares(series, window) / count(series, window), power / 2)


def skew(series: Node, window: int) -> Node:
    days = count(series, window)
    found = _moment(series, window, 3) * each(np.sqrt, days * (days - 1)) / (days - 2)
    return _of_some(each(_chosen, _squares(series, window), found, 0), series, window, 3)


def kurtosis(series: Node, window: int) -> Node:
    days = count(series, window)
    found = (_moment(series, window, 4) * (days + 1) - (days - 1) * 3) * (days - 1) / (days - 2) / (days - 3)
    return _of_some(each(_chosen, _squares(series, window), found, -3), series, window, 4)


def largest(series: Node, window: int) -> Node:
    return _along(windows.largest, series, window=window)


def place_of_largest(series: Node, window: int) -> Node:
    return _of_some(_along(windows.place_of_largest, series, window=window), series, window)


def rank(series: Node, window: int) -> Node:
    return _along(windows.rank_of_last, _with_the_other(series, series), window=window) / count(series, window)


def quantile(series: Node, window: int, level: float) -> Node:
    return _along(windows.quantile, series, window=window, others=(level,))


def mean_distance(series: Node, window: int) -> Node:
    constants = (window or WHOLE_HISTORY,)  # the mean already reaches back as far
    return node(Kind.ALONG, windows.total_distance, (series, mean(series, window)), constants) / count(series, window)


def weighted_mean(series: Node, window: int) -> Node:
    """Weights rise by one a day and add up to 1. Qlib then also divides by the number of values, and so do we."""
    days = each(np.minimum, CLOCK + 1, window or WHOLE_HISTORY)
    weighted = _total(series * CLOCK, window) - (CLOCK - days) * _total(series, window)
    return _of_some(weighted / (days * (days + 1) / 2) / count(series, window), series, window)


def exponential_mean(series: Node, span: float) -> Node:
    rate = span if span < 1 else 2 / (span + 1)
    days = math.ceil(math.log(FORGOTTEN) / math.log1p(-rate)) if rate < 1 else 0
    return node(Kind.ALONG, windows.exponential_mean, (series,), (rate,), (-days, 0))


def _across(function: Callable[..., Any], grouping: str | None, *series: Node) -> Node:
    return node(Kind.ACROSS, function, series, (grouping,))


_SERIES = (Argument.SERIES,)
_OVER_WINDOW = (Argument.SERIES, Argument.WINDOW)
_UNARY: dict[str, Any] = {
    "Abs": np.abs,
    "Sign": np.sign,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Exp": np.exp,
    "Not": _as_number(np.logical_not),
}
_ARITHMETIC = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Power": np.power,
    "Greater": np.maximum, "Less": np.minimum,
}  # fmt: skip
_TESTS = {
    "Gt": np.greater, "Ge": np.greater_equal, "Lt": np.less, "Le": np.less_equal, "Eq": np.equal, "Ne": np.not_equal,
    "And": np.logical_and, "Or": np.logical_or,
}  # fmt: skip
_ROLLING: dict[str, Callable[[Node, int], Node]] = {
    "Count": count,
    "Sum": lambda series, window: _of_some(_total(series, window), series, window),
    "Mean": mean,
    "Var": variance,
    "Std": deviation,
    "Skew": skew,
    "Kurt": kurtosis,
    "Max": largest,
    "Min": lambda series, window: largest(series * -1, window) * -1,
    "IdxMax": place_of_largest,
    "IdxMin": lambda series, window: place_of_largest(series * -1, window),
    "Med": partial(quantile, level=0.5),
    "Mad": mean_distance,
    "Rank": rank,
    "Slope": slope,
    "Rsquare": r_square,
    "Resi": residual,
    "WMA": weighted_mean,
}
_ACROSS: dict[str, Callable[..., Any]] = {"Rank": across.rank, "ZScore": across.z_score, "Mean": across.mean}
_GROUPINGS = {"CS": None, "Sector": "sector", "Industry": "industry"}

OPERATORS: dict[str, Operator] = {
    **{name: Operator(partial(each, function), _SERIES) for name, function in _UNARY.items()},
    **{name: Operator(partial(each, function), 2 * _SERIES) for name, function in _ARITHMETIC.items()},
    **{name: Operator(partial(each, _as_number(test)), 2 * _SERIES) for name, test in _TESTS.items()},
    **{name: Operator(build, _OVER_WINDOW) for name, build in _ROLLING.items()},
    "If": Operator(partial(each, _chosen), 3 * _SERIES),
    "Ref": Operator(ref, (Argument.SERIES, Argument.OFFSET)),
    "Delta": Operator(lambda series, days: series - ref(series, days), (Argument.SERIES, Argument.OFFSET)),
    "EMA": Operator(exponential_mean, (Argument.SERIES, Argument.SPAN)),
    "Quantile": Operator(quantile, (*_OVER_WINDOW, Argument.LEVEL)),
    "Cov": Operator(covariance, _SERIES + _OVER_WINDOW),
    "Corr": Operator(correlation, _SERIES + _OVER_WINDOW),
}
for _prefix, _grouping in _GROUPINGS.items():
    for _name, _function in _ACROSS.items():
        OPERATORS[_prefix + _name] = Operator(partial(_across, _function, _grouping), _SERIES)
    OPERATORS[f"{_prefix}Residual"] = Operator(partial(_across, across.residual, _grouping), _SERIES, takes_more=True)

_CHANGE = column("close") / ref(column("close"), 1) - constant(1)
# Columns that follow from the bars.
DERIVED = {"change": _CHANGE, "market": _across(across.mean, None, _CHANGE)}
