"""The one training loop."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import nn

from stockloom.errors import InputError
from stockloom.hardware import current_hardware, seeded, shared_accelerator
from stockloom.progress import progress
from stockloom.training.checkpoints import Checkpoint, Loss, live_state
from stockloom.training.graphs import Step, as_graph, graphs_are_allowed
from stockloom.training.objective import Objective, Schedule
from stockloom.training.steppers import SharedStepper, Stepper, new_optimizer

# The random streams restart from the seed and the step every SEGMENT steps. The loss is read, and a checkpoint may
# be written, only there: so a GPU is never waited for in between, and a checkpoint needs no random state.
SEGMENT = 50


@dataclass(frozen=True)
class Workspace:
    """Where a run happens.

    Attributes:
        folder: where it keeps its checkpoint. Without one it cannot resume.
        is_shared: whether the processes of `accelerate launch` divide its batches, or each has runs of its own.
    """

    folder: Path | None = None
    is_shared: bool = False

    def part(self, name: str) -> Self:
        """The workspace of one of several runs."""
        return replace(self, folder=None if self.folder is None else self.folder / name)


IN_MEMORY = Workspace()


def _new_stepper(objective: Objective, schedule: Schedule, workspace: Workspace) -> Stepper:
    hardware = current_hardware()
    objective.to(hardware.device).train()
    objective.move_data(hardware.device)
    optimizer = new_optimizer(objective, schedule, hardware.device)
    accelerator = shared_accelerator() if workspace.is_shared else None
    if accelerator is None or accelerator.num_processes == 1:
        return Stepper(objective, optimizer, hardware)
    return SharedStepper(objective, optimizer, hardware, accelerator)


def _draw(stepper: Stepper, steps: range, seed: int) -> torch.Tensor:
    """This process's share of each step's indices: (steps, samples, ...)."""
    drawn = np.stack([stepper.objective.draw(step, seed) for step in steps])
    return torch.from_numpy(drawn[:, stepper.share]).to(stepper.hardware.device)


def _fastest_step(stepper: Stepper, schedule: Schedule) -> Step:
    can_be_recorded = stepper.objective.capturable and stepper.count == 1 and not stepper.scaler.is_enabled()
    if not (can_be_recorded and graphs_are_allowed(stepper.hardware.device) and schedule.steps > SEGMENT):
        return stepper.step
    with seeded(0):
        return as_graph(stepper.step, _draw(stepper, range(1), schedule.seed)[0], list(live_state(stepper).values()))


def _is_finished(log: list[Loss], schedule: Schedule) -> bool:
    if not log:
        return schedule.steps == 0
    if schedule.stop_loss is not None and log[-1].loss < schedule.stop_loss:
        return True
    return log[-1].step == schedule.steps


def _run_segment(stepper: Stepper, step: Step, schedule: Schedule, first: int) -> Loss:
    steps = range(first, min(first + SEGMENT, schedule.steps))
    stepper.summed_loss.zero_()
    with seeded(schedule.seed, first, stepper.share.start):
        for number, indices in zip(steps, _draw(stepper, steps, schedule.seed), strict=True):
            stepper.set_rate(schedule.rate(number))
            step(indices)
    return Loss(steps.stop, stepper.read_loss() / len(steps))


def _require_finite(entry: Loss, stepper: Stepper, description: str) -> None:
    size_of_weights = float(nn.utils.get_total_norm(stepper.parameters).detach())
    if not (math.isfinite(entry.loss) and math.isfinite(size_of_weights)):
        raise InputError(
            f"{description}: the loss diverged by step {entry.step}. Any earlier checkpoint is intact. Start again "
            "with `--overwrite` and a lower rate, as in `--set learning_rate=0.0001`."
        )


def train(objective: Objective, schedule: Schedule, description: str, workspace: Workspace = IN_MEMORY) -> list[Loss]:
    """Train `objective` in place, resuming from the checkpoint in `workspace`, and return the loss log."""
    stepper = _new_stepper(objective, schedule, workspace)
    checkpoint = None if workspace.folder is None else Checkpoint(workspace.folder / "checkpoint.safetensors", stepper)
    log = [] if checkpoint is None else checkpoint.restore()
    done = log[-1].step if log else 0
    step = stepper.step if _is_finished(log, schedule) else _fastest_step(stepper, schedule)
    with progress(description, schedule.steps, done) as advance:
        while not _is_finished(log, schedule):
            entry = _run_segment(stepper, step, schedule, done)
            _require_finite(entry, stepper, description)
            log.append(entry)
            advance(entry.step - done, f"loss {entry.loss:.4f}")
            done = entry.step
            if checkpoint is not None and stepper.index == 0 and (checkpoint.is_due() or _is_finished(log, schedule)):
                checkpoint.save(log)
    stepper.optimizer.zero_grad()
    objective.eval()
    return log
