"""The peers' side of each benchmark. It runs in their own environment and never imports stockloom."""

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
    calendar, spells = pd.DatetimeIndex(np.unique(prices["date"])), []
    for symbol, bars in prices.groupby("symbol"):
        first, last = calendar.get_indexer(bars["date"].iloc[[0, -1]])
        bars = bars.set_index("date").reindex(calendar[first : last + 1])
        (target / "features" / symbol.lower()).mkdir(parents=True, exist_ok=True)
        for name in [*FIELDS, "vwap", "change", "factor"]:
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


def qlib_loader(folder, batch, count):
    import torch
    from qlib.data.dataset import TSDatasetH

    handler, period = qlib_handler(folder)
    windows = TSDatasetH(handler=handler, segments={"train": period}, step_len=WINDOW).prepare(
        "train", col_set=["feature", "label"], data_key="learn"
    )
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
