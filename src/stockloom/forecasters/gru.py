"""`nn.GRU` for a CPU, with its gradient written out.

torch's own CPU GRU spends about as long on temporaries as on products. Here a day is a matrix (features, batch), and
the kernels of `gru_gates` work in place on a day that is still in the cache.
"""

from typing import Any

import torch
from torch import nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from stockloom.forecasters.gru_gates import advance, retreat


class _Layer(torch.autograd.Function):
    """One layer, from inputs (days, features, B) to states (days, width, B), with gates in `gru_gates`' order."""

    @staticmethod
    def forward(
        ctx: Any, inputs: torch.Tensor, input_weight: torch.Tensor, state_weight: torch.Tensor, bias: torch.Tensor
    ) -> torch.Tensor:
        days, _, batch = inputs.shape
        width = state_weight.shape[1]
        gates = [inputs.new_empty(4, width, batch) for _ in range(days)]
        states = inputs.new_empty(days, width, batch)
        state = inputs.new_zeros(width, batch)
        from_state = inputs.new_zeros(3, width, batch)
        for day in range(days):
            torch.mm(input_weight, inputs[day], out=gates[day][:3].flatten(0, 1))
            if day > 0:  # the first state is zero
                torch.mm(state_weight, state, out=from_state.flatten(0, 1))
            advance(gates[day].numpy(), from_state.numpy(), bias.numpy(), state.numpy(), states[day].numpy())
            state = states[day]
        ctx.save_for_backward(inputs, input_weight, state_weight, states, *gates)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, input_weight, state_weight, states, *gates = ctx.saved_tensors
        d_inputs = inputs.new_empty(inputs.shape) if ctx.needs_input_grad[0] else None
        d_input_weight = torch.zeros_like(input_weight)
        d_state_weight = torch.zeros_like(state_weight)
        d_bias = inputs.new_zeros(4, state_weight.shape[1])
        d_state = torch.zeros_like(states[0])
        d_sums = torch.empty_like(gates[0])
        d_from_input = d_sums[:3].flatten(0, 1)
        d_from_state = d_sums[1:].flatten(0, 1)
        for day in reversed(range(len(gates))):
            d_state += d_states[day]
            retreat(gates[day].numpy(), states[day].numpy(), d_state.numpy(), d_sums.numpy(), d_bias.numpy())
            d_input_weight.addmm_(d_from_input, inputs[day].T)
            if d_inputs is not None:
                torch.mm(input_weight.T, d_from_input, out=d_inputs[day])
            if day > 0:
                d_state_weight.addmm_(d_from_state, states[day - 1].T)
                d_state.addmm_(state_weight.T, d_from_state)
        return d_inputs, d_input_weight, d_state_weight, d_bias


def gru_outputs(gru: nn.GRU, windows: torch.Tensor) -> torch.Tensor:
    """`gru(windows)[0]` in fp32, for a batch-first GRU that reads one way and has no dropout."""
    width = gru.hidden_size
    weights = list(gru.parameters())
    states = windows.permute(1, 2, 0)
    for first in range(0, len(weights), 4):
        input_weight, state_weight, input_bias, state_bias = weights[first : first + 4]
        # nn.GRU stacks its rows as r, z, n.
        bias = F.pad(input_bias.roll(width), (0, width)) + F.pad(state_bias, (width, 0))
        states = _Layer.apply(states, input_weight.roll(width, 0), state_weight, bias.view(4, width))
    return states.permute(2, 0, 1)
