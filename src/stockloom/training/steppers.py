"""One optimiser step, taken by a process alone or by all the processes of `accelerate launch` together."""

from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from stockloom.hardware import Hardware
from stockloom.training.objective import Objective, Schedule

if TYPE_CHECKING:
    from accelerate import Accelerator

MAX_GRADIENT_NORM = 1.0


def new_optimizer(model: nn.Module, schedule: Schedule, device: torch.device) -> torch.optim.AdamW:
    """Its moments are made at once, so that a checkpoint or a graph can hold on to those tensors."""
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
    for parameter in parameters:
        moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
        optimizer.state[parameter] = {"step": torch.zeros((), device=device), **moments}
    return optimizer


class Stepper:
    """A process on its own, which is number `index` of `count`."""

    index = 0
    count = 1

    def __init__(self, objective: Objective, optimizer: torch.optim.Optimizer, hardware: Hardware) -> None:
        self.objective = objective
        self.optimizer = optimizer
        self.hardware = hardware
        self.parameters = list(objective.parameters())
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)
        self.summed_loss = torch.zeros((), device=hardware.device)

    @property
    def share(self) -> slice:
        """Which samples of a batch this process takes."""
        return slice(self.index, None, self.count) if self.objective.is_divisible else slice(0, None)

    def set_rate(self, rate: float) -> None:
        for group in self.optimizer.param_groups:
            if torch.is_tensor(group["lr"]):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate

    def step(self, indices: torch.Tensor) -> None:
        self.optimizer.zero_grad()
        with self.hardware.autocast():
            loss = self.objective(indices)
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.summed_loss.add_(loss.detach())

    def read_loss(self) -> float:
        """The loss summed over the steps since `summed_loss` was zeroed. This waits for a GPU."""
        return float(self.summed_loss)


class SharedStepper(Stepper):
    """One of several processes that divide each batch."""

    def __init__(
        self, objective: Objective, optimizer: torch.optim.Optimizer, hardware: Hardware, accelerator: "Accelerator"
    ) -> None:
        super().__init__(objective, optimizer, hardware)
        self.accelerator = accelerator
        self.index = accelerator.process_index
        self.count = accelerator.num_processes
        self.scaler = accelerator.scaler or self.scaler
        # Both are on their device already, and placing the optimiser again would replace the tensors of its state.
        self.model, self.optimizer = accelerator.prepare(objective, optimizer, device_placement=[False, False])

    def step(self, indices: torch.Tensor) -> None:
        self.optimizer.zero_grad()
        loss = self.model(indices)
        self.accelerator.backward(loss)
        self.accelerator.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        self.optimizer.step()
        self.summed_loss.add_(loss.detach())

    def read_loss(self) -> float:
        return float(self.accelerator.reduce(self.summed_loss, "mean"))
