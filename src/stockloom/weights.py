"""What every model's weights go through once they are loaded."""

from pathlib import Path

from safetensors import safe_open
from torch import nn

from stockloom.integrity import damaged


def accept_weights(folder: Path, module: nn.Module, weights_file: Path | None = None) -> None:
    """Refuse weights that are not finite, or that `weights_file` lacks, and part the others from their file.

    The libraries leave weights mapped to the file, which Windows then cannot rename or replace.
    """
    state = module.state_dict()
    if weights_file is not None:
        with safe_open(weights_file, "pt") as saved:
            if missing := state.keys() - set(saved.keys()):
                raise damaged(folder, f"no weights for {min(missing)}")
    for name, tensor in state.items():
        if not tensor.isfinite().all():
            raise damaged(folder, f"the weights {name} are not finite")
    module.load_state_dict({name: tensor.clone() for name, tensor in state.items()}, assign=True)
