"""A causal language model over characters. Its trunk takes a day as one step, and its head spells the next day."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput

from stockloom.errors import InputError
from stockloom.generator.config import GeneratorConfig
from stockloom.generator.daily import bins
from stockloom.generator.daily.attention import DayAttention, PathMemory
from stockloom.generator.daily.base import LEVELS
from stockloom.generator.daily.encoding import DayEncoding
from stockloom.generator.daily.market_state import MARKET_FEATURES
from stockloom.generator.encodings import CLOSES, RANGES, WHOLE_BARS
from stockloom.generator.text import ALPHABET, COMMA, GrammarGenerationMixin

# Beside its digits, a day may bring what scaled digits cannot show: `LEVELS`, then these three flags.
HAS_LIMIT, HAS_MARKET, HAS_LEVELS = range(LEVELS, LEVELS + 3)
COVARIATES = LEVELS + 3
SHAPES = bins.PARTS - 1
NEVER = -1e4  # the logit of a character that cannot come next


class DayConfig(GeneratorConfig):
    """`context_days` is how far each layer attends."""

    model_type = "stockloom-daily"
    default_encoding = "days"

    def __init__(self, context_days: int = 256, **kwargs: Any) -> None:
        self.context_days = context_days
        super().__init__(**kwargs)


class DayBlock(nn.Module):
    """It needs no normalisation: its inputs are bounded, and attention only averages them."""

    def __init__(self, config: DayConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.attention = DayAttention(width, config.num_attention_heads, config.context_days)
        self.feed_forward = nn.Sequential(nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))
        self.dropout = nn.Dropout(config.dropout)

    def forward(
        self, hidden: torch.Tensor, is_day: torch.Tensor | None, past: PathMemory | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        attended, memory = self.attention(F.silu(hidden), is_day, past)
        hidden = hidden + self.dropout(attended)
        return hidden + self.dropout(self.feed_forward(hidden)), memory


class DayHead(nn.Module):
    """Log chances, up to a constant, of each part of the next day given the parts before it. At zero, the base's."""

    reading_basis: torch.Tensor
    writing_basis: torch.Tensor
    return_prior: torch.Tensor
    shape_priors: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("reading_basis", torch.tensor(bins.reading_basis(), dtype=torch.float32))
        self.register_buffer("writing_basis", torch.tensor(bins.writing_basis(), dtype=torch.float32))
        self.register_buffer("return_prior", torch.tensor(np.log(np.diff(bins.RETURN_EDGES)), dtype=torch.float32))
        self.register_buffer("shape_priors", torch.tensor(np.log(np.diff(bins.SHAPE_EDGES)), dtype=torch.float32))
        self.returns = nn.Linear(width, len(self.writing_basis))
        self.market = nn.Linear(MARKET_FEATURES, 1, bias=False)
        self.from_trunk = nn.Linear(width, width)
        self.from_return = nn.Linear(len(self.reading_basis), width, bias=False)
        self.shapes = nn.ModuleList(nn.Linear(width, bins.SHAPE_BINS) for _ in range(SHAPES))
        self.from_shapes = nn.ModuleList(nn.Embedding(bins.ABSENT + 1, width) for _ in range(SHAPES - 1))

    def return_logits(self, hidden: torch.Tensor, market: torch.Tensor | None) -> torch.Tensor:
        mix = self.returns(hidden)
        if market is not None:
            mix = mix + F.pad(self.market(market), (0, len(self.writing_basis) - 1))
        return F.linear(mix, self.writing_basis.T, self.return_prior).float()

    def after_return(self, hidden: torch.Tensor, return_bins: torch.Tensor) -> torch.Tensor:
        """What `shape_logits` takes for the first shape."""
        return self.from_trunk(hidden) + F.embedding(return_bins, self.from_return(self.reading_basis.T))

    def after_shape(self, known: torch.Tensor, shape: int, digits: torch.Tensor) -> torch.Tensor:
        return known + self.from_shapes[shape](digits)

    def shape_logits(self, known: torch.Tensor, shape: int) -> torch.Tensor:
        return (self.shapes[shape](known.relu()) + self.shape_priors[shape]).float()

    def all_shape_logits(self, hidden: torch.Tensor, digits: torch.Tensor) -> torch.Tensor:
        """(..., shapes, 10), for a next day whose `digits` are given."""
        known = self.after_return(hidden, digits[..., bins.RETURN])
        logits = [self.shape_logits(known, 0)]
        for shape in range(1, SHAPES):
            known = self.after_shape(known, shape - 1, digits[..., shape])
            logits.append(self.shape_logits(known, shape))
        return torch.stack(logits, -2)


class Text:
    """A batch of characters, sorted into days. A day that lacks its comma is the last, and is not read by the trunk.

    Attributes:
        digits: (batch, days, parts), with room for the day after the last comma.
        day, place: where the character after each one belongs.
        width: the length of the day before that one, or 0.
    """

    def __init__(self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None) -> None:
        is_real = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
        is_comma = (input_ids == COMMA) & is_real
        is_digit = is_real & ~is_comma
        count = is_real.cumsum(1)
        self.day = is_comma.cumsum(1)
        self.place = count - (count * is_comma).cummax(1).values
        if ((input_ids > COMMA) & is_real).any() or (self.place >= WHOLE_BARS).any():
            raise InputError("This model reads days of two to six digits and a comma, such as '574123,' or '57,'.")
        rows = torch.arange(len(input_ids), device=input_ids.device)[:, None].expand_as(input_ids)
        characters = input_ids.new_full((len(input_ids), int(self.day.max()) + 1, WHOLE_BARS - 1), bins.ABSENT)
        characters[rows[is_digit], self.day[is_digit], self.place[is_digit] - 1] = input_ids[is_digit]
        self.tens = characters[..., 0] % 10
        self.digits = torch.cat([(10 * self.tens + characters[..., 1] % 10)[..., None], characters[..., 2:]], -1)
        self.days = self.day[:, -1]
        widths = F.pad((characters != bins.ABSENT).sum(-1) + 1, (1, 0))
        self.width = widths.gather(1, self.day)


class DayTransformer(GrammarGenerationMixin, PreTrainedModel):
    config_class = DayConfig

    def __init__(self, config: DayConfig) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.head = DayHead(width)
        self.return_embedding = nn.Linear(len(self.head.reading_basis), width)
        self.shape_embeddings = nn.ModuleList(nn.Embedding(bins.ABSENT + 1, width) for _ in range(SHAPES))
        self.covariates = nn.Linear(COVARIATES, width, bias=False)
        self.blocks = nn.ModuleList(DayBlock(config) for _ in range(config.num_hidden_layers))
        self.encoding = DayEncoding(**config.encoding)
        self.post_init()
        self.generation_config.update(do_sample=True, top_k=0, use_cache=False)  # the defaults would cut the tails

    def _init_weights(self, module: nn.Module) -> None:
        from transformers import initialization

        if module in (self.head.returns, self.head.market, *self.head.shapes):  # an untrained model is its base
            initialization.zeros_(module.weight)
        elif isinstance(module, nn.Linear):
            initialization.normal_(module.weight, std=0.6 * module.in_features**-0.5)
        elif isinstance(module, nn.Embedding):
            initialization.normal_(module.weight, std=0.1)
        if isinstance(module, nn.Linear) and module.bias is not None:
            initialization.zeros_(module.bias)

    def days_read(self, width: int) -> int:
        """How many past days a forecast depends on, beyond what the base remembers."""
        return self.config.context_days * self.config.num_hidden_layers

    def distance_weights(self) -> list[torch.Tensor]:
        return [part.distance_weights().float() for part in self.modules() if isinstance(part, DayAttention)]

    def read_days(
        self,
        digits: torch.Tensor,
        covariates: torch.Tensor | None,
        is_day: torch.Tensor | None = None,
        past: list[PathMemory] | None = None,
    ) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """For (batch, days, parts): the hidden states before and after each layer, and each layer's memory."""
        hidden = F.embedding(digits[..., bins.RETURN], self.return_embedding(self.head.reading_basis.T))
        for shape, embedding in enumerate(self.shape_embeddings):
            hidden = hidden + embedding(digits[..., shape + 1])
        states = [hidden if covariates is None else hidden + self.covariates(covariates.to(self.dtype))]
        memories = []
        for layer, block in enumerate(self.blocks):
            hidden, memory = block(states[-1], is_day, None if past is None else past[layer])
            states.append(hidden)
            memories.append(memory)
        return states, memories

    def _character_logits(self, text: Text, hidden: torch.Tensor) -> torch.Tensor:
        """`hidden` (batch, days, width) is the trunk's state before each day."""
        by_bin = self.head.return_logits(hidden, None).unflatten(-1, (10, 10))
        units = by_bin.take_along_dim(text.tens[..., None, None], -2)
        places = [by_bin.logsumexp(-1)[..., None, :], units, self.head.all_shape_logits(hidden, text.digits)]
        by_place = F.pad(torch.cat(places, -2).log_softmax(-1), (0, 0, 0, 1), value=NEVER).flatten(1, 2)
        digits = by_place.take_along_dim((text.day * WHOLE_BARS + text.place)[..., None], 1)
        # A day is as long as the one before it. The first may end after its return or after its wicks.
        must_end = (text.place == text.width - 1) | (text.place == WHOLE_BARS - 1)
        may_end = (text.width == 0) & ((text.place == CLOSES - 1) | (text.place == RANGES - 1))
        logits = F.pad(digits.masked_fill(must_end[..., None], NEVER), (0, len(ALPHABET) - 10), value=NEVER)
        logits[..., COMMA] = torch.where(must_end | may_end, 0.0, NEVER)
        return logits

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        covariates: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> CausalLMOutput:
        """Logits of the character after each one.

        Args:
            attention_mask: 0 for padding, on either side.
            covariates: (batch, whole days, 6), as the pipeline makes them. Text alone is enough.
            output_hidden_states: also return, for each character and layer, the state of the last whole day.
        """
        text = Text(input_ids, attention_mask)
        if covariates is not None:
            covariates = F.pad(covariates, (0, 0, 0, text.digits.shape[1] - covariates.shape[1]))
        states = [F.pad(state[:, :-1], (0, 0, 1, 0)) for state in self.read_days(text.digits, covariates)[0]]
        logits = self._character_logits(text, states[-1])
        loss = None if labels is None else F.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
        hidden_states = None
        if output_hidden_states or (output_hidden_states is None and self.config.output_hidden_states):
            hidden_states = tuple(state.take_along_dim(text.day[..., None], 1) for state in states)
        return CausalLMOutput(loss=loss, logits=logits, hidden_states=hidden_states)

    def prepare_inputs_for_generation(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        """`generate` reads the whole text for each character. The pipeline has a cache of its own."""
        wanted = kwargs.get("output_hidden_states")
        return {"input_ids": input_ids, "attention_mask": attention_mask, "output_hidden_states": wanted}


AutoConfig.register(DayConfig.model_type, DayConfig)
AutoModelForCausalLM.register(DayConfig, DayTransformer)
