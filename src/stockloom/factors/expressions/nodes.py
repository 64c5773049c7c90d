"""The graph of a set of formulas. Equal expressions are one node, so each is computed once."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any
from weakref import WeakValueDictionary

import numpy as np


class Kind(Enum):
    CONSTANT = auto()
    COLUMN = auto()  # its constant is the column's name
    CLOCK = auto()  # a stock's days since its first bar
    EACH = auto()  # a function of each value by itself
    ALONG = auto()  # a function of (days, stocks) that runs along the days
    ACROSS = auto()  # a function of all the stocks of each day


_serials = itertools.count()
_known: WeakValueDictionary[tuple[Any, ...], "Node"] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Node:
    """A value depends on the days from `earliest` to `latest`, counted from its own. Inputs have lower `serial`s."""

    kind: Kind
    function: Any
    inputs: tuple["Node", ...]
    constants: tuple[Any, ...]
    earliest: float
    latest: float
    serial: int = field(default_factory=lambda: next(_serials))

    def __add__(self, other: "Node | float") -> "Node":
        return each(np.add, self, other)

    def __sub__(self, other: "Node | float") -> "Node":
        return each(np.subtract, self, other)

    def __mul__(self, other: "Node | float") -> "Node":
        return each(np.multiply, self, other)

    def __truediv__(self, other: "Node | float") -> "Node":
        return each(np.divide, self, other)


def node(
    kind: Kind,
    function: Any,
    inputs: tuple[Node, ...] = (),
    constants: tuple[Any, ...] = (),
    days: tuple[float, float] = (0, 0),
) -> Node:
    """`days` are the earliest and the latest of its inputs' days that it reads, counted from its own."""
    key = (kind, function, inputs, constants)
    if (found := _known.get(key)) is None:
        dated = [part for part in inputs if part.kind is not Kind.CONSTANT]
        earliest = min((part.earliest for part in dated), default=0) + days[0]
        latest = max((part.latest for part in dated), default=0) + days[1]
        found = _known[key] = Node(kind, function, inputs, constants, earliest, latest)
    return found


def constant(value: float) -> Node:
    return node(Kind.CONSTANT, None, (), (float(value),))


def column(name: str) -> Node:
    return node(Kind.COLUMN, None, (), (name,))


def each(function: Callable[..., Any], *inputs: Node | float) -> Node:
    parts = tuple(part if isinstance(part, Node) else constant(part) for part in inputs)
    if all(part.kind is Kind.CONSTANT for part in parts):
        with np.errstate(all="ignore"):
            return constant(function(*(np.float64(part.constants[0]) for part in parts)))
    return node(Kind.EACH, function, parts)


def reachable(roots: Iterable[Node], stop_at: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """The nodes that `roots` need, inputs first. What lies behind a node to `stop_at` is left out."""
    seen = set(roots)
    waiting = list(seen)
    while waiting:
        current = waiting.pop()
        new = set() if stop_at(current) else set(current.inputs) - seen
        seen |= new
        waiting += new
    return sorted(seen, key=lambda own: own.serial)
