"""Time each model on the GPU beside plain eager fp32 on the same GPU. It needs no data files."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from ours import paper_editor, samples_of
from timing import FACTORS, WINDOW

import stockloom as sl

sys.path.append(str(Path(__file__).parents[1] / "studies"))
from records import hardware, save_result

EAGER = {"STOCKLOOM_PRECISION": "no", "STOCKLOOM_CUDA_GRAPHS": "0"}
BACKBONES = ["mlp", "gru", "lstm", "alstm", "sfm", "gat", "hist", "mtmd", "transformer"]


def objectives(folder):
    from stockloom.augmenters.edits import FreshEdits
    from stockloom.editor.objectives import Denoising
    from stockloom.forecasters.base import Shape
    from stockloom.forecasters.fit import Forecasting
    from stockloom.forecasters.recipes import load_recipe
    from stockloom.generator.daily.objective import NextDay
    from stockloom.generator.reading import read_histories
    from stockloom.generator.settings import GeneratorSettings

    samples, shape = samples_of(folder), Shape(FACTORS, WINDOW, sectors=6)
    editor = sl.FactorEditPipeline.from_pretrained("editor-cn-2015").to("cuda")
    for name in BACKBONES:
        yield name, Forecasting(load_recipe(name).build(shape), samples, None, 1024)
    yield (
        "gru with fresh edits",
        Forecasting(load_recipe("gru").build(shape), samples, FreshEdits(editor, editor.sector_names), 1024),
    )
    yield "editor, default preset", Denoising(editor, samples, 128, 0.1)
    yield "editor, paper preset", Denoising(paper_editor(samples), samples, 256, 0.1)
    model = sl.PriceGenerationPipeline.from_pretrained().model
    stocks = read_histories(sl.simulate_market(20).prices, model.encoding)[0]
    yield "generator", NextDay(model, stocks, GeneratorSettings.load("generator", "default").training)


def milliseconds(folder):
    """For one step, in the steady state: the time between two readings of the loss."""
    from stockloom.training.loop import SEGMENT, train
    from stockloom.training.objective import Schedule

    times = {}
    for name, objective in objectives(folder):
        marks, draw = {}, objective.draw

        def marking(step, seed, marks=marks, draw=draw):
            marks[step] = time.perf_counter()
            return draw(step, seed)

        objective.draw = marking
        train(objective, Schedule(2 * SEGMENT + 1, 1e-4), name)
        times[name] = 1000 * (marks[2 * SEGMENT] - marks[SEGMENT]) / SEGMENT
    return times


def main():
    if len(sys.argv) > 1:
        return print(json.dumps(milliseconds(Path(sys.argv[1]))))
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device here.")
    with tempfile.TemporaryDirectory() as folder:
        market = sl.simulate_market(300, 700)
        sl.prepare(market.prices, Path(folder, "panel"), sectors=market.sectors)
        ours, eager = (
            json.loads(subprocess.check_output([sys.executable, __file__, folder], env=os.environ | mode))
            for mode in ({}, EAGER)
        )
    for name in ours:
        print(
            f"{name:28} {ours[name]:7.2f} ms a step; eager fp32 {eager[name]:7.2f} ms; {eager[name] / ours[name]:.1f}x"
        )
    save_result(
        "gpu",
        {"hardware": hardware(), "rows": [{"model": name, "ms": ours[name], "eager_ms": eager[name]} for name in ours]},
    )


if __name__ == "__main__":
    main()
