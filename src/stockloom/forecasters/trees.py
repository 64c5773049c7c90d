"""LightGBM, kept out of torch's process.

On macOS each brings its own OpenMP runtime, and a process that loads both can crash (pytorch#191933). So trees are
grown in a child process, and evaluated here from their saved text.
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit

from stockloom.threads import thread_count, thread_map

_GROW = """
import json, sys, lightgbm, numpy
parameters, rounds = json.loads(sys.argv[1])
features, labels = (numpy.load(name, mmap_mode="r") for name in sys.argv[2:])
booster = lightgbm.train(parameters, lightgbm.Dataset(features, labels), rounds)
sys.stdout.buffer.write(booster.model_to_string().encode())
"""


def grow_trees(features: np.ndarray, labels: np.ndarray, parameters: dict[str, Any], rounds: int) -> bytes:
    """The text of a model from `lightgbm.train`."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, "features.npy"), Path(folder, "labels.npy")]
        np.save(paths[0], features)
        np.save(paths[1], labels)
        command = [sys.executable, "-P", "-c", _GROW, json.dumps([parameters, rounds]), *map(str, paths)]
        child = subprocess.run(command, capture_output=True, check=False)
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit code {child.returncode}"
        raise OSError(f"LightGBM failed: {cause}")
    return child.stdout


@njit(cache=True, nogil=True)
def _sum_leaves(
    rows: np.ndarray, roots: np.ndarray, factors: np.ndarray, cuts: np.ndarray, children: np.ndarray, leaves: np.ndarray
) -> np.ndarray:
    totals = np.zeros(len(rows))
    for first in range(0, len(rows), 128):  # a block of rows and one tree stay in the cache together
        for root in roots:
            for row in range(first, min(first + 128, len(rows))):
                node = root
                while node >= 0:
                    node = children[node, int(rows[row, factors[node]] > cuts[node])]
                totals[row] += leaves[~node]
    return totals


@dataclass
class Forest:
    """All trees' splits in flat arrays. A node below zero is the leaf `~node`; inputs have no missing values."""

    roots: np.ndarray
    factors: np.ndarray
    cuts: np.ndarray
    children: np.ndarray
    leaves: np.ndarray

    @classmethod
    def from_text(cls, text: str) -> "Forest":
        roots: list[int] = []
        factors: list[int] = []
        cuts: list[float] = []
        children: list[list[int]] = []
        leaves: list[float] = []
        for block in text.partition("end of trees")[0].split("Tree=")[1:]:
            tree = {key: value.split() for key, _, value in (line.partition("=") for line in block.splitlines())}
            first_node = len(cuts)
            first_leaf = len(leaves)
            roots.append(first_node if tree["threshold"] else ~first_leaf)
            factors += map(int, tree["split_feature"])
            cuts += map(float, tree["threshold"])
            leaves += map(float, tree["leaf_value"])
            for pair in zip(map(int, tree["left_child"]), map(int, tree["right_child"]), strict=True):
                children.append([node + first_node if node >= 0 else node - first_leaf for node in pair])
        pairs = np.array(children, np.int32).reshape(-1, 2)
        return cls(np.array(roots, np.int32), np.array(factors, np.int32), np.array(cuts), pairs, np.array(leaves))

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """The sum over the trees for each of `rows` (count, factors)."""
        parts = np.array_split(np.ascontiguousarray(rows), thread_count() if len(rows) > 256 else 1)
        arrays = (self.roots, self.factors, self.cuts, self.children, self.leaves)
        return np.concatenate(thread_map(lambda part: _sum_leaves(part, *arrays), parts))
