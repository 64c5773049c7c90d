"""Settings and helpers that several test files share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from stockloom.metrics.ic import as_matrices, daily_rank_ic

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
UNTIL = "2016-06-30"
TEST = ("2016-07-01", "2016-12-30")
SMALL_EDITOR = {
    "width": 16,
    "layers": 1,
    "feed_forward": 32,
    "components": 48,
    "student_width": 32,
    "steering_width": 32,
    "max_windows": 7000,
    "distil_windows": 1024,
    "num_inference_steps": 5,
    "scorer_windows": 10_000,
    "steering_windows": 10_000,
}
SMALL_FORECASTER = {"max_windows": 12_000, "width": 16}
SMALL_GENERATOR = {"width": 16, "heads": 4, "context": 70, "steps": 60, "batch_size": 8, "epochs": 0.0}


def rank_ic(scores, panel):
    table = scores.merge(panel.bars.keys().assign(label=panel.labels))
    return np.nanmean(daily_rank_ic(*as_matrices(table["date"].to_numpy(), table["score"], table["label"])))


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)


def as_options(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
