"""Does an editor that the best forecaster teaches help a model of Alpha158 alone? DATA holds the folders cn_a and us.

    python scripts/studies/taught_editor.py DATA [RUN ...] [--work runs/study] [--backbones mlp,gru] [--seeds 2]

Each run is a `compare` that resumes. The result `taught` is made from all those that the work folder holds.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from panels import PERIODS, Work, day_before
from records import hardware, save_result

import stockloom as sl
from stockloom.studies.judging import paired_gain

US_TEST = ("2016-01-01", "2017-10-31")
US_UNTIL = "2015-12-31"
US_SINCE = "2014-01-01"
SHIPPED_EDITOR = "editor-cn-2015"


def taught_editor(work, period):
    out = work.folder / f"editor-{period}"
    if not out.exists():
        teacher = work.forecaster("wide", period)
        panel = work.cn_panel("wide")
        sl.train_editor(panel, out, until=day_before(period), teacher=teacher, alpha158_only=True)
    return out


@dataclass(frozen=True)
class ChineseRun:
    period: str
    universe: str
    scarce: bool = False

    def compare(self, work, out, **options):
        arms = ["editor"]
        if self.universe == "csi300" and not self.scarce:
            teacher = {"teacher": work.forecaster("wide", self.period), "teacher_panel": str(work.cn_panel("wide"))}
            arms.append(sl.Arm("pseudo", "pseudo-labels from the same teacher", "pseudo", edit=teacher))
        start = PERIODS[self.period][0]
        sl.compare(
            work.cn_panel("alpha158"),
            PERIODS[self.period],
            out,
            universe=self.universe,
            since=f"{int(start[:4]) - 2}{start[4:]}" if self.scarce else None,
            augmenters=arms,
            editor=taught_editor(work, self.period),
            jumps="real",
            **options,
        )


@dataclass(frozen=True)
class AmericanRun:
    """A target of two years. Its editor is the shipped one as it is, that one fine-tuned, or a new one."""

    parent: str | None
    trains: bool = True

    def compare(self, work, out, **options):
        us = work.data / "us"
        panel = work.folder / "us"
        if not panel.exists():
            sl.prepare(sorted(us.glob("prices*")), panel, members=us / "members.csv", sectors=us / "sectors.csv")
        editor = self.parent
        if self.trains:
            editor = work.folder / f"editor-us-{self.parent}"
            sl.train_editor(panel, editor, until=US_UNTIL, parent=self.parent)
        options |= {"universe": "sp500", "since": US_SINCE, "transfer": not self.trains, "jumps": "real"}
        sl.compare(panel, US_TEST, out, augmenters=["editor"], editor=editor, **options)


RUNS = {
    **{f"{universe}-{period}": ChineseRun(period, universe) for universe in ("csi300", "csi800") for period in PERIODS},
    "scarce-paper": ChineseRun("paper", "csi300", scarce=True),
    "us-new": AmericanRun(None),
    "us-tuned": AmericanRun(SHIPPED_EDITOR),
    "us-shipped": AmericanRun(SHIPPED_EDITOR, trains=False),
}


def figures(daily):
    """Means over the backbones, and the editor's gains over each other arm."""
    backbones = list(daily["backbone"].unique())
    others = [arm for arm in daily["arm"].unique() if arm != "editor"]
    return {
        "backbones": backbones,
        "seeds": daily["seed"].nunique(),
        "rank_ic": daily.groupby("arm")["rank_ic"].mean().to_dict(),
        "gains": {arm: paired_gain(daily, backbones, "editor", arm, "rank_ic") for arm in others},
        "by_backbone": {
            name: runs.groupby("arm")["rank_ic"].mean().to_dict() for name, runs in daily.groupby("backbone")
        },
    }


def summarize(work):
    folders = {name: work.folder / name for name in RUNS if (work.folder / name / "results.json").exists()}
    daily = {name: pd.read_parquet(folder / "daily.parquet") for name, folder in folders.items()}
    rows = []
    for name, folder in folders.items():
        steering = json.loads((folder / "results.json").read_text())["diagnostics"]["steering"]["editor"]
        rows.append({"run": name, **figures(daily[name]), "steering": steering})
    for universe in ("csi300", "csi800"):
        if all(f"{universe}-{period}" in daily for period in PERIODS):
            pooled = pd.concat(daily[f"{universe}-{period}"] for period in PERIODS)
            rows.append({"run": f"{universe}-pooled", **figures(pooled.sort_values(["seed", "date"]))})
    save_result("taught", {"hardware": hardware(), "rows": rows})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", nargs="*", help=f"any of {', '.join(RUNS)}; default: all")
    parser.add_argument("--work", type=Path, default=Path("runs/study"))
    parser.add_argument("--backbones", default="mlp,gru")
    parser.add_argument("--seeds", type=int, default=1)
    given = parser.parse_args()
    work = Work(given.data, given.work)
    for name in given.runs or RUNS:
        RUNS[name].compare(work, work.folder / name, backbones=given.backbones, seeds=given.seeds)
    summarize(work)


if __name__ == "__main__":
    main()
