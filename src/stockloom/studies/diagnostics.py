"""What the augmenters do to windows, and what the training data is like. All of it is measured on training days."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from stockloom.factors.training_data import TrainingData
from stockloom.factors.windows import Batch, Samples
from stockloom.forecasters.base import Backbone
from stockloom.forecasters.scoring import score_samples
from stockloom.hardware import current_hardware, seeded
from stockloom.metrics.distances import column_correlations, distances
from stockloom.studies.fold import Fold
from stockloom.studies.methods import Edits, Method

WINDOWS = 8000
NEIGHBOUR_QUERIES = 500
PLOTTED = 300
PLOTTED_ARMS = 6
LOSS_DAYS = 240


def label_imprint(windows: torch.Tensor, labels: torch.Tensor) -> float:
    """A ridge probe's correlation with the label, each half of the windows predicted from the other."""
    features = torch.cat([windows[:, -1], windows.mean(1)], 1).double()
    halves = (features - features.mean(0)).chunk(2)
    targets = labels.double().chunk(2)
    penalty = 0.25 * len(labels) * torch.eye(features.shape[1])
    probes = [
        torch.linalg.solve(half.T @ half + penalty, half.T @ own) for half, own in zip(halves, targets, strict=True)
    ]
    predictions = torch.cat([halves[0] @ probes[1], halves[1] @ probes[0]])
    return float(torch.corrcoef(torch.stack([predictions, labels.double()]))[0, 1])


def _nearest_other(queries: torch.Tensor, training: torch.Tensor) -> tuple[float, float]:
    """The median distance to the nearest training window other than its own, and how often its own is nearer."""
    gaps = torch.cdist(queries[:NEIGHBOUR_QUERIES].flatten(1), training.flatten(1))
    own = gaps.diagonal().clone()
    nearest = gaps.fill_diagonal_(torch.inf).amin(1)
    return float(nearest.median()), float((own < nearest).float().mean())


def _embedding(sets: dict[str, torch.Tensor]) -> dict[str, list[list[float]]]:
    from sklearn.manifold import TSNE

    points = torch.cat([windows[:PLOTTED].flatten(1) for windows in sets.values()]).numpy()
    embedded = TSNE(perplexity=min(30, len(points) / 4), max_iter=350, random_state=0).fit_transform(points)
    return {
        name: part.round(1).tolist()
        for name, part in zip(sets, np.split(embedded.astype(float), len(sets)), strict=True)
    }


def _sector_homogeneity(fold: Fold) -> dict[str, Any] | None:
    """The share of a day's variance of labels that sector means explain, beside that of shuffled sectors."""
    samples = fold.data.target
    panel = fold.data.panel
    if not fold.data.known_groups["sector"]:
        return None
    table = pd.DataFrame(
        {"day": samples.days, "sector": samples.groups[:, 0].cpu().numpy(), "label": samples.labels.cpu().numpy()}
    )
    table["shuffled"] = samples.with_shuffled_labels(0).labels.cpu().numpy()
    explained = table.groupby(["day", "sector"])[["label", "shuffled"]].transform("mean").var() / table["label"].var()
    falls = pd.DataFrame(
        {
            "year": panel.bars.date[samples.rows].astype("M8[Y]").astype(str),
            "sector": np.array(["unknown", *fold.data.known_groups["sector"]])[table["sector"]],
        }
    )
    falls = falls[panel.labels[samples.rows] < -0.1].value_counts().unstack(fill_value=0).sort_index()
    return {"explained": explained["label"], "by_chance": explained["shuffled"], "falls": falls.to_dict("index")}


def loss_by_date(network: Backbone, samples: Samples, calendar: np.ndarray) -> dict[str, float]:
    """A trained network's loss on its unedited training windows, by quarter."""
    chosen = samples.every_nth_day(1 + len(np.unique(samples.days)) // LOSS_DAYS)
    losses = pd.Series(np.square(score_samples(network, chosen) - chosen.labels.cpu().numpy()), calendar[chosen.days])
    return {
        str(quarter.start_time.date()): float(loss)
        for quarter, loss in losses.groupby(losses.index.to_period("Q")).mean().items()
    }


def _beside_real(made: Batch, real: Batch, other_real: Batch) -> dict[str, Any]:
    """How `made` differs from the `real` windows that it came from, and from `other_real` ones."""
    nearest, own_nearest = _nearest_other(made.windows, real.windows)
    last_day = made.windows[:, -1].numpy()
    kept = np.square(column_correlations(real.windows[:, -1].numpy(), last_day))
    return distances(other_real.windows[:, -1].numpy(), last_day) | {
        "imprint": label_imprint(made.windows, made.labels),
        "nearest_other": nearest,
        "nearest_is_own": own_nearest,
        "r2": kept.astype(float).round(3).tolist(),
        "label_r2": float(torch.corrcoef(torch.stack([real.labels, made.labels]))[0, 1] ** 2),
    }


def _factor_correlations(data: TrainingData) -> dict[str, float]:
    """Of each factor's last day with the label."""
    factors = []
    labels = []
    for batch in data.target.batches(8192, limit=100_000):
        factors.append(batch.windows[:, -1].clone())
        labels.append(batch.labels)
    correlations = column_correlations(torch.cat(factors).numpy(), torch.cat(labels).numpy()[:, None])
    return dict(zip(data.panel.factor_names, correlations.astype(float).round(4).tolist(), strict=True))


def _on_host(batch: Batch) -> Batch:
    return batch._replace(windows=batch.windows.float().cpu(), labels=batch.labels.float().cpu())


@torch.no_grad()
def diagnose(fold: Fold, methods: dict[str, Method]) -> dict[str, Any]:
    """For each augmenting arm, its windows beside real ones. The row "real" is a second real sample: the control."""
    hardware = current_hardware()
    target = fold.data.target
    count = min(WINDOWS, len(target) // 2)
    order = torch.from_numpy(np.random.default_rng(0).permutation(len(target))).to(hardware.device)
    real = target.batch(order[:count])
    other_real = _on_host(target.batch(order[count : 2 * count]))
    made = {"real": _on_host(real)}
    for name, method in methods.items():
        if (augmenter := method.augmenter(fold)) is not None:
            with seeded(0), hardware.autocast():
                made[name] = _on_host(augmenter(real, real.labels.square()))
    plotted = {name: batch.windows for name, batch in list((made | {"real": other_real}).items())[:PLOTTED_ARMS]}
    return {
        "arms": {name: _beside_real(batch, made["real"], other_real) for name, batch in made.items()},
        "steering": {
            name: method.augmenter(fold).describe_steering()
            for name, method in methods.items()
            if isinstance(method, Edits)
        },
        "tsne": _embedding(plotted) if len(plotted) > 1 else {},
        "factor_correlations": _factor_correlations(fold.data),
        "sectors": _sector_homogeneity(fold),
    }
