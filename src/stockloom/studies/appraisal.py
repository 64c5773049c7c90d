"""Whether a backtest's scores are worth trading: the figures of its report, and the verdict on them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stockloom.metrics.ic import icir
from stockloom.metrics.significance import BLOCK_DAYS, Estimate, direction, estimate_mean
from stockloom.prices.jump_choices import UndecidedJumps
from stockloom.studies.verdict import annual, gain_or_loss, spell
from stockloom.trading.analysis import ScoreAnalysis
from stockloom.trading.result import BacktestResult

ACCOUNT_SIZES = (1e6, 1e7, 1e8, 1e9, 1e10)
LARGE_ORDER = 0.1  # as a share of what usually trades in a day
LARGE_SECTOR = 0.35
LARGE_STOCK = 0.15


def _mean(daily: pd.Series, horizon: int) -> Estimate:
    """Returns of neighbouring days overlap, so the bootstrap's blocks are longer than the horizon."""
    return estimate_mean(daily.to_numpy(), block=max(BLOCK_DAYS, 2 * horizon))


def _score_figures(analysis: ScoreAnalysis, horizon: int) -> dict[str, Any]:
    correlations = analysis.correlations()
    return {
        "ic": _mean(correlations["ic"], horizon),
        "rank_ic": _mean(correlations["rank_ic"], horizon),
        "rank_icir": icir(correlations["rank_ic"].to_numpy()) if correlations["rank_ic"].std() else None,
        "rank_ic_by_lag": {str(lag): value for lag, value in analysis.decay().mean().items()},
        "quantile_returns": analysis.quantile_returns().mean().tolist(),
    }


def _headline(result: BacktestResult) -> dict[str, Any]:
    figures = result.summary["all"]
    return {
        "turnover_a_year": figures["daily_turnover"] * result.market.days_a_year,
        "before_costs": figures["excess_before_costs"]["annual"],
        "after_costs": figures["excess_after_costs"]["annual"],
        "information_ratio": figures["excess_after_costs"]["information_ratio"],
    }


def _sweep(result: BacktestResult) -> list[dict[str, Any]]:
    """The same scores, traded more slowly and faster."""
    rows = [{"setting": "as run", **_headline(result)}]
    for name, changes in result.planner.alternatives().items() if result.rerun else ():
        assert result.rerun is not None
        try:
            rows.append({"setting": name, **_headline(result.rerun(replace(result.market.strategy, **changes)))})
        except UndecidedJumps:
            result.findings.notes.append(f"The sweep lacks {name}, which would hold a stock over an undecided jump.")
    return sorted(rows, key=lambda row: row["turnover_a_year"])


def _capacity(result: BacktestResult) -> dict[str, Any] | None:
    """By the square-root law, a trade moves its price by the daily volatility times the root of its share of a day."""
    market = result.market
    rows, fills = result.fills
    before = np.append(market.strategy.cash, result.daily["account"])[rows]
    sizes = np.abs(fills.shares) * fills.prices / before
    usual = market.styles.traded_value[market.first + rows, fills.stocks]
    volatility = market.styles.volatility[market.first + rows, fills.stocks]
    is_known = (sizes > 0) & (usual > 0) & (volatility >= 0)
    if not is_known.any():
        return None
    share_of_day = (sizes / np.where(is_known, usual, np.nan))[is_known]  # for each unit of account
    impact = np.average(volatility[is_known] * np.sqrt(share_of_day), weights=sizes[is_known])
    impact *= result.daily["turnover"].mean() * market.days_a_year
    net = result.excess.mean() * market.days_a_year
    by_size = [
        {
            "account": account,
            "impact": impact * np.sqrt(account),
            "after_impact": net - impact * np.sqrt(account),
            "large_orders": np.average(share_of_day * account > LARGE_ORDER, weights=sizes[is_known]),
        }
        for account in ACCOUNT_SIZES
    ]
    return {"half_the_gain_at": (net / 2 / impact) ** 2 if net > 0 and impact else None, "by_size": by_size}


def _extreme(values: np.ndarray, dates: pd.Series, names: Any = None) -> dict[str, Any]:
    """The mean and the worst of each day's largest among (days, names)."""
    day, place = np.unravel_index(values.argmax(), values.shape)
    found = {"mean": values.max(1).mean(), "worst": values.max(), "date": str(dates.iloc[day].date())}
    return found | {"name": "" if names is None else names[place]}


def _concentration(result: BacktestResult) -> dict[str, Any]:
    daily = result.daily
    styles = result.market.styles
    found = {"stock": _extreme(np.abs(result.weights), daily["date"], result.setting.symbols)}
    if styles.sector_names:
        by_sector = result.weights @ styles.memberships(np.arange(len(styles.sector)))
        found["sector"] = _extreme(np.abs(by_sector), daily["date"], styles.sector_names)
    if result.planner.goes_short:
        found["gross"] = _extreme(np.abs(result.weights).sum(1, keepdims=True), daily["date"])
    else:
        found["cash"] = _extreme((daily["cash"] / daily["account"]).to_numpy()[:, None], daily["date"])
    return found


def _decision(results: dict[str, Any]) -> str:
    """A gain counts only if the scores earned it: a tilt, dividends or survivorship would give one to random scores."""
    net = results["excess"]
    signal = results["scores"]["rank_ic"]
    if np.isinf(net["low"]):
        return f"No verdict: an interval needs at least {2 * BLOCK_DAYS} days."
    if results["are_weights"]:
        return {
            1: "These weights beat the benchmark after costs.",
            0: "These weights cannot be told from the benchmark after costs.",
            -1: "These weights lose to the benchmark after costs.",
        }[direction(net)]
    if direction(signal) <= 0:
        return "Not worth trading: the scores show no skill beyond noise, so any gain may be luck or the universe's."
    if direction(net) > 0:
        return "Worth trading on this evidence: the scores have skill, and a gain beyond noise is left after costs."
    if net["mean"] <= 0 < results["periods"]["all"]["excess_before_costs"]["annual"]:
        return "Not worth trading like this: the scores have skill, but costs take all that it earns."
    if net["mean"] <= 0:
        return "Not worth trading like this: the scores have skill, but this portfolio loses even before costs."
    return "Not shown to be worth trading: the scores have skill, but the gain after costs is within noise."


def _warnings(concentration: dict[str, Any]) -> list[str]:
    sentences = []
    for kind, limit in (("sector", LARGE_SECTOR), ("stock", LARGE_STOCK)):
        if (own := concentration.get(kind)) and own["worst"] > limit:
            sentences.append(f"On {own['date']}, {own['worst']:.0%} of the account was in one {kind}, {own['name']}.")
    return sentences


def _verdict(result: BacktestResult, results: dict[str, Any]) -> list[str]:
    figures = results["periods"]["all"]["excess_after_costs"]
    parts = results["attribution"]
    rest = results["excess"]["mean"] - parts["selection"]["mean"] - parts["costs"]["mean"]
    bets = "sectors, styles" if result.market.styles.sector_names else "styles"
    sentences = [
        _decision(results),
        f"After costs the portfolio made {spell(results['excess'], '+.1%')} a year over {result.benchmark}, which is "
        f"{gain_or_loss(results['excess'])}. Its information ratio is {figures['information_ratio']:.2f}, at a "
        f"tracking error of {results['tracking_error']:.1%}.",
        f"Of that, choosing stocks gave {parts['selection']['mean']:+.1%}, costs {parts['costs']['mean']:+.1%}, and "
        f"{bets} and the rest {rest:+.1%}.",
    ]
    if not results["are_weights"]:
        sentences.append(
            f"The scores' RankIC over {results['horizon']} days is {spell(results['scores']['rank_ic'], '+.3f')}, and "
            f"{spell(results['neutralized_scores']['rank_ic'], '+.3f')} without {results['neutralized_for']}."
        )
    if result.setting.benchmark.weights is None:
        sentences.append(
            f"If {result.benchmark} is a price index, it lacks the dividends that the portfolio earns. Over the "
            f"equal-weighted universe, the result is {spell(results['excess_over_equal_weight'], '+.1%')}."
        )
    if (predicted := results["predicted_tracking_error"]) is not None:
        sentences += result.planner.remarks_on_risk(predicted)
    return sentences + _warnings(results["concentration"]) + result.remarks


def appraise(result: BacktestResult) -> dict[str, Any]:
    """The content of a backtest's `results.json`."""
    market = result.market
    year = market.days_a_year
    horizon = market.strategy.days_ahead
    daily = result.daily
    trades = result.trades
    blocked = trades[trades["reason"] != ""].value_counts(["side", "reason"]).reset_index()
    over_equal_weight = (daily["return"] - daily["cost"] - daily["equal_weight"]).to_numpy()
    removed = ["sector"] * bool(market.styles.sector_names) + ["size"] * market.quotes.has("volume") + ["volatility"]
    results: dict[str, Any] = {
        "verdict": ["Nothing was bought, so there is no result to judge.", *result.remarks],
        "trading": result.describe(),
        "benchmark": result.benchmark,
        "are_weights": result.rerun is None,
        "horizon": horizon,
        "excess": annual(estimate_mean(result.excess), year),
        "excess_over_equal_weight": annual(estimate_mean(over_equal_weight), year),
        "tracking_error": float(result.excess.std() * np.sqrt(year)),
        "predicted_tracking_error": daily["predicted_risk"].mean() if "predicted_risk" in daily else None,
        "periods": result.summary,
        "orders": len(trades),
        "orders_not_as_planned": blocked.to_dict("records"),
        "scores": _score_figures(result.analysis, horizon),
        "neutralized_scores": _score_figures(result.analysis.neutralized, horizon),
        "neutralized_for": " and ".join(filter(None, [", ".join(removed[:-1]), removed[-1]])),
    }
    if result.ledger.shares.any():  # an account of cash would show the market's own return as an excess
        parts = result.attribution if market.styles.sector_names else result.attribution.drop(columns="sectors")
        results |= {
            "attribution": {name: annual(estimate_mean(part.to_numpy()), year) for name, part in parts.items()},
            "sweep": _sweep(result),
            "capacity": _capacity(result),
            "concentration": _concentration(result),
            "tilts": result.tilts(),
        }
        results["verdict"] = _verdict(result, results)
    return results | {"findings": result.findings.to_json()}
