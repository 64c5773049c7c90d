"""The daily routine: fresh bars in, scores and orders out."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from stockloom.claims import claimed
from stockloom.dates import Day
from stockloom.errors import InputError, require_range
from stockloom.factors.labels import Label
from stockloom.forecasters.forecaster import MIN_COVERAGE, Forecaster, RankRequest
from stockloom.forecasters.ordering import next_orders
from stockloom.outputs import PathLike, require_replaceable_table, table_columns, write_table
from stockloom.prices.findings import Findings
from stockloom.prices.holdings import Holdings, read_holdings
from stockloom.prices.options import INFER, ReadOptions
from stockloom.prices.read import summarize
from stockloom.prices.side_tables import read_index_weights
from stockloom.prices.sources import Source
from stockloom.progress import log
from stockloom.trading.routine import ORDER_COLUMNS
from stockloom.trading.strategy import DEFAULT_HORIZON, Strategy

PRINTED_ORDERS = 60


@dataclass
class Ranking:
    """Unpacks as `scores, orders`. `findings` lists the repairs, the stocks left out and the holdings left alone.

    `holdings` are those that result from the orders, for tomorrow's run; None unless the cash is known.
    """

    scores: pd.DataFrame
    orders: pd.DataFrame | None
    findings: Findings
    holdings: pd.DataFrame | None = None
    remarks: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        latest = self.scores[self.scores["date"] == self.scores["date"].iloc[-1]]
        parts = [f"The best of {len(latest):,} stocks:", latest.head(10).to_string(index=False)]
        if self.orders is not None:
            parts += ["", _describe_orders(self.orders)]
        return "\n".join(parts + self.remarks)

    def __iter__(self) -> Iterator[pd.DataFrame | None]:
        return iter((self.scores, self.orders))

    def __getitem__(self, index: int) -> pd.DataFrame | None:
        return (self.scores, self.orders)[index]


def _describe_orders(orders: pd.DataFrame) -> str:
    if orders.empty:
        return "No orders are needed."
    heading = f"{len(orders):,} orders for {orders['trade_date'].iloc[0].date()}"
    if "value" in orders:
        heading += (
            f", worth {orders['value'].sum():,.0f}, at an estimated cost of {orders['estimated_cost'].sum():,.0f}"
        )
    shown = orders.drop(columns=["signal_date", "trade_date"]).round({"score": 3})
    shown["shares"] = shown["shares"].map("{:.10g}".format, na_action="ignore")
    return f"{heading}:\n{shown.to_string(index=False, na_rep='', max_rows=PRINTED_ORDERS)}"


def _are_holdings(columns: list[str]) -> bool:
    return "shares_before" in columns


def _are_scores(columns: list[str]) -> bool:
    return "score" in columns and "side" not in columns


def _are_orders(columns: list[str]) -> bool:
    return columns[: len(ORDER_COLUMNS)] == ORDER_COLUMNS


def _are_findings(columns: list[str]) -> bool:
    return "finding" in columns


class _Files:
    """The files of one run. They are written together, so that none is left from another run."""

    def __init__(self, out: PathLike, overwrite: bool, inputs: list[object], holdings: Source) -> None:
        self.scores = Path(out).expanduser()
        self.orders = self.scores.with_stem(f"{self.scores.stem}-orders")
        self.findings = self.scores.with_stem(f"{self.scores.stem}-findings")
        self.holdings = self.scores.with_stem(f"{self.scores.stem}-holdings")
        self.kinds = {self.scores: _are_scores, self.orders: _are_orders, self.findings: _are_findings}
        self.overwrite = overwrite
        self.inputs = inputs
        self.given_holdings = holdings
        self._check()

    def _check(self) -> None:
        for path, is_own_kind in self.kinds.items():
            require_replaceable_table(path, is_own_kind, self.overwrite, [*self.inputs, self.given_holdings])

    def write(self, ranking: Ranking) -> None:
        findings = ranking.findings.table()
        tables = {
            self.scores: ranking.scores,
            self.orders: ranking.orders,
            self.findings: findings if len(findings) else None,
            self.holdings: ranking.holdings,
        }
        with claimed(self.scores.with_name(f"{self.scores.name}-run")):
            self._check()
            if ranking.holdings is not None:  # they may replace yesterday's, which this run has read
                require_replaceable_table(self.holdings, _are_holdings, self.overwrite, self.inputs)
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
    cash: float | None = None,
    index_weights: Source = None,
    market: str | None = None,
    jumps: Source = None,
    transfer: bool = False,
    min_coverage: float = MIN_COVERAGE,
    options: ReadOptions = INFER,
    overwrite: bool = False,
    **strategy: Any,
) -> Ranking:
    """Score the latest day, or every day from `since`. With `holdings`, also make the next day's orders.

    The keywords not listed here are those of `Forecaster.rank`.

    Args:
        out: takes the scores. Beside `scores.csv` go `scores-orders.csv`, `scores-holdings.csv` and
            `scores-findings.csv`, where there are any.
        holdings: symbol and shares, or the `holdings` of the run before.
        cash: the account's, unless the holdings have a row of it. With it, orders are in shares, by the market's lots.
        index_weights: as in `backtest`, like the fields of `Strategy` that `strategy` takes.

    Returns:
        The scores, and with holdings or cash also the orders and the holdings that result.
    """
    makes_orders = holdings is not None or cash is not None
    chosen = Strategy.of(strategy, "rank", has_index_weights=index_weights is not None)
    chosen.refuse(["rules"], "`rank` makes real orders")
    if not makes_orders and (index_weights is not None or chosen != Strategy()):
        raise InputError("The options of a portfolio shape its orders, which need `--holdings` or `--cash`.")
    if index_weights is not None and not chosen.is_optimised:
        raise InputError("Top-k's orders do not depend on `--index-weights`. Leave those out, or `--top` and `--drop`.")
    require_range("`--cash`", cash or 0, 0, 1e18)
    options = options.with_choices(market, jumps)
    inputs = [model, prices, members, sectors, factors, index_weights, options.jumps]
    files = None if out is None else _Files(out, overwrite, inputs, holdings)
    held = Holdings(pd.Series([], pd.Index([], "str"), float)) if holdings is None else read_holdings(holdings, options)
    weights = None if index_weights is None else read_index_weights(index_weights, options)
    forecaster = model if isinstance(model, Forecaster) else Forecaster.from_pretrained(model)
    horizon = Label.horizon_of(forecaster.provenance.label)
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
    ranking = Ranking(scored.table(), None, scored.selection.bars.findings)
    if horizon != DEFAULT_HORIZON:  # so that a backtest of these scores trades as `rank` does
        ranking.scores["horizon"] = horizon
    if makes_orders:
        tomorrow = next_orders(
            forecaster, scored, held, cash, replace(chosen, horizon=chosen.horizon or horizon), weights
        )
        ranking = Ranking(ranking.scores, tomorrow.orders, ranking.findings, tomorrow.holdings, tomorrow.notes)
    log.info(summarize(scored.selection.bars))
    ranking.findings.notes += ranking.remarks  # only now, as the ranking prints them itself
    if files is not None:
        files.write(ranking)
    return ranking
