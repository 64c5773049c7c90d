"""The DiffsFormer study. Each part is a `compare` run that resumes; a table's parts are merged into one small JSON.

python scripts/studies/diffsformer.py PANEL --work runs/study [TABLE ...] [--full] [--jobs N]
"""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from records import hardware, save_result

import stockloom as sl
from stockloom import Arm
from stockloom.factors.labels import Label
from stockloom.studies.judging import by_seed, paired_gain, tabulate
from stockloom.studies.verdict import annual

PERIODS = {
    "a": ("2016-01-01", "2017-12-31"),
    "b": ("2018-01-01", "2019-12-31"),
    "paper": ("2020-04-01", "2022-09-30"),
}
NINE = ["mlp", "gru", "lstm", "alstm", "sfm", "gat", "hist", "mtmd", "transformer"]
GROUPS = [["mlp", "gru"], ["lstm", "alstm", "sfm", "transformer"], ["gat", "hist", "mtmd"]]
VALIDATION_END = "2020-12-31"  # the paper picks its best seed on the test period's first nine months
FULL_BUDGET = {"windows": 10**9, "epochs": 30.0}
DAYS_A_YEAR = 238


@dataclass
class Part:
    backbones: list
    arms: list
    seeds: int = 3
    period: str = "paper"
    universe: str = "csi300"
    label: str = "tradable"
    scarce: bool = False
    settings: dict = field(default_factory=dict)

    @property
    def until(self):
        return str(np.datetime64(PERIODS[self.period][0]) - 1)

    def editor(self, work):
        return work / f"editor-{self.period}-{self.label}"


def edited(name, title, editor=None, **edit):
    return Arm(name, title, "editor", editor_settings=editor or {}, edit=edit)


def tuned(method, **settings):
    name = "-".join([method, *(f"{key}={value}" for key, value in settings.items())])
    return Arm(name, name, method, settings=settings)


def nine(arms, many_seeds=False, **options):
    return [Part(group, arms, 8 if many_seeds and "mlp" in group else 3, **options) for group in GROUPS]


def on_mlp(*arms):
    return [Part(["mlp"], some) for some in arms]


def development(name, parts):
    return {f"{name}-{period}": [Part(**vars(part) | {"period": period}) for part in parts] for period in "ab"}


ALL_LEVELS = {"trained_steps": 1000}
SUBSAMPLE = 100_000
GRID = [tuned("target", learning_rate=3e-4), tuned("target", weight_decay=1.0)]
IDEAS = [
    "editor",
    "source",
    "pseudo",
    edited("unsteered", "no steering", steering_scale=0.0),
    edited("unsteered-3", "no steering, guidance 3", steering_scale=0.0, guidance_scale=3.0),
    edited("steering-5", "steering 5", steering_scale=5.0),
    edited("half", "half of each batch, steering 5", share=0.5, steering_scale=5.0),
    edited("step-500", "edit step 500", {"trained_steps": 500, "edit_step": 500}),
    edited(
        "wide",
        "wider steering, trained longer",
        {"steering_width": 256, "steering_windows": 3_000_000, "scorer_windows": 6_000_000},
    ),
    *(Arm(f"noise-{scale}", f"Gaussian noise {scale}", "noise", edit={"noise_scale": scale}) for scale in (0.25, 1.0)),
    "noise",
]
TABLES = {
    **development("defaults", [Part(["mlp", "gru"], ["noise", "editor", "source"])]),
    **development("tuning", [Part(group, GRID, 1) for group in reversed(GROUPS)]),
    **development("ideas", [Part(["mlp"], IDEAS, 2)]),
    **development(
        "student",
        on_mlp(
            [
                Arm("student", "one-pass student", "editor", edit_once=SUBSAMPLE),
                Arm("teacher", "multi-step teacher", "editor", edit={"num_inference_steps": 10}, edit_once=SUBSAMPLE),
            ]
        ),
    ),
    **development(
        "scarce-tuning",
        [
            Part(
                ["mlp", "gru"],
                [
                    "editor",
                    edited("steering-5", "steering 5", steering_scale=5.0),
                    *GRID[:2],
                    tuned("target", epochs=1.0),
                ],
                1,
                scarce=True,
            )
        ],
    ),
    **development(
        "recipes",
        [
            Part(
                ["daymlp", "gru", "transformer", "gat", "lightgbm"],
                [tuned("source", windows=3_000_000, epochs=20.0)],
                1,
            )
        ],
    ),
    "csi300": nine(["editor", "source"], many_seeds=True),
    "csi800": nine(["editor"], universe="csi800"),
    "scarce": nine(["editor"], scarce=True),
    "csi300-paper-label": nine(["editor"], many_seeds=True, label="paper"),
    "csi800-paper-label": nine(["editor"], universe="csi800", label="paper"),
    "best": [Part(["ensemble"], ["source"], 1), Part(["ridge", "lightgbm"], ["editor", "source"], 1)],
    "rivals": on_mlp(
        ["editor", "noise", "shake", "source", "finetune", "pseudo", "placebo"], ["timevae", "quantgan", "coscigan"]
    ),
    "strength": on_mlp(
        [
            *(edited(f"step-{step}", f"edit step {step}", ALL_LEVELS, edit_step=step) for step in (200, 300, 400, 500)),
            *(edited(f"guidance-{scale}", f"guidance {scale}", guidance_scale=scale) for scale in (1.1, 2.0, 3.0, 4.0)),
            *(edited(f"steering-{scale}", f"steering {scale}", steering_scale=scale) for scale in (0.0, 1.0, 5.0)),
            edited("loss-guided", "loss-guided noise, steps 150 to 450", {"trained_steps": 450}, loss_guided=True),
        ]
    ),
    "conditions": on_mlp(
        [
            "editor",
            edited("label", "label only", {"sector_condition": False}),
            edited("sector", "sector only", {"label_condition": False}),
            edited("none", "no condition", {"label_condition": False, "sector_condition": False}),
            edited("generated", "label generated", {"generate_labels": True}),
        ],
        [
            Arm(f"from-{name}", f"editor trained on {name}", "editor", editor_universe=name)
            for name in ("csi300", "csi800")
        ],
    ),
    "paper-preset": on_mlp(
        [
            Arm("real-once", "subsample, no edits", "target", edit_once=SUBSAMPLE),
            Arm(
                "paper-once",
                "subsample, `paper` preset",
                "editor",
                "paper",
                edit={"num_inference_steps": 30},
                edit_once=SUBSAMPLE,
            ),
            Arm("editor-once", "subsample, default editor", "editor", edit_once=SUBSAMPLE),
            Arm(
                "generated-once",
                "subsample, drawn from pure noise",
                "editor",
                editor_settings=ALL_LEVELS,
                edit={"from_noise": True},
                edit_once=SUBSAMPLE,
            ),
        ]
    ),
}


def open_panel(folder, label):
    panel = sl.load_panel(folder)
    return panel if panel.label == Label(label) else panel.with_label(Label(label))


def train_editor(part, arguments):
    sl.train_editor(open_panel(arguments.panel, part.label), part.editor(arguments.work), until=part.until)


def run_part(part, out, arguments):
    start = PERIODS[part.period][0]
    sl.compare(
        open_panel(arguments.panel, part.label),
        PERIODS[part.period],
        out,
        universe=part.universe,
        backbones=part.backbones,
        augmenters=part.arms,
        seeds=part.seeds,
        since=f"{int(start[:4]) - 2}{start[4:]}" if part.scarce else None,
        editor=part.editor(arguments.work),
        settings=part.settings | (FULL_BUDGET if arguments.full else {}),
    )
    print("Finished", out.name, flush=True)


def best_on_validation(daily, backbone, arm):
    """The paper's excess return, after the validation months, of the seed that did best in them."""
    excess, dates = (by_seed(daily, backbone, arm, column) for column in ("paper_excess", "date"))
    early = dates[0] <= np.datetime64(VALIDATION_END)
    return DAYS_A_YEAR * np.nanmean(excess[np.nanmean(excess[:, early], 1).argmax(), ~early])


def summarize(folders, period):
    results = [json.loads((folder / "results.json").read_text()) for folder in folders]
    daily = pd.concat(pd.read_parquet(folder / "daily.parquet") for folder in folders).drop_duplicates(
        ["backbone", "arm", "seed", "date"]
    )
    arms = {name: title for result in results for name, title in result["arms"].items()}
    rows, others = tabulate(daily, DAYS_A_YEAR), len(arms) - 1
    for row in rows:
        row["spread"] = {
            key: np.std(values, ddof=1) if len(values) > 1 else None for key, values in row.pop("seeds").items()
        }
        del row["years"]
        if period == "paper":
            row["best_on_validation"] = best_on_validation(daily, row["backbone"], row["arm"])
            if row["arm"] != "target":
                row["paper_excess_gain"] = annual(
                    paired_gain(daily, [row["backbone"]], row["arm"], "target", "paper_excess"), DAYS_A_YEAR
                )

    def pooled(arm, control):
        backbones = [row["backbone"] for row in rows if row["arm"] == arm]
        gains = {
            key: paired_gain(daily, backbones, arm, control, key, others)
            for key in ("rank_ic", "ic", "excess", "paper_excess")
        }
        return {key: annual(gain, DAYS_A_YEAR) if "excess" in key else gain for key, gain in gains.items()}

    summary = {"hardware": hardware(), "setup": results[0]["setup"], "arms": arms, "rows": rows}
    if period == "paper":
        summary["over_target"] = {arm: pooled(arm, "target") for arm in arms if arm != "target"}
        summary["over_editor"] = {
            arm: pooled(arm, "editor") for arm in arms if "editor" in arms and arm not in ("target", "editor")
        }
    else:
        kept = ("backbone", "arm", "rank_ic", "ic", "excess", "rank_ic_gain", "excess_gain")
        summary["rows"] = [{key: row[key] for key in kept if key in row} for row in rows]
    found = {arm: row for result in results for arm, row in result["diagnostics"]["arms"].items()}
    return summary | {"windows": {arm: row | {"r2": np.mean(row["r2"])} for arm, row in found.items()}}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("panel", help="a panel of the A-shares, with the universes csi300 and csi800")
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; default: all")
    parser.add_argument("--work", type=Path, default=Path("runs/study"))
    parser.add_argument("--full", action="store_true", help="30 passes over the training data, for a GPU")
    parser.add_argument("--jobs", type=int, default=1, help="parts to run at a time")
    arguments = parser.parse_args()
    tables = {name: TABLES[name] for name in arguments.tables or TABLES}
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        editors = {part.editor(arguments.work): part for parts in tables.values() for part in parts}
        list(pool.map(train_editor, editors.values(), [arguments] * len(editors)))
        folders = {
            name: [arguments.work / f"{name}-{index}" for index in range(len(parts))] for name, parts in tables.items()
        }
        running = {
            name: [pool.submit(run_part, part, out, arguments) for part, out in zip(parts, folders[name], strict=True)]
            for name, parts in tables.items()
        }
        for name, futures in running.items():
            for future in futures:
                future.result()
            save_result(name, summarize(folders[name], tables[name][0].period))


if __name__ == "__main__":
    main()
