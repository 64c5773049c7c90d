"""Which groups of inputs a forecaster relies on."""

from collections import defaultdict

import numpy as np
import torch

from stockloom.factors import alpha158
from stockloom.factors.windows import Samples
from stockloom.forecasters.base import Backbone
from stockloom.forecasters.scoring import score_samples
from stockloom.metrics.ic import as_matrices, daily_ic

MOST_GROUPS = 30
ALPHA158_GROUPS = {
    "candle": "KMID KLEN KUP KLOW KSFT OPEN HIGH LOW VWAP",
    "trend": "ROC MA BETA RSQR RESI",
    "place in the recent range": "MAX MIN QTLU QTLD RANK RSV IMAX IMIN IMXD",
    "volatility": "STD",
    "rising and falling days": "CNTP CNTN CNTD SUMP SUMN SUMD",
    "volume": "VMA VSTD WVMA VSUMP VSUMN VSUMD",
    "price with volume": "CORR CORD",
}
GROUP_OF_STEM = {stem: group for group, stems in ALPHA158_GROUPS.items() for stem in stems.split()}


def _stem(name: str) -> str:
    return name.rstrip("0123456789_") or name


def input_groups(factor_names: list[str]) -> dict[str, list[int]]:
    """The columns of each group. Beyond Alpha158, factors whose names differ only in a last number form one."""
    stems = {_stem(name) for name in factor_names if name not in alpha158.NAMES}
    groups = defaultdict(list)
    for column, name in enumerate(factor_names):
        if name in alpha158.NAMES:
            groups[GROUP_OF_STEM[_stem(name)]].append(column)
        else:
            groups[_stem(name) if len(stems) <= MOST_GROUPS else "all other factors"].append(column)
    return dict(groups)


def reliance(network: Backbone, samples: Samples) -> dict[str, float]:
    """For each group, most first: one less the correlation of a day's scores with those after the group is shuffled.

    A group is shuffled among the stocks of its day. This says what the scores follow, and not what earns a return.
    """
    windows = torch.cat([batch.windows for batch in samples.batches(4096)])
    scores = score_samples(network, samples)
    others = torch.from_numpy(samples.shuffled_within_days(seed=0))
    found = {}
    for group, columns in input_groups(samples.store.normalizer.factor_names).items():
        shuffled = windows.clone()
        shuffled[..., columns] = windows[..., columns][others]
        changed = score_samples(network, samples.with_windows(shuffled, samples.labels))
        agreement = daily_ic(*as_matrices(samples.days, scores, changed))
        found[group] = round(float(1 - np.nan_to_num(agreement, nan=1).mean()), 3)
    return dict(sorted(found.items(), key=lambda item: -item[1]))
