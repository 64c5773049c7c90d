"""The metrics as `evaluate` modules: thin wrappers that work offline and with `evaluate.combine`."""

from typing import Any

import numpy as np
from datasets import Features, List, Value

from stockloom.errors import import_extra
from stockloom.metrics import ic, paths
from stockloom.metrics.returns import risk_figures

evaluate: Any = import_extra("evaluate")
NUMBER = Value("float64")


class _Metric(evaluate.Metric):
    predictions: Any = NUMBER

    def _info(self) -> Any:
        features = Features({"predictions": self.predictions, "references": NUMBER})
        return evaluate.MetricInfo(description=self.__doc__, citation="", inputs_description="", features=features)


class IC(_Metric):
    """Mean daily Pearson correlation of scores and returns. `dates` gives each row's day; without it, one day."""

    key = "ic"
    daily = staticmethod(ic.daily_ic)

    def _compute(self, predictions: Any, references: Any, dates: Any = None) -> dict[str, float]:
        days = np.zeros(len(predictions)) if dates is None else np.asarray(dates)
        daily = self.daily(*ic.as_matrices(days, np.array(predictions, float), np.array(references, float)))
        return {self.key: float(np.nanmean(daily)), f"{self.key}ir": ic.icir(daily)}


class RankIC(IC):
    """Mean daily Spearman correlation of scores and returns."""

    key = "rank_ic"
    daily = staticmethod(ic.daily_rank_ic)


class WeightedIC(IC):
    """Mean daily correlation with weight 0.99^i on the i-th best score."""

    key = "weighted_ic"
    daily = staticmethod(ic.daily_weighted_ic)


class ExcessReturn(_Metric):
    """Summed annual excess of daily portfolio returns (predictions) over a benchmark's (references)."""

    def _compute(self, predictions: Any, references: Any, days_a_year: int = 252) -> dict[str, float]:
        figures = risk_figures(np.subtract(predictions, references), days_a_year)
        return {f"excess_{name}": value for name, value in figures.items()}


class PathMetrics(_Metric):
    """CRPS, pinball loss and interval coverage of samples (a list for each outcome) against the outcomes."""

    predictions = List(NUMBER)

    def _compute(self, predictions: Any, references: Any) -> dict[str, float]:
        samples = np.array(predictions)
        outcomes = np.array(references)
        quantiles = paths.sample_quantiles(samples)
        scores = {
            "crps": paths.crps(samples, outcomes),
            "pinball": paths.pinball_loss(quantiles[:, paths.DECILES], outcomes),
        } | {f"coverage_{level:.0%}": paths.covered(quantiles, outcomes, level) for level in paths.INTERVALS}
        return {name: float(values.mean()) for name, values in scores.items()}
