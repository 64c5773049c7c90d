"""The report of `stockloom backtest`."""

from typing import Any

from stockloom.metrics.significance import estimate_mean
from stockloom.reports.diagnostics import PALETTE
from stockloom.reports.findings import findings_sections
from stockloom.reports.page import Plot, Report, Section, Table, figure
from stockloom.studies.verdict import annual, gain_or_loss, spell
from stockloom.trading.backtest import BacktestResult


def backtest_results(result: BacktestResult, sectors: list[str | None] | None) -> dict[str, Any]:
    daily = result.daily
    trades = result.trades
    market = result.market
    net = daily["return"] - daily["cost"]
    excess = annual(estimate_mean((net - daily["equal_weight"]).to_numpy()), market.days_a_year)
    verdict = [
        f"After costs the strategy made {spell(excess, '+.1%')} a year over the equal-weighted universe. "
        f"That is {gain_or_loss(excess)}.",
        f"Costs took {daily['cost'].mean() * market.days_a_year:.1%} a year. "
        f"Of {len(trades):,} orders, {(trades['status'] != 'filled').sum():,} were skipped or cut.",
    ]
    if ties := result.describe_ties():
        verdict = [*verdict, ties] if len(trades) else [f"Nothing was bought, so there is no result to judge. {ties}"]
    if market.index_name is None:
        verdict.append("No benchmark was given, so the benchmark is the equal-weighted universe of scored stocks.")
    blocked = trades[trades["reason"] != ""].value_counts(["side", "reason"]).reset_index()
    return {
        "verdict": verdict,
        "trading": market.describe(),
        "benchmark": result.benchmark,
        "excess_over_equal_weight": excess,
        "periods": result.summary,
        "orders_not_as_planned": blocked.to_dict("records"),
        "tilts": result.tilts(sectors),
        "findings": result.findings.to_json(),
    }


def backtest_report(result: BacktestResult, results: dict[str, Any]) -> Report:
    daily = result.daily.set_index("date")
    tilts = results["tilts"]

    def draw(wealth: Any, excess: Any) -> None:
        net = daily["return"] - daily["cost"]
        wealth.plot((1 + net).cumprod(), color=PALETTE[2], label="portfolio, after costs")
        wealth.plot((1 + daily["bench"]).cumprod(), color=PALETTE[0], label=results["benchmark"])
        wealth.set(title="Value of 1, compounded")
        excess.plot(100 * (daily["return"] - daily["bench"]).cumsum(), color=PALETTE[1], label="before costs")
        excess.plot(100 * (net - daily["bench"]).cumsum(), color=PALETTE[2], label="after costs")
        excess.axhline(0, color="grey", linewidth=0.6)
        excess.set(title="Excess over the benchmark, summed, %")
        wealth.legend()
        excess.legend()

    def periods(columns: dict[str, tuple[str, str, str]]) -> Table:
        rows = [
            [
                name,
                *(figure(found[group][key] if group else found[key], style) for group, key, style in columns.values()),
            ]
            for name, found in results["periods"].items()
        ]
        return Table(["Period", *columns], rows)

    summed = {
        "Days": ("", "days", "d"),
        "Excess before costs": ("excess_before_costs", "annual", "+.1%"),
        "Excess after costs": ("excess_after_costs", "annual", "+.1%"),
        "Information ratio": ("excess_after_costs", "information_ratio", ".2f"),
        "Drawdown": ("excess_after_costs", "drawdown", ".1%"),
        "Daily turnover": ("", "daily_turnover", ".0%"),
    }
    compounded = {
        f"{who} {what}": (group, key, style)
        for who, group in (("Portfolio", "compounded_after_costs"), ("Benchmark", "compounded_benchmark"))
        for what, key, style in (("a year", "annual", "+.1%"), ("drawdown", "drawdown", ".1%"))
    }
    weights = {"Trailing volatility a year": tilts["volatility"]} | dict(
        sorted(tilts["sectors"].items(), key=lambda item: item[1]["universe"] - item[1]["portfolio"])
    )
    about = (
        f"{results['trading']}. Benchmark: {results['benchmark']}. Traded from {daily.index[0].date()} to "
        f"{daily.index[-1].date()}, each score at the close after its date. Excess returns are summed, at "
        f"{result.market.days_a_year} days a year."
    )
    if result.trades.empty:  # an account of cash would show the market's own return as an excess
        return Report("Backtest", results["verdict"], about, findings_sections(results))
    sections = [
        Section(
            "Excess return a year", "Over the benchmark. Turnover counts both purchases and sales.", periods(summed)
        ),
        Section("Over time", plot=Plot("Value and excess return over time", draw, 2)),
        Section("Compounded, after costs", table=periods(compounded)),
        Section(
            "Tilts",
            "Means over the days invested."
            + ("" if tilts["sectors"] else " Pass --sectors for the weights by sector."),
            Table(
                ["", "Portfolio", "Universe"],
                [
                    [name, *(figure(row[key], ".1%") for key in ("portfolio", "universe"))]
                    for name, row in weights.items()
                ],
            ),
        ),
    ]
    if blocked := results["orders_not_as_planned"]:
        table = Table(["Side", "Reason", "Orders"], [list(row.values()) for row in blocked], labels=2)
        sections.append(Section("Orders skipped, cut or forced", "trades.csv lists every order.", table))
    return Report("Backtest", results["verdict"], about, sections + findings_sections(results))
