"""What the default forecaster's scores are worth in each portfolio, net of costs. DATA holds the folders cn_a and us.

    python scripts/studies/portfolios.py DATA [--work runs/portfolios] [--peers .venv-peers/bin/python]

Models and scores are kept in the work folder, so a second run only trades. With `--peers`, Qlib's enhanced indexing
trades the same scores, under the limit on turnover that served it best on studies A and B.
"""

import argparse
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
from records import hardware, save_result

import stockloom as sl
from stockloom.metrics.significance import estimate_mean
from stockloom.studies.verdict import annual

STUDIES = {
    "a": ("2015-12-31", "2016-01-01", "2017-12-31"),
    "b": ("2017-12-31", "2018-01-01", "2019-12-31"),
    "paper": ("2020-03-31", "2020-04-01", "2022-09-30"),
}
PORTFOLIOS = {
    "top30drop30": {"strategy": "top30drop30"},
    "default top-k": {"top": 30},
    "optimiser": {"tracking_error": 0.04},
}
QLIB_TURNOVERS = (0.2, 0.1, 0.05)
PEERS = Path(__file__).parents[1] / "benchmarks" / "peers.py"


def figures(daily, days_a_year):
    excess = (daily["return"] - daily["cost"] - daily["bench"]).to_numpy()
    return {
        "excess": annual(estimate_mean(excess), days_a_year),
        "before_costs": (daily["return"] - daily["bench"]).mean() * days_a_year,
        "tracking_error": excess.std() * np.sqrt(days_a_year),
        "information_ratio": excess.mean() / excess.std() * np.sqrt(days_a_year),
        "turnover": daily["turnover"].mean() * days_a_year,
    }


def with_delisted(cn, sectors):
    """The price files and the sectors. That a delisted stock has no sector would tell its fate, so each gets one."""
    prices = [cn / "prices_csi800_2010_2022.parquet", cn / "delisted_2010_2022.parquet"]
    gone = pd.read_parquet(prices[1], columns=["symbol"]).drop_duplicates()
    gone["sector"] = sectors["sector"].dropna().sample(len(gone), random_state=0).to_numpy()
    return prices, pd.concat([sectors[~sectors["symbol"].isin(gone["symbol"])], gone])


class Study:
    def __init__(self, data, work):
        self.data, self.work, self.cn = data, work, data / "cn_a"
        self.prices = self.cn / "prices_csi800_2010_2022.parquet"
        self.rows = []

    def model(self, study):
        if study == "paper":
            return sl.Forecaster.from_pretrained("forecaster-cn-2020")
        if not (self.work / "cn").exists():
            tables = {name: self.cn / f"{name}.csv" for name in ("members", "sectors")}
            sl.prepare(sorted(self.cn.glob("prices*")), self.work / "cn", **tables)
        if not (folder := self.work / f"model-{study}").exists():
            sl.train_forecaster(self.work / "cn", folder, until=STUDIES[study][0], universe="csi300")
        return sl.Forecaster.from_pretrained(folder)

    def scores(self, study, universe, prices, suffix=""):
        if not (path := self.work / f"{study}-{universe}{suffix}.parquet").exists():
            _, since, until = STUDIES[study]
            members = self.cn / "members.csv"
            self.model(study).rank(prices, since, until=until, universe=universe, members=members).to_parquet(path)
        return path

    def trade(self, study, universe, scores, prices, portfolios, **options):
        for name, portfolio in portfolios.items():
            result = sl.backtest(scores, prices, slippage=0.0005, **portfolio, **options)
            self.add(study, universe, name, figures(result.daily, result.market.days_a_year))
        return result

    def add(self, study, universe, name, found):
        self.rows.append({"study": study, "universe": universe, "portfolio": name, **found})
        print(study, universe, name, f"{found['excess']['mean']:+.1%} IR {found['information_ratio']:.2f}", flush=True)

    def china(self):
        """Returns the optimiser's result on CSI300 in each study."""
        sectors = pd.read_csv(self.cn / "sectors.csv")
        weights = self.cn / "csi300_weights.csv"
        results = {}
        for study in STUDIES:
            scores = self.scores(study, "csi300", self.prices)
            results[study] = self.trade(
                study, "CSI300", scores, self.prices, PORTFOLIOS, sectors=sectors, index_weights=weights
            )
            scores = self.scores(study, "csi800", self.prices)
            self.trade(study, "CSI800", scores, self.prices, PORTFOLIOS, sectors=sectors, jumps="real")

        prices, sectors = with_delisted(self.cn, sectors)
        scores = self.scores("paper", "csi300", prices, "-delisted")
        self.trade("paper", "CSI300 with delisted", scores, prices, PORTFOLIOS, sectors=sectors, index_weights=weights)
        return results

    def united_states(self):
        us = self.data / "us"
        tables = {name: us / f"{name}.csv" for name in ("members", "sectors")}
        if not (path := self.work / "us-sp500.parquet").exists():
            panel = sl.prepare(sorted(us.glob("prices*")), self.work / "us", overwrite=True, **tables)
            recipe = {"backbone": "daymlp", "train_on": "all", "settings": {"relative": True}}
            model = sl.train_forecaster(panel, self.work / "model-us", until="2012-12-31", universe="sp500", **recipe)
            model.rank(panel, "2013-01-01").to_parquet(path)
        portfolios = {"long-short": {"long_short": True, "neutral": "sector,size,volatility"}}
        self.trade(
            "us", "S&P 500", path, sorted(us.glob("prices*")), portfolios, sectors=tables["sectors"], jumps="real"
        )

    def qlib(self, python, study, ours, turnover):
        folder = self.work / f"qlib-{study}"

        def call(*arguments):
            subprocess.run([python, PEERS, arguments[0], folder, *arguments[1:]], check=True, capture_output=True)

        if not (folder / "qlib").exists():
            folder.mkdir(exist_ok=True)
            quotes = ours.market.quotes
            columns = {name: quotes.field(name) for name in ("open", "high", "low", "close", "volume")}
            keys = pd.MultiIndex.from_product([quotes.days.astype("M8[ns]"), quotes.symbols], names=["date", "symbol"])
            columns["index_weight"] = ours.market.index.weights
            bars = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, keys)
            bars = bars[bars["close"].notna() | (bars["index_weight"] > 0)]
            bars.reset_index().to_parquet(folder / "prices.parquet")
            pd.read_parquet(self.work / f"{study}-csi300.parquet").to_parquet(folder / "scores.parquet")
            call("write_qlib_folder")
        if not (path := folder / f"qlib-scores-{turnover}.parquet").exists():
            call("qlib_enhanced_indexing", '"scores"', str(turnover), "false")
        daily = pd.read_parquet(path).merge(ours.daily[["date", "bench"]])
        daily.loc[: (daily["turnover"] > 0).idxmax(), "bench"] = 0  # it may make its first trade a day later
        return figures(daily, ours.market.days_a_year)

    def beside_qlib(self, python, results):
        def development(turnover):
            return sum(self.qlib(python, study, results[study], turnover)["information_ratio"] for study in "ab")

        best = max(QLIB_TURNOVERS, key=development)
        for study, ours in results.items():
            self.add(
                study, "CSI300", f"Qlib's enhanced indexing, turnover {best:g}", self.qlib(python, study, ours, best)
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/portfolios"))
    parser.add_argument("--peers", help="the Python of the peers' environment")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    whole = Study(given.data, given.work.resolve())
    optimised = whole.china()
    whole.united_states()
    if given.peers:
        whole.beside_qlib(given.peers, optimised)
    save_result("portfolios", {"hardware": hardware(), "rows": whole.rows})
