"""The settings of the generator. `hub_configs/generator.toml` has their values and their meaning."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stockloom.settings import Count, Dropout, NonNegative, Positive, Settings


class GeneratorArchitecture(Settings):
    """What fine-tuning keeps of its parent."""

    encoding: Literal["days", "bars", "returns", "integers", "rounded", "raw"]
    width: Count
    layers: Count
    heads: Count
    context: Annotated[int, Field(ge=14)]
    rotary: bool
    dropout: Dropout

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        head_size = self.width // self.heads
        if head_size == 0:
            raise ValueError(f"width={self.width} is less than heads={self.heads}.")
        if self.rotary and self.encoding == "days":
            raise ValueError("The encoding 'days' has a bias for each distance in place of rotary positions.")
        if self.rotary and head_size % 2:
            raise ValueError("Rotary positions need an even head size, width // heads.")
        return self


class GeneratorTraining(Settings):
    batch_size: Count
    steps: Count
    epochs: NonNegative
    learning_rate: Positive
    weight_decay: NonNegative
    return_weight: NonNegative


class GeneratorSettings(Settings):
    architecture: GeneratorArchitecture
    training: GeneratorTraining
