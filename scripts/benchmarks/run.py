"""Time each stage beside its peer, on the same simulated data and threads. A ratio counts only if outputs agree."""

import argparse
import json
import sys
from pathlib import Path

import commands
import numpy as np
import pandas as pd
from measuring import STOCKLOOM, Cost, Record, run

import stockloom as sl

HERE = Path(__file__).parent
SIZES = {"small": (128, 700), "large": (800, 1500)}  # stocks and days
OPTIMISED_DAYS = 8  # the peers take up to ten seconds for each
# The sizes of each stage. Where one is left out, it would add minutes and say nothing new.
STAGES = {
    "alpha158": ("small", "large"),
    "formulas": ("large",),
    "prepare": ("small", "large"),
    "rank": ("large",),
    "batches": ("small",),
    "epochs": ("small",),
    "editing": ("large",),
    "editor_training": ("small",),
    "backtest": ("small", "large"),
    "optimiser": ("small", "large"),
    "score_analysis": ("small", "large"),
    "paths": ("large",),
    "csv_files": ("small", "large"),
}


def whole_time(command, repeats, **variables):
    """The least cost of several runs, start-up included."""
    return min(run(command, **variables)[0] for _ in range(repeats))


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
    def __init__(self, work, size, peers, earlier):
        self.folder = work / size
        self.peers = peers
        self.earlier = earlier
        self.large = size == "large"
        self.stocks, days = SIZES[size]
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
        (self.folder / "qlib-windows.pkl").unlink(missing_ok=True)

    def _run(self, python, script, name, arguments, threads):
        """The seconds that the function `name` reports, and its process's peak memory."""
        cost, output = run([python, HERE / script, name, self.folder, *map(json.dumps, arguments)], threads)
        return Cost(json.loads(output.splitlines()[-1]), cost.gb)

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
        if self.large:  # Qlib would take two minutes, at the same pace
            return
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
        ours = [*STOCKLOOM, "prepare", self.folder / "prices.parquet", "--out", self.folder / "timed", "--overwrite"]
        theirs = [self.peers, HERE / "peers.py", "qlib_prepare", self.folder]
        repeats = 1 if self.large else 2
        run(ours)  # pip has compiled Qlib's bytecode, and this compiles ours
        costs = whole_time(ours, repeats), whole_time(theirs, repeats)
        yield "`prepare`, whole command", "Qlib's handler and processors", self.rows, *costs

    def rank(self):
        """Each side's first run compiles its kernels."""
        if self.earlier is None:
            return
        symbols = self.prices["symbol"].unique()
        holdings = self.folder / "holdings.csv"
        pd.DataFrame({"symbol": symbols[:30], "shares": 1000}).to_csv(holdings, index=False)

        def cost(checkout):
            source = {"PYTHONPATH": str(checkout.resolve() / "src")}
            _, usage = run([*STOCKLOOM, "rank", "--help"], **source)
            out = self.folder / f"rank-{checkout.resolve().name}" / "scores.csv"
            command = [*STOCKLOOM, "rank", "forecaster-cn-2020", self.folder / "prices.parquet", "--out", out]
            command += ["--holdings", holdings, "--overwrite"]
            if "--cash" in usage:  # early versions gave no lots
                command += ["--cash", "1e7", "--transfer"]
            return whole_time(command, 4, **source)

        costs = cost(HERE.parents[1]), cost(self.earlier)
        yield "`rank` with orders, whole command", f"stockloom at {self.earlier.name}", f"{self.stocks} stocks", *costs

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
            ("gru", "GRU", 40_000),
            ("gru", "GRU", 200_000),
            ("transformer", "Transformer", 2 * 8192),
            ("transformer", "Transformer", 4 * 8192),
        ):
            ours, theirs = self.ours("epoch", name, count), self.peer("qlib_epoch", name, count)
            assert self.number(f"our-{name}-parameters") == self.number(f"qlib-{name}-parameters")
            yield f"{title} epoch", "Qlib's model", f"{count:,} windows", ours, theirs
            if count == 200_000:
                yield (
                    "GRU epoch with fresh edits",
                    "the same without",
                    f"{count:,} windows",
                    self.ours("epoch", name, count, True),
                    ours,
                )

    def editing(self):
        count = 65_536
        yield (
            "Editing",
            "`paper` preset, 30 guided steps, fp32",
            f"{count:,} windows",
            self.ours("editing", count, False),
            self.ours("editing", count, True),
        )

    def editor_training(self):
        windows = 25_000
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
        scores = market.truth[market.truth["date"].isin(np.unique(market.truth["date"])[-OPTIMISED_DAYS - 2 : -2])]
        for name, table in (("prices", market.prices), ("sectors", market.sectors), ("scores", scores)):
            table.to_parquet(self.folder / f"{name}.parquet")
        self.peer("write_qlib_folder")
        ours = self.ours("optimised", "scores", threads=1)
        for title, name in (("Qlib's enhanced indexing", "qlib_enhanced_indexing"), ("a skfolio loop", "skfolio_loop")):
            yield (
                f"Optimised backtest, {OPTIMISED_DAYS} days, one core",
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
        stocks = 500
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


def as_row(stage, peer, amount, ours, theirs):
    print(
        f"{stage} | {peer} | {amount} | {theirs.seconds / ours.seconds:.2f}x | "
        f"{ours.seconds:.3f} s, {ours.gb:.2f} GB | {theirs.seconds:.3f} s, {theirs.gb:.2f} GB",
        flush=True,
    )
    costs = ours._asdict() | {"peer_seconds": theirs.seconds, "peer_gb": theirs.gb}
    return {"stage": stage, "peer": peer, "input": amount, **costs}


def main():
    every_stage = [*STAGES, "commands"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"any of {', '.join(every_stage)}; default: all")
    parser.add_argument("--peers", required=True, help="the Python of the peers' environment")
    parser.add_argument("--earlier", type=Path, help="a checkout to time `rank` beside; its folder's name is shown")
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--work", type=Path, default=Path("runs/bench"))
    parser.add_argument("--resume", action="store_true", help="keep the rows that an interrupted run saved")
    arguments = parser.parse_args()
    stages = arguments.stages or every_stage
    if unknown := set(stages) - set(every_stage):
        parser.error(f"unknown stage {min(unknown)}")
    work = arguments.work.resolve()

    speed = Record("speed", STAGES)
    whole_commands = Record("commands", commands.COMMANDS)
    if not arguments.resume:
        speed.forget(stages, arguments.sizes)
        if "commands" in stages:
            whole_commands.forget(commands.COMMANDS, commands.SIZES)
    print(speed.cpu, flush=True)
    for size in arguments.sizes:
        waiting = [stage for stage in stages if size in STAGES.get(stage, ()) and not speed.has(stage, size)]
        if waiting:
            bench = Bench(work, size, arguments.peers, arguments.earlier)
        for stage in waiting:
            speed.add(stage, size, [as_row(*found) for found in getattr(bench, stage)()])
    if "commands" in stages:
        commands.time_commands(whole_commands, work / "commands")


if __name__ == "__main__":
    main()
