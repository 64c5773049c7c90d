"""From prices to a panel."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from stockloom.errors import InputError, listing
from stockloom.factors.alpha158 import stock_groups
from stockloom.factors.expressions.engine import Engine
from stockloom.factors.expressions.sets import FormulaSource, read_formulas
from stockloom.factors.features import Features
from stockloom.factors.formulas import Formulas
from stockloom.factors.labels import Label
from stockloom.factors.own import OwnFactors
from stockloom.factors.panel import BAR_COLUMNS, BENCHMARK_FILE, FINDINGS_FILE, Panel, write_panel
from stockloom.outputs import OutputFolder, PathLike, write_json
from stockloom.prices.benchmarks import index_closes, set_indices_aside
from stockloom.prices.markets import leading_market
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.read import read_repaired, summarize
from stockloom.prices.side_tables import membership, read_factors, read_members, read_sectors
from stockloom.prices.sources import Source
from stockloom.progress import log, progress

ROWS_PER_BATCH = 64_000
MIN_DAYS = 20


def _batches(
    features: Features,
    label: Label,
    label_engine: Engine | None,
    groups: dict[str, list[str | None]],
    universes: dict[str, np.ndarray],
) -> Iterator[pa.RecordBatch]:
    bars = features.bars
    by_stock = {name: pa.array(values, pa.string()) for name, values in ({"symbol": bars.symbols} | groups).items()}
    with progress("Computing factors", len(bars)) as advance:
        for bounds in stock_groups(bars.bounds, ROWS_PER_BATCH * 158 // max(len(features.names), 158)):
            rows = slice(bounds[0], bounds[-1])
            factors = features.compute(bounds)
            columns = {"date": bars.date[rows]} | {name: text.take(bars.stock[rows]) for name, text in by_stock.items()}
            columns["factors"] = pa.FixedSizeListArray.from_arrays(factors.ravel(), factors.shape[1])
            columns["label"] = label.compute(
                bars, rows, None if label_engine is None else label_engine.compute(bounds)[0]
            )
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
    jumps: Source = None,
    factors: Source = None,
    factor_age: int | None = None,
    formulas: FormulaSource | None = None,
    alpha158: bool = True,
    label: str = "tradable",
    horizon: int | None = None,
    options: ReadOptions = INFER,
    overwrite: bool = False,
) -> Panel:
    """Write a panel of factors and labels to `out`, and open it.

    Args:
        members: point-in-time universes.
        sectors: a table of symbol, sector and perhaps industry.
        benchmark: the closes of one or more indices. Without it, any indices among the prices serve.
        market: "cn", "us" or "other", where the symbols do not say.
        jumps: settles undecided jumps, as in `ReadOptions`.
        factors: one or more tables of date, symbol and your own numeric columns, each known by its date's close.
        factor_age: the days for which such a value is carried forward. By default it suits the column's spacing.
        formulas: more factors, as in `formulas`. The panel and its models store them.
        alpha158: whether to compute Alpha158 beside those.
        label: "tradable" or "paper", over `horizon` days, by default 5; or a formula that looks at later days.

    Returns:
        The panel. Its `findings` list what was repaired and left out.
    """
    options = options.with_choices(market, jumps)
    inputs = [prices, members, sectors, benchmark, factors, formulas, options.jumps]
    folder = OutputFolder(out, overwrite, kind="panel", inputs=inputs)
    target = Label.of(label, horizon)
    if factors is None and factor_age is not None:
        raise InputError("`--factor-age` is the age of your own factors, but none were given with `--factors`.")
    own = None if factors is None else OwnFactors.of_tables(read_factors(factors, options), factor_age)
    chosen = None if formulas is None else Formulas.of(read_formulas(formulas), own, prices, options)
    lookback = 0 if chosen is None else chosen.lookback
    label_formula = Formulas.of({"of the label": label}, own, prices, options, True) if target.is_formula else None
    bars, indices = set_indices_aside(read_repaired(prices, options))
    if len(bars.calendar) < MIN_DAYS + target.reach:
        raise InputError(f"The prices cover {len(bars.calendar)} days; a panel needs {MIN_DAYS + target.reach}.")
    groups = read_sectors(sectors, bars, options)
    features = Features(bars, own, alpha158, chosen, groups)
    label_engine = None if label_formula is None else label_formula.engine(bars, groups)
    if lookback >= len(bars.calendar):
        bars.findings.notes.append(
            f"The formulas look back {lookback} days, so `rank` will need more than these prices."
        )
    if own is not None:
        own.record(bars, bars.findings)
    universes = {} if members is None else membership(read_members(members, options), bars)
    universes.pop("all", None)
    if benchmark is not None:
        indices = index_closes(benchmark, options, bars.findings)
    if alpha158 and ("vwap" not in bars.values or np.isnan(bars["vwap"]).any()):
        bars.findings.notes.append("Where a bar has no usable vwap, VWAP0 uses (high + low + close) / 3.")
    log.info(summarize(bars))

    market = leading_market(bars.markets)
    facts: dict[str, Any] = {
        "rows": len(bars),
        "stocks": len(bars.symbols),
        "first_day": str(bars.calendar[0]),
        "last_day": str(bars.calendar[-1]),
        "market": market,
        "other_markets": {name: its for name, its in zip(bars.symbols, bars.markets, strict=True) if its != market},
        "label": vars(target),
        "universes": list(universes),
        "indices": [] if indices is None else list(indices.columns),
        "factor_names": features.names,
        "formulas": {} if chosen is None else chosen.texts,
        "supplied_fields": [] if chosen is None else chosen.supplied_fields(bars),
        "own_factors": [] if own is None else list(map(vars, own.with_coverage(bars))),
    }
    with folder.writing() as partial:
        write_json(partial / FINDINGS_FILE, bars.findings.to_json())
        if indices is not None:
            indices.to_parquet(partial / BENCHMARK_FILE)
        facts = write_panel(partial, _batches(features, target, label_engine, groups, universes), facts)
    log.info(
        "Wrote %s: %d factors, label %s, market %s, universes %s. Benchmark: %s.",
        Path(out).name, len(features.names), target, market, listing(["all", *universes]),
        listing(facts["indices"]) or "the equal-weighted universe",
    )  # fmt: skip
    return Panel(folder.out, facts)
