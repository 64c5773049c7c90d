"""The figures of docs/editor-study.md, from the work folder that `diffsformer.py` filled.

python scripts/studies/diffsformer_figures.py PANEL [--work runs/study]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from diffsformer import part_folders, read_parts
from diffsformer_parts import Part
from records import FIGURES, RESULTS, load_result, save_result

import stockloom as sl
from stockloom.editor.objectives import Denoising
from stockloom.editor.settings import editor_settings
from stockloom.editor.train import new_editor
from stockloom.hardware import seeded
from stockloom.reports.diagnostics import PALETTE, diagnostic_sections
from stockloom.reports.page import Plot
from stockloom.training.loop import train
from stockloom.training.objective import Schedule

HIGHEST_STEPS = (100, 300, 500, 700, 1000)
CURVE_STEPS, CURVE_EVERY = 400, 40
# Matplotlib's own font has no Chinese.
IN_ENGLISH = {
    "非银金融": "non-bank finance",
    "有色金属": "non-ferrous metals",
    "医药生物": "medicine",
    "房地产": "real estate",
    "采掘": "mining",
    "电子": "electronics",
    "计算机": "computers",
    "化工": "chemicals",
    "传媒": "media",
}


class Watched(Denoising):
    """Trains on its own levels, and notes the loss on the first 100 as it goes."""

    def watch(self, held_out):
        self.held_out, self.curve, self.calls = held_out, [], 0
        return self

    def forward(self, indices):
        self.calls += 1
        if self.calls % CURVE_EVERY == 0:
            own, self.sigmas = self.sigmas, self.sigmas[: HIGHEST_STEPS[0]]
            with seeded(0):
                self.curve.append(self.evaluate(self.held_out, 1024)["editor"])
            self.sigmas = own
        return super().forward(indices)


def measure_loss_curves(panel, work):
    part, rows = Part([], []), []
    windows = sl.EditedWindows(panel, part.editor(work), part.universe, part.until)
    samples = windows.samples
    held_out = windows.panel.bars.stock[samples.rows] % 20 == 0
    for highest in HIGHEST_STEPS:
        settings = editor_settings("default", {"trained_steps": highest, "edit_step": 100}, 158)
        with seeded(0):
            editor = new_editor(samples, windows.editor.sector_names, settings)
        objective = Watched(
            editor, samples.subset(~held_out), settings.denoising.batch_size, settings.denoising.condition_dropout
        )
        train(
            objective.watch(samples.subset(held_out)), Schedule(CURVE_STEPS, settings.denoising.learning_rate), "Curves"
        )
        rows.append({"trained_steps": highest, "losses": objective.curve})
    save_result("loss-curves", {"rows": rows})


def merged(work, table):
    results, daily = read_parts(part_folders(work, table))
    return {arm: result for result in results for arm in result["arms"]}, daily


def draw_results(work, returns, seeds):
    daily = merged(work, "csi300-paper-label")[1].dropna(subset="excess")
    for (arm, title), colour in zip({"target": "target only", "editor": "editor"}.items(), PALETTE[1:], strict=False):
        means = daily[daily["arm"] == arm].groupby(["trade_date", "backbone"])["excess"].mean().unstack()
        returns.plot(100 * means.cumsum(), color=colour, linewidth=0.4, alpha=0.5)
        returns.plot(100 * means.mean(axis=1).cumsum(), color=colour, linewidth=2, label=title)
    returns.set(title="Summed excess return after costs, %: nine backbones and their mean")
    returns.legend()
    results, daily = merged(work, "rivals")
    runs = daily.groupby(["arm", "seed"])["rank_ic"].mean().unstack()
    runs = runs.loc[runs.mean(axis=1).sort_values().index]
    seeds.plot(runs.to_numpy(), [results[arm]["arms"][arm] for arm in runs.index], "o", color=PALETTE[2], alpha=0.7)
    seeds.set(title="RankIC of each seed of the MLP")
    seeds.grid(axis="y", alpha=0.25)


def draw_training(work, by_date, curves):
    results = merged(work, "strength")[0]["loss-guided"]
    for arm, colour in zip(("target", "uniform", "loss-guided"), PALETTE[1:], strict=False):
        losses = results["diagnostics"]["loss_by_date"][arm]
        by_date.plot(pd.to_datetime(list(losses)), list(losses.values()), color=colour, label=results["arms"][arm])
    by_date.set(title="The MLP's loss on unedited training windows, by quarter")
    by_date.set_ylim(top=1.25)
    by_date.legend(loc="upper left")
    steps = np.arange(CURVE_EVERY, CURVE_STEPS + 1, CURVE_EVERY)
    for row, colour in zip(load_result("loss-curves")["rows"], PALETTE, strict=False):
        curves.plot(steps, row["losses"], color=colour, label=f"trained up to step {row['trained_steps']}")
    curves.set(title="The editor's held-out loss on steps 1 to 100", xlabel="training steps")
    curves.legend()


def draw_windows(work, *panels):
    shown = (("strength", "generated-once"), ("rivals", "noise"), ("rivals", "editor"))
    for axes, (table, arm) in zip(panels, shown, strict=False):
        results = merged(work, table)[0][arm]
        for name, colour in (("real", PALETTE[7]), (arm, PALETTE[2])):
            axes.scatter(*np.array(results["diagnostics"]["tsne"][name]).T, s=8, color=colour, alpha=0.6, linewidths=0)
        axes.set(title=f"t-SNE: {results['arms'][arm]}", xticks=[], yticks=[])
    made = merged(work, "conditions")[0]["generated"]["diagnostics"]["arms"]["generated"]
    panels[-1].bar(range(len(made["r2"])), made["r2"], width=1, color=PALETTE[2])
    panels[-1].bar(len(made["r2"]) + 3, made["label_r2"], width=4, color=PALETTE[4])
    panels[-1].set(title="R² of the factors and the label", ylim=(0, 1))


def data_plot(work):
    results = merged(work, "rivals")[0]["editor"]
    sectors = results["diagnostics"]["sectors"]
    sectors["falls"] = pd.DataFrame(sectors["falls"]).rename(IN_ENGLISH).to_dict()
    return diagnostic_sections(results)[-1].plot


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("panel")
    parser.add_argument("--work", type=Path, default=Path("runs/study"))
    arguments = parser.parse_args()
    work = arguments.work
    if not (RESULTS / "loss-curves.json").exists():
        measure_loss_curves(arguments.panel, work)
    plots = {
        "results": Plot("", lambda *panels: draw_results(work, *panels), 2, height=3.6),
        "training": Plot("", lambda *panels: draw_training(work, *panels), 2),
        "windows": Plot("", lambda *panels: draw_windows(work, *panels), 4, 4, 2.6),
        "data": data_plot(work),
    }
    for name, plot in plots.items():
        plot.save(FIGURES / f"editor-{name}.png", dpi=100)


if __name__ == "__main__":
    main()
