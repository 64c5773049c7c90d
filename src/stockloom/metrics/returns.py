"""Figures of a series of daily returns."""

import numpy as np
import pandas as pd


def risk_figures(daily: np.ndarray, days_a_year: int) -> dict[str, float]:
    """Qlib's `risk_analysis`: returns are summed, not compounded, and the drawdown is of their running sum."""
    total = np.cumsum(daily)
    spread = daily.std(ddof=1) if len(daily) > 1 else 0
    return {
        "annual": float(daily.mean() * days_a_year),
        "information_ratio": float(daily.mean() / spread * np.sqrt(days_a_year)) if spread else float("nan"),
        "drawdown": float((total - np.maximum.accumulate(total)).min()),
    }


def compounded_figures(daily: np.ndarray, days_a_year: int) -> dict[str, float]:
    wealth = np.cumprod(np.append(1, 1 + daily))
    return {
        "annual": float(wealth[-1] ** (days_a_year / len(daily)) - 1),
        "drawdown": float((wealth / np.maximum.accumulate(wealth)).min() - 1),
    }


def return_figures(daily: pd.DataFrame, days_a_year: int) -> dict[str, object]:
    """Every figure of a backtest's daily table."""
    gross = daily["return"].to_numpy()
    bench = daily["bench"].to_numpy()
    net = gross - daily["cost"].to_numpy()
    return {
        "days": len(daily),
        "days_a_year": days_a_year,
        "excess_before_costs": risk_figures(gross - bench, days_a_year),
        "excess_after_costs": risk_figures(net - bench, days_a_year),
        "over_equal_weight_after_costs": risk_figures(net - daily["equal_weight"].to_numpy(), days_a_year),
        "compounded_after_costs": compounded_figures(net, days_a_year),
        "compounded_benchmark": compounded_figures(bench, days_a_year),
        "daily_turnover": float(daily["turnover"].mean()),
    }
