"""From prices to a panel."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from stockloom.errors import InputError, listing
from stockloom.factors.alpha158 import stock_groups
from stockloom.factors.features import Features
from stockloom.factors.labels import Label
from stockloom.factors.panel import BAR_COLUMNS, BENCHMARK_FILE, Panel, load_panel, write_dataset
from stockloom.hub import write_card
from stockloom.outputs import OutputFolder, PathLike, fingerprint
from stockloom.prices.markets import infer_market
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.read import read_repaired
from stockloom.prices.side_tables import index_closes, membership, read_factors, read_members, read_sectors
from stockloom.prices.sources import Source
from stockloom.progress import log, progress

ROWS_PER_BATCH = 128_000
MAX_FACTORS = 5000
MIN_DAYS = 20


def _batches(
    features: Features, label: Label, groups: dict[str, list[str | None]], universes: dict[str, np.ndarray]
) -> Iterator[pa.RecordBatch]:
    bars = features.bars
    by_stock = {name: pa.array(values, pa.string()) for name, values in ({"symbol": bars.symbols} | groups).items()}
    with progress("Computing factors", len(bars)) as advance:
        for bounds in stock_groups(bars.bounds, ROWS_PER_BATCH * 158 // max(len(features.names), 158)):
            rows = slice(bounds[0], bounds[-1])
            factors = features.compute(bounds)
            columns = {"date": bars.date[rows]} | {name: text.take(bars.stock[rows]) for name, text in by_stock.items()}
            columns["factors"] = pa.FixedSizeListArray.from_arrays(factors.ravel(), factors.shape[1])
            columns["label"] = label.compute(bars, rows)
            columns |= {f"in_{name}": mask[rows] for name, mask in universes.items()}
            yield pa.record_batch(columns | {name: bars[name][rows] for name in BAR_COLUMNS if name in bars.values})
            advance(len(factors))


def prepare(
    prices: Source,
    out: PathLike,
    *,
    members: Source = None,
    sectors: Source = None,
    benchmark: Source = None,
    market: str | None = None,
    factors: Source = None,
    alpha158: bool = True,
    label: str = "tradable",
    horizon: int = 5,
    options: ReadOptions = INFER,
    overwrite: bool = False,
) -> Panel:
    """Write a panel of factors and labels to `out`, and open it.

    `members` gives point-in-time universes, `benchmark` the closes of one or more indices, and `factors` a table of
    date, symbol and the user's own numeric columns, each known by the close of its date.
    """
    folder, target = OutputFolder(out, overwrite), Label(label, horizon)
    bars = read_repaired(prices, options)
    if len(bars.calendar) < MIN_DAYS + target.reach:
        raise InputError(f"The prices cover {len(bars.calendar)} days; a panel needs {MIN_DAYS + target.reach}.")
    market = infer_market(bars.symbols, market)
    features = Features(bars, None if factors is None else read_factors(factors, options), alpha158)
    if len(features.names) > MAX_FACTORS:
        raise InputError(f"There are {len(features.names):,} factors, above the limit of {MAX_FACTORS:,}.")
    universes = {} if members is None else membership(read_members(members, options), bars)
    universes.pop("all", None)
    groups = read_sectors(sectors, bars.symbols, options)
    indices = pd.DataFrame() if benchmark is None else index_closes(benchmark, options)
    if alpha158 and ("vwap" not in bars.values or np.isnan(bars["vwap"]).any()):
        log.info("Where a bar has no usable vwap, VWAP0 uses (high + low + close) / 3.")

    with folder.writing() as partial:
        digest = write_dataset(partial, _batches(features, target, groups, universes))
        if benchmark is not None:
            indices.to_parquet(partial / BENCHMARK_FILE)
        facts = {
            "rows": len(bars),
            "stocks": len(bars.symbols),
            "first_day": bars.calendar[0],
            "last_day": bars.calendar[-1],
            "market": market,
            "label": vars(target),
            "universes": list(universes),
            "indices": list(indices.columns),
            "digest": fingerprint(digest, indices.to_csv()),
            "factor_names": features.names,
        }
        write_card(partial, "panel", facts)
    log.info(
        "Wrote %s: %d factors, label %s, market %s, universes %s. Benchmark: %s.",
        Path(out).name, len(features.names), target, market, listing(["all", *universes]),
        listing(indices.columns) or "the equal-weighted universe",
    )  # fmt: skip
    return load_panel(out)
