"""Time every command as a whole process, on simulated data of a usual size and of ten times it."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import STOCKLOOM, Record, run

import stockloom as sl

# The first size is not recorded. It compiles the kernels and the bytecode, as a user's first run does.
WARM_UP = "warm-up"
SIZES = {WARM_UP: (40, 400), "usual": (100, 1000), "tenfold": (1000, 1000)}  # stocks and days
FIRST_DAY = "2023-01-02"  # later than any day that a shipped model has seen
TEST_DAYS = 120
# What each command is given, and its arguments. A command may need the output of one above it.
COMMANDS = {
    "prepare": (
        "{stocks:,} stocks × {days:,} days",
        "{prices} --members {members} --sectors {sectors} --out {panel}",
    ),
    "screen": ("that panel", "{panel} --out {out}"),
    "train editor": ("that panel, preset `quick`", "{panel} --until {until} --preset quick --out {editor}"),
    "train forecaster": ("that panel, a GRU", "{panel} --until {until} --backbone gru --out {out}"),
    "train generator": ("those prices", "{prices} --until {until} --out {out}"),
    "augment": ("a quarter of the stocks", "{panel} --editor {editor} --universe core --until {until} --out {out}"),
    "compare": (
        "a quarter of the stocks, an MLP with and without edits, one seed",
        "{panel} --test {since}:{last} --universe core --backbones mlp --augmenters editor --editor {editor} --seeds 1 "
        "--out {out}",
    ),
    "rank": (
        "orders among {stocks:,} stocks",
        "forecaster-cn-2020 {prices} --transfer --holdings {holdings} --cash 1e7 --out {out}.csv",
    ),
    "backtest": ("{stocks:,} stocks, top-k, with its report", "{scores} {prices} --sectors {sectors} --out {out}"),
    "generate": ("{few:,} stocks × 1,000 paths", "{few_prices} --seed 0 --out {out}"),
    "assess": (
        "{few:,} stocks, {forecasts:,} forecasts",
        "{few_prices} --since {since} --forecasts {forecasts} --out {out}",
    ),
    "risk": ("{few:,} holdings × 20,000 paths", "{few_prices} --holdings {holdings} --out {out}"),
}


def write_inputs(folder, stocks, days):
    """The files of one size, and everything else that `COMMANDS` name."""
    market = sl.simulate_market(stocks, days, signal=0.15, seed=2, since=FIRST_DAY)
    prices = market.prices
    calendar = np.unique(prices["date"]).astype("M8[D]")
    few = prices["symbol"][prices["date"] == calendar[-1]][: stocks // 20]
    tables = {
        "prices": prices,
        "members": market.members,
        "sectors": market.sectors,
        "scores": market.truth,
        "few_prices": prices[prices["symbol"].isin(few)],
        "holdings": pd.DataFrame({"symbol": few, "shares": 1000}),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_parquet(folder / f"{name}.parquet", index=False)
    return {
        **{name: folder / f"{name}.parquet" for name in tables},
        **{name: folder / name for name in ("panel", "editor")},
        "until": calendar[-TEST_DAYS - 1],
        "since": calendar[-TEST_DAYS],
        "last": calendar[-1],
        "stocks": stocks,
        "days": days,
        "few": len(few),
        "forecasts": 10 * len(few),
    }


def time_commands(record, work, names=COMMANDS, sizes=SIZES):
    """Time those of the commands `names` that `record` lacks."""
    inputs = {size: write_inputs(work / size, *SIZES[size]) for size in sizes}
    for name in names:
        amount, arguments = COMMANDS[name]
        missing = [size for size in sizes if not record.has(name, size)]
        if missing == [WARM_UP] and len(sizes) > 1:
            continue
        for size in missing:
            values = inputs[size] | {"out": work / size / f"{name.replace(' ', '-')}-output"}
            words = [word.format(**values) for word in arguments.split()]
            cost, _ = run([*STOCKLOOM, *name.split(), *words, "--overwrite"])
            print(f"{name} | {size} | {cost.seconds:.1f} s, {cost.gb:.2f} GB", flush=True)
            if size != WARM_UP:
                record.add(name, size, [{"input": amount.format(**values), **cost._asdict()}])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(COMMANDS)}; default: all")
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--work", type=Path, default=Path("runs/bench/commands"))
    parser.add_argument("--resume", action="store_true", help="keep the rows that an interrupted run saved")
    arguments = parser.parse_args()
    names = arguments.names or list(COMMANDS)
    record = Record("commands", COMMANDS)
    if not arguments.resume:
        record.forget(names, arguments.sizes)
    time_commands(record, arguments.work.resolve(), names, arguments.sizes)


if __name__ == "__main__":
    main()
