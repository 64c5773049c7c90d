"""The peers' side of each benchmark. It runs in their own environment and never imports stockloom."""

import json
import logging
import os
import warnings

import numpy as np
import pandas as pd
from timing import BATCH, FACTORS, WINDOW, best_of, serve

warnings.filterwarnings("ignore")
FIELDS = ["open", "high", "low", "close", "volume"]


def write_qlib_folder(folder):
    """Qlib reads only its own binary layout. Converting to it is not timed."""
    prices, target = pd.read_parquet(folder / "prices.parquet"), folder / "qlib"
    prices["vwap"] = (prices["high"] + prices["low"] + prices["close"]) / 3
    prices["change"], prices["factor"] = prices.groupby("symbol")["close"].pct_change(), 1.0
    if "index_weight" not in prices:
        prices["index_weight"] = 1 / prices.groupby("date")["close"].transform("size")
    calendar, spells = pd.DatetimeIndex(np.unique(prices["date"])), []
    for symbol, bars in prices.groupby("symbol"):
        first, last = calendar.get_indexer(bars["date"].iloc[[0, -1]])
        bars = bars.set_index("date").reindex(calendar[first : last + 1])
        (target / "features" / symbol.lower()).mkdir(parents=True, exist_ok=True)
        for name in [*FIELDS, "vwap", "change", "factor", "index_weight"]:
            np.append(first, bars[name]).astype("<f4").tofile(target / "features" / symbol.lower() / f"{name}.day.bin")
        spells.append(f"{symbol}\t{calendar[first].date()}\t{calendar[last].date()}")
    for name, lines in (("calendars/day.txt", calendar.strftime("%Y-%m-%d")), ("instruments/all.txt", spells)):
        (target / name).parent.mkdir(exist_ok=True)
        (target / name).write_text("\n".join(lines) + "\n")


def start_qlib(folder):
    import qlib
    from qlib.data import D

    kernels = int(os.environ["OMP_NUM_THREADS"])
    qlib.init(provider_uri=str(folder / "qlib"), kernels=kernels, logging_level=logging.ERROR)
    return D.calendar()


def qlib_alpha158(folder):
    start_qlib(folder)
    from qlib.contrib.data.loader import Alpha158DL
    from qlib.data import D

    config = {"kbar": {}, "price": {"windows": [0], "feature": ["OPEN", "HIGH", "LOW", "VWAP"]}, "rolling": {}}
    fields, names = Alpha158DL.get_feature_config(config)
    seconds, factors = best_of(1, lambda: D.features(D.instruments("all"), fields))
    factors = factors.set_axis(names, axis=1).rename_axis(["symbol", "date"]).reset_index()
    factors.head(20_000).to_parquet(folder / "qlib-factors.parquet")
    return seconds


def kunquant_alpha158(folder):
    from KunQuant.Driver import KunCompilerConfig
    from KunQuant.jit import cfake
    from KunQuant.Op import Builder, Input, Output
    from KunQuant.predefined.Alpha158 import AllData
    from KunQuant.runner import KunRunner
    from KunQuant.Stage import Function
    from numpy._core._multiarray_umath import __cpu_features__

    built, lanes = folder.parent / "kunquant", 16 if __cpu_features__["AVX512F"] else 8
    if not list(built.glob("**/*.so")):
        with (builder := Builder()):
            data = AllData(**{name: Input(name) for name in [*FIELDS, "amount"]})
            prices = [("OPEN", data.open), ("HIGH", data.high), ("LOW", data.low), ("VWAP", data.vwap)]
            for value, name in zip(
                *data.build({"kbar": {}, "price": {"windows": [0], "feature": prices}, "rolling": {}}), strict=True
            ):
                Output(value, name)
        config = KunCompilerConfig(blocking_len=lanes, partition_factor=4)  # its fastest layout: blocks of stocks
        built.mkdir(exist_ok=True)
        cfake.compileit(
            [("alpha", Function(builder.ops), config)], "alpha", cfake.CppCompilerConfig(), str(built), True, False
        )
    library = KunRunner.Library.load(str(next(built.glob("**/*.so"))))
    table = pd.read_parquet(folder / "prices.parquet")
    table["amount"] = (table["high"] + table["low"] + table["close"]) / 3 * table["volume"]
    wide = table.pivot(index="date", columns="symbol").ffill().bfill()  # it has no notion of a suspension
    inputs = {
        name: np.ascontiguousarray(wide[name].to_numpy("f4").reshape(len(wide), -1, lanes).transpose(1, 0, 2))
        for name in [*FIELDS, "amount"]
    }
    executor, module = KunRunner.createSingleThreadExecutor(), library.getModule("alpha")
    seconds, factors = best_of(3, lambda: KunRunner.runGraph(executor, module, inputs, 0, len(wide)))
    pd.DataFrame({name: values[0, :, 0] for name, values in factors.items()}, wide.index).to_parquet(
        folder / "kunquant-factors.parquet"
    )
    return seconds * len(table) / inputs["close"].size  # it also computes the slots that have no bar


def qlib_handler(folder):
    calendar = start_qlib(folder)
    from qlib.contrib.data.handler import Alpha158

    features = [
        {"class": name, "kwargs": {"fields_group": "feature"} | more}
        for name, more in (("RobustZScoreNorm", {"clip_outlier": True}), ("Fillna", {}))
    ]
    labels = [{"class": "DropnaLabel"}, {"class": "CSRankNorm", "kwargs": {"fields_group": "label"}}]
    first, last = calendar[0], calendar[-1]
    return Alpha158(
        "all", first, last, infer_processors=features, learn_processors=labels, fit_start_time=first, fit_end_time=last
    ), (first, last)


def qlib_prepare(folder):
    qlib_handler(folder)


def qlib_windows(folder):
    """Making them is not timed, so it is done once for all the measurements that need them."""
    from qlib.data.dataset import TSDatasetH

    saved = folder / "qlib-windows.pkl"
    if not saved.exists():
        handler, period = qlib_handler(folder)
        dataset = TSDatasetH(handler=handler, segments={"train": period}, step_len=WINDOW)
        pd.to_pickle(dataset.prepare("train", col_set=["feature", "label"], data_key="learn"), saved)
    return pd.read_pickle(saved)


def qlib_loader(folder, batch, count):
    import torch

    windows = qlib_windows(folder)
    windows.config(fillna_type="ffill+bfill")
    chosen = np.random.default_rng(0).integers(len(windows), size=count).tolist()
    return torch.utils.data.DataLoader(torch.utils.data.Subset(windows, chosen), batch, drop_last=True)


def qlib_batches(folder, count):
    loader = qlib_loader(folder, BATCH["gru"], count)
    return best_of(1, lambda: sum(len(batch) for batch in loader))[0]


def qlib_epoch(folder, name, count):
    import torch
    from qlib.contrib.model.pytorch_gru_ts import GRU
    from qlib.contrib.model.pytorch_transformer_ts import TransformerModel

    loader = qlib_loader(folder, BATCH[name], count)
    model = GRU(d_feat=FACTORS, GPU=-1) if name == "gru" else TransformerModel(d_feat=FACTORS, GPU=-1)
    network = model.GRU_model if name == "gru" else model.model
    batches = ((batch, torch.ones(len(batch))) if name == "gru" else batch for batch in loader)
    seconds, _ = best_of(1, lambda: model.train_epoch(batches))
    used = sum(parameter.numel() for parameter in network.parameters() if parameter.grad is not None)
    (folder / f"qlib-{name}-parameters").write_text(str(used))
    return seconds


def qlib_backtest(folder, top):
    calendar = start_qlib(folder)
    from qlib.contrib.evaluate import backtest_daily
    from qlib.contrib.strategy import TopkDropoutStrategy

    scores = pd.read_parquet(folder / "scores.parquet")
    signal = scores.set_index(["date", "symbol"])["score"].rename_axis(["datetime", "instrument"]).sort_index()
    exchange = {
        "limit_threshold": 0.095,
        "deal_price": "close",
        "open_cost": 0.0005,
        "close_cost": 0.0015,
        "min_cost": 5,
    }
    first = calendar[np.searchsorted(calendar, scores["date"].min()) + 1]

    def run():
        strategy = TopkDropoutStrategy(signal=signal, topk=top, n_drop=top)
        return backtest_daily(
            first, calendar[-2], strategy, account=1e8, benchmark=pd.Series(0.0, calendar), exchange_kwargs=exchange
        )[0]

    seconds, report = best_of(1, run)
    report[["return", "cost", "turnover"]].rename_axis("date").reset_index().to_parquet(
        folder / "qlib-backtest.parquet"
    )
    return seconds


def qlib_formulas(folder, name):
    calendar = start_qlib(folder)
    from qlib.data import D

    formulas = json.loads((folder / f"{name}.json").read_text())
    fields = list(formulas.values())
    seconds, table = best_of(1, lambda: D.features(D.instruments("all"), fields, calendar[0], calendar[-1]))
    table = table.set_axis(list(formulas), axis=1).rename_axis(["symbol", "date"]).reset_index()
    table.head(20_000).astype(dict.fromkeys(formulas, "f4")).to_parquet(folder / f"qlib-{name}.parquet")
    return seconds


def translated(folder, operators, column):
    """The benchmark's own formulas, in a peer's operators."""
    formulas = json.loads((folder / "formulas.json").read_text())
    names = operators | {f"_{name}": column(name) for name in FIELDS}
    return {name: eval(text.replace("$", "_"), names) for name, text in formulas.items()}


def polars_formulas(folder):
    """Time series are computed by stock and ranks by day, each distinct input of a rank once."""
    import polars as pl
    from polars_ta import wq

    prices = pl.read_parquet(folder / "whole-bars.parquet")

    def run():
        inputs = {}

        def ranked(series):
            name = inputs.setdefault(str(series), (f"input {len(inputs)}", series))[0]
            return wq.cs_rank(pl.col(name))

        operators = {"Mean": wq.ts_mean, "Max": wq.ts_max, "Sum": wq.ts_sum, "Rank": wq.ts_rank, "Ref": wq.ts_delay}
        operators |= {"Std": lambda x, days: wq.ts_std_dev(x, days, 1), "Corr": wq.ts_corr, "CSRank": ranked}
        formulas = translated(folder, operators, pl.col)
        by_day = {name: own.over("date") for name, own in formulas.items() if name.startswith("across")}
        by_stock = {name: own for name, own in formulas.items() if name not in by_day} | dict(inputs.values())
        table = prices.lazy().with_columns(**{name: own.over("symbol") for name, own in by_stock.items()})
        return table.with_columns(**by_day).select("date", "symbol", *formulas).collect()

    seconds, table = best_of(2, run)
    table.filter(pl.col("symbol") == "SIM0000").write_parquet(folder / "polars-formulas.parquet")
    return seconds


def kunquant_formulas(folder):
    """Compiling is timed too, since new formulas need it."""
    from KunQuant import Op, ops
    from KunQuant.Driver import KunCompilerConfig
    from KunQuant.jit import cfake
    from KunQuant.runner import KunRunner
    from KunQuant.Stage import Function

    wide = pd.read_parquet(folder / "whole-bars.parquet").pivot(index="date", columns="symbol")
    inputs = {name: np.ascontiguousarray(wide[name].to_numpy("f4")) for name in FIELDS}
    operators = {"Mean": ops.WindowedAvg, "Max": ops.WindowedMax, "Sum": ops.WindowedSum, "Ref": ops.BackRef}
    operators |= {"Rank": lambda x, days: ops.TsRank(x, days) / days, "Std": ops.WindowedStddev, "CSRank": Op.Rank}
    operators["Corr"] = lambda x, y, days: ops.WindowedCorrelation(x, days, y)

    def run():
        with (builder := Op.Builder()):
            for name, value in translated(folder, operators, Op.Input).items():
                Op.Output(value, name.replace(" ", "_"))
        config = KunCompilerConfig(input_layout="TS", output_layout="TS")
        library = cfake.compileit([("own", Function(builder.ops), config)], "own", cfake.CppCompilerConfig())
        executor = KunRunner.createMultiThreadExecutor(int(os.environ["OMP_NUM_THREADS"]))
        return KunRunner.runGraph(executor, library.getModule("own"), inputs, 0, len(wide))

    seconds, found = best_of(1, run)
    table = pd.DataFrame({name.replace("_", " "): values[:, 0] for name, values in found.items()})
    table.to_parquet(folder / "kunquant-formulas.parquet")
    return seconds


def wide_returns(folder):
    closes = pd.read_parquet(folder / "prices.parquet").pivot(index="date", columns="symbol", values="close")
    return closes.astype(float).ffill().pct_change()


def write_qlib_risk(folder, scores):
    """As in Qlib's own example: principal components of the last 240 days, for each day of scores."""
    from qlib.model.riskmodel import StructuredCovEstimator

    returns = wide_returns(folder)
    weights = pd.read_parquet(folder / "prices.parquet")
    for day, scored in scores.groupby("date"):
        members = weights[(weights["date"] == day) & (weights.get("index_weight", 1) > 0)]
        symbols = sorted({*scored["symbol"], *members["symbol"]})
        past = returns.loc[:day, symbols].iloc[-240:].fillna(0)
        past = past.clip(past.quantile(0.025), past.quantile(0.975), axis=1)
        parts = StructuredCovEstimator().predict(past, is_price=False, return_decomposed_components=True)
        target = folder / "risk" / f"{day:%Y%m%d}"
        target.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(parts[0], symbols).to_pickle(target / "factor_exp.pkl")
        pd.DataFrame(parts[1]).to_pickle(target / "factor_cov.pkl")
        pd.Series(np.sqrt(parts[2]), symbols).to_pickle(target / "specific_risk.pkl")


class LoadedFeatures:
    """Stands in for Qlib's `D` where only the result counts, since reading every stock's files each day is slow."""

    def __init__(self, provider):
        self.instruments = provider.instruments
        self.table = provider.features(provider.instruments("all"), ["$index_weight", "$volume"])
        self.days = self.table.groupby(level="datetime")

    def features(self, instruments, fields, start_time, end_time):
        return self.days.get_group(start_time)[fields]


def qlib_enhanced_indexing(folder, name, turnover=0.2, is_timed=True):
    """The risk model and the backtest. Costs include 0.05% of slippage each way."""
    calendar = start_qlib(folder)
    from qlib.contrib.evaluate import backtest_daily
    from qlib.contrib.strategy import signal_strategy

    scores = pd.read_parquet(folder / f"{name}.parquet")
    signal = scores.set_index(["date", "symbol"])["score"].rename_axis(["datetime", "instrument"]).sort_index()
    first, last = np.searchsorted(calendar, scores["date"].agg(["min", "max"]).tolist()) + 1
    exchange = {"limit_threshold": 0.095, "deal_price": "close", "open_cost": 0.001, "close_cost": 0.002, "min_cost": 5}
    if not is_timed:
        signal_strategy.D = LoadedFeatures(signal_strategy.D)

    def run():
        if is_timed or not (folder / "risk" / f"{scores['date'].max():%Y%m%d}").exists():
            write_qlib_risk(folder, scores)
        strategy = signal_strategy.EnhancedIndexingStrategy(
            signal=signal,
            riskmodel_root=str(folder / "risk"),
            market="index",
            risk_degree=1.0,
            optimizer_kwargs={"delta": turnover},
        )
        period = calendar[first], calendar[min(last, len(calendar) - 2)]
        return backtest_daily(
            *period, strategy, account=1e8, benchmark=pd.Series(0.0, calendar), exchange_kwargs=exchange
        )[0]

    seconds, report = best_of(1, run)
    report = report[["return", "cost", "turnover"]].rename_axis("date").reset_index()
    report.to_parquet(folder / f"qlib-{name}-{turnover}.parquet")
    return seconds


def skfolio_loop(folder, name):
    """Each day's weights under the same limit on tracking error, with costs. It fills no orders."""
    from skfolio.moments import BaseMu
    from skfolio.optimization import MeanRisk, ObjectiveFunction
    from skfolio.prior import EmpiricalPrior

    class Scores(BaseMu):
        def __init__(self, expected=None):
            self.expected = expected

        def fit(self, returns, y=None):
            self.mu_ = self.expected
            return self

    returns = wide_returns(folder).fillna(0)
    scores = pd.read_parquet(folder / f"{name}.parquet").pivot(index="date", columns="symbol", values="score")
    scores = scores.reindex(columns=returns.columns)
    equal = 1 / scores.shape[1]

    def run():
        weights = np.full(scores.shape[1], equal)
        for day, own in scores.iterrows():
            past = returns.loc[:day].iloc[-250:]
            model = MeanRisk(
                objective_function=ObjectiveFunction.MAXIMIZE_RETURN,
                prior_estimator=EmpiricalPrior(Scores(0.002 * ((own - own.mean()) / own.std()).fillna(0).to_numpy())),
                max_weights=equal + 0.015,
                max_tracking_error=0.04 / np.sqrt(252),
                transaction_costs=0.0015,
                previous_weights=weights,
            )
            weights = model.fit(past, past.mean(axis=1)).weights_

    return best_of(1, run)[0]


def alphalens_analysis(folder):
    """IC and quantile returns over 1, 5 and 10 days, from the close at which a score trades."""
    from alphalens import performance, utils

    prices, scores = (pd.read_parquet(folder / f"{name}.parquet") for name in ("whole-prices", "whole-scores"))

    def run():
        closes = prices.pivot(index="date", columns="symbol", values="close").astype(float).shift(-1).iloc[:-1]
        factor = scores.set_index(["date", "symbol"])["score"].sort_index()
        clean = utils.get_clean_factor_and_forward_returns(factor, closes, periods=(1, 5, 10), filter_zscore=None)
        by_quantile = performance.mean_return_by_quantile(clean, by_date=True)[0]
        return performance.factor_information_coefficient(clean), by_quantile

    seconds, (rank_ic, by_quantile) = best_of(2, run)
    by_quantile.iloc[:, 1].unstack(0).rename(columns=str).assign(rank_ic=rank_ic.iloc[:, 1]).to_parquet(
        folder / "alphalens.parquet"
    )
    return seconds


def chronos_quantiles(folder):
    """Deciles of the close for each row of `contexts.npy`, which is padded with NaN on the left."""
    import torch
    from chronos import BaseChronosPipeline

    pipeline = BaseChronosPipeline.from_pretrained("amazon/chronos-bolt-tiny")
    contexts = torch.from_numpy(np.load(folder / "contexts.npy"))
    seconds, quantiles = best_of(
        1, lambda: torch.cat([pipeline.predict_quantiles(part, 20)[0] for part in contexts.split(256)])
    )
    np.save(folder / "chronos.npy", quantiles.numpy())
    return seconds


if __name__ == "__main__":
    serve(globals())
