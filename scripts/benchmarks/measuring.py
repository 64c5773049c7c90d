"""Running one measurement as a process of its own, and keeping the rows that come of it."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from stockloom.threads import thread_count

sys.path.append(str(Path(__file__).parents[1] / "studies"))
from records import RESULTS, hardware, load_result, save_result

STOCKLOOM = [sys.executable, "-m", "stockloom"]


class Cost(NamedTuple):
    seconds: float
    gb: float


def _peak_gb(process):
    peak = 0
    with suppress(psutil.NoSuchProcess):
        watched = psutil.Process(process.pid)
        while process.returncode is None:
            peak = max(peak, watched.memory_info().rss)
            time.sleep(0.02)
    return peak / 1e9


def run(command, threads=None, **variables):
    """A process's whole time with its peak memory, workers aside, and what it printed."""
    environment = os.environ | {"OMP_NUM_THREADS": str(threads or thread_count()), "TRANSFORMERS_VERBOSITY": "error"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or every start would compile the libraries again
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors, ThreadPoolExecutor(1) as pool:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, env=environment | variables)
        peak = pool.submit(_peak_gb, process)
        process.wait()
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(process.args)} failed:\n{errors.read()}")
        return Cost(seconds, peak.result()), output.read()


class Record:
    """The rows of the result `name`, which is saved whenever they change. Each has a size and one of the `keys`."""

    def __init__(self, name, keys):
        self.name = name
        self.keys = list(keys)
        self.cpu = hardware()
        self.rows = load_result(name)["rows"] if (RESULTS / f"{name}.json").exists() else []

    def has(self, key, size):
        return any((row["key"], row["size"]) == (key, size) for row in self.rows)

    def forget(self, keys, sizes):
        self._keep([row for row in self.rows if row["key"] not in keys or row["size"] not in sizes])

    def add(self, key, size, rows):
        self._keep(self.rows + [{"cpu": self.cpu, "key": key, "size": size} | row for row in rows])

    def _keep(self, rows):
        self.rows = sorted(rows, key=lambda row: self.keys.index(row["key"]))
        save_result(self.name, {"rows": self.rows})
