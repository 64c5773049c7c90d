"""The shipped generator on one market from 2015, beside the classical baselines and Chronos-Bolt.

python scripts/studies/generator_report.py NAME PRICES... --peers .venv-peers/bin/python
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from arch.data import nasdaq, sp500
from records import hardware, save_result

import stockloom as sl
from stockloom.generator.reading import read_histories
from stockloom.metrics.paths import pinball_loss
from stockloom.studies.assessment import mean_by_date

CHRONOS_CONTEXT = 512


def training_prices(data):
    """Stocks and indices of both markets, from a folder that holds cn_a and us."""
    indices = [series.load().assign(symbol=name) for name, series in (("^GSPC", sp500), ("^IXIC", nasdaq))]
    files = [
        path
        for name in ("*/prices_*.parquet", "us/benchmark.parquet", "cn_a/benchmark.parquet")
        for path in sorted(data.glob(name))
    ]
    return [*files, *indices]


def chronos_rows(forecasts, stocks, peers):
    """Chronos forecasts the same days from the same closes. Its deciles are exact, with no sampling noise."""
    origins = forecasts[["symbol", "date"]].drop_duplicates(ignore_index=True)
    contexts = np.full((len(origins), CHRONOS_CONTEXT), np.nan, np.float32)
    for row, (symbol, date) in enumerate(origins.itertuples(index=False)):
        closes = stocks[symbol].close[stocks[symbol].dates < np.datetime64(date)][-CHRONOS_CONTEXT:]
        contexts[row, -len(closes) :] = closes / closes[-1]
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "contexts.npy"), contexts)
        subprocess.run(
            [peers, Path(__file__).parents[1] / "benchmarks" / "peers.py", "chronos_quantiles", folder], check=True
        )
        quantiles = np.log(np.load(Path(folder, "chronos.npy")).clip(0.01))
    for horizon, table in forecasts.groupby("horizon"):
        own, walk = (origins.merge(table[table["model"] == name]) for name in ("generator", "random walk"))
        losses, unit = pinball_loss(quantiles[:, horizon - 1], own["outcome"].to_numpy()), walk["pinball"].mean()
        calendar = pd.bdate_range(own["date"].min(), own["date"].max()).to_numpy()
        gain = mean_by_date((losses - own["pinball"]) / unit, own["date"], calendar, block=40)
        yield {"horizon": horizon, "model": "Chronos-Bolt-tiny", "pinball": losses.mean() / unit, "gain": gain}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name")
    parser.add_argument("prices", nargs="+")
    parser.add_argument("--peers", required=True)
    parser.add_argument("--work", type=Path, default=Path("runs/generator-report"))
    arguments = parser.parse_args()
    out, pipe = arguments.work / arguments.name, sl.PriceGenerationPipeline.from_pretrained()
    if not out.exists():
        sl.assess(arguments.prices, "2015-01-01", out, max_stocks=200, forecasts=1500, paths=128, show=True)
    results = json.loads((out / "results.json").read_text())
    del results["verdict"]
    stocks = {history.symbol: history for history in read_histories(arguments.prices, pipe.model.encoding)[0]}
    results["paths"] += chronos_rows(pd.read_parquet(out / "forecasts.parquet"), stocks, arguments.peers)
    save_result(f"generator-{arguments.name}", {"hardware": hardware()} | results)


if __name__ == "__main__":
    main()
