"""The study of "Stock Prediction using Generative Transformers": its Table 2 and its figures. Rows resume.

python scripts/studies/character_transformer.py US_PRICES MASTERCARD_FILE [--full] [--work runs/characters]
"""

import argparse
import json
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import torch
from comparators import Comparator
from matplotlib.figure import Figure
from records import FIGURES, hardware, save_result

from stockloom.generator.encodings import PlainNumbers
from stockloom.generator.history import History
from stockloom.generator.reading import read_histories
from stockloom.generator.settings import GeneratorSettings
from stockloom.generator.text import SPACE, GrammarConstraint
from stockloom.generator.train import fit_generator, new_generator
from stockloom.hardware import seeded
from stockloom.reports.page import STYLE

TRIALS = 10
SCALED = {"context": 64, "batch_size": 32, "learning_rate": 4e-3, "dropout": 0.0, "steps": 800}
SIZES = {"small": {"width": 64, "layers": 3, "heads": 4}, "big": {"width": 96, "layers": 6, "heads": 4, "steps": 400}}
ROWS = [
    ("small", "sine"),
    ("small", "Fibonacci"),
    *((size, data) for data in ("Markov chain", "integers", "rounded", "raw") for size in ("small", "big")),
    *((kind, "raw") for kind in ("RetNet", "LSTM", "RNN")),
]


def series(values):
    return History("", np.arange(len(values)), {"close": np.asarray(values)})


def markov_stocks(stocks, count, random):
    """Stretches of 200 values, each drawn from those that followed the one before it in the real prices."""
    following = defaultdict(list)
    for history in stocks:
        values = history.close.round(1)
        for value, after in pairwise(values):
            following[value].append(after)
    made = []
    for history in random.choice(len(stocks), count):
        values = [random.choice(stocks[history].close[:-1].round(1))]
        while len(values) < 200:
            choices = following.get(values[-1], values[-1:])
            values.append(choices[random.integers(len(choices))])
        made.append(series(values))
    return made


def datasets(prices, held_out):
    """For each: its encoding, its training and test series, and how many values are generated."""
    stocks, (mastercard,) = (
        [
            history[np.searchsorted(history.dates, np.datetime64("2011-01-01")) :]
            for history in read_histories(source, PlainNumbers("raw"))[0]
        ]
        for source in (prices, held_out)
    )
    stocks, random = (
        [history for history in stocks if history.symbol != "MA" and len(history) > 500],
        np.random.default_rng(0),
    )
    sine, fibonacci = (100 * np.sin(0.1 * np.arange(2000)) + 100).astype(int), [0, 1]
    while len(fibonacci) < 125:
        fibonacci.append(fibonacci[-1] + fibonacci[-2])
    fibonacci, chains = np.array(fibonacci, object), markov_stocks(stocks[::10], 550, random)
    return {
        "sine": ("integers", [series(sine[:1000])], [series(sine[1000:])], 400),
        "Fibonacci": ("integers", [series(fibonacci[:100])], [series(fibonacci[90:])], 20),
        "Markov chain": ("raw", chains[:500], chains[500:], 100),
    } | {name: (name, stocks, [mastercard], 100) for name in ("integers", "rounded", "raw")}


@torch.no_grad()
def continuations(model, stocks, horizon, greedy):
    """The paper's own loop, whose window slides by one character, from ten random places. Also what really followed."""
    random, encoding, context = np.random.default_rng(1), model.encoding, model.config.max_position_embeddings
    prompts, truths = [], []
    while len(prompts) < TRIALS:
        history = stocks[random.integers(len(stocks))]
        start = random.integers(1, len(history) - horizon + 1)
        if len(tokens := encoding.encode(history[:start], 0).tokens) >= context:
            prompts.append(tokens[-context:])
            truths.append(history.close[start : start + horizon].astype(float))
    text, constraint = (
        torch.tensor(np.array(prompts, int), device=next(model.parameters()).device),
        GrammarConstraint([encoding.grammar(0)]),
    )
    while (text[:, context:] == SPACE).sum(1).min() < horizon:
        logits = constraint(text, model(text[:, -context:]).logits[:, -1])
        text = torch.cat([text, logits.argmax(1, keepdim=True) if greedy else logits.softmax(1).multinomial(1)], 1)
    return encoding.signatures(text[:, context:].cpu().numpy(), 0, horizon), np.array(truths)


def rho(generated, truths):
    """Equation 1, averaged over trials. A flat line has no correlation, and counts as 0."""
    return float(
        np.mean(
            [
                np.corrcoef(own, real)[0, 1] if np.ptp(own) and np.ptp(real) else 0
                for own, real in zip(generated, truths, strict=True)
            ]
        )
    )


def run_row(kind, data, dataset, full):
    name, training, test, horizon = dataset
    size, exact = kind if kind in SIZES else "small", data in ("sine", "Fibonacci")
    settings = GeneratorSettings.load(
        "generator",
        f"paper-{size}",
        {"encoding": name} | ({} if full else SCALED | SIZES[size] | ({"steps": 2500} if exact else {})),
    )
    start = time.perf_counter()
    with seeded(0):
        if kind in SIZES:
            model = new_generator(training, settings.architecture, 0)
        else:
            model = Comparator(kind, settings.architecture, PlainNumbers(name).fit(training))
        fit_generator(model, training, settings.training, 0)
        seconds = time.perf_counter() - start
        seen, (generated, truths) = (
            continuations(model, training, horizon, exact),
            continuations(model, test, horizon, exact),
        )
    walks = np.random.default_rng(0).normal(size=truths.shape).cumsum(1)
    controls = {"line": rho(np.tile(np.arange(horizon), (TRIALS, 1)), truths), "walk": rho(walks, truths)}
    sizes = {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "steps": settings.training.steps,
        "seconds": seconds,
    }
    return (
        {"model": kind, "data": data, "train": rho(*seen), "test": rho(generated, truths)}
        | controls
        | sizes
        | {"example": [generated[0].tolist(), truths[0].tolist()]}
    )


def draw(rows):
    examples = {(row["model"], row["data"]): np.array(row["example"]) for row in rows}
    with matplotlib.rc_context(STYLE):
        canvas = Figure((11, 6.4), layout="constrained")
        (sine, paths, lag), matrices = canvas.subplots(2, 3)
        for axes, key, title in ((sine, "sine", "Sine, unseen range"), (paths, "raw", "MasterCard, raw prices")):
            axes.plot(examples["small", key][1], color="#444444", label="real")
            axes.plot(examples["small", key][0], color="#1f5fa8", label="generated")
            axes.set(title=title)
        for values, colour in zip(examples["small", "raw"], ("#1f5fa8", "#444444"), strict=True):
            lag.scatter(values[:-1], values[1:], s=8, color=colour)
        lag.set(title="Lag plot", xlabel="value at t", ylabel="value at t + 1")
        lag.loglog()
        paths.semilogy()
        paths.legend()
        shown = {
            "real": examples["small", "raw"][1],
            "generated": examples["small", "raw"][0],
            "Markov chain": examples["small", "Markov chain"][1],
        }
        for axes, (title, values) in zip(matrices, shown.items(), strict=True):
            matrix = pd.DataFrame({f"t+{step}": pd.Series(values).shift(-step) for step in range(6)}).corr()
            axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1.6)
            for (row, column), value in np.ndenumerate(matrix):
                axes.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize=8)
            axes.set(
                title=f"Drop-off matrix: {title}",
                xticks=range(6),
                yticks=range(6),
                xticklabels=list(matrix),
                yticklabels=list(matrix),
            )
        canvas.savefig(FIGURES / "character-transformer.png", dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prices")
    parser.add_argument("held_out")
    parser.add_argument("--full", action="store_true", help="the paper's sizes and steps, for a GPU")
    parser.add_argument("--work", type=Path, default=Path("runs/characters"))
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    data, rows = datasets(arguments.prices, arguments.held_out), []
    for kind, name in ROWS:
        path = arguments.work / f"{kind}-{name}{'-full' * arguments.full}.json"
        if not path.exists():
            path.write_text(json.dumps(run_row(kind, name, data[name], arguments.full)))
        rows.append(json.loads(path.read_text()))
        print({key: value for key, value in rows[-1].items() if key != "example"}, flush=True)
    draw(rows)
    save_result(
        "characters",
        {"hardware": hardware(), "rows": [{key: row[key] for key in row if key != "example"} for row in rows]},
    )


if __name__ == "__main__":
    main()
