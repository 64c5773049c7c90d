"""Time each stage beside its peer, on the same simulated data and threads. A ratio counts only if outputs agree."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import stockloom as sl

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "studies"))
from records import RESULTS, hardware, load_result, save_result  # noqa: E402

SIZES = {"small": (128, 700), "large": (800, 1500)}  # stocks and days


def measure(command, threads):
    """The seconds that a process reports, or else its whole time, and its peak memory in GB, workers aside."""
    start, environment = (
        time.perf_counter(),
        os.environ | {"OMP_NUM_THREADS": str(threads), "TRANSFORMERS_VERBOSITY": "error"},
    )
    with tempfile.TemporaryFile("w+") as errors:
        process, peak = (
            psutil.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=errors, text=True, env=environment),
            0,
        )
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        if process.returncode:
            errors.seek(0)
            sys.exit(errors.read())
    output = process.stdout.read().splitlines()
    return (output and json.loads(output[-1])) or time.perf_counter() - start, peak / 1e9


def random_formulas():
    """A hundred formulas, each two windows deep, in operators that every peer has."""
    random = np.random.default_rng(1)
    ratios = [
        "$close / Ref($close, 1) - 1",
        "$high / $low",
        "$close / $open",
        "$volume / Ref($volume, 1)",
        "$open / $low",
    ]

    def rolled(series):
        days = random.choice([5, 10, 15, 20, 30, 40, 60])
        name = random.choice(["Mean", "Max", "Sum", "Rank", "Std", "Corr"])
        return f"Corr({series}, $volume, {days})" if name == "Corr" else f"{name}({series}, {days})"

    def formula():
        return rolled(f"{random.choice(ratios)} - {rolled(random.choice(ratios))}")

    texts = {f"along {index}": formula() for index in range(67)}
    return texts | {f"across {index}": f"CSRank({formula()})" for index in range(33)}


class Bench:
    def __init__(self, work, size, peers):
        self.folder, self.peers, self.large, (self.stocks, days) = work / size, peers, size == "large", SIZES[size]
        self.folder.mkdir(parents=True, exist_ok=True)
        market = sl.simulate_market(self.stocks, days)
        self.prices, self.rows = market.prices, f"{len(market.prices):,} rows"
        self.prices.to_parquet(self.folder / "prices.parquet")
        scores = market.truth[market.truth["date"] >= np.unique(self.prices["date"])[-610]]
        scores.assign(score=scores["score"] + np.random.default_rng(0).normal(0, 0.1, len(scores))).to_parquet(
            self.folder / "scores.parquet"
        )
        sl.prepare(self.prices, self.folder / "panel", sectors=market.sectors, overwrite=True)
        self.peer("write_qlib_folder")

    def _run(self, python, script, name, arguments, threads):
        return measure(
            [python, HERE / script, name, self.folder, *map(json.dumps, arguments)], threads or os.cpu_count()
        )

    def ours(self, name, *arguments, threads=None):
        return self._run(sys.executable, "ours.py", name, arguments, threads)

    def peer(self, name, *arguments, threads=None):
        return self._run(self.peers, "peers.py", name, arguments, threads)

    def table(self, name):
        return pd.read_parquet(self.folder / f"{name}.parquet")

    def number(self, name):
        return float((self.folder / name).read_text())

    def alpha158(self):
        ours, kunquant = self.ours("alpha158", threads=1), self.peer("kunquant_alpha158", threads=1)
        own = self.table("our-factors")
        first, theirs = own[own["symbol"] == "SIM0000"].set_index("date"), self.table("kunquant-factors")
        whole = theirs.index.isin(first.index)
        days = theirs.index[pd.Series(whole).rolling(62).sum() == 62]  # it matches Qlib only away from gaps
        agreeing = np.isclose(first.loc[days, theirs.columns], theirs.loc[days], 1e-2, 1e-3).mean(0) > 0.99
        assert agreeing.sum() >= 120, theirs.columns[~agreeing]
        yield "Alpha158, one core", f"KunQuant ({agreeing.sum()} of 158 factors agree)", self.rows, ours, kunquant
        qlib = self.peer("qlib_alpha158", threads=1)
        theirs = self.table("qlib-factors").merge(own[["date", "symbol"]])
        np.testing.assert_allclose(theirs[["date", "symbol"]].merge(own).iloc[:, 2:], theirs.iloc[:, 2:], 1e-4, 1e-5)
        yield "Alpha158, one core", "Qlib", self.rows, ours, qlib

    def formulas(self):
        texts = random_formulas()
        along = {name: text for name, text in texts.items() if name.startswith("along")}
        for name, own in (("formulas", texts), ("along", along)):
            (self.folder / f"{name}.json").write_text(json.dumps(own))
        wide = self.prices.pivot(index="date", columns="symbol").ffill().bfill()  # the peers know no suspensions
        wide.stack().reset_index().sort_values(["symbol", "date"]).to_parquet(
            self.folder / "whole-bars.parquet", index=False
        )
        ours = self.ours("formulas", "formulas", "whole-bars")
        own = self.table("our-formulas").query("symbol == 'SIM0000'")
        for title, key in (("polars_ta", "polars"), ("KunQuant, compiling included", "kunquant")):
            theirs = self.peer(f"{key}_formulas")
            # Their ranks are scaled a little differently, and their first windows are missing.
            agreement = own[list(texts)][150:].corrwith(self.table(f"{key}-formulas")[list(texts)][150:].astype(float))
            assert (agreement > 0.99).sum() >= 90, agreement.sort_values()
            yield "100 formulas, a third across stocks", title, self.rows, ours, theirs
        ours, theirs = self.ours("formulas", "along", "prices"), self.peer("qlib_formulas", "along")
        expected = self.table("qlib-along").merge(self.table("our-along")[["date", "symbol"]])
        found = expected[["date", "symbol"]].merge(self.table("our-along"))
        assert np.isclose(found[list(along)], expected[list(along)], 1e-3, 1e-4, equal_nan=True).mean() > 0.999
        yield "Their 67 within a stock", "Qlib", self.rows, ours, theirs

    def prepare(self):
        command = [
            sys.executable,
            "-m",
            "stockloom",
            "prepare",
            self.folder / "prices.parquet",
            "--out",
            self.folder / "timed",
            "--overwrite",
        ]
        yield (
            "`prepare`, whole command",
            "Qlib's handler and processors",
            self.rows,
            measure(command, os.cpu_count()),
            self.peer("qlib_prepare"),
        )

    def batches(self):
        yield (
            "160,000 windows in batches",
            "Qlib's `TSDatasetH`",
            self.rows,
            self.ours("batches", 160_000),
            self.peer("qlib_batches", 160_000),
        )

    def epochs(self):
        for name, title, count in (
            ("gru", "GRU", 200_000 if self.large else 40_000),
            ("transformer", "Transformer", 8192 * (6 if self.large else 2)),
        ):
            ours, theirs = self.ours("epoch", name, count), self.peer("qlib_epoch", name, count)
            assert self.number(f"our-{name}-parameters") == self.number(f"qlib-{name}-parameters")
            yield f"{title} epoch", "Qlib's model", f"{count:,} windows", ours, theirs
            if name == "gru":
                yield (
                    "GRU epoch with fresh edits",
                    "the same without",
                    f"{count:,} windows",
                    self.ours("epoch", name, count, True),
                    ours,
                )

    def editing(self):
        count = 65_536 if self.large else 512
        yield (
            "Editing",
            "`paper` preset, 30 guided steps, fp32",
            f"{count:,} windows",
            self.ours("editing", count, False),
            self.ours("editing", count, True),
        )

    def editor_training(self):
        windows = 200_000 if self.large else 25_000
        paper, ours = self.ours("editor_training", windows, True), self.ours("editor_training", windows, False)
        assert self.number("our-loss") <= self.number("paper-loss")
        yield (
            "Editor training, to the same loss",
            f"`paper` preset after {windows:,} windows",
            f"loss {self.number('paper-loss'):.3f}",
            ours,
            paper,
        )

    def backtest(self):
        ours, theirs = self.ours("backtest", 30), self.peer("qlib_backtest", 30)
        report = self.table("qlib-backtest")
        np.testing.assert_allclose(
            self.table("our-backtest")[list(report)[1:]][: len(report)], report.iloc[:, 1:], atol=1e-6
        )
        yield "top30drop30, 610 days", "Qlib", f"{self.stocks} stocks", ours, theirs

    def optimiser(self):
        stocks = 800 if self.large else 300
        market = sl.simulate_market(stocks, 330, seed=1)
        folder, self.folder = self.folder, self.folder / "optimiser"
        self.folder.mkdir(exist_ok=True)
        scores = market.truth[market.truth["date"].isin(np.unique(market.truth["date"])[-42:-2])]
        for name, table in (("prices", market.prices), ("sectors", market.sectors), ("scores", scores)):
            table.to_parquet(self.folder / f"{name}.parquet")
        self.peer("write_qlib_folder")
        ours = self.ours("optimised", "scores", threads=1)
        for title, name in (("Qlib's enhanced indexing", "qlib_enhanced_indexing"), ("a skfolio loop", "skfolio_loop")):
            yield (
                "Optimised backtest, 40 days, one core",
                title,
                f"{stocks} stocks",
                ours,
                self.peer(name, "scores", threads=1),
            )
        self.folder = folder

    def score_analysis(self):
        closes = self.prices.pivot(index="date", columns="symbol", values="close").ffill().bfill()  # no suspensions
        closes.melt(value_name="close", ignore_index=False).reset_index().to_parquet(
            self.folder / "whole-prices.parquet"
        )
        scores = self.table("scores")
        scores[scores["date"] < closes.index[-12]].to_parquet(self.folder / "whole-scores.parquet")
        ours, theirs = self.ours("score_analysis"), self.peer("alphalens_analysis")
        np.testing.assert_allclose(self.table("our-analysis"), self.table("alphalens"), atol=1e-9)
        yield "IC and quantile returns, 3 horizons", "alphalens-reloaded", f"{self.stocks} stocks", ours, theirs

    def paths(self):
        stocks = 500 if self.large else 100
        for count in (1000, 10):
            ours, theirs = (self.ours("paths", stocks, count, model) for model in ("shipped", "per-character"))
            yield (
                "Joint paths of 20 days",
                "the `per-character` preset",
                f"{stocks} stocks × {count:,} paths",
                ours,
                theirs,
            )

    def csv_files(self):
        count, stocks = (
            5000 if self.large else 200,
            [
                bars.drop(columns="symbol").round(dict.fromkeys(list(bars)[2:], 2)).to_csv(index=False)
                for _, bars in self.prices.groupby("symbol")
            ],
        )
        (self.folder / "csv").mkdir(exist_ok=True)
        for index in range(count):
            (self.folder / "csv" / f"S{index}.csv").write_text(stocks[index % len(stocks)])
        ours, theirs = self.ours("csv_files", False), self.ours("csv_files", True)
        assert np.isclose(self.number("our-total"), self.number("pandas-total"))
        yield "Reading a folder of CSV files", "a `pandas.read_csv` loop", f"{count:,} files", ours, theirs


STAGES = [
    "alpha158",
    "formulas",
    "prepare",
    "batches",
    "epochs",
    "editing",
    "editor_training",
    "backtest",
    "optimiser",
    "score_analysis",
    "paths",
    "csv_files",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"any of {', '.join(STAGES)}; default: all")
    parser.add_argument("--peers", required=True, help="the Python of the peers' environment")
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--work", type=Path, default=Path("runs/bench"))
    arguments = parser.parse_args()
    import torch

    rows = load_result("speed")["rows"] if (RESULTS / "speed.json").exists() else []
    print(hardware(), flush=True)
    for size in arguments.sizes:
        bench = Bench(arguments.work.resolve(), size, arguments.peers)
        for stage in arguments.stages or STAGES:
            rows = [row for row in rows if (row["key"], row["size"]) != (stage, size)]
            for title, peer, amount, (seconds, memory), (peer_seconds, peer_memory) in getattr(bench, stage)():
                print(
                    f"{title} | {peer} | {amount} | {peer_seconds / seconds:.2f}x | {seconds:.3f} s, "
                    f"{memory:.2f} GB | {peer_seconds:.3f} s, {peer_memory:.2f} GB",
                    flush=True,
                )
                rows.append(
                    {
                        "cpu": torch.backends.cpu.get_cpu_capability(),
                        "key": stage,
                        "size": size,
                        "stage": title,
                        "peer": peer,
                        "input": amount,
                        "seconds": seconds,
                        "gb": memory,
                        "peer_seconds": peer_seconds,
                        "peer_gb": peer_memory,
                    }
                )
            save_result("speed", {"rows": sorted(rows, key=lambda row: STAGES.index(row["key"]))})


if __name__ == "__main__":
    main()
