"""Time `train editor` and an edited GRU, with their defaults, beside an earlier checkout. It needs real prices.

    python scripts/benchmarks/edited_gru.py DATA EARLIER [--work runs/bench/edited-gru]

DATA holds the folders stocknet and cn_a. Each GRU is then tested on later days.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import STOCKLOOM, Record, run

import stockloom as sl
from stockloom.metrics.ic import as_matrices, daily_rank_ic

THIS_CHECKOUT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Job:
    title: str
    folder: str
    universe: str
    until: str
    test: tuple[str, str]


JOBS = {
    "stocknet": Job("StockNet's 88 stocks", "stocknet", "all", "2016-08-31", ("2016-09-01", "2017-08-31")),
    "a": Job("All A-shares, a GRU of CSI300, study A", "cn_a", "csi300", "2015-12-31", ("2016-01-01", "2017-12-31")),
}


def command_in(checkout, *words):
    return run([*STOCKLOOM, *words, "--overwrite"], PYTHONPATH=str(checkout.resolve() / "src"))[0]


def prepare(checkout, source, panel):
    tables = [path for name in ("members", "sectors") if (path := source / f"{name}.csv").exists()]
    options = [word for path in tables for word in (f"--{path.stem}", path)]
    command_in(checkout, "prepare", *sorted(source.glob("prices*")), *options, "--out", panel)


def rank_ic(model, panel, job):
    panel = sl.load_panel(panel)
    scores = sl.Forecaster.from_pretrained(model).rank(panel, job.test[0], until=job.test[1])
    table = pd.merge(scores, panel.bars.keys().assign(label=panel.labels))
    return float(np.nanmean(daily_rank_ic(*as_matrices(table["date"].to_numpy(), table["score"], table["label"]))))


def measure(checkout, panel, job, work):
    editor = command_in(checkout, "train", "editor", panel, "--until", job.until, "--out", work / "editor")
    options = ["--until", job.until, "--universe", job.universe, "--backbone", "gru", "--editor", work / "editor"]
    gru = command_in(checkout, "train", "forecaster", panel, *options, "--out", work / "gru")
    return {"editor_seconds": editor.seconds, "gru_seconds": gru.seconds, "rank_ic": rank_ic(work / "gru", panel, job)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("earlier", type=Path, help="its folder's name is shown")
    parser.add_argument("--work", type=Path, default=Path("runs/bench/edited-gru"))
    given = parser.parse_args()
    record = Record("edited-gru", JOBS)
    record.forget(JOBS, ["real"])
    for key, job in JOBS.items():
        panel = given.work / key / "panel"
        prepare(given.earlier, given.data / job.folder, panel)  # both sides can open the earlier format
        now = measure(THIS_CHECKOUT, panel, job, given.work / key / "now")
        earlier = measure(given.earlier, panel, job, given.work / key / "earlier")
        print(job.title, now, earlier, flush=True)
        record.add(key, "real", [{"input": job.title, "beside": given.earlier.name, "now": now, "earlier": earlier}])


if __name__ == "__main__":
    main()
