"""What each process of `test_processes.py` runs: a list of jobs, with a note of all that it trained or refused."""

import itertools
import json
import os
import runpy
import signal
import sys
from pathlib import Path

from support import SMALL_EDITOR, SMALL_FORECASTER, TEST

import stockloom as sl
from stockloom.training import loop, runs

FATAL_STEP = loop.SEGMENT + 5  # after one checkpoint


def study(panel, out=None):
    arms = [sl.Arm("editor", "editor", "editor", editor_settings=SMALL_EDITOR), "noise"]
    return sl.compare(panel, TEST, out, backbones=["mlp"], augmenters=arms, seeds=2, settings=SMALL_FORECASTER)


def lose_this_machine():
    os.kill(os.getppid(), signal.SIGKILL)  # the launch that started this process
    os.kill(os.getpid(), signal.SIGKILL)


def watch_training(note, fatal_folder):
    train = loop.train

    def watched(objective, schedule, description, workspace=loop.IN_MEMORY):
        steps = itertools.count(1)
        is_fatal = fatal_folder and fatal_folder in str(workspace.folder)

        def count_step(*_):
            if next(steps) == FATAL_STEP and is_fatal:
                lose_this_machine()

        with objective.register_forward_pre_hook(count_step):
            log = train(objective, schedule, description, workspace)
        assert all(buffer.numel() < 5000 for buffer in objective.buffers()), "data would be broadcast at every step"
        weights = runs.weights_digest(objective)
        note(trained=type(objective).__name__, weights=weights, skipped=log[-1].step - next(steps) + 1)
        return log

    loop.train = watched


def main(notes, jobs, fatal_folder):
    def note(**facts):
        with Path(notes).open("a") as file:
            print(json.dumps({"job": name, **facts}), file=file)

    watch_training(note, fatal_folder)
    for name, (script, *arguments) in json.loads(jobs).items():  # noqa: B007
        sys.argv = [script, *arguments]
        try:
            study(*arguments) if script == "study" else runpy.run_path(script, run_name="__main__")
        except SystemExit as exit:
            if exit.code:
                note(refused=exit.code)


if __name__ == "__main__":
    main(*sys.argv[1:])
