"""What both sides of a benchmark share. Each measurement is a process of its own, so that its memory is its own."""

import json
import sys
import time
from pathlib import Path

WINDOW, FACTORS = 8, 158
BATCH = {"gru": 800, "transformer": 8192}  # Qlib's benchmark settings


def best_of(repeats, function):
    """The shortest time of several calls, and the last result."""
    times = []
    for _ in range(repeats):
        result = None  # or each call would have to find fresh memory
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def serve(functions):
    """Run `name folder [argument ...]` from the command line, and print the seconds that it returns."""
    name, folder, *arguments = sys.argv[1:]
    print(json.dumps(functions[name](Path(folder), *map(json.loads, arguments))))
