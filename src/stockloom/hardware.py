"""The device and the precision to work in, and torch's random streams."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from stockloom.errors import InputError, require_choice, require_range
from stockloom.processes import PATIENCE, process_count

if TYPE_CHECKING:
    from accelerate import Accelerator

DTYPES = {"no": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def _asked_precision() -> str | None:
    """That of `STOCKLOOM_PRECISION` or of `accelerate launch`, whose "no" is its default and so asks for nothing."""
    own = os.environ.get("STOCKLOOM_PRECISION")
    launched = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    if own and launched not in ("no", own):
        raise InputError(f"STOCKLOOM_PRECISION is {own}, but Accelerate's mixed_precision is {launched}. Give one.")
    if not own and launched == "no":
        return None
    name = "STOCKLOOM_PRECISION" if own else "Accelerate's mixed_precision"
    asked = own or launched
    require_choice(name, asked, DTYPES)
    if asked == "fp16" and not torch.cuda.is_available():
        raise InputError(f"{name} is fp16, which needs a GPU. On a CPU choose bf16 or no, or leave it unset.")
    return asked


def choose_precision() -> str:
    """The precision that was asked for, or else bf16 where the hardware has it, fp16 on older GPUs, and fp32."""
    if asked := _asked_precision():
        return asked
    if torch.cuda.is_available():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"


def shared_accelerator() -> "Accelerator | None":
    """The caller's own Accelerate setup, or else one for the processes of `accelerate launch`, or else None.

    An `Accelerator` fixes the precision of the whole process for good, so a single process never starts one.
    """
    if process_count() == 1 and "accelerate" not in sys.modules:  # so nobody has set it up, and it is slow to import
        return None
    from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
    from accelerate.state import is_initialized

    handlers = [DistributedDataParallelKwargs(find_unused_parameters=True), InitProcessGroupKwargs(timeout=PATIENCE)]
    if is_initialized():
        return Accelerator(kwargs_handlers=handlers)
    if process_count() == 1:
        return None
    return Accelerator(mixed_precision=choose_precision(), cpu=not torch.cuda.is_available(), kwargs_handlers=handlers)


@dataclass(frozen=True)
class Hardware:
    """`dtype` is that of matrix products in training."""

    device: torch.device
    dtype: torch.dtype

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)


def current_hardware() -> Hardware:
    accelerator = shared_accelerator()
    if accelerator is None:
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        precision = choose_precision()
    else:
        device = accelerator.device
        precision = accelerator.mixed_precision
    is_supported = precision in DTYPES and not (precision == "fp16" and device.type == "cpu")
    return Hardware(device, DTYPES[precision] if is_supported else torch.float32)


def compute_dtype(device: torch.device) -> torch.dtype:
    """The dtype that matrix products take here and now."""
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else torch.float32


@contextmanager
def own_random_streams() -> Iterator[None]:
    """Give the caller's random state back afterwards. Even building a layer draws from it."""
    with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_available() else []):
        yield


@contextmanager
def seeded(*keys: int) -> Iterator[None]:
    """Run with torch's generators seeded by `keys`, and give the caller's back afterwards."""
    require_range("`--seed`", min(keys), 0)
    with own_random_streams():
        torch.manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))
        yield
