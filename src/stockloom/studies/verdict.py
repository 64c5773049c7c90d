"""A comparison's result in plain words."""

import math
from collections.abc import Callable
from typing import Any

from stockloom.metrics.significance import BLOCK_DAYS, Estimate, direction


def spell(estimate: Estimate, style: str = "+.4f") -> str:
    if estimate["low"] is None or math.isinf(estimate["low"]):  # JSON stores an endless interval as null
        return f"{estimate['mean'] or 0:{style}} [too few days]"
    return f"{estimate['mean']:{style}} [{estimate['low']:{style}}, {estimate['high']:{style}}]"


def annual(estimate: Estimate, days_a_year: int) -> Estimate:
    return Estimate(
        mean=estimate["mean"] * days_a_year,
        low=estimate["low"] * days_a_year,
        high=estimate["high"] * days_a_year,
        p_value=estimate["p_value"],
    )


def versus(gain: Estimate) -> str:
    return {0: "cannot be told from", 1: "beats", -1: "loses to"}[direction(gain)]


def gain_or_loss(estimate: Estimate) -> str:
    return {0: "within noise of zero", 1: "a gain beyond noise", -1: "a loss beyond noise"}[direction(estimate)]


def _gain_sentences(gains: list[dict[str, Any]], name: Callable[[dict[str, Any]], str]) -> list[str]:
    # Less bad than a control that ranks backwards is not better.
    better = [row for row in gains if direction(row["rank_ic_gain"]) > 0 and direction(row["signal"]) > 0]
    worse = [row for row in gains if direction(row["rank_ic_gain"]) < 0]
    sentences = []
    if gains and not better:
        sentences.append(
            "No arm is clearly better than training on the target alone: no gain in RankIC is beyond noise."
        )
    for side, chosen in (("Better", better), ("Worse", worse)):
        if chosen:
            found = "; ".join(f"{name(row)} ({row['rank_ic_gain']['mean']:+.4f})" for row in chosen)
            sentences.append(f"{side} than training on the target alone, in RankIC: {found}.")
    if better and len(better) + len(worse) < len(gains):
        sentences.append("The other differences are within noise.")
    return sentences


def comparison_verdict(
    rows: list[dict[str, Any]], titles: dict[str, str], editor_over_source: Estimate | None, seeds: int, benchmark: str
) -> list[str]:
    """From the rows of `tabulate`. `titles` has each arm's."""

    def name(row: dict[str, Any]) -> str:
        return f"{row['backbone']} with '{titles[row['arm']]}'"

    best = max(rows, key=lambda row: row["rank_ic"])
    if math.isinf(best["signal"]["low"]):
        return [f"No verdict: an interval needs at least {2 * BLOCK_DAYS} test days with a known label."]
    if not any(direction(row["signal"]) > 0 for row in rows):
        return [
            "No signal was found, so no arm is better than another: every RankIC is within noise of zero, or below it.",
            f"The highest is {spell(best['signal'])}, for {name(best)}.",
        ]
    gains = [row for row in rows if "rank_ic_gain" in row]
    if gains and seeds == 1:
        sentences = [
            "No verdict on the arms: with one seed, a difference may be the luck of that seed. Run more seeds."
        ]
    else:
        sentences = _gain_sentences(gains, name)
        if editor_over_source is not None:
            sentences.append(
                f"The editor {versus(editor_over_source)} simply training on all stocks: "
                f"{spell(editor_over_source)} in RankIC."
            )
    return [
        *sentences,
        f"There is a signal: the highest RankIC is {spell(best['signal'])}, for {name(best)}.",
        f"After costs its portfolio made {spell(best['profit'], '+.1%')} a year over {benchmark}, "
        f"which is {gain_or_loss(best['profit'])}.",
    ]
