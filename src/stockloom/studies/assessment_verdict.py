"""An assessment's result in plain words."""

from typing import Any

import numpy as np

from stockloom.generator.baselines import BASELINES
from stockloom.metrics.paths import INTERVALS
from stockloom.metrics.significance import Estimate
from stockloom.studies.verdict import spell, versus
from stockloom.studies.walk_forward import (
    BASE,
    HORIZONS,
    LONGEST,
    MODEL,
)

COPY_DAYS = 8
COVERAGE_TOLERANCE = 0.02


def coverage_sentence(coverage: dict[str, Estimate], when: str) -> str:
    misses = [
        np.sign(found["mean"] - level)
        for level, found in zip(INTERVALS, coverage.values(), strict=True)
        if not found["low"] <= level <= found["high"] and abs(found["mean"] - level) > COVERAGE_TOLERANCE
    ]
    if np.isinf(coverage["50%"]["low"]):
        judged = "on too few days to judge"
    elif not misses:
        judged = "as they should, within noise"
    else:
        judged = "so they are too narrow" if min(misses) < 0 else "so they are too wide"
    shares = ", ".join(f"{found['mean']:.0%}" for found in coverage.values())
    return f"{when}, its 50%, 80% and 95% intervals held {shares} of outcomes, {judged}."


def _placed(value: float, estimate: Estimate, below: str, above: str) -> str:
    if np.isinf(estimate["low"]):
        return "on too few days to judge"
    return below if value < estimate["low"] else above if value > estimate["high"] else "which is right within noise"


def tail_sentence(below: Estimate) -> str:
    judged = _placed(0.01, below, "so it understates the worst days", "so it overstates the worst days")
    return f"Its one-day 99% value at risk was passed on {spell(below, '.2%')} of days, {judged}."


def _leverage_sentence(generated: float, real: Estimate) -> str:
    judged = _placed(
        generated, real, "so its falls raise volatility too much", "so its falls raise volatility too little"
    )
    return f"Leverage is {generated:+.3f} in its paths and {spell(real, '+.3f')} in the real ones, {judged}."


def gain_sentence(row: dict[str, Any], other: str) -> str:
    sentence = f"In likelihood the generator {versus(row['gain'])} {other}: {spell(row['gain'])} nats a day."
    if versus(ordinary := row["gain_on_ordinary_days"]) == versus(row["gain"]):
        return sentence
    return f"{sentence} Without unchanged and price-limit days it {versus(ordinary)} it: {spell(ordinary)}."


def assessment_verdict(
    likelihood: list[dict[str, Any]],
    paths: list[dict[str, Any]],
    copies: dict[str, float] | None,
    leverage: float,
    real_leverage: Estimate,
) -> list[str]:
    sentences = []
    if likelihood:
        rows = {row["model"]: row for row in likelihood}
        best = max(BASELINES, key=lambda name: rows[name]["log_density"])
        sentences += [
            gain_sentence(rows[best], f"the best classical model, {best}"),
            gain_sentence(rows[BASE], "its own untrained base"),
            coverage_sentence(rows[MODEL]["coverage"], "At 1 day"),
            tail_sentence(rows[MODEL]["below_1%"]),
        ]
    cells = {(row["horizon"], row["model"]): row for row in paths}
    periods = {days: "1 day" if days == 1 else f"{days} days" for days in HORIZONS}
    outcomes = ", ".join(f"{versus(cells[days, 'GARCH-t']['gain'])} GARCH-t at {periods[days]}" for days in HORIZONS)
    sentences += [
        f"In pinball loss it {outcomes}.",
        coverage_sentence(cells[LONGEST, MODEL]["coverage"], f"At {LONGEST} days"),
        _leverage_sentence(leverage, real_leverage),
    ]
    if copies is None:
        return [*sentences, "Copying was not checked: these prices hold no day of the training period."]
    if copies["generated"] > 2 * copies["real"] + 0.001:
        return [
            *sentences,
            f"It copies: {copies['generated']:.1%} of its {COPY_DAYS}-day stretches are in the training period.",
        ]
    return [*sentences, "It does not copy stretches of these stocks' training days."]
