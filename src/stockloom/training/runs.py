"""The sequence that every trainer follows: skip a finished run, resume a broken one, and save once."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import xxhash
from torch import nn

from stockloom.outputs import SCRATCH, OutputFolder, PathLike, fingerprint
from stockloom.processes import is_main_process, process_count
from stockloom.training.checkpoints import Loss
from stockloom.training.loop import Workspace


class Saveable(Protocol):
    def save_pretrained(self, folder: PathLike, /) -> object: ...


Model = TypeVar("Model", bound=Saveable)


@dataclass
class Trained(Generic[Model]):
    model: Model
    log: list[Loss]


def run_identity(*parts: object) -> str:
    """What a run must agree on to resume another. Each process count draws other random numbers."""
    return fingerprint(*parts, process_count())


def weights_digest(*modules: nn.Module | None) -> str:
    """Tells one set of weights from another, so that a run is not resumed with a different parent or editor."""
    digest = xxhash.xxh3_64()
    for module in (module for module in modules if module is not None):
        for tensor in module.state_dict().values():
            digest.update(tensor.detach().cpu().float().flatten().numpy())
    return digest.hexdigest()


def _write_loss_log(folder: Path, log: list[Loss]) -> None:
    entries = [{key: value for key, value in asdict(entry).items() if value != ""} for entry in log]
    (folder / "loss_log.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries))


def train_and_save(
    folder: OutputFolder, fit: Callable[[Workspace], Trained[Model]], load: Callable[[Path], Model]
) -> Model:
    """Run `fit` unless `folder` already holds this very run, save its model there, and return what `load` opens."""
    if not folder.finished:
        with folder.writing_together() as partial:
            trained = fit(Workspace(partial / SCRATCH, is_shared=True))
            if is_main_process():
                trained.model.save_pretrained(partial)
                _write_loss_log(partial, trained.log)
    return load(folder.out)
