"""stockloom's side of each benchmark, and the baselines that need its models."""

import json

import numpy as np
import pandas as pd
from timing import BATCH, FACTORS, WINDOW, best_of, serve

import stockloom as sl

SECTORS = list("abcdef")


def alpha158(folder):
    """From a DataFrame to a DataFrame, checks included. KunQuant is timed on its kernel alone."""
    prices = pd.read_parquet(folder / "prices.parquet")
    seconds, factors = best_of(3, lambda: sl.alpha158(prices))
    factors.head(20_000).to_parquet(folder / "our-factors.parquet")
    return seconds


def samples_of(folder):
    from stockloom.factors.training_data import DataSettings, TrainingData

    panel = sl.load_panel(folder / "panel")
    return TrainingData(panel=panel, settings=DataSettings.load("forecaster", "default"), until=panel.last_day()).target


def batches(folder, count):
    import torch

    samples = samples_of(folder)
    drawn = torch.randint(len(samples), (count,)).split(BATCH["gru"])
    return best_of(3, lambda: sum(len(samples.batch(indices).windows) for indices in drawn))[0]


def timed_training(objective, steps):
    from stockloom.training.loop import train
    from stockloom.training.objective import Schedule

    train(objective, Schedule(2, 1e-3), "Warming up")
    return best_of(1, lambda: train(objective, Schedule(steps, 1e-3), "Timing"))[0]


def epoch(folder, name, count, edits=False):
    from stockloom.augmenters.edits import FreshEdits
    from stockloom.forecasters.backbones import GRU, Transformer
    from stockloom.forecasters.base import Shape
    from stockloom.forecasters.fit import Forecasting
    from stockloom.forecasters.recipes import load_recipe

    shape, settings = Shape(FACTORS, WINDOW), load_recipe(name).members[0].settings
    network = GRU(shape, settings) if name == "gru" else Transformer(shape, settings, 2048)
    (folder / f"our-{name}-parameters").write_text(str(sum(parameter.numel() for parameter in network.parameters())))
    editor = sl.FactorEditPipeline.from_pretrained("editor-cn-2015") if edits else None
    augmenter = FreshEdits(editor, editor.sector_names) if edits else None
    return timed_training(Forecasting(network, samples_of(folder), augmenter, BATCH[name]), count // BATCH[name])


def paper_editor(samples):
    """Untrained, which costs the same to run."""
    from stockloom.editor.settings import editor_settings
    from stockloom.editor.train import new_editor

    return new_editor(samples, SECTORS, editor_settings("paper", None, FACTORS))


def editing(folder, count, paper):
    """The paper's edit is timed on 512 windows at most, and scaled up."""
    import torch

    from stockloom.hardware import current_hardware

    samples, timed = samples_of(folder), min(count, 512) if paper else count
    editor = paper_editor(samples) if paper else sl.FactorEditPipeline.from_pretrained("editor-cn-2015")
    real = [batch._replace(windows=batch.windows.clone()) for batch in samples.batches(1024, limit=timed)]

    @torch.no_grad()
    def run():
        for batch in real:
            if paper:
                editor.edit(batch.windows, batch.labels, batch.groups[:, 0], editor.plan())
            else:
                with current_hardware().autocast():
                    editor.edit(batch.windows, batch.labels, batch.groups[:, 0], editor.plan())

    return best_of(1 if paper else 3, run)[0] * count / sum(len(batch.windows) for batch in real)


def editor_training(folder, windows, paper):
    """The paper preset trains on `windows`. The default preset takes the least budget that reaches the same loss."""
    from stockloom.editor.objectives import Denoising
    from stockloom.editor.settings import editor_settings
    from stockloom.editor.train import new_editor
    from stockloom.hardware import seeded
    from stockloom.training.loop import train
    from stockloom.training.objective import Schedule

    samples = samples_of(folder)
    held_out = samples.rows > np.quantile(samples.rows, 0.95)
    settings = editor_settings("paper" if paper else "default", None, FACTORS)

    def run(budget):
        size = settings.denoising.batch_size
        objective = Denoising(new_editor(samples, SECTORS, settings), samples.subset(~held_out), size, 0.1)
        train(objective, Schedule(budget // size, settings.denoising.learning_rate, 0.01), "Timing")
        return objective

    for budget in [windows] if paper else [0, *(windows * 2**power // 8 for power in range(6))]:
        seconds, objective = best_of(1, lambda budget=budget: run(budget))
        with seeded(0):
            loss = objective.evaluate(samples.subset(held_out)).editor
        (folder / f"{'paper' if paper else 'our'}-loss").write_text(str(loss))
        if loss <= float((folder / "paper-loss").read_text()):
            break
    return seconds


def backtest(folder, top):
    scores, prices = (pd.read_parquet(folder / f"{name}.parquet") for name in ("scores", "prices"))
    prices["factor"] = np.float32(1)
    seconds, daily = best_of(5, lambda: sl.backtest(scores, prices, top=top, drop=top, rules="qlib").daily)
    daily.to_parquet(folder / "our-backtest.parquet")
    return seconds


def formulas(folder, name, bars):
    prices, texts = pd.read_parquet(folder / f"{bars}.parquet"), json.loads((folder / f"{name}.json").read_text())
    seconds, table = best_of(2, lambda: sl.formulas(prices, texts, jumps="real"))
    table.head(20_000).to_parquet(folder / f"our-{name}.parquet")
    return seconds


def optimised(folder, name):
    scores, prices, sectors = (pd.read_parquet(folder / f"{own}.parquet") for own in (name, "prices", "sectors"))
    options = {"sectors": sectors, "tracking_error": 0.04, "slippage": 0.0005}
    return best_of(2, lambda: sl.backtest(scores, prices, **options).daily)[0]


def score_analysis(folder):
    prices, scores = (pd.read_parquet(folder / f"{name}.parquet") for name in ("whole-prices", "whole-scores"))

    def run():
        analysis = sl.analyze_scores(scores, prices, jumps="real")
        return {days: (analysis.correlations(days), analysis.quantile_returns(days)) for days in (1, 5, 10)}

    seconds, tables = best_of(4, run)
    correlations, by_quantile = tables[5]
    by_quantile.rename(columns=str).assign(rank_ic=correlations["rank_ic"]).to_parquet(folder / "our-analysis.parquet")
    return seconds


def paths(folder, stocks, count, model):
    """Joint paths of 20 days. With a step for each character, 8 stocks are timed and scaled up."""
    prices = pd.read_parquet(folder / "prices.parquet")
    timed = stocks if model == "shipped" else 8
    last_dates = prices.groupby("symbol")["date"].max()
    prices = prices[prices["symbol"].isin(last_dates.index[last_dates == last_dates.max()][:timed])]
    if model == "shipped":
        pipe = sl.PriceGenerationPipeline.from_pretrained()
    else:
        untrained = {"preset": "per-character", "settings": {"steps": 1}, "overwrite": True}
        pipe = sl.train_generator(prices, folder / "per-character", **untrained)
    pipe(prices[prices["symbol"] == prices["symbol"].iloc[0]], 2, 2, joint=True)
    return best_of(1, lambda: pipe(prices, 20, count, seed=0, joint=True))[0] * stocks / timed


def csv_files(folder, with_pandas):
    def loop():
        return pd.concat([pd.read_csv(path) for path in sorted((folder / "csv").iterdir())])

    read = sl.read_prices
    seconds, table = best_of(2, loop if with_pandas else lambda: read(folder / "csv"))
    (folder / f"{'pandas' if with_pandas else 'our'}-total").write_text(str(table["close"].sum()))
    return seconds


if __name__ == "__main__":
    serve(globals())
