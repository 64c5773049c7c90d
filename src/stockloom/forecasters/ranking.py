"""The daily routine: fresh bars in, scores and orders out."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from stockloom.claims import claimed
from stockloom.dates import Day
from stockloom.errors import require_range
from stockloom.forecasters.forecaster import MIN_COVERAGE, Forecaster, RankRequest
from stockloom.forecasters.ordering import next_orders
from stockloom.outputs import PathLike, require_replaceable_table, table_columns, write_table
from stockloom.prices.findings import Findings
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.read import summarize
from stockloom.prices.side_tables import read_holdings
from stockloom.prices.sources import Source
from stockloom.progress import log
from stockloom.trading.orders import ORDER_COLUMNS


@dataclass
class Ranking:
    """Unpacks as `scores, orders`. `findings` lists the repairs, the stocks left out and the holdings left alone."""

    scores: pd.DataFrame
    orders: pd.DataFrame | None
    findings: Findings

    def __repr__(self) -> str:
        latest = self.scores[self.scores["date"] == self.scores["date"].iloc[-1]]
        parts = [f"The best of {len(latest):,} stocks:", latest.head(10).to_string(index=False)]
        if self.orders is not None:
            parts += [
                "",
                self.orders.to_string(index=False, na_rep="") if len(self.orders) else "No orders are needed.",
            ]
        return "\n".join(parts)

    def __iter__(self) -> Iterator[pd.DataFrame | None]:
        return iter((self.scores, self.orders))

    def __getitem__(self, index: int) -> pd.DataFrame | None:
        return (self.scores, self.orders)[index]


def _are_scores(columns: list[str]) -> bool:
    return "score" in columns and "side" not in columns


def _are_orders(columns: list[str]) -> bool:
    return columns == ORDER_COLUMNS


def _are_findings(columns: list[str]) -> bool:
    return "finding" in columns


class _Files:
    """The files of one run. They are written together, so that none is left from another run."""

    def __init__(self, out: PathLike, overwrite: bool, inputs: list[object]) -> None:
        self.scores = Path(out).expanduser()
        self.orders = self.scores.with_stem(f"{self.scores.stem}-orders")
        self.findings = self.scores.with_stem(f"{self.scores.stem}-findings")
        self.kinds = {self.scores: _are_scores, self.orders: _are_orders, self.findings: _are_findings}
        self.overwrite = overwrite
        self.inputs = inputs
        self._check()

    def _check(self) -> None:
        for path, is_own_kind in self.kinds.items():
            require_replaceable_table(path, is_own_kind, self.overwrite, self.inputs)

    def write(self, ranking: Ranking) -> None:
        findings = ranking.findings.table()
        tables = {
            self.scores: ranking.scores,
            self.orders: ranking.orders,
            self.findings: findings if len(findings) else None,
        }
        with claimed(self.scores.with_name(f"{self.scores.name}-run")):
            self._check()
            for path in (self.orders, self.findings):
                if path.exists() and self.kinds[path](table_columns(path)):
                    path.unlink()
            for path, table in tables.items():
                if table is not None:
                    write_table(table, path, self.overwrite)
                    log.info("Wrote %s.", path.name)


def rank(
    model: PathLike | Forecaster,
    prices: Source,
    out: PathLike | None = None,
    *,
    since: Day | None = None,
    until: Day | None = None,
    universe: str | None = None,
    members: Source = None,
    sectors: Source = None,
    factors: Source = None,
    holdings: Source = None,
    top: int = 30,
    drop: int = 30,
    market: str | None = None,
    jumps: Source = None,
    transfer: bool = False,
    min_coverage: float = MIN_COVERAGE,
    options: ReadOptions = INFER,
    overwrite: bool = False,
) -> Ranking:
    """Score the latest day, or every day from `since`. With `holdings`, also make the next day's orders.

    `out` takes the scores, and the orders and any findings go beside it: `scores.csv`, `scores-orders.csv` and
    `scores-findings.csv`. The other keywords are those of `Forecaster.rank`.
    """
    require_range("`--top`", top, 1)
    require_range("`--drop`", drop, 1)
    options = options.with_choices(market, jumps)
    inputs = [model, prices, members, sectors, factors, holdings, options.jumps]
    files = None if out is None else _Files(out, overwrite, inputs)
    held = None if holdings is None else read_holdings(holdings, options)
    forecaster = model if isinstance(model, Forecaster) else Forecaster.from_pretrained(model)
    request = RankRequest(
        since=since,
        until=until,
        universe=universe,
        members=members,
        sectors=sectors,
        factors=factors,
        transfer=transfer,
        min_coverage=min_coverage,
        options=options,
    )
    scored = forecaster.score(prices, request)
    orders = None if held is None else next_orders(forecaster, scored, held, top, drop)
    ranking = Ranking(scored.table(), orders, scored.selection.bars.findings)
    log.info(summarize(scored.selection.bars))
    if files is not None:
        files.write(ranking)
    return ranking
