"""The daily routine: fresh bars in, scores and orders out."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from stockloom.dates import Day
from stockloom.errors import require_range
from stockloom.factors.recent import open_source
from stockloom.forecasters.forecaster import Forecaster
from stockloom.outputs import PathLike, require_new_file, write_table
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.side_tables import read_holdings
from stockloom.prices.sources import Source
from stockloom.progress import log
from stockloom.trading.orders import make_orders


class Ranking(NamedTuple):
    scores: pd.DataFrame
    orders: pd.DataFrame | None


def rank(
    model: PathLike | Forecaster,
    prices: Source,
    out: PathLike | None = None,
    *,
    since: Day | None = None,
    universe: str | None = None,
    members: Source = None,
    sectors: Source = None,
    factors: Source = None,
    holdings: Source = None,
    top: int = 30,
    drop: int = 30,
    options: ReadOptions = INFER,
    overwrite: bool = False,
) -> Ranking:
    """Score the latest day, or every day from `since`. With `holdings`, also make the next day's orders.

    `out` takes the scores, and the orders go beside it: `scores.csv` and `scores-orders.csv`.
    """
    require_range("top", top, 1)
    require_range("drop", drop, 1)
    paths = [] if out is None else [Path(out), Path(out).with_stem(Path(out).stem + "-orders")]
    paths = paths[: 1 + (holdings is not None)]
    for path in paths:
        require_new_file(path, overwrite)
    held = None if holdings is None else read_holdings(holdings, options)
    forecaster = model if isinstance(model, Forecaster) else Forecaster.from_pretrained(model)
    source = open_source(prices, members, sectors, factors, options)
    scores = forecaster.rank_source(source, since, universe)
    today = scores[scores["date"] == scores["date"].iloc[-1]]
    ranking = Ranking(scores, None if held is None else make_orders(today, held, source.bars, top, drop))
    for path, table in zip(paths, ranking, strict=False):
        write_table(table, path, overwrite)
        log.info("Wrote %s.", path.name)
    return ranking
