"""`stockloom demo`: both jobs end to end, with no files and no network."""

from pathlib import Path

import numpy as np
import pandas as pd
from arch.data import nasdaq, sp500

from stockloom.commands.compare import compare
from stockloom.commands.generate import generate
from stockloom.commands.risk import risk
from stockloom.factors.prepare import prepare
from stockloom.factors.windows import sample_rows
from stockloom.forecasters.ranking import rank
from stockloom.metrics.ic import as_matrices, daily_rank_ic
from stockloom.outputs import OutputFolder, PathLike, write_manifest, write_table
from stockloom.prices.simulate import simulate_market
from stockloom.progress import log

TEST = ("2018-01-01", "2019-07-31")
# Small networks learn so simple a signal. Ridge gains from every window, and is quick.
SMALL_MODELS = {"max_windows": 50_000, "gru.width": 32, "ridge.max_windows": 100_000}


def real_indices() -> list[pd.DataFrame]:
    return [data.load().assign(symbol=name) for name, data in (("S&P 500", sp500), ("NASDAQ Composite", nasdaq))]


def demo(out: PathLike = "demo", overwrite: bool = False, show: bool = False) -> Path:
    """Compare the arms on a simulated market, rank its last day, and judge the risk of two real indices."""
    with OutputFolder(out, overwrite, kind="demo").writing() as folder:
        log.info("This market is simulated, with a planted signal. Its results say nothing about real stocks.")
        market = simulate_market(stocks=240, days=1200, signal=0.08)
        for name in ("prices", "members", "sectors"):
            write_table(getattr(market, name), folder / f"simulated-{name}.csv")
        panel = prepare(market.prices, folder / "panel", members=market.members, sectors=market.sectors)
        rows = sample_rows(panel.bars, 8, *TEST) & panel.members("core")
        ceiling = np.nanmean(
            daily_rank_ic(
                *as_matrices(panel.bars.slot[rows], market.truth["score"].to_numpy()[rows], panel.labels[rows])
            )
        )
        result = compare(
            panel,
            TEST,
            folder / "compare",
            universe="core",
            backbones=("ridge", "mlp", "gru"),
            seeds=2,
            editor_preset="quick",
            settings=SMALL_MODELS,
            top=10,
            drop=10,
            rebalance=5,
            heading=f"Simulated market, where the planted signal itself has a RankIC of {ceiling:.3f}",
        )
        if show:
            result.report.show()
        rank(next((folder / "compare" / "models").glob("*-gru-editor-0")), panel, folder / "scores.csv")
        generate(real_indices(), folder / "generate", seed=0, joint=True)
        holdings = pd.DataFrame({"symbol": ["NASDAQ Composite", "S&P 500"], "weight": [1.0, -0.3]})
        risk(real_indices(), holdings, folder / "risk", value=1e6, shock="S&P 500=-10%", since="2017-01-01", show=show)
        write_manifest(folder, "demo")
    log.info("\nOpen %s, %s and %s.", *(Path(out, name, "report.html") for name in ("compare", "generate", "risk")))
    return Path(out, "compare", "report.html")
