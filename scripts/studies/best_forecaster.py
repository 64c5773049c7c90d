"""Judge `train forecaster`'s default recipe on the paper's test period, or its members on the development studies.

    python scripts/studies/best_forecaster.py PANEL [--work runs/study] [--members]

`--members` averages the scores that the tables recipes-a and recipes-b of `diffsformer.py` left in the work folder.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from diffsformer import DAYS_A_YEAR, open_panel, part_folders
from diffsformer_parts import PERIODS, Part
from records import hardware, save_result

import stockloom as sl
from stockloom.factors.windows import sample_rows
from stockloom.metrics.significance import estimate_mean
from stockloom.studies.judging import Judge
from stockloom.studies.verdict import annual
from stockloom.trading.strategy import Strategy

BLENDS = {
    "daymlp": "daymlp-source*False*",
    "gru": "gru-source*False*",
    "lightgbm": "lightgbm-source*False*",
    "relative daymlp": "daymlp-source*True*",
    "relative gru": "gru-source*True*",
    "relative lightgbm": "lightgbm-source*True*",
    "mean of the three plain ones": "*False*",
    "mean of the three relative ones": "*True*",
    "mean of all six": "*source*",
}


def judge_on(panel, period, universe):
    """A function from tables of scores to the daily figures of their mean."""
    rows = np.flatnonzero(sample_rows(panel.bars, 8, *PERIODS[period]) & panel.members(universe))
    judge, keys = Judge(panel, rows, Strategy(top=30, drop=30), universe, None), panel.bars.take(rows).keys()
    return lambda *tables: judge.daily(np.mean([keys.merge(table, "left")["score"] for table in tables], 0))


def members(arguments):
    rows = []
    for period in "ab":
        judge = judge_on(sl.load_panel(arguments.panel), period, "csi300")
        folders = part_folders(arguments.work, f"recipes-{period}")
        for name, pattern in BLENDS.items():
            daily = judge(*(pd.read_parquet(path) for folder in folders for path in folder.glob(f"scores/{pattern}")))
            rows.append({"study": period, "model": name, **daily[["rank_ic", "ic"]].mean()})
    save_result("members", {"hardware": hardware(), "rows": rows})


def best(arguments):
    panel, rows, until = sl.load_panel(arguments.panel), [], Part([], []).until
    models = {
        name: sl.train_forecaster(panel, arguments.work / name, until=until, universe="csi300", **options)
        for name, options in (("default", {}), ("ridge", {"backbone": "ridge", "train_on": "all"}))
    }
    for universe in ("csi300", "csi800"):
        scores = {name: model.rank(panel, PERIODS["paper"][0], universe=universe) for name, model in models.items()}
        for label in ("tradable", "paper"):
            judge = judge_on(open_panel(arguments.panel, label), "paper", universe)
            daily = {name: judge(table) for name, table in scores.items()}
            for name, own in daily.items():
                row = {key: estimate_mean(own[key].to_numpy()) for key in ("rank_ic", "ic")}
                row |= {
                    key: annual(estimate_mean(own[key].to_numpy()), DAYS_A_YEAR) for key in ("excess", "paper_excess")
                }
                row["over_ridge"] = estimate_mean((own["rank_ic"] - daily["ridge"]["rank_ic"]).to_numpy())
                rows.append({"model": name, "universe": universe, "label": label, **row})
    save_result("best", {"hardware": hardware(), "rows": rows})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("panel")
    parser.add_argument("--work", type=Path, default=Path("runs/study"))
    parser.add_argument("--members", action="store_true")
    given = parser.parse_args()
    (members if given.members else best)(given)
