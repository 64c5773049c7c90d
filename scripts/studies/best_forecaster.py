"""Judge the default recipe on Alpha158 and on the wider set, beside ridge. DATA holds the folder cn_a.

python scripts/studies/best_forecaster.py DATA [PERIOD ...] [--work runs/study]
"""

import argparse
from pathlib import Path

import pandas as pd
from panels import PERIODS, Work, day_before
from portfolios import figures, with_delisted
from records import hardware, save_result

import stockloom as sl
from stockloom.metrics.significance import estimate_mean

MODELS = ("ridge", "alpha158", "wide")


def load(work, model, period):
    if model != "ridge":
        return sl.Forecaster.from_pretrained(work.forecaster(model, period))
    options = {"until": day_before(period), "universe": "csi300", "backbone": "ridge", "train_on": "all"}
    return sl.train_forecaster(work.cn_panel("alpha158"), work.folder / f"ridge-{period}", **options)


def judged(work, model, period, universe, delisted):
    """Each day's correlations, and the figures of the optimiser's portfolio where the index has weights."""
    cn = work.data / "cn_a"
    prices = [cn / "prices_csi800_2010_2022.parquet"]
    sectors = pd.read_csv(cn / "sectors.csv")
    if delisted:
        prices, sectors = with_delisted(cn, sectors)
    path = work.folder / f"scores-{model}-{period}-{universe}-{delisted}.parquet"
    if not path.exists():
        since, until = PERIODS[period]
        forecaster = load(work, model, period)
        forecaster.rank(prices, since, until=until, universe=universe, members=cn / "members.csv").to_parquet(path)
    portfolio = {"index_weights": cn / "csi300_weights.csv", "tracking_error": 0.04} if universe == "csi300" else {}
    result = sl.backtest(path, prices, sectors=sectors, slippage=0.0005, jumps="real", **portfolio)
    daily = result.analysis.correlations(5).assign(neutral=result.analysis.neutralized.correlations(5)["rank_ic"])
    return daily, figures(result.daily, result.market.days_a_year) if portfolio else None


def rows_of(work, period, universe, delisted):
    models = MODELS if period == "paper" else ("wide",)
    found = {model: judged(work, model, period, universe, delisted) for model in models}
    for model, (daily, portfolio) in found.items():
        row = {"period": period, "universe": universe, "delisted": delisted, "model": model, "portfolio": portfolio}
        row |= {measure: estimate_mean(daily[measure].to_numpy()) for measure in ("ic", "rank_ic", "neutral")}
        if "alpha158" in found:
            row["gain"] = estimate_mean((daily["rank_ic"] - found["alpha158"][0]["rank_ic"]).to_numpy())
        yield row


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("periods", nargs="*", help=f"any of {', '.join(PERIODS)}; default: all")
    parser.add_argument("--work", type=Path, default=Path("runs/study"))
    given = parser.parse_args()
    work = Work(given.data, given.work)
    cases = [(period, "csi300", False) for period in given.periods or PERIODS]
    if ("paper", "csi300", False) in cases:
        cases += [("paper", "csi300", True), ("paper", "csi800", False)]
    save_result("best", {"hardware": hardware(), "rows": [row for case in cases for row in rows_of(work, *case)]})


if __name__ == "__main__":
    main()
