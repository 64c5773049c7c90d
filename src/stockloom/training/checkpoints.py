"""A run's checkpoint: weights, optimiser moments and the loss log in one safetensors file, with no pickle."""

import json
import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from stockloom.outputs import whole_file
from stockloom.training.steppers import Stepper


@dataclass(frozen=True)
class Loss:
    """The mean loss of the steps up to `step`, since the entry before. `stage` tells a trainer's runs apart."""

    step: int
    loss: float
    stage: str = ""


def live_state(stepper: Stepper) -> dict[str, torch.Tensor]:
    """Every tensor that training changes, not copied."""
    moments = {
        f"optimizer.{index}.{name}": tensor
        for index, state in enumerate(stepper.optimizer.state.values())
        for name, tensor in state.items()
    }
    return dict(stepper.objective.state_dict()) | stepper.objective.running_state() | moments


class Checkpoint:
    def __init__(self, path: Path, stepper: Stepper) -> None:
        self.path = path
        self.stepper = stepper
        self.saved_at = time.monotonic()

    def restore(self) -> list[Loss]:
        """Put the run back where the file has it, and return its log. With no file, that is empty."""
        if not self.path.is_file():
            return []
        with safe_open(self.path, "pt") as saved:
            for name, tensor in live_state(self.stepper).items():
                tensor.copy_(saved.get_tensor(name))
            record = json.loads(saved.metadata()["record"])
        if record["scaler"]:
            self.stepper.scaler.load_state_dict(record["scaler"])
        return [Loss(**entry) for entry in record["log"]]

    def is_due(self) -> bool:
        return time.monotonic() - self.saved_at >= float(os.environ.get("STOCKLOOM_CHECKPOINT_SECONDS", 30))

    def save(self, log: list[Loss]) -> None:
        record = {"log": list(map(asdict, log)), "scaler": self.stepper.scaler.state_dict()}
        tensors = {name: tensor.detach().cpu().clone() for name, tensor in live_state(self.stepper).items()}
        with whole_file(self.path, overwrite=True) as temporary:
            try:
                save_file(tensors, temporary, {"record": json.dumps(record)})
            except SafetensorError as error:
                raise OSError(
                    f"Could not write {self.path} ({error}). The last checkpoint is intact; rerun to resume"
                ) from error
        self.saved_at = time.monotonic()
