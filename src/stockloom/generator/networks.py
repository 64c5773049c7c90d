"""The two kinds of network that a generator can have."""

from typing import TypeAlias

from stockloom.generator.daily.model import DayTransformer
from stockloom.generator.model import PriceTransformer

Network: TypeAlias = DayTransformer | PriceTransformer
