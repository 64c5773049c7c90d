"""The paper's decoder: character and position embeddings, causal attention blocks, and a linear head."""

import math
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    DynamicCache,
    PreTrainedModel,
)
from transformers.modeling_outputs import CausalLMOutputWithPast

from stockloom.errors import InputError
from stockloom.generator.config import GeneratorConfig
from stockloom.generator.encodings import make_encoding
from stockloom.generator.shared_prompt import SharedPrompt
from stockloom.generator.text import ALPHABET, GrammarGenerationMixin

# transformers renamed this field between the versions that we support.
CACHE_FIELD = "cache" if "cache" in CausalLMOutputWithPast.__dataclass_fields__ else "past_key_values"


class PriceConfig(GeneratorConfig):
    """Of a model that takes a step for each character."""

    model_type = "stockloom-price"
    default_encoding = "raw"

    def __init__(self, max_position_embeddings: int = 336, rotary: bool = True, **kwargs: Any) -> None:
        self.max_position_embeddings = max_position_embeddings
        self.rotary = rotary
        super().__init__(**kwargs)


def _rotate(vectors: torch.Tensor, turn: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
    cos, sin = (part.to(vectors.dtype) for part in turn)
    return torch.addcmul(vectors * cos, vectors.roll(vectors.shape[-1] // 2, -1), sin)


class Block(nn.Module):
    def __init__(self, config: PriceConfig, index: int) -> None:
        super().__init__()
        width = config.hidden_size
        self.heads = config.num_attention_heads
        self.index = index
        inner = width // self.heads * self.heads  # the paper's widths do not divide by its head counts
        self.attention_norm = nn.LayerNorm(width)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * inner, bias=False)
        self.out = nn.Linear(inner, width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 4 * width), nn.ReLU(inplace=True), nn.Linear(4 * width, width)
        )
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, hidden: torch.Tensor, turn: Any, mask: torch.Tensor | None, cache: Any) -> torch.Tensor:
        projected = self.query_key_value(self.attention_norm(hidden)).unflatten(-1, (3, self.heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4)  # each (B, heads, T, head size)
        if turn is not None:
            query = _rotate(query, turn)
            key = _rotate(key, turn)
        if isinstance(cache, SharedPrompt):
            mixed = cache.attend(self.index, query, key, value)
        else:
            if cache is not None:
                key, value = cache.update(key, value, self.index)
            causal = mask is None and query.shape[2] > 1
            mixed = F.scaled_dot_product_attention(query, key, value, mask, self.dropout.p * self.training, causal)
        hidden = hidden + self.dropout(self.out(mixed.transpose(1, 2).flatten(2)))
        return hidden + self.dropout(self.feed_forward(self.feed_forward_norm(hidden)))


class PriceTransformer(GrammarGenerationMixin, PreTrainedModel):
    config_class = PriceConfig
    _supports_sdpa = True

    def __init__(self, config: PriceConfig) -> None:
        super().__init__(config)
        self.characters = nn.Embedding(len(ALPHABET), config.hidden_size)
        self.positions = None if config.rotary else nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.blocks = nn.ModuleList(Block(config, index) for index in range(config.num_hidden_layers))
        self.norm = nn.LayerNorm(config.hidden_size)
        self.head = nn.Linear(config.hidden_size, len(ALPHABET))
        self.encoding = make_encoding(config.encoding)
        self.post_init()
        self.generation_config.update(do_sample=True, top_k=0)  # the defaults would cut the tails

    def _init_weights(self, module: nn.Module) -> None:
        from transformers import initialization

        if module is self.head:  # an untrained model is its encoding's base
            initialization.zeros_(self.head.weight)
        elif isinstance(module, nn.Linear):
            initialization.normal_(module.weight, std=0.5 * module.in_features**-0.5)
        elif isinstance(module, nn.Embedding):
            initialization.normal_(module.weight, std=0.3)
        elif isinstance(module, nn.LayerNorm):
            initialization.ones_(module.weight)
        if isinstance(module, nn.Linear | nn.LayerNorm) and module.bias is not None:
            initialization.zeros_(module.bias)

    def _turn(self, positions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        half = self.config.hidden_size // self.config.num_attention_heads // 2
        angles = (
            positions[:, None, :, None] * (-math.log(1000) * torch.arange(half, device=positions.device) / half).exp()
        )
        return torch.cat([angles.cos()] * 2, -1), torch.cat([-angles.sin(), angles.sin()], -1)

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        cache: Any = None,
        past_key_values: Any = None,
        labels: torch.Tensor | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast:
        cache = past_key_values if cache is None else cache
        if cache is None and use_cache:
            cache = DynamicCache()
        seen = 0 if cache is None else cache.get_seq_length()
        length = input_ids.shape[1]
        if seen + length > self.config.max_position_embeddings:
            raise InputError(
                f"The text has {seen + length} characters, but the model's context is "
                f"{self.config.max_position_embeddings}. PriceGenerationPipeline slides it for longer horizons."
            )
        positions = torch.arange(seen, seen + length, device=input_ids.device)[None]
        mask = None
        padded = attention_mask is not None and not bool(attention_mask.all())
        if padded or (seen and length > 1):
            distance = positions.T - torch.arange(seen + length, device=input_ids.device)
            mask = distance >= 0
            if attention_mask is not None:
                mask = mask & attention_mask.bool()[:, None, None] | (distance == 0)
                positions = (attention_mask.cumsum(1)[:, -length:] - 1).clamp(min=0)
        hidden = self.characters(input_ids)
        turn = None
        if self.positions is None:
            turn = self._turn(positions)
        else:
            hidden = hidden + self.positions(positions)
        states = [hidden]
        for block in self.blocks:
            hidden = block(hidden, turn, mask, cache)
            states.append(hidden)
        logits = self.head(self.norm(hidden)).float()
        loss = None if labels is None else F.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
        return CausalLMOutputWithPast(
            loss=loss,
            logits=logits,
            hidden_states=tuple(states) if output_hidden_states else None,
            **{CACHE_FIELD: cache},
        )

    def days_read(self, width: int) -> int:
        """At most how many past days a forecast depends on, beyond what the base remembers."""
        return self.config.max_position_embeddings // width


AutoConfig.register(PriceConfig.model_type, PriceConfig)
AutoModelForCausalLM.register(PriceConfig, PriceTransformer)
