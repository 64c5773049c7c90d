"""Messages and progress bars, on standard error."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

log = logging.getLogger("stockloom")
console = Console(stderr=True, highlight=False)
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    TaskProgressColumn(),
    TimeElapsedColumn(),
    TimeRemainingColumn(),
    TextColumn("{task.fields[note]}", markup=False),
    console=console,
    transient=True,
    redirect_stdout=bool(sys.stdout and sys.stdout.isatty()),  # what is printed goes above the bars, or to its pipe
)


@contextmanager
def progress(description: str, total: int | None = None, completed: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount, note)`. Bars nest, and are drawn only on a terminal."""
    task = _bars.add_task(description, total=total, completed=completed, note="")
    if console.is_terminal:
        _bars.start()
    try:
        yield lambda amount=1, note="": _bars.update(task, advance=amount, note=note)
    finally:
        _bars.remove_task(task)
        if console.is_terminal and not _bars.tasks:
            _bars.stop()
