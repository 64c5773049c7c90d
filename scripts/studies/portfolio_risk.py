"""The shipped generator's risk figures and long paths, beside the real ones. DATA holds the folders cn_a and us.

python scripts/studies/portfolio_risk.py DATA [PART ...] [--model FOLDER --since 2013-01-01 --until 2014-12-31]

Parts: us and cn (books of 30 stocks), indices, and years. With `--model`, results are printed and not saved.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from arch.bootstrap import CircularBlockBootstrap
from arch.data import sp500
from records import hardware, save_result
from scipy import stats

import stockloom as sl
from stockloom.generator.engines import Request, engine_of
from stockloom.generator.reading import read_histories
from stockloom.metrics import coverage
from stockloom.metrics.significance import estimate_mean
from stockloom.tail_risk.backtest import GENERATOR, forecast_past, losses_of
from stockloom.tail_risk.classical import DCC, FILTERED, Classical
from stockloom.tail_risk.sources import GeneratorSource, closes_table

STOCKS = 30
BOOKS = {
    "long": np.full(STOCKS, 1 / STOCKS),
    "130/30": np.append(np.full(22, 1.3 / 22), np.full(8, -0.3 / 8)),
    "neutral": np.resize([2 / STOCKS, -2 / STOCKS], STOCKS),
}
LEVELS = (0.975, 0.99)
YEARS_DAYS = 1000
FILES = {"us": "us/prices_2005_2017.parquet", "cn": "cn_a/prices_csi800_2010_2022.parquet"}


class Study:
    def __init__(self, arguments):
        self.data, self.since, self.until = (
            arguments.data,
            np.datetime64(arguments.since),
            np.datetime64(arguments.until),
        )
        self.model = sl.PriceGenerationPipeline.from_pretrained(arguments.model).model
        self.engine = engine_of(self.model)

    def read(self, source):
        return [self.cut(history, self.until) for history in read_histories(source, self.model.encoding)[0]]

    @staticmethod
    def cut(history, day):
        return history[: np.searchsorted(history.dates, day, "right")]

    def draw(self, histories, day, horizon, paths):
        stocks = [self.engine.read(self.cut(history, day)) for history in histories]
        return self.engine.draw(self.engine.prompts(stocks, True), Request(horizon, paths, 0, True), lambda _: None)

    def thirty(self, market):
        """Drawn at random from the stocks that trade from the start to the end, with few days missing."""
        histories = [history for history in self.read(self.data / FILES[market]) if not history.undecided]
        longest = max(map(len, histories))
        whole = [history for history in histories if len(history) > 0.95 * longest]
        return [whole[index] for index in np.random.default_rng(0).permutation(len(whole))[:STOCKS]]

    def books(self, market):
        classical = Classical().sources
        sources = {GENERATOR: GeneratorSource(self.model), FILTERED: classical[FILTERED], DCC: classical[DCC]}
        forecasts = forecast_past(self.thirty(market), BOOKS, sources, self.since, (1, 10), LEVELS, 2000, 0)
        forecasts["loss"] = losses_of(forecasts)
        forecasts["breach"] = -forecasts["return"] > forecasts["var"]
        for (horizon, book), own in forecasts.groupby(["horizon", "book"], sort=False):
            losses = own.pivot_table("loss", "date", "source")  # the mean over the two levels
            better = losses[[FILTERED, DCC]].mean().idxmin()
            row = {"market": market, "horizon": horizon, "book": book, "periods": len(losses), "better": better}
            row["gain"] = estimate_mean((losses[better] - losses[GENERATOR]).to_numpy(), block=max(20 // horizon, 2))
            for level, part in own[own["source"] == GENERATOR].groupby("level"):
                breaches = part["breach"].to_numpy()
                row[str(level)] = {"breaches": int(breaches.sum()), "kupiec": coverage.kupiec(breaches, level)}
            yield row

    def indices(self):
        """Paths start on every 20th day. The real series' interval is from all of its years."""
        index, fund = self.read(sp500.load().assign(symbol="^GSPC")) + self.read(self.data / "us/benchmark.parquet")
        csi300 = self.read(self.data / "cn_a/benchmark.parquet")[0]

        def skew_and_leverage(stretches):
            leverage = np.corrcoef(stretches[:, :-1].ravel(), np.abs(stretches[:, 1:]).ravel())[0, 1]
            return np.array([stats.skew(stretches.sum(1)), leverage])

        for name, history in (("S&P 500", index), ("CSI300", csi300)):
            closes = [
                self.draw([history], day, 11, 400)["close"][0]
                for day in history.dates[history.dates >= self.since][::20]
            ]
            generated = skew_and_leverage(np.diff(np.log(np.concatenate(closes))))
            real = np.lib.stride_tricks.sliding_window_view(history.returns, 10)
            bounds = CircularBlockBootstrap(60, real, seed=0).conf_int(skew_and_leverage, 500, "percentile")
            for figure, own, mean, (low, high) in zip(
                ("10-day skew", "leverage"), generated, skew_and_leverage(real), bounds.T, strict=True
            ):
                yield {"series": name, "figure": figure, "generated": own, "real": mean, "low": low, "high": high}

        days = fund.dates[fund.dates >= self.since][:-1:20]
        spreads = [np.diff(np.log(np.divide(*self.draw([index, fund], day, 10, 400)["close"]))) for day in days]
        real = np.log(closes_table([index, fund]).loc[days[0] : fund.dates[-1]]).diff().diff(axis=1).iloc[:, 1].std()
        yield {
            "series": "SPY less the S&P 500",
            "figure": "daily volatility, %",
            "generated": 100 * np.std(spreads),
            "real": 100 * real,
        }

    def years(self):
        """The median of paths from four starts, beside every real stretch of that length, 50 days apart."""
        for market in FILES:
            histories = self.thirty(market)
            closes = closes_table(histories).dropna()
            volumes = pd.concat(
                [pd.Series(own.values["volume"], own.dates.astype("M8[ns]")) for own in histories], axis=1, sort=True
            )
            volumes = volumes.ffill().loc[closes.index]
            starts = range(0, len(closes) - YEARS_DAYS, 50)
            real = pd.DataFrame(
                _facts(closes[start:][:YEARS_DAYS].to_numpy().T, volumes[start:][:YEARS_DAYS].to_numpy().T)
                for start in starts
            )
            days = closes.index[closes.index >= self.since].to_numpy().astype("M8[D]")
            drawn = [
                self.draw(histories, day, YEARS_DAYS, 10) for day in days[np.linspace(0, len(days) - 1, 4).astype(int)]
            ]
            generated = pd.DataFrame(
                _facts(own["close"][:, path], own["volume"][:, path]) for own in drawn for path in range(10)
            )
            for figure in real.columns[: None if market == "cn" else -1]:
                yield {
                    "market": market,
                    "figure": figure,
                    "generated": generated[figure].median(),
                    "low": real[figure].min(),
                    "high": real[figure].max(),
                }


def _facts(closes, volumes):
    """Of (stocks, days)."""

    def mean_correlation(series):
        return np.corrcoef(series)[np.triu_indices(len(series), 1)].mean()

    returns = np.diff(np.log(closes))
    monthly_sizes = np.abs(returns)[:, : returns.shape[1] // 20 * 20].reshape(len(returns), -1, 20).mean(2)
    return {
        "Volatility a year": np.median(returns.std(1)) * np.sqrt(250),
        "Volume, last 100 days over first": np.median(volumes[:, -100:].mean(1) / volumes[:, :100].mean(1)),
        "Correlation of returns": mean_correlation(returns),
        "Correlation of monthly volatilities": mean_correlation(monthly_sizes),
        "Limit days, %": 100 * np.mean(np.abs(np.expm1(returns)) > 0.095),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=["us", "cn", "indices", "years"])
    parser.add_argument("--model")
    parser.add_argument("--since", default="2015-01-01")
    parser.add_argument("--until", default="2100-01-01")
    given = parser.parse_args()
    study = Study(given)
    for part in given.parts:
        rows = list(study.books(part) if part in FILES else getattr(study, part)())
        print(pd.json_normalize(rows).round(3).to_string(), flush=True)
        if given.model is None:
            save_result(f"risk-{part}", {"hardware": hardware(), "rows": rows})
