"""The processes that `accelerate launch` starts."""

import os
from datetime import timedelta


def process_rank() -> tuple[int, int]:
    """This process's index and the number of processes under `accelerate launch`."""
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def wait_for_everyone() -> None:
    if process_rank()[1] > 1:
        import torch
        from accelerate import PartialState

        # The processes of a study may finish hours apart.
        PartialState(cpu=not torch.cuda.is_available(), timeout=timedelta(days=2)).wait_for_everyone()
