"""A factor model of the next day's returns, from prices and sectors alone.

Each past day's returns are regressed on the stocks' present exposures. The covariance of the coefficients, with recent
days weighing more, is that of the named factors. The main components of what is left are the statistical factors, and
the rest is each stock's specific risk. A model depends on the last `HISTORY_DAYS` days alone.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from stockloom.trading.styles import Styles, standardized

HISTORY_DAYS = 250
FEWEST_HISTORY_DAYS = 60
HALF_LIFE = 60
STATISTICAL_FACTORS = 5
PRIOR_STOCKS = 2.0  # a small sector's return is shrunk as if it had so many more stocks, which did not move
PRIOR_DAYS = 10.0  # a stock's own risk is shrunk as if it had so many more days like the typical stock's
LEAST_VOLATILITY = 0.001
_START = np.random.default_rng(0).normal(size=(HISTORY_DAYS, STATISTICAL_FACTORS))


@dataclass
class RiskModel:
    """A day's covariance is `exposures @ factor_covariance @ exposures.T + diag(specific)`.

    Attributes:
        sectors, styles: those columns of `exposures`. Styles are standardised.
        market_beta: each stock's beta to the equal-weighted mean of the model's stocks.
    """

    exposures: np.ndarray
    factor_covariance: np.ndarray
    specific: np.ndarray
    sectors: np.ndarray
    styles: np.ndarray
    market_beta: np.ndarray

    def times(self, weights: np.ndarray) -> np.ndarray:
        """The covariance times `weights`, without forming it."""
        return self.exposures @ (self.factor_covariance @ (weights @ self.exposures)) + self.specific * weights

    def volatility(self, weights: np.ndarray) -> float:
        return float(np.sqrt(weights @ self.times(weights)))


def regression_on(exposures: np.ndarray) -> np.ndarray:
    """The (factors, stocks) matrix that turns the stocks' returns into the factors'. The first factor is the market."""
    shrinkage = np.full(exposures.shape[1], PRIOR_STOCKS)
    shrinkage[0] = 0
    return np.linalg.inv(exposures.T @ exposures + np.diag(shrinkage)) @ exposures.T


def _statistical_loadings(residuals: np.ndarray, effective_days: float) -> np.ndarray:
    """Loadings on the leading components of weighted residuals, less what noise alone would give."""
    days, stocks = residuals.shape
    spread = np.sqrt(np.einsum("ij,ij->j", residuals, residuals)) + 1e-12
    scaled = residuals / spread
    basis = _START[-days:]
    for _ in range(4):  # subspace iteration: a full decomposition would cost more than the rest of the day
        basis = scaled @ (scaled.T @ basis)
    basis = np.linalg.qr(basis)[0]
    loadings = scaled.T @ basis
    strengths, rotation = np.linalg.eigh(loadings.T @ loadings)
    noise = (1 + np.sqrt(stocks / effective_days)) ** 2  # the edge of Marchenko and Pastur's law
    kept = (1 - noise / strengths.clip(1e-12)).clip(0)
    return spread[:, None] * (loadings @ rotation) * np.sqrt(kept)


def fit_risk_model(styles: Styles, day: int, stocks: np.ndarray, scores: np.ndarray | None = None) -> RiskModel:
    """The model of `stocks` after the close of `day`.

    Standardised `scores` become one more factor, since stocks that score alike tend to move alike.
    """
    returns = styles.returns[max(day + 1 - HISTORY_DAYS, 0) : day + 1, stocks]
    is_known = ~np.isnan(returns)
    returns[~is_known] = 0
    market = returns.sum(1) / is_known.sum(1).clip(1)
    weights = 0.5 ** (np.arange(len(returns))[::-1] / HALF_LIFE) * is_known.any(1)
    weights /= weights.sum()
    effective_days = 1 / np.square(weights).sum()
    prior = PRIOR_DAYS / effective_days
    known = is_known.astype(float)

    market_variance = weights @ np.square(market) + 1e-12
    beta = ((weights * market) @ returns + prior * market_variance) / (
        (weights * np.square(market)) @ known + prior * market_variance
    )
    returns += (1 - known) * market[:, None]

    sectors = styles.memberships(stocks)
    own_styles = styles.exposures(day, stocks)
    columns = [np.ones(len(stocks)), sectors, standardized(beta[:, None]), own_styles]
    named = np.column_stack(columns if scores is None else [*columns, scores])
    estimator = regression_on(named)
    returns *= np.sqrt(weights)[:, None]
    factor_returns = returns @ estimator.T
    residuals = (returns - factor_returns @ named.T) * known
    loadings = _statistical_loadings(residuals, effective_days)

    seen = weights @ known
    leverage = np.einsum("ij,ji->i", named, estimator)  # the share of a stock's own noise that the fit absorbs
    own = (np.einsum("ij,ij->j", residuals, residuals) - np.square(loadings).sum(1)).clip(0) / (1 - leverage).clip(0.1)
    typical = np.median((own / seen.clip(1e-12))[seen >= np.median(seen)])
    specific = (own + prior * typical) / (seen + prior)
    return RiskModel(
        exposures=np.column_stack([named, loadings]),
        factor_covariance=block_diag(factor_returns.T @ factor_returns, np.eye(loadings.shape[1])),
        specific=specific.clip(LEAST_VOLATILITY**2),
        sectors=sectors,
        styles=own_styles,
        market_beta=beta,
    )
