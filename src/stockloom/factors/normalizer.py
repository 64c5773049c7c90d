"""The normaliser as a part of an editor. Checkpoints name this module, so its path is part of their format."""

from collections.abc import Sequence
from typing import Self

from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config

from stockloom.factors.z_scores import Normalizer


class RobustNormalizer(Normalizer, ModelMixin, ConfigMixin):
    """A `Normalizer` that diffusers can save and load. A forecaster does without, as diffusers is slow to import."""

    _keep_in_fp32_modules = ["center", "scale"]

    @register_to_config
    def __init__(self, factor_names: Sequence[str]) -> None:
        super().__init__(factor_names)

    @classmethod
    def like(cls, other: Normalizer) -> Self:
        """One with the factors and the statistics of `other`."""
        normalizer = cls(other.factor_names)
        normalizer.take_over(other)
        return normalizer
