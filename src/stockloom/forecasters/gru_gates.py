"""A GRU's arithmetic for one day, between its matrix products, and the gradient of it.

In the terms of `nn.GRU`, with reset gate r, update gate z and candidate n:

    r, z = sigmoid(W x + U h + b)                recalled = U_n h + b_hn
    n = tanh(W_n x + b_in + r * recalled)        h' = n + z * (h - n)

A day's gates are (4, width, B): n, r, z and recalled. So the input feeds the first three, and the state the last three.
Every array is float32, with the batch last. Each loop touches few of them, or LLVM would not vectorise it.
"""

import numpy as np
from numba import njit

# Eigen's rational function for tanh, highest power first. It is within 4e-7, and unlike libm's it vectorises.
ODD_TERMS = np.array(
    [-2.76076848e-16, 2.00018790e-13, -8.60467152e-11, 5.12229709e-08, 1.48572236e-05, 6.37261929e-04, 4.89352456e-03],
    np.float32,
)
EVEN_TERMS = np.array([1.19825839e-06, 1.18534706e-04, 2.26843463e-03, 4.89352519e-03], np.float32)
SATURATED = np.float32(7.9053111)
HALF = np.float32(0.5)
ONE = np.float32(1)

kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})


@kernel
def _tanh(value: np.float32) -> np.float32:
    value = SATURATED if value > SATURATED else value  # not `min`, so that NaN stays NaN
    value = -SATURATED if value < -SATURATED else value
    square = value * value
    odd = ODD_TERMS[0]
    for power in range(1, 7):
        odd = odd * square + ODD_TERMS[power]
    even = EVEN_TERMS[0]
    for power in range(1, 4):
        even = even * square + EVEN_TERMS[power]
    return value * odd / even


@kernel
def advance(
    gates: np.ndarray, from_state: np.ndarray, bias: np.ndarray, state: np.ndarray, new_state: np.ndarray
) -> None:
    """Complete `gates`, whose first three hold W x, from U h (3, width, B) and `bias` (4, width); write `new_state`."""
    width, batch = state.shape
    for unit in range(width):
        for gate in (1, 2):
            sums, own_bias = gates[gate, unit], bias[gate, unit]
            for i in range(batch):
                sums[i] = HALF + HALF * _tanh(HALF * (sums[i] + from_state[gate - 1, unit, i] + own_bias))
        candidate, reset, update, recalled = gates[0, unit], gates[1, unit], gates[2, unit], gates[3, unit]
        candidate_bias, recalled_bias = bias[0, unit], bias[3, unit]
        for i in range(batch):
            recalled[i] = from_state[2, unit, i] + recalled_bias
        for i in range(batch):
            candidate[i] = _tanh(candidate[i] + candidate_bias + reset[i] * recalled[i])
        for i in range(batch):
            new_state[unit, i] = candidate[i] + update[i] * (state[unit, i] - candidate[i])


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _total(values: np.ndarray) -> np.float32:
    total = np.float32(0)
    for i in range(len(values)):
        total += values[i]
    return total


@kernel
def retreat(
    gates: np.ndarray, new_state: np.ndarray, d_state: np.ndarray, d_sums: np.ndarray, d_bias: np.ndarray
) -> None:
    """The gradient of `advance`. Fill `d_sums`, add to `d_bias`, and leave in `d_state` what z passes back."""
    width, batch = new_state.shape
    for unit in range(width):
        candidate, reset, update, recalled = gates[0, unit], gates[1, unit], gates[2, unit], gates[3, unit]
        for i in range(batch):
            d_candidate = d_state[unit, i] * (ONE - update[i])
            d_sums[0, unit, i] = d_candidate * (ONE - candidate[i] * candidate[i])
        for i in range(batch):
            kept = new_state[unit, i] - candidate[i]  # z * (h - n)
            d_sums[2, unit, i] = d_state[unit, i] * (ONE - update[i]) * kept
        for i in range(batch):
            d_sums[3, unit, i] = d_sums[0, unit, i] * reset[i]
        for i in range(batch):
            d_sums[1, unit, i] = d_sums[3, unit, i] * (ONE - reset[i]) * recalled[i]
        for i in range(batch):
            d_state[unit, i] *= update[i]
        for gate in range(4):
            d_bias[gate, unit] += _total(d_sums[gate, unit])
