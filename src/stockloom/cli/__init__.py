"""The command line: arguments in, a library call, the result out."""

import atexit
import gc
import logging
import os
import sys

from stockloom.cli import data, judge, train  # noqa: F401  (they add their commands)
from stockloom.cli.shared import app
from stockloom.errors import InputError
from stockloom.processes import wait_for_everyone

QUIET = {
    "TRANSFORMERS_VERBOSITY": "error",
    "DIFFUSERS_VERBOSITY": "error",
    "DATASETS_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}
OBJECTS_BETWEEN_COLLECTIONS = 100_000


class _AboveTheBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from stockloom.progress import console

        console.print(record.getMessage(), markup=False, emoji=False, soft_wrap=True)


def _spare_the_collector() -> None:
    """Imports make millions of objects that live to the end. Searching them for cycles takes a third of a short run."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # or Python would search them once more as it exits


def main(*command: str) -> None:
    """Run the command line, with `command` put before the process's own arguments."""
    _spare_the_collector()
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    log = logging.getLogger("stockloom")
    log.handlers = [_AboveTheBars()]
    log.propagate = False
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        wait_for_everyone()  # once they have met, a process that stops is noticed by the others
        app([*command, *sys.argv[1:]], prog_name="stockloom")
    except InputError as error:
        sys.exit(f"Error: {error.for_command_line()}")
    except OSError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory. Use fewer stocks, days or paths.")
