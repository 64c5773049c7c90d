"""The part of a backtest's report that judges the scores themselves."""

from typing import Any

import numpy as np

from stockloom.reports.diagnostics import PALETTE
from stockloom.reports.page import Plot, Section, Table, figure
from stockloom.studies.verdict import spell
from stockloom.trading.analysis import ScoreAnalysis

SMOOTHING_DAYS = 60


def score_sections(analysis: ScoreAnalysis, results: dict[str, Any]) -> list[Section]:
    kinds = {"as given": results["scores"], "neutralised": results["neutralized_scores"]}

    def draw(ic: Any, rank_ic: Any, decay: Any, quantiles: Any) -> None:
        for place, (own, (name, figures)) in enumerate(
            zip((analysis, analysis.neutralized), kinds.items(), strict=True)
        ):
            style = {"color": PALETTE[2 - place], "label": name}
            smooth = own.correlations().dropna().rolling(SMOOTHING_DAYS, min_periods=10).mean()
            ic.plot(smooth["ic"], **style)
            rank_ic.plot(smooth["rank_ic"], **style)
            by_lag = figures["rank_ic_by_lag"]
            decay.plot(list(map(int, by_lag)), list(by_lag.values()), marker="o", **style)
            returns = np.array(figures["quantile_returns"], float)
            quantiles.bar(np.arange(len(returns)) + 0.8 + 0.4 * place, 100 * returns, 0.4, **style)
        ic.set(title=f"IC, mean of {SMOOTHING_DAYS} days of scores")
        rank_ic.set(title=f"RankIC, mean of {SMOOTHING_DAYS} days of scores")
        decay.set(title="RankIC with one day's return, by the days until it starts", xticks=list(map(int, by_lag)))
        quantiles.set(title=f"Return in {results['horizon']} days over the mean, %, by quantile (5 is the best)")
        for axes in (ic, rank_ic, decay, quantiles):
            axes.axhline(0, color="grey", linewidth=0.6)
        ic.legend()

    rows = [
        [
            name.capitalize(),
            spell(figures["ic"], "+.3f"),
            spell(figures["rank_ic"], "+.3f"),
            figure(figures["rank_icir"], ".2f"),
            figure(figures["quantile_returns"][-1] - figures["quantile_returns"][0], "+.2%"),
        ]
        for name, figures in kinds.items()
    ]
    text = (
        f"IC is each day's correlation between the scores and the return of the {results['horizon']} days after they "
        "trade, and RankIC the same for their ranks. Neutralised scores are what is left once "
        f"{results['neutralized_for']} are taken out."
    )
    table = Table(["Scores", "IC", "RankIC", "RankIC over its spread", "Best fifth over worst"], rows)
    return [Section("The scores", text, table, Plot("IC, decay and quantile returns", draw, 4, per_row=2, height=2.6))]
