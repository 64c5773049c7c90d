"""The panels, periods and default forecasters that the studies share. They are made once, in the work folder."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

import stockloom as sl

PERIODS = {
    "a": ("2016-01-01", "2017-12-31"),
    "b": ("2018-01-01", "2019-12-31"),
    "paper": ("2020-04-01", "2022-09-30"),
}
SHIPPED_FOR_THE_PAPER = {"alpha158": "forecaster-cn-2020", "wide": "forecaster-cn-wide-2020"}


def day_before(period):
    return str(np.datetime64(PERIODS[period][0]) - 1)


@dataclass(frozen=True)
class Work:
    """`data` holds the folders cn_a and us. `factors` is "alpha158", or "wide" for those and the set `wide`."""

    data: Path
    folder: Path

    def cn_panel(self, factors):
        self.folder.mkdir(parents=True, exist_ok=True)
        out = self.folder / f"cn-{factors}"
        cn = self.data / "cn_a"
        with FileLock(f"{out}.lock"):
            if not out.exists():
                tables = {name: cn / f"{name}.csv" for name in ("members", "sectors")}
                formulas = "wide" if factors == "wide" else None
                sl.prepare(
                    sorted(cn.glob("prices*")), out, benchmark=cn / "benchmark.parquet", formulas=formulas, **tables
                )
        return out

    def train_forecaster(self, factors, period):
        out = self.folder / f"forecaster-{factors}-{period}"
        if not out.exists():
            sl.train_forecaster(self.cn_panel(factors), out, until=day_before(period), universe="csi300")
        return out

    def forecaster(self, factors, period):
        """The default recipe, trained until the period begins: its folder or its shipped name."""
        return SHIPPED_FOR_THE_PAPER[factors] if period == "paper" else str(self.train_forecaster(factors, period))
