"""The processes that `accelerate launch` starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from stockloom.errors import InputError

PATIENCE = timedelta(days=2)  # the processes of a study may finish hours apart


def process_index() -> int:
    return int(os.environ.get("RANK", 0))


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def is_main_process() -> bool:
    return process_index() == 0


def _gather(message: str | None) -> list[str | None]:
    """Every process's message, once all have come this far."""
    if process_count() == 1:
        return [message]
    import torch
    from accelerate import PartialState
    from accelerate.utils import gather_object

    PartialState(cpu=not torch.cuda.is_available(), timeout=PATIENCE)
    try:
        return gather_object([message])
    except RuntimeError as error:
        raise ConnectionError(
            "Another process of this launch has stopped, and its own output says why. To resume, repeat the command "
            f"on every machine. ({error})"
        ) from error


def wait_for_everyone() -> None:
    _gather(None)


@contextmanager
def refusing_together() -> Iterator[None]:
    """Wait for everyone afterwards. If any process refused its input, all do, and none is left waiting."""
    try:
        yield
    except InputError as refusal:
        _gather(refusal.wording)
        raise
    if refusals := list(filter(None, _gather(None))):
        raise InputError(refusals[0])
