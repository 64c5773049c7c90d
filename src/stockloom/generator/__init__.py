"""The price generator. Importing this registers it with transformers' Auto classes and `pipeline`."""

from stockloom.generator.model import PriceConfig, PriceTransformer
from stockloom.generator.pipeline import PriceGenerationPipeline

__all__ = ["PriceConfig", "PriceGenerationPipeline", "PriceTransformer"]
