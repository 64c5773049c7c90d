"""The character transformer's comparators: RNN, LSTM and RetNet, behind the interface that training needs."""

from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional as F

from stockloom.generator.text import ALPHABET


class Retention(nn.Module):
    """A RetNet block in its parallel form (Sun et al., 2023): attention with no softmax, and a decay for each head."""

    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.norms = heads, nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.project, self.out = nn.Linear(width, 4 * width, bias=False), nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, hidden):
        *parts, gate = self.project(self.norms[0](hidden)).chunk(4, -1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        steps, half = torch.arange(hidden.shape[1], device=hidden.device), query.shape[-1] // 2
        angles = steps[:, None] * (-9.21 * torch.arange(half, device=hidden.device) / half).exp()

        def turned(vectors):
            first, second = vectors[..., :half], vectors[..., half : 2 * half]
            return torch.cat(
                [first * angles.cos() - second * angles.sin(), first * angles.sin() + second * angles.cos()], -1
            )

        ages, rates = steps[:, None] - steps, (-5.0 - torch.arange(self.heads, device=hidden.device)).exp2()
        weights = turned(query) @ turned(key).mT
        weights = weights * ((1 - rates[:, None, None]) ** ages.clamp(min=0) * (ages >= 0)).to(weights.dtype)
        retained = F.layer_norm(weights @ value, value.shape[-1:]).transpose(1, 2).flatten(2)
        hidden = hidden + self.out(F.silu(gate) * retained)
        return hidden + self.feed_forward(self.norms[1](hidden))


class Comparator(nn.Module):
    def __init__(self, kind, settings, encoding):
        super().__init__()
        width = settings.width // settings.heads * settings.heads
        self.encoding, self.config = encoding, SimpleNamespace(max_position_embeddings=settings.context)
        self.characters, self.head = nn.Embedding(len(ALPHABET), width), nn.Linear(width, len(ALPHABET))
        if kind == "RetNet":
            self.body = nn.Sequential(
                *(Retention(width, settings.heads) for _ in range(settings.layers)), nn.LayerNorm(width)
            )
        else:
            self.body = {"LSTM": nn.LSTM, "RNN": nn.RNN}[kind](width, width, 2, batch_first=True)

    def forward(self, input_ids):
        hidden = self.body(self.characters(input_ids))
        return SimpleNamespace(logits=self.head(hidden[0] if isinstance(hidden, tuple) else hidden).float())
