"""The report of `stockloom backtest`."""

from typing import Any

import numpy as np

from stockloom.reports.diagnostics import PALETTE
from stockloom.reports.findings import findings_sections
from stockloom.reports.page import Plot, Report, Section, Table, figure
from stockloom.reports.scores import score_sections
from stockloom.studies.appraisal import LARGE_ORDER
from stockloom.studies.verdict import spell
from stockloom.trading.result import BacktestResult

SHORTEST_PERIOD = 20  # days; a year's figure from fewer would be noise multiplied
SUMMED = {
    "Excess before costs": ("excess_before_costs", "annual", "+.1%"),
    "Excess after costs": ("excess_after_costs", "annual", "+.1%"),
    "Information ratio": ("excess_after_costs", "information_ratio", ".2f"),
    "Drawdown": ("excess_after_costs", "drawdown", ".1%"),
}
COMPOUNDED = {
    "Portfolio a year": ("compounded_after_costs", "annual", "+.1%"),
    "Portfolio drawdown": ("compounded_after_costs", "drawdown", ".1%"),
    "Benchmark a year": ("compounded_benchmark", "annual", "+.1%"),
    "Benchmark drawdown": ("compounded_benchmark", "drawdown", ".1%"),
}
CONCENTRATIONS = {"cash": "Cash", "gross": "Long plus short", "stock": "Largest stock", "sector": "Largest sector"}


def _periods(periods: dict[str, Any], columns: dict[str, tuple[str, str, str]]) -> Table:
    rows = []
    for name, found in periods.items():
        is_long = found["days"] >= SHORTEST_PERIOD
        figures = [figure(found[group][key] if is_long else None, style) for group, key, style in columns.values()]
        rows.append([name, found["days"], *figures, figure(found["daily_turnover"], ".0%")])
    return Table(["Period", "Days", *columns, "Daily turnover"], rows)


def _over_time(result: BacktestResult) -> Section:
    daily = result.daily.set_index("date")

    def draw(wealth: Any, excess: Any) -> None:
        net = daily["return"] - daily["cost"]
        wealth.plot((1 + net).cumprod(), color=PALETTE[2], label="portfolio, after costs")
        wealth.plot((1 + daily["bench"]).cumprod(), color=PALETTE[0], label=result.benchmark)
        wealth.set(title="Value of 1, compounded")
        excess.plot(100 * (daily["return"] - daily["bench"]).cumsum(), color=PALETTE[1], label="before costs")
        excess.plot(100 * (net - daily["bench"]).cumsum(), color=PALETTE[2], label="after costs")
        excess.axhline(0, color="grey", linewidth=0.6)
        excess.set(title="Excess over the benchmark, summed, %")
        wealth.legend()
        excess.legend()

    return Section("Over time", plot=Plot("Value and excess return over time", draw, 2))


def _attribution(parts: dict[str, Any]) -> Section:
    text = (
        "Each day's returns are regressed on sectors and styles. Market is the effect of holding cash or of being net "
        "long, and selection is what no factor explains. The parts add up to the excess after costs."
    )
    rows = [[name.capitalize(), spell(part, "+.1%")] for name, part in parts.items()]
    return Section("Where the return came from", text, Table(["Source", "A year [95% interval]"], rows))


def _sweep(rows: list[dict[str, Any]]) -> Section:
    styles = {"turnover_a_year": ".1f", "before_costs": "+.1%", "after_costs": "+.1%", "information_ratio": ".2f"}
    return Section(
        "Turnover against return",
        "The same scores, traded more slowly or faster. The best row is hindsight, so it promises too much.",
        Table(
            ["Setting", "Turnover a year", "Excess before costs", "Excess after costs", "Information ratio"],
            [[row["setting"], *(figure(row[key], style) for key, style in styles.items())] for row in rows],
        ),
    )


def _capacity(capacity: dict[str, Any]) -> Section:
    text = (
        "An estimate of the price impact of these trades in a larger or smaller account, on top of the costs above. A "
        "trade moves its price by the stock's daily volatility times the root of its share of a day's volume."
    )
    if half := capacity["half_the_gain_at"]:
        text += f" Half of the gain is gone at an account of about {round(half, 1 - int(np.log10(half))):,.0f}."
    styles = {"account": ",.0f", "impact": ".1%", "after_impact": "+.1%", "large_orders": ".0%"}
    columns = ["Account", "Impact a year", "Excess after it", f"Traded in orders over {LARGE_ORDER:.0%} of a day"]
    rows = [[figure(row[key], style) for key, style in styles.items()] for row in capacity["by_size"]]
    return Section("Capacity", text, Table(columns, rows, labels=0))


def _concentration(found: dict[str, Any]) -> Section:
    rows = [
        [title, own["name"], own["date"], figure(own["worst"], ".1%"), figure(own["mean"], ".1%")]
        for kind, title in CONCENTRATIONS.items()
        if (own := found.get(kind))
    ]
    table = Table(["", "Which, at the worst", "When", "Worst", "Mean"], rows, labels=3)
    return Section("Cash and concentration", "As shares of the account at each close.", table)


def _tilts(tilts: dict[str, Any]) -> Section:
    sectors = sorted(tilts["sectors"].items(), key=lambda item: item[1]["universe"] - item[1]["portfolio"])
    rows = [
        [name, figure(row["portfolio"], ".1%"), figure(row["universe"], ".1%")]
        for name, row in [("Trailing volatility a year", tilts["volatility"]), *sectors]
    ]
    text = "Means over the days invested." + ("" if sectors else " Pass --sectors for the weights by sector.")
    return Section("Tilts", text, Table(["", "Portfolio", "Universe"], rows))


def backtest_report(result: BacktestResult, results: dict[str, Any]) -> Report:
    first, last = result.daily["date"].iloc[[0, -1]]
    about = (
        f"{results['trading']}. Benchmark: {results['benchmark']}. Traded from {first.date()} to {last.date()}, "
        f"starting with {result.market.strategy.cash:,.0f} in cash. "
        f"Excess returns are summed, at {result.market.days_a_year} days a year, and intervals are 95%."
    )
    if results["predicted_tracking_error"] is not None:
        about += f" The risk model predicted a tracking error of {results['predicted_tracking_error']:.1%}."
    if "attribution" not in results:
        return Report("Backtest", results["verdict"], about, findings_sections(results))
    explained = (
        "Over the benchmark. The information ratio is the excess after costs over its volatility, which is the "
        "tracking error. Turnover counts both purchases and sales."
    )
    sections = [
        Section("Excess return a year", explained, _periods(results["periods"], SUMMED)),
        _over_time(result),
        _attribution(results["attribution"]),
    ]
    if not results["are_weights"]:
        sections += [*score_sections(result.analysis, results), _sweep(results["sweep"])]
    if results["capacity"] is not None:
        sections.append(_capacity(results["capacity"]))
    sections += [
        _concentration(results["concentration"]),
        _tilts(results["tilts"]),
        Section("Compounded, after costs", table=_periods(results["periods"], COMPOUNDED)),
    ]
    if blocked := results["orders_not_as_planned"]:
        table = Table(["Side", "Reason", "Orders"], [list(row.values()) for row in blocked], labels=2)
        sections.append(
            Section("Orders skipped, cut or forced", f"trades.csv lists all {results['orders']:,} orders.", table)
        )
    return Report("Backtest", results["verdict"], about, sections + findings_sections(results))
