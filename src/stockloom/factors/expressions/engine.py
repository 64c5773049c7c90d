"""Computing a graph over bars.

Operators across stocks are computed first, for the whole market. All else is computed for a few stocks at a time, so
that the intermediate values stay in the processor's cache.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stockloom.errors import InputError
from stockloom.factors.expressions import windows
from stockloom.factors.expressions.across import Peers
from stockloom.factors.expressions.nodes import Kind, Node, reachable
from stockloom.prices.dated import DatedTable
from stockloom.threads import thread_map

STOCKS_AT_ONCE = 32
INPUTS_AT_ONCE = 24  # of operators across stocks, each of which holds a value for every row


def _is_stored(node: Node) -> bool:
    return node.kind in (Kind.COLUMN, Kind.ACROSS)


class _Steps:
    """The nodes that `roots` need, and after each the values that are needed no longer."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self.nodes = reachable(roots, _is_stored)
        last_use = {node: node for node in self.nodes}
        last_use |= {part: node for node in self.nodes if not _is_stored(node) for part in node.inputs}
        self.freed: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for part, node in last_use.items():
            self.freed[node].append(part)
        self.outputs: dict[Node, list[int]] = {node: [] for node in self.nodes}
        for place, root in enumerate(roots):
            self.outputs[root].append(place)


class Engine:
    """`sessions` numbers each row among its stock's trading days, and `read` gives a column's value on each row."""

    def __init__(
        self,
        bars: DatedTable,
        sessions: np.ndarray,
        read: Callable[[str], np.ndarray],
        groups: Mapping[str, list[str | None]],
        roots: Sequence[Node],
    ) -> None:
        self.bars = bars
        self.sessions = sessions
        self.groups = groups
        self._steps = _Steps(roots)
        self._count = len(roots)
        needed = reachable(roots)
        self._stored = {node: read(node.constants[0]) for node in needed if node.kind is Kind.COLUMN}
        waiting = [node for node in needed if node.kind is Kind.ACROSS]
        self._peers = {
            grouping: self._peers_by(grouping)
            for grouping in {None, *(node.constants[0] for node in waiting)}
            if waiting
        }
        while waiting:
            ready = [node for node in waiting if self._is_ready(node)][:INPUTS_AT_ONCE]
            self._compute_across(ready)
            waiting = [node for node in waiting if node not in self._stored]

    def _peers_by(self, grouping: str | None) -> Peers:
        """Stocks with no sector are group 0."""
        group = np.zeros(len(self.bars.symbols), np.int64)
        if grouping is not None:
            group = pd.factorize(np.array(self.groups[grouping], object))[0] + 1
            if not group.any():
                raise InputError(
                    f"A formula compares stocks within their {grouping}. Give each one's with `--sectors`."
                )
        return Peers(self.bars.slot, self.bars.stock, group)

    def _is_ready(self, node: Node) -> bool:
        return all(part in self._stored for part in reachable(node.inputs, _is_stored) if _is_stored(part))

    def _compute_across(self, nodes: list[Node]) -> None:
        inputs = list({part: None for node in nodes for part in node.inputs})
        values = dict(zip(inputs, self._run(_Steps(inputs), len(inputs), self.bars.bounds), strict=True))

        def compute(node: Node) -> np.ndarray:
            peers = self._peers[node.constants[0]]
            own = [values[part] for part in node.inputs]
            with np.errstate(all="ignore"):
                found = node.function(peers, *own).astype(np.float32, copy=False)
                # In data of today, the stocks with no sector are those that were delisted. That must not show.
                if node.constants[0] is not None and not peers.group.all():
                    found = np.where(peers.group[peers.stock] == 0, node.function(self._peers[None], *own), found)
            return found.astype(np.float32, copy=False)

        self._stored |= dict(zip(nodes, thread_map(compute, nodes), strict=True))

    def _run_few(self, steps: _Steps, bounds: np.ndarray, out: np.ndarray) -> None:
        rows = slice(bounds[0], bounds[-1])
        counts = np.diff(bounds)
        days = self.sessions[rows] - self.sessions[bounds[:-1]].repeat(counts)
        lengths = days[np.cumsum(counts) - 1] + 1
        shape = (int(lengths.max()), len(counts))
        places = days.astype(np.int64) * shape[1] + np.arange(shape[1]).repeat(counts)
        clock = np.arange(shape[0], dtype=float)[:, None].repeat(shape[1], 1)
        values: dict[Node, Any] = {}
        for node in steps.nodes:
            if _is_stored(node):
                found = np.full(shape, np.nan)
                found.ravel()[places] = self._stored[node][rows]
            elif node.kind is Kind.CONSTANT:
                found = node.constants[0]
            elif node.kind is Kind.CLOCK:
                found = clock
            elif node.kind is Kind.EACH:
                found = node.function(*(values[part] for part in node.inputs))
            else:
                grids = [
                    values[part] if np.ndim(values[part]) else np.full(shape, values[part]) for part in node.inputs
                ]
                if node.function is windows.shifted and node.constants[0] < 0:  # nothing follows a stock's last bar
                    grids = [np.where(clock < lengths, grids[0], np.nan)]
                found = node.function(*grids, *node.constants)
            values[node] = found
            for output in steps.outputs[node]:
                out[output] = found.ravel().take(places) if np.ndim(found) else found
            for part in steps.freed[node]:
                del values[part]

    def _run(self, steps: _Steps, count: int, bounds: np.ndarray) -> np.ndarray:
        out = np.empty((count, bounds[-1] - bounds[0]), np.float32)

        def run_few(first: int) -> None:
            own = bounds[first : first + STOCKS_AT_ONCE + 1]
            with np.errstate(all="ignore"):
                self._run_few(steps, own, out[:, own[0] - bounds[0] : own[-1] - bounds[0]])

        thread_map(run_few, range(0, len(bounds) - 1, STOCKS_AT_ONCE))
        return out

    def compute(self, bounds: np.ndarray) -> np.ndarray:
        """(roots, rows) for the stocks within `bounds`."""
        return self._run(self._steps, self._count, bounds)
