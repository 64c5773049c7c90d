"""A portfolio's risk, and which method to trust with it, in plain words."""

from typing import Any

from stockloom.metrics.significance import direction
from stockloom.tail_risk.backtest import GENERATOR

FEWEST_EXPECTED_BREACHES = 3
FAILURES = {
    "kupiec": "its VaR was passed {breaches} times where {expected:.0f} were due",
    "christoffersen": "its breaches came in clusters",
    "shortfall": "its losses beyond VaR were larger than its ES",
}


def money(amount: float, capital: float) -> str:
    """A book of weights with no value has a capital of 1."""
    if capital == 1:
        return f"{amount:.2%}"
    return f"{amount:,.{0 if capital >= 1000 else 2}f} ({amount / capital:.2%})"


def _named(source: str) -> str:
    return f"the {source}" if source == GENERATOR else source


def days(horizon: int) -> str:
    return "1 day" if horizon == 1 else f"{horizon} days"


def risk_sentences(results: dict[str, Any]) -> list[str]:
    capital = results["capital"]
    own = results["figures"][0]
    largest = max(results["positions"], key=lambda position: position["es_part"])
    return [
        f"Over {days(results['horizon'])}, the {100 * results['level']:.4g}% value at risk is "
        f"{money(own['var'], capital)}, and the expected shortfall is {money(own['es'], capital)}.",
        f"Sampling moves these by about {own['var_error'] / capital:.2%} and {own['es_error'] / capital:.2%}. "
        f"The largest part of the shortfall is {largest['symbol']}'s, at {largest['es_part'] / own['es']:.0%}.",
    ]


def untested_sentence(results: dict[str, Any]) -> str:
    untested = "These figures have not been tested on this portfolio. A backtest (--since) does that."
    others = sorted(row["var"] for row in results["figures"][1:])
    if not others:
        return untested
    low, high = (money(var, results["capital"]) for var in (others[0], others[-1]))
    return f"{untested} The other methods put the value at risk between {low} and {high}."


def shock_sentence(results: dict[str, Any]) -> str:
    scenario = results["scenario"]
    capital = results["capital"]
    low, high = (scenario[key] / capital for key in ("low", "high"))
    outcome = "loses" if scenario["mean"] < 0 else "gains"
    return (
        f"If {scenario['shock']} in {days(results['horizon'])}, the portfolio {outcome} "
        f"{money(abs(scenario['mean']), capital)} on average, and its return lies between {low:+.1%} and {high:+.1%} "
        "nine times in ten."
    )


def trusted_source(rows: list[dict[str, Any]]) -> tuple[str | None, list[str]]:
    """The source with the lowest loss among those that fail no test at any horizon, and the sentences that say so.

    The loss is that of the longest horizon that has enough periods to tell a wrong model from a right one.
    """
    telling = [row for row in rows if row["expected"] >= FEWEST_EXPECTED_BREACHES]
    if not telling:
        return None, [
            f"No verdict on the methods: fewer than {FEWEST_EXPECTED_BREACHES} breaches were due. Test more days."
        ]
    horizon = max(row["horizon"] for row in telling)
    failures: dict[str, str] = {}
    for row in (row for row in rows if row["failed"]):
        failures.setdefault(row["source"], f"at {days(row['horizon'])} {FAILURES[row['failed'][0]].format(**row)}")
    ranked = sorted((row for row in telling if row["horizon"] == horizon), key=lambda row: row["loss"])
    sound = [row for row in ranked if row["source"] not in failures]
    sentences = [f"Do not rely on {_named(name)}: {why}." for name, why in failures.items()]
    if not sound:
        return None, ["No method passed its tests on this portfolio, so take the largest figure below.", *sentences]
    close = [row["source"] for row in sound[1:] if direction(row["behind"]) <= 0]
    trusted = sound[0]["source"]
    verdict = f"Trust {_named(trusted)}: of the methods that fail no test, it forecast best over {days(horizon)}."
    if close:
        verdict += f" Its lead over {' and over '.join(map(_named, close))} is within noise."
    if horizon < max(row["horizon"] for row in rows):
        verdict += " The longer horizon has too few periods to judge."
    return trusted, [verdict, *sentences]
