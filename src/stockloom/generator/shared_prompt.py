"""A key-value cache in which all of a stock's paths share one copy of its prompt."""

import torch


class SharedPrompt:
    """Rows are (stocks × paths). Each attends to its stock's prompt, in one large product, and to its own characters."""

    def __init__(self, prompt: list[tuple[torch.Tensor, torch.Tensor]], paths: int, room: int) -> None:
        self.prompt = [(keys.mT.contiguous(), values.contiguous()) for keys, values in prompt]
        stocks, heads, self.prompt_length, size = prompt[0][0].shape
        self.own = prompt[0][0].new_empty(len(prompt), 2, stocks, heads, paths, room, size)
        self.length = 0

    def get_seq_length(self) -> int:
        return self.prompt_length + self.length

    def attend(self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        """Take in one character a row, as (rows, heads, 1, size), and return its attention output alike."""
        prompt_keys, prompt_values = self.prompt[layer]
        query, key, value = (part.squeeze(2).unflatten(0, (len(prompt_keys), -1)).transpose(1, 2) for part in (query, key, value))  # fmt: skip
        keys, values = self.own[layer, ..., : self.length + 1, :]
        keys[..., -1, :], values[..., -1, :] = key, value
        query = (query * query.shape[-1] ** -0.5).contiguous()  # (stocks, heads, paths, size)
        own_scores = (query.unsqueeze(-2) @ keys.mT).squeeze(-2)
        weights = torch.cat([query @ prompt_keys, own_scores], -1).softmax(-1)
        mixed = weights[..., : self.prompt_length] @ prompt_values
        mixed += (weights[..., None, self.prompt_length :] @ values).squeeze(-2)
        self.length += layer == len(self.prompt) - 1
        return mixed.transpose(1, 2).flatten(0, 1).unsqueeze(2)
