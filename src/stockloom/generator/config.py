"""What the configs of both kinds of generator hold."""

from typing import Any

from transformers import PreTrainedConfig

from stockloom.generator.text import ALPHABET


class GeneratorConfig(PreTrainedConfig):
    """`encoding` holds the encoding's fields, `last_day` the last day that training saw, `facts` the model card."""

    default_encoding = ""

    def __init__(
        self,
        hidden_size: int = 64,
        num_hidden_layers: int = 2,
        num_attention_heads: int = 2,
        dropout: float = 0.0,
        encoding: dict[str, Any] | None = None,
        last_day: str | None = None,
        facts: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.hidden_size = hidden_size
        self.num_hidden_layers = num_hidden_layers
        self.num_attention_heads = num_attention_heads
        self.dropout = dropout
        self.vocab_size = len(ALPHABET)
        self.encoding = encoding or {"name": self.default_encoding}
        self.last_day = last_day
        self.facts = facts or {}
        super().__init__(**kwargs)
