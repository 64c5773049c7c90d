"""A key-value cache in which all of a stock's paths share one copy of its prompt."""

import numpy as np
import torch
from numba import njit


@njit(cache=True, nogil=True, fastmath=True)
def _contract_paths(cached: np.ndarray, other: np.ndarray, out: np.ndarray, scoring: bool) -> None:
    for head in range(len(cached)):
        for time in range((out if scoring else other).shape[1]):
            for unit in range(cached.shape[2]):
                row = cached[head, time, unit]
                factor = other[head, unit if scoring else time]
                total = out[head, time if scoring else unit]
                for path in range(len(row)):
                    total[path] += row[path] * factor[path]


def _contract(cached: torch.Tensor, length: int, other: torch.Tensor, scoring: bool) -> torch.Tensor:
    """Each path's own keys times its query if `scoring`, else its own values times its weights.

    As matrix products these are thousands of tiny ones, which a CPU does several times slower than one loop.
    """
    if not cached.is_cpu or cached.dtype != torch.float32:
        return (cached[:, :length] * other.unsqueeze(1 if scoring else 2)).sum(2 if scoring else 1)
    out = cached.new_zeros(len(cached), length if scoring else cached.shape[2], cached.shape[3])
    _contract_paths(cached.numpy(), other.contiguous().numpy(), out.numpy(), scoring)
    return out


class SharedPrompt:
    """Rows are (stocks × paths). Each attends to its stock's prompt, in one large product, and to its own characters.

    Paths are the last axis of everything here, and stocks and heads together the first.
    """

    def __init__(self, prompt: list[tuple[torch.Tensor, torch.Tensor]], paths: int, room: int) -> None:
        self.prompt = [(keys.flatten(0, 1), values.flatten(0, 1).mT.contiguous()) for keys, values in prompt]
        self.stocks, heads, self.prompt_length, size = prompt[0][0].shape
        self.own = prompt[0][0].new_empty(len(prompt), 2, self.stocks * heads, room, size, paths)
        self.length = 0

    def get_seq_length(self) -> int:
        return self.prompt_length + self.length

    def attend(self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        """Take in one character a row, as (rows, heads, 1, size), and return its attention output alike."""
        shape = query.shape
        (prompt_keys, prompt_values) = self.prompt[layer]
        (keys, values) = self.own[layer]
        query, key, value = (
            part.reshape(self.stocks, -1, shape[1] * shape[3]).mT.reshape(len(keys), shape[3], -1)
            for part in (query * shape[3] ** -0.5, key, value)
        )
        keys[:, self.length] = key
        values[:, self.length] = value
        length = self.length + 1
        weights = torch.cat([prompt_keys @ query, _contract(keys, length, query, True)], 1).softmax(1)
        own = _contract(values, length, weights[:, self.prompt_length :], False)
        mixed = own.baddbmm_(prompt_values, weights[:, : self.prompt_length])
        self.length += layer == len(self.prompt) - 1
        return mixed.view(self.stocks, shape[1] * shape[3], -1).mT.reshape(shape)
