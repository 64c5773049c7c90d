"""The price generator. Importing this registers it with transformers' Auto classes and `pipeline`."""

from stockloom.generator.daily.model import DayConfig, DayTransformer
from stockloom.generator.model import PriceConfig, PriceTransformer
from stockloom.generator.pipeline import PriceGenerationPipeline

__all__ = ["DayConfig", "DayTransformer", "PriceConfig", "PriceGenerationPipeline", "PriceTransformer"]
