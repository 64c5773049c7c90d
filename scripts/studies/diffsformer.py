"""The DiffsFormer study. Each part is a `compare` run that resumes; a table's parts are merged into one small JSON.

python scripts/studies/diffsformer.py PANEL [TABLE ...] [--work runs/study] [--full] [--jobs N]
"""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from diffsformer_parts import TABLES
from panels import PERIODS
from records import hardware, save_result
from scipy import stats

import stockloom as sl
from stockloom.factors.labels import Label
from stockloom.metrics.significance import estimate_mean
from stockloom.studies.judging import by_seed, paired_gain, tabulate
from stockloom.studies.verdict import annual

VALIDATION_END = "2020-12-31"  # the paper picks its best seed on the test period's first nine months
FULL_BUDGET = {"max_windows": 10**9, "epochs": 30.0}
DAYS_A_YEAR = 238


def open_panel(folder, label):
    panel = sl.load_panel(folder)
    return panel if panel.label == Label(label) else panel.with_label(Label(label))


def train_editor(part, arguments):
    sl.train_editor(open_panel(arguments.panel, part.label), part.editor(arguments.work), until=part.until)


def at_full_budget(part):
    arms = [replace(arm, editor_settings={}) if getattr(arm, "preset", None) else arm for arm in part.arms]
    return replace(part, arms=arms, settings=FULL_BUDGET, seeds=8)


def run_part(part, out, arguments):
    part, start = at_full_budget(part) if arguments.full else part, PERIODS[part.period][0]
    sl.compare(
        open_panel(arguments.panel, part.label),
        PERIODS[part.period],
        out,
        universe=part.universe,
        backbones=part.backbones,
        augmenters=part.arms,
        seeds=part.seeds,
        strategy="top30drop30",
        since=f"{int(start[:4]) - 2}{start[4:]}" if part.scarce else None,
        editor=part.editor(arguments.work) if part.uses_editor else None,
        settings=part.settings,
        control_settings=part.control_settings,
    )
    print("Finished", out.name, flush=True)


def part_folders(work, table):
    return [work / f"{table}-{index}" for index in range(len(TABLES[table]))]


def read_parts(folders):
    """Each part's results, and all their daily figures. Parts that share a run, such as the control, agree on it."""
    results = [json.loads((folder / "results.json").read_text()) for folder in folders]
    daily = pd.concat(pd.read_parquet(folder / "daily.parquet") for folder in folders)
    return results, daily.drop_duplicates(["backbone", "arm", "seed", "date"])


def best_on_validation(daily, backbone, arm):
    """The paper's excess return, after the validation months, of the seed that did best in them."""
    excess, dates = (by_seed(daily, backbone, arm, column) for column in ("paper_excess", "date"))
    early = dates[0] <= np.datetime64(VALIDATION_END)
    return DAYS_A_YEAR * np.nanmean(excess[np.nanmean(excess[:, early], 1).argmax(), ~early])


def paper_measures(daily, row):
    backbone, arm = row["backbone"], row["arm"]
    own, control = (np.nanmean(by_seed(daily, backbone, name, "paper_excess"), 1) for name in (arm, "target"))
    found = {
        "best_on_validation": best_on_validation(daily, backbone, arm),
        "ic_interval": estimate_mean(by_seed(daily, backbone, arm, "ic")),
    }
    if len(own) > 1:
        found["paper_excess_spread"] = DAYS_A_YEAR * own.std(ddof=1)
        if arm != "target":
            found["p_value"] = paired_gain(daily, [backbone], arm, "target", "paper_excess")["p_value"]
            found["p_value_over_seeds"] = stats.ttest_ind(own, control, equal_var=False).pvalue
    return found


def pooled_gains(daily, arms, control):
    """Each arm's gains over `control`, averaged over its backbones and widened for the number of arms."""
    others, found = [arm for arm in arms if arm not in ("target", control)], {}
    for arm in others:
        backbones = list(daily.loc[daily["arm"] == arm, "backbone"].unique())
        found[arm] = {}
        for key in ("rank_ic", "ic", "excess", "paper_excess"):
            gain = paired_gain(daily, backbones, arm, control, key, len(others))
            found[arm][key] = annual(gain, DAYS_A_YEAR) if "excess" in key else gain
    return found


def summarize(folders, period):
    results, daily = read_parts(folders)
    arms = {name: title for result in results for name, title in result["arms"].items()}
    summary, rows = {"hardware": hardware(), "setup": results[0]["setup"], "arms": arms}, tabulate(daily, DAYS_A_YEAR)
    if period == "paper":
        left_out = ("years", "seeds", "icir", "drawdown", "turnover")
        rows = [{key: row[key] for key in row if key not in left_out} | paper_measures(daily, row) for row in rows]
        summary |= {f"over_{arm}": pooled_gains(daily, arms, arm) for arm in ("target", "editor") if arm in arms}
    else:
        kept = ("backbone", "arm", "rank_ic", "ic", "excess", "rank_ic_gain", "excess_gain")
        rows = [{key: row[key] for key in kept if key in row} for row in rows]
    found = {arm: row for result in results for arm, row in result["diagnostics"]["arms"].items()}
    return summary | {"rows": rows, "windows": {arm: row | {"r2": np.mean(row["r2"])} for arm, row in found.items()}}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("panel", help="a panel of the A-shares, with the universes csi300 and csi800")
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; default: all")
    parser.add_argument("--work", type=Path, default=Path("runs/study"))
    parser.add_argument("--full", action="store_true", help="8 seeds of 30 passes over the training data, for a GPU")
    parser.add_argument("--jobs", type=int, default=1, help="parts to run at a time")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"there is no table {min(unknown)}")
    tables = {name: TABLES[name] for name in arguments.tables or TABLES}
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        editors = {part.editor(arguments.work): part for parts in tables.values() for part in parts}
        list(pool.map(train_editor, editors.values(), [arguments] * len(editors)))
        running = {
            name: [
                pool.submit(run_part, part, out, arguments)
                for part, out in zip(parts, part_folders(arguments.work, name), strict=True)
            ]
            for name, parts in tables.items()
        }
        for name, futures in running.items():
            for future in futures:
                future.result()
            save_result(name, summarize(part_folders(arguments.work, name), tables[name][0].period))


if __name__ == "__main__":
    main()
