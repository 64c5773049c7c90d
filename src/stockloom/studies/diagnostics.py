"""What the augmenters do to windows, and what the training data is like. All of it is measured on training days."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from stockloom.factors.windows import Samples
from stockloom.forecasters.backbones import Backbone
from stockloom.forecasters.fit import score_samples
from stockloom.metrics.distances import column_correlations, distances
from stockloom.studies.fold import Fold
from stockloom.training import get_accelerator, seeded

WINDOWS = 8000
NEIGHBOUR_QUERIES = 500
PLOTTED = 300
LOSS_DAYS = 240


def label_imprint(windows: torch.Tensor, labels: torch.Tensor) -> float:
    """A ridge probe's correlation with the label, each half of the windows predicted from the other."""
    features = torch.cat([windows[:, -1], windows.mean(1)], 1).double()
    halves, targets = (features - features.mean(0)).chunk(2), labels.double().chunk(2)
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
    samples, panel = fold.target, fold.design.panel
    if not fold.known["sector"]:
        return None
    table = pd.DataFrame(
        {"day": samples.days, "sector": samples.groups[:, 0].cpu().numpy(), "label": samples.labels.cpu().numpy()}
    )
    table["shuffled"] = samples.with_shuffled_labels(0).labels.cpu().numpy()
    explained = table.groupby(["day", "sector"])[["label", "shuffled"]].transform("mean").var() / table["label"].var()
    falls = pd.DataFrame(
        {
            "year": panel.bars.date[samples.rows].astype("M8[Y]").astype(str),
            "sector": np.array(["unknown", *fold.known["sector"]])[table["sector"]],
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


@torch.no_grad()
def diagnose(fold: Fold) -> dict[str, Any]:
    """For each augmenting arm, its windows beside real ones. The row "real" is a second real sample: the control."""
    order = torch.from_numpy(np.random.default_rng(0).permutation(len(fold.target))[: 2 * WINDOWS])
    first, second = (
        fold.target.batch(half.to(get_accelerator().device)) for half in order[: len(order) // 2 * 2].chunk(2)
    )
    real, labels = first.windows.cpu(), first.labels.cpu()
    made = {"real": first}
    for arm in fold.design.arms:
        if (augmenter := fold.augmenter(arm)) is not None:
            with seeded(0), get_accelerator().autocast():
                made[arm.name] = augmenter(first, first.labels.square())
    rows = {}
    for name, batch in made.items():
        windows = batch.windows.float().cpu()
        nearest, own_nearest = _nearest_other(windows, real)
        rows[name] = distances(second.windows[:, -1].cpu().numpy(), windows[:, -1].numpy()) | {
            "imprint": label_imprint(windows, batch.labels.cpu()),
            "nearest_other": nearest,
            "nearest_is_own": own_nearest,
            "r2": np.square(column_correlations(real[:, -1].numpy(), windows[:, -1].numpy()))
            .astype(float)
            .round(3)
            .tolist(),
            "label_r2": float(torch.corrcoef(torch.stack([labels, batch.labels.cpu()]))[0, 1] ** 2),
        }
    pieces = [(batch.windows[:, -1].clone(), batch.labels) for batch in fold.target.batches(8192, limit=100_000)]
    factors, targets = (torch.cat(column).numpy() for column in zip(*pieces, strict=True))
    correlations = column_correlations(factors, targets[:, None]).astype(float)
    shown = {name: batch.windows.float().cpu() for name, batch in list((made | {"real": second}).items())[:6]}
    return {
        "arms": rows,
        "tsne": _embedding(shown) if len(shown) > 1 else {},
        "factor_correlations": dict(zip(fold.design.panel.factor_names, correlations.round(4).tolist(), strict=True)),
        "sectors": _sector_homogeneity(fold),
    }
