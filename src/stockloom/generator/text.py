"""The 13 characters, their tokenizer, and the grammars that keep every number well formed."""

from typing import Any

import numpy as np
import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import GenerationMixin, LogitsProcessor, LogitsProcessorList, PreTrainedTokenizerFast

from stockloom.errors import InputError

ALPHABET = "0123456789,. "
COMMA = 10
POINT = 11
SPACE = 12
FORBIDDEN = -1
SHORTEST_DAY = 3
_CHARACTERS = np.frombuffer(ALPHABET.encode(), np.uint8)


def make_tokenizer() -> PreTrainedTokenizerFast:
    """One token a character. There is no unknown token, so any other character is an error."""
    core = Tokenizer(models.WordLevel({character: index for index, character in enumerate(ALPHABET)}))
    core.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    core.decoder = decoders.Fuse()
    names = ["input_ids", "attention_mask"]
    return PreTrainedTokenizerFast(
        tokenizer_object=core,
        clean_up_tokenization_spaces=False,
        model_input_names=names,
        pad_token=" ",
        padding_side="left",
    )


def to_tokens(text: str) -> np.ndarray:
    """What the tokenizer gives, at the speed that millions of prices need."""
    return np.frombuffer(text.encode().translate(bytes.maketrans(ALPHABET.encode(), bytes(range(13)))), np.uint8)


def to_text(tokens: np.ndarray) -> str:
    return _CHARACTERS[tokens].tobytes().decode()


# A grammar is a table: grammar[state, token] is the next state, or FORBIDDEN. State 0 starts a value.


def fixed_width_grammar(width: int) -> np.ndarray:
    """`width - 1` digits, then a comma."""
    grammar = np.full((width, len(ALPHABET)), FORBIDDEN)
    grammar[:-1, :10] = np.arange(1, width)[:, None]
    grammar[-1, COMMA] = 0
    return grammar


def number_grammar(digits: int, decimals: int) -> np.ndarray:
    """Up to `digits` digits with no leading zero, up to `decimals` after a point, then a comma and a space."""
    point = digits + 1
    after_comma = digits + decimals + 2
    grammar = np.full((after_comma + 1, len(ALPHABET)), FORBIDDEN)
    for state in (*range(digits), *range(point, point + decimals)):
        grammar[state, :10] = state + 1
    grammar[0, 0] = digits  # a leading zero ends the whole part
    grammar[1:after_comma, COMMA] = after_comma
    grammar[point, COMMA] = FORBIDDEN
    if decimals:
        grammar[1:point, POINT] = point
    grammar[after_comma, SPACE] = 0
    return grammar


class GrammarConstraint(LogitsProcessor):
    """Holds `generate()` to a grammar for each row of the batch."""

    def __init__(self, grammars: list[np.ndarray]) -> None:
        self.grammars = grammars

    def _state(self, grammar: np.ndarray, tokens: list[int]) -> int:
        ending = int(np.argwhere(grammar == 0)[0, 1])
        state = 0
        for token in tokens[len(tokens) - (tokens[::-1].index(ending) if ending in tokens else len(tokens)) :]:
            if (state := grammar[state, token]) == FORBIDDEN:
                raise InputError(f"The prompt ends in a malformed value: {to_text(np.array(tokens[-20:]))!r}.")
        return state

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        copies = len(input_ids) // len(self.grammars)
        grammars = [grammar for grammar in self.grammars for _ in range(copies)]
        rows = zip(grammars, input_ids[:, -64:].tolist(), strict=True)
        forbidden = np.stack([grammar[self._state(grammar, tokens)] == FORBIDDEN for grammar, tokens in rows])
        return scores.masked_fill(torch.from_numpy(forbidden).to(scores.device), -torch.inf)


class GrammarGenerationMixin(GenerationMixin):
    """For a model with an `encoding`. transformers tells by this name that such a model can generate."""

    encoding: Any

    def generate(self, inputs: torch.Tensor | None = None, *args: Any, **kwargs: Any) -> Any:
        """transformers' `generate`, held to the encoding's grammar. A day's width is read from the prompt."""
        prompts = kwargs["input_ids"] if inputs is None else inputs
        masks = kwargs.get("attention_mask")
        grammars = []
        for row, prompt in enumerate(prompts):
            text = prompt if masks is None else prompt[masks[row].bool()]
            commas = [-1, *(text == COMMA).nonzero().flatten().tolist()]
            grammars.append(self.encoding.grammar(commas[-1] - commas[-2] if len(commas) > 1 else SHORTEST_DAY))
        processors = LogitsProcessorList([GrammarConstraint(grammars), *(kwargs.pop("logits_processor", None) or [])])
        return super().generate(inputs, *args, logits_processor=processors, **kwargs)
