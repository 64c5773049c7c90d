"""The processes that `accelerate launch` starts."""

import os
from datetime import timedelta

PATIENCE = timedelta(days=2)  # the processes of a study may finish hours apart


def process_index() -> int:
    return int(os.environ.get("RANK", 0))


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def is_main_process() -> bool:
    return process_index() == 0


def wait_for_everyone() -> None:
    if process_count() > 1:
        import torch
        from accelerate import PartialState

        PartialState(cpu=not torch.cuda.is_available(), timeout=PATIENCE).wait_for_everyone()
