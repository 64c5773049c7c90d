"""A few numbers from each kind of saved thing, for checking that it is the same thing somewhere else."""

import numpy as np
import torch

import stockloom as sl


def outputs_of(kind, name, **options):
    prices = sl.simulate_market(4, 90, since="2021-01-04").prices
    if kind == "panel":
        panel = sl.load_panel(name, **options)
        values = [*panel.dataset[70]["factors"][:15], panel.labels[70], panel.members("core").sum(), len(panel)]
    elif kind == "editor":
        editor, windows = (
            sl.FactorEditPipeline.from_pretrained(name, **options),
            np.sin(np.arange(8 * 158)).reshape(1, 8, 158),
        )
        edits = [
            editor(windows, 1.0, "Sector 1", generator=torch.Generator().manual_seed(0), num_inference_steps=steps)
            for steps in (None, 5)
        ]
        values = [*edits[0].windows[0, -1, :10], *edits[1].windows[0, -1, :10], *editor.normalizer.center[:5]]
    elif kind == "forecaster":
        values = sl.Forecaster.from_pretrained(name, **options).rank(prices)["score"]
    else:
        pipe = sl.PriceGenerationPipeline.from_pretrained(name, **options)
        values = [*pipe.log_likelihood(prices)["log_density"][-5:], *pipe(prices, 2, 2, seed=0).paths["close"]]
    return [float(value) for value in values]
