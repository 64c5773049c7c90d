"""The one training loop: precision, several processes, CUDA graphs, resuming, progress and a loss log."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import xxhash
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import nn

from stockloom.errors import InputError, require_choice, require_range
from stockloom.outputs import whole_file
from stockloom.progress import progress

# The random streams restart from the seed and the step every SEGMENT steps. The loss is read, and a checkpoint may
# be written, only there: so a GPU is never waited for in between, and a checkpoint needs no random state.
SEGMENT = 50
MAX_DECAY = 20.0


@dataclass(frozen=True)
class Schedule:
    """AdamW with a linear warm-up and a cosine decay. Training ends early once the loss is below `stop_loss`."""

    steps: int
    learning_rate: float
    weight_decay: float = 0.0
    seed: int = 0
    betas: tuple[float, float] = (0.9, 0.99)
    stop_loss: float = 0.0

    def __post_init__(self) -> None:
        require_range("The number of steps", self.steps, 0)
        require_range("The learning rate", self.learning_rate, 0)
        require_range("The seed", self.seed, 0, 2**32 - 1)

    @classmethod
    def of(cls, settings: dict[str, Any], **own: Any) -> Self:
        return cls(**{field.name: settings[field.name] for field in fields(cls) if field.name in settings} | own)

    def rate(self, step: int) -> float:
        warm_up = min(1.0, (step + 1) / (1 + self.steps // 20))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2


class Objective(nn.Module):
    """A model with its loss. `forward` takes a tensor of sample indices and gathers its own batch.

    `capturable` promises fixed shapes and no reading of values on the host, so that a step can be a CUDA graph.
    """

    capturable = True

    def draw(self, step: int, seed: int) -> np.ndarray:
        """The indices of one step: a function of its arguments alone."""
        raise NotImplementedError


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def draw_without_replacement(count: int, size: int, step: int, seed: int) -> np.ndarray:
    """Batch number `step` of an endless run of shuffled epochs over `count` samples."""
    first, last = step * size, (step + 1) * size
    epochs = range(first // count, (last - 1) // count + 1)
    return np.concatenate([_shuffled(count, seed, e)[max(first - e * count, 0) : last - e * count] for e in epochs])


def choose_precision() -> str:
    """bf16 where the hardware has it, fp16 on older GPUs, else fp32. `STOCKLOOM_PRECISION` overrides."""
    if chosen := os.environ.get("STOCKLOOM_PRECISION"):
        require_choice("STOCKLOOM_PRECISION", chosen, ("no", "bf16", "fp16"))
        return chosen
    if torch.cuda.is_available():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"


def get_accelerator() -> Accelerator:
    # Accelerate keeps one state for the process: where the caller has set it up, that one holds.
    if AcceleratorState._shared_state:
        return Accelerator()
    return Accelerator(mixed_precision=choose_precision(), cpu=not torch.cuda.is_available())


def compute_dtype(device: torch.device) -> torch.dtype:
    """The dtype that matrix products take here and now."""
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else torch.float32


@contextmanager
def seeded(*keys: int) -> Iterator[None]:
    """Run with torch's generators seeded by `keys`, and give the caller's back afterwards."""
    require_range("The seed", min(keys), 0)
    with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_available() else []):
        torch.manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))
        yield


def _optimizer(model: nn.Module, schedule: Schedule, device: torch.device) -> torch.optim.AdamW:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [parameter for parameter in parameters if parameter.ndim > 1]},
        {"params": [parameter for parameter in parameters if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    on_gpu = device.type == "cuda"
    rate = torch.zeros((), device=device) if on_gpu else 0.0  # a graph reads the rate from the device
    optimizer = torch.optim.AdamW(
        groups, rate, schedule.betas, weight_decay=schedule.weight_decay, fused=True, capturable=on_gpu
    )
    for parameter in parameters:  # made now, so that a checkpoint or a graph can hold on to these tensors
        moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
        optimizer.state[parameter] = {"step": torch.zeros((), device=device), **moments}
    return optimizer


def _live_state(model: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
    moments = {
        f"optimizer.{index}.{name}": tensor
        for index, state in enumerate(optimizer.state.values())
        for name, tensor in state.items()
    }
    return dict(model.state_dict()) | moments


def _save(path: Path, state: dict[str, torch.Tensor], record: dict[str, Any]) -> None:
    with whole_file(path, overwrite=True) as temporary:
        tensors = {name: tensor.detach().cpu().clone() for name, tensor in state.items()}
        try:
            save_file(tensors, temporary, {"record": json.dumps(record)})
        except SafetensorError as error:
            raise OSError(
                f"Could not write {path} ({error}). The last checkpoint is intact; rerun to resume"
            ) from error


def _restore(path: Path, state: dict[str, torch.Tensor]) -> dict[str, Any]:
    with safe_open(path, "pt") as saved:
        for name, tensor in state.items():
            tensor.copy_(saved.get_tensor(name))
        return json.loads(saved.metadata()["record"])


def _as_graph(
    step: Callable[[torch.Tensor], None], example: torch.Tensor, state: list[torch.Tensor]
) -> Callable[[torch.Tensor], None]:
    """Record a step once and replay it: small models spend their time launching kernels."""
    indices, before = example.clone(), [tensor.clone() for tensor in state]
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(2):
            step(indices)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        step(indices)
    for tensor, saved in zip(state, before, strict=True):  # the warm-up must leave no trace
        tensor.copy_(saved)

    def replay(drawn: torch.Tensor) -> None:
        indices.copy_(drawn)
        graph.replay()

    return replay


def train(
    objective: Objective,
    schedule: Schedule,
    description: str,
    checkpoint: Path | None = None,
    shared: bool = True,
) -> list[dict[str, float]]:
    """Train in place and return the loss log. With `checkpoint`, resume from that file and keep it current.

    Under `accelerate launch` the processes divide each batch, unless `shared` is false and each has its own run.
    """
    accelerator = get_accelerator()
    device = accelerator.device
    rank, processes = (accelerator.process_index, accelerator.num_processes) if shared else (0, 1)
    objective.to(device).train()
    plain_optimizer = _optimizer(objective, schedule, device)
    state = _live_state(objective, plain_optimizer)
    record: dict[str, Any] = {"log": [], "scaler": None}
    if checkpoint and checkpoint.is_file():
        record = _restore(checkpoint, state)
    if accelerator.scaler is not None and record["scaler"]:
        accelerator.scaler.load_state_dict(record["scaler"])
    log = record["log"]
    model: nn.Module = objective
    if processes > 1:
        model = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)
    optimizer = accelerator.prepare_optimizer(plain_optimizer, device_placement=False)
    parameters, total = list(objective.parameters()), torch.zeros((), device=device)

    def step(indices: torch.Tensor) -> None:
        optimizer.zero_grad()
        with accelerator.autocast():
            loss = model(indices)
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        total.add_(loss.detach())

    def draw(steps: range) -> torch.Tensor:
        drawn = [objective.draw(index, schedule.seed) for index in steps]
        return torch.from_numpy(np.stack(drawn)[:, rank::processes]).to(device)

    def finished() -> bool:
        return bool(log) and (log[-1]["step"] == schedule.steps or 0 < schedule.stop_loss > log[-1]["loss"])

    graphed = device.type == "cuda" and objective.capturable and processes == 1 and accelerator.scaler is None
    run_step: Callable[[torch.Tensor], None] = step
    if graphed and os.environ.get("STOCKLOOM_CUDA_GRAPHS") != "0" and schedule.steps > SEGMENT and not finished():
        with seeded(0):
            run_step = _as_graph(step, draw(range(1))[0], list(state.values()))

    done, saved_at = (log[-1]["step"] if log else 0), time.monotonic()
    with progress(description, schedule.steps, done) as advance:
        for first in range(done, schedule.steps, SEGMENT):
            if finished():
                break
            steps = range(first, min(first + SEGMENT, schedule.steps))
            total.zero_()
            with seeded(schedule.seed, first, rank):
                for index, indices in zip(steps, draw(steps), strict=True):
                    for group in plain_optimizer.param_groups:
                        rate = schedule.rate(index)
                        group["lr"] = group["lr"].fill_(rate) if torch.is_tensor(group["lr"]) else rate
                    run_step(indices)
            loss = float(accelerator.reduce(total, "mean") if processes > 1 else total) / len(steps)
            if not math.isfinite(loss + float(nn.utils.get_total_norm(parameters).detach())):
                raise InputError(
                    f"{description}: the loss diverged by step {steps.stop}. Any earlier checkpoint is intact. "
                    "Start again with a lower learning rate (--set learning_rate=... --overwrite)."
                )
            log.append({"step": steps.stop, "loss": loss})
            advance(len(steps), f"loss {loss:.4f}")
            due = time.monotonic() - saved_at >= float(os.environ.get("STOCKLOOM_CHECKPOINT_SECONDS", 30))
            if checkpoint and rank == 0 and (due or finished()):
                _save(checkpoint, state, {"log": log, "scaler": accelerator.scaler and accelerator.scaler.state_dict()})
                saved_at = time.monotonic()
    optimizer.zero_grad()
    objective.eval()
    return log


def write_loss_log(folder: Path, log: list[dict[str, Any]]) -> None:
    (folder / "loss_log.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in log))


def weights_digest(*modules: nn.Module | None) -> str:
    """Tells one set of weights from another, so that a run is not resumed with a different parent or editor."""
    digest = xxhash.xxh3_64()
    for module in filter(None, modules):
        for tensor in module.state_dict().values():
            digest.update(tensor.detach().cpu().float().flatten().numpy())
    return digest.hexdigest()


def decay_for(at_a_million: float, samples: int) -> float:
    """Weight decay stands for a fixed prior, so it weighs more against fewer samples."""
    return min(at_a_million * 1e6 / samples, MAX_DECAY)
