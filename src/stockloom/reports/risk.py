"""The report of `stockloom risk`."""

from typing import Any

import numpy as np
import pandas as pd

from stockloom.reports.diagnostics import PALETTE
from stockloom.reports.findings import findings_sections
from stockloom.reports.page import Plot, Report, Section, Table, figure
from stockloom.studies.risk_verdict import days, money
from stockloom.studies.verdict import spell
from stockloom.tail_risk.book import Book
from stockloom.tail_risk.sources import closes_table

FAN_LEVELS = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
CHARTED_POSITIONS = 15
BLUE = PALETTE[2]


def _figures(results: dict[str, Any]) -> Section:
    capital = results["capital"]
    rows = [
        [row["source"]]
        + [
            cell
            for key in ("var", "es")
            for cell in (money(row[key], capital), f"±{row[f'{key}_error'] / capital:.2%}")
        ]
        for row in results["figures"]
    ]
    text = (
        f"Value at risk (VaR) is the loss that is passed with a chance of {100 * (1 - results['level']):.4g}%. "
        "Expected shortfall (ES) is the mean loss when it is. An error is one standard error of sampling; it says "
        "nothing of whether a method is right."
    )
    return Section("Risk by method", text, Table(["Method", "VaR", "Error", "ES", "Error"], rows))


def _picture(results: dict[str, Any], fan: pd.DataFrame, book: Book) -> Section:
    capital = results["capital"]

    def draw(outlook: Any, parts: Any) -> None:
        past = closes_table([history[-250:] for history in book.stocks]).iloc[-max(3 * len(fan), 40) :].bfill()
        outlook.plot(100 * (past / past.iloc[-1] - 1) @ book.values / capital, color=PALETTE[0], linewidth=1.1)
        dates = np.append(past.index[-1].to_datetime64(), fan["date"])
        bands = {level: np.append(0, 100 * fan[str(level)] / capital) for level in FAN_LEVELS}
        for low, high, alpha in zip(FAN_LEVELS[:3], FAN_LEVELS[:3:-1], (0.12, 0.18, 0.28), strict=True):
            outlook.fill_between(dates, bands[low], bands[high], color=BLUE, alpha=alpha, linewidth=0)
        outlook.plot(dates, bands[0.5], color=BLUE, linewidth=1.3)
        outlook.set(title="Return from now, %: median, and central 50, 90 and 98%")
        largest = sorted(results["positions"], key=lambda position: -abs(position["es_part"]))[:CHARTED_POSITIONS]
        values = [100 * position["es_part"] / capital for position in largest]
        parts.barh(np.arange(len(largest)), values, color=[BLUE if value > 0 else PALETTE[1] for value in values])
        parts.set_yticks(np.arange(len(largest)), [position["symbol"] for position in largest])
        parts.invert_yaxis()
        parts.set(title="Largest parts of the ES, % of the portfolio")

    return Section("The outlook", plot=Plot("Fan chart of the portfolio, and its largest risks", draw, 2, height=3.6))


def _positions(results: dict[str, Any]) -> Section:
    amount = ".2%" if results["capital"] == 1 else ",.0f" if results["capital"] >= 1000 else ",.2f"
    styles = {"value": amount, "weight": ".1%", "var_part": amount, "es_part": amount, "es_alone": amount}
    columns = ["Symbol", "Value", "Weight", "Part of VaR", "Part of ES", "ES on its own"]
    if results["scenario"]:
        styles |= {"shock_return": "+.1%", "shock_profit": f"+{amount}"}
        columns += ["Return in the scenario", "Profit in it"]
    ordered = sorted(results["positions"], key=lambda position: -position["es_part"])
    rows = [
        [position["symbol"], *(figure(position[key], style) for key, style in styles.items())] for position in ordered
    ]
    return Section(
        "Positions", "The parts add up to the generator's figures. A negative part is a hedge.", Table(columns, rows)
    )


def _backtest(results: dict[str, Any], forecasts: pd.DataFrame) -> list[Section]:
    rows = [
        [row["source"], row["horizon"], row["periods"], f"{row['breaches']} of {row['expected']:.1f}"]
        + [figure(row[test], ".3f") for test in ("kupiec", "christoffersen", "shortfall")]
        + [row["traffic_light"], figure(row["loss"], ".3f"), spell(row["behind"], "+.3f") if row["behind"] else "best"]
        for row in results["backtest"]
    ]
    columns = [
        "Method",
        "Days",
        "Periods",
        "Breaches",
        "Kupiec",
        "Christoffersen",
        "ES test",
        "Basel zone",
        "Loss",
        "Behind the best",
    ]
    text = (
        f"From {forecasts['date'].min().date()}, today's weights were held over periods that do not overlap. "
        "A breach is a loss beyond VaR, beside the number due. The p-values test the count of breaches, their "
        "clustering and their size; a method fails below 0.05 / 3. "
        "The loss is Fissler and Ziegel's, and lower is better."
    )

    def draw(*panels: Any) -> None:
        for axes, (horizon, own) in zip(panels, forecasts.groupby("horizon"), strict=True):
            for colour, (name, part) in zip(
                [BLUE, *PALETTE[3:], PALETTE[1]], own.groupby("source", sort=False), strict=False
            ):
                axes.plot(part["date"], -100 * part["var"], color=colour, linewidth=0.9, label=name)
            axes.scatter(part["date"], 100 * part["return"], s=4, color=PALETTE[0])
            axes.set(title=f"Returns over {days(horizon)}, %, and each method's VaR")
        panels[0].legend(ncols=4, loc="upper left")

    plot = Plot("Past returns beside the value at risk", draw, forecasts["horizon"].nunique(), per_row=1, height=2.8)
    return [Section("Backtest", text, Table(columns, rows), plot)]


def risk_report(results: dict[str, Any], fan: pd.DataFrame, forecasts: pd.DataFrame | None, book: Book) -> Report:
    capital = results["capital"]
    sides = (
        f"{book.values.clip(0).sum() / capital:.0%} long and {abs(book.values.clip(max=0).sum()) / capital:.0%} short"
    )
    about = (
        f"Positions: {len(book.values):,}, {sides}, after the close of {results['date']}. "
        f"{'' if capital == 1 else f'Percentages are of {capital:,.0f}. '}"
        f"{results['paths']:,} joint paths, seed {results['seed']}, "
        f"from a generator trained until {results['trained_until']}."
    )
    sections = [_figures(results), _picture(results, fan, book), _positions(results)]
    if forecasts is not None:
        sections += _backtest(results, forecasts)
    return Report("Portfolio risk", results["verdict"], about, sections + findings_sections(results))
