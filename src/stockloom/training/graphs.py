"""CUDA graphs. Small models spend their time launching kernels, so a step is recorded once and replayed."""

import os
from collections.abc import Callable, Sequence

import torch

Step = Callable[[torch.Tensor], None]
WARM_UP_STEPS = 2


def graphs_are_allowed(device: torch.device) -> bool:
    return device.type == "cuda" and os.environ.get("STOCKLOOM_CUDA_GRAPHS") != "0"


def as_graph(step: Step, example: torch.Tensor, state: Sequence[torch.Tensor]) -> Step:
    """`step`, for indices shaped like `example`. The steps that recording takes leave no trace in `state`."""
    indices = example.clone()
    before = [tensor.clone() for tensor in state]
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_STEPS):
            step(indices)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        step(indices)
    for tensor, saved in zip(state, before, strict=True):
        tensor.copy_(saved)

    def replay(drawn: torch.Tensor) -> None:
        indices.copy_(drawn)
        graph.replay()

    return replay
