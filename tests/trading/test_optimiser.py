import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import stockloom as sl
from stockloom.trading.program import GROSS, RISK, TURNOVER, Limit, Program, solve
from stockloom.trading.risk_model import RiskModel, fit_risk_model


def random_program(seed, stocks=14, long_short=False, **changes):
    random = np.random.default_rng(seed)
    exposures = np.column_stack([np.ones(stocks), random.normal(size=(stocks, 2))])
    risk = RiskModel(exposures, np.diag([1e-4, 2e-5, 1e-5]), random.uniform(1e-4, 6e-4, stocks), None, None, None)
    benchmark = np.zeros(stocks) if long_short else random.dirichlet(np.full(stocks, 5))
    held = benchmark + 0.2 * (random.dirichlet(np.ones(stocks)) - (1 / stocks if long_short else benchmark))
    fields = {
        "expected": random.normal(0, 0.004, stocks),
        "lowest": benchmark - 0.1 if long_short else (benchmark - 0.1).clip(0),
        "highest": benchmark + 0.1,
        "buy_cost": np.full(stocks, 0.001),
        "sell_cost": np.full(stocks, 0.002),
        "borrow_cost": np.full(stocks, 0.0005),
        "aversion": 1e-4,
        "max_risk": random.uniform(0.002, 0.005),
        "limits": [Limit("budget", np.ones((1, stocks)), 0), Limit("style", exposures.T[1:], 0.3)],
        "max_turnover": random.choice([0.3, np.inf]),
        "max_gross": 0.5 if long_short else np.inf,
    }
    return Program(risk=risk, benchmark=benchmark, held=held, **fields | changes)


def dense_solution(program):
    """The whole covariance matrix, and a variable for each purchase, sale and short position."""
    risk, count = program.risk, len(program.held)
    covariance = (
        risk.exposures @ risk.factor_covariance @ risk.exposures.T + np.diag(risk.specific)
    ) / program.max_risk**2

    def weights(x):
        return program.held + x[:count] - x[count : 2 * count]

    def variance(x):
        return (weights(x) - program.benchmark) @ covariance @ (weights(x) - program.benchmark)

    def loss(x):
        costs = x @ np.concatenate([program.buy_cost, program.sell_cost, program.borrow_cost])
        return 100 * (costs - program.expected @ weights(x) + program.aversion / 2 * variance(x))

    def room(x):
        own, short = weights(x), x[2 * count :]
        style = program.limits[1].exposures @ (own - program.benchmark)
        totals = [
            min(program.max_turnover, 9) - x[: 2 * count].sum(),
            min(program.max_gross, 9) - (own + 2 * short).sum(),
        ]
        bounds = [own - program.lowest, program.highest - own, short + own, 0.3 - style, 0.3 + style]
        return np.concatenate([*bounds, totals, [1 - variance(x)]])

    budget = {"type": "eq", "fun": lambda x: (weights(x) - program.benchmark).sum()}
    found = minimize(
        loss,
        np.zeros(3 * count),
        method="SLSQP",
        bounds=[(0, None)] * 3 * count,
        constraints=[budget, {"type": "ineq", "fun": room}],
        options={"ftol": 1e-11, "maxiter": 500},
    )
    assert found.success
    return weights(found.x)


@pytest.mark.parametrize("long_short", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_the_solution_is_the_plain_dense_one(seed, long_short):
    program = random_program(seed, long_short=long_short)
    expected = dense_solution(program)
    assert np.abs(expected - program.held).sum() > 0.1
    np.testing.assert_allclose(solve(program).weights, expected, atol=1e-3)


def test_limits_hold_on_random_programs_or_are_named():
    named = 0
    for seed in range(120):
        changes = {"max_turnover": 0.01, "max_risk": 2e-4} if seed % 3 == 0 else {}
        program = random_program(seed, 5 + seed % 60, long_short=seed % 2 == 1, **changes)
        solution = solve(program)
        weights, active = solution.weights, solution.weights - program.benchmark
        holds = {
            "budget": abs(active.sum()) < 2e-5,
            "style": np.abs(program.limits[1].exposures @ active).max() < 0.3 + 2e-5,
            TURNOVER: np.abs(weights - program.held).sum() < program.max_turnover + 2e-5,
            GROSS: np.abs(weights).sum() < program.max_gross + 2e-5,
            RISK: program.risk.volatility(active) < program.max_risk * 1.002,
        }
        assert (weights >= program.lowest).all() and (weights <= program.highest).all()
        assert {name for name, held in holds.items() if not held} == set(solution.broken)
        named += bool(solution.broken)
    assert 20 < named < 50


@pytest.fixture(scope="module")
def scores(market):
    return market.truth[market.truth["date"] >= "2016-03-01"]


@pytest.fixture(scope="module")
def optimised(market, scores):
    return sl.backtest(scores, market.prices, sectors=market.sectors, tracking_error=0.03, max_weight=0.05)


def test_the_tracking_error_is_near_its_target_and_the_limits_hold(optimised):
    assert 0.022 < optimised.excess.std() * np.sqrt(252) < 0.038 and optimised.excess.mean() > 0
    assert optimised.daily["predicted_risk"].max() < 0.0301
    active = (optimised.weights - optimised.setting.benchmark.weights)[1:]
    by_sector = active @ optimised.market.styles.memberships(np.arange(active.shape[1]))
    assert optimised.weights.min() >= 0 and np.quantile(np.abs(by_sector), 0.9) < 0.045


def test_returns_over_predicted_risk_have_a_standard_deviation_near_one(optimised):
    market, random = optimised.market, np.random.default_rng(0)
    stocks, ratios = np.arange(len(market.stocks)), []
    for day in range(market.first, market.last):
        risk = fit_risk_model(market.styles, day, stocks)
        trades = ~np.isnan(market.quotes.change[day + 1])
        sector = market.styles.sector == day % 6
        books = [trades * 1.0, trades * random.normal(size=len(stocks)), trades * (sector - sector.mean())]
        ratios.append([np.nansum(book * market.quotes.change[day + 1]) / risk.volatility(book) for book in books])
    assert np.std(ratios, 0) == pytest.approx([1, 1, 1], abs=0.15)


def test_the_risk_model_is_calibrated_on_real_stocks(data):
    prices = pd.read_parquet(data / "us" / "prices_2005_2017.parquet", filters=[("symbol", "<", "CM")])
    scores = prices[prices["date"].astype("str").between("2013", "2015")].assign(score=0.0)
    market = sl.backtest(scores, prices, sectors=data / "us" / "sectors.csv", jumps="real").market
    random, ratios = np.random.default_rng(0), []
    for day in range(market.first, market.last, 2):
        stocks = np.flatnonzero(~np.isnan(market.quotes.change[day : day + 2]).any(0))
        risk = fit_risk_model(market.styles, day, stocks)
        books = [np.ones(len(stocks)), random.normal(size=len(stocks)), risk.styles[:, 1]]
        ratios.append([book @ market.quotes.change[day + 1, stocks] / risk.volatility(book) for book in books])
    assert np.std(ratios, 0) == pytest.approx([1, 1, 1], abs=0.15)


def test_a_neutral_long_short_book_pays_for_borrowing(market, scores):
    late = scores[scores["date"] >= "2016-10-01"]
    options = {"sectors": market.sectors, "long_short": True, "neutral": "sector,volatility", "max_gross": 0.8}
    free, dear = (sl.backtest(late, market.prices, borrow_cost=cost, **options) for cost in (0, 0.1))
    by_sector = free.weights @ free.market.styles.memberships(np.arange(free.weights.shape[1]))
    assert free.benchmark == "cash" and np.median(np.abs(by_sector)) < 0.003
    assert 0.5 < np.abs(free.weights).sum(1).mean() < 0.82
    short = -dear.holdings.clip(max=0).sum(1)
    assert dear.ledger.borrowing[1:] == pytest.approx(short[:-1] * 0.1 / 252) and not free.ledger.borrowing.any()


def test_limits_that_cannot_all_hold_are_named(market, scores, tmp_path):
    late = scores[scores["date"] >= "2016-12-01"]
    sl.backtest(late, market.prices, tracking_error=0.002, max_weight=0.02, max_turnover=0, out=tmp_path / "b")
    page = (tmp_path / "b" / "report.html").read_text()
    assert "the tracking error could not hold together with the limit on turnover" in page
    thin = sl.backtest(late, market.prices, tracking_error=0.04, volume_cap=0.001)
    assert "full investment" in repr(thin)


def test_index_weights_drift_and_their_unpriced_part_is_reported(market, scores):
    weights = pd.DataFrame({"date": "2016-11-15", "symbol": ["SIM0000", "SIM0001", "GONE"], "weight": [60, 30, 10]})
    late = scores[scores["date"] >= "2016-12-01"]
    result = sl.backtest(late, market.prices, index_weights=weights, top=5)
    closes = market.prices.pivot(index="date", columns="symbol", values="close").ffill()[["SIM0000", "SIM0001"]]
    index = (closes / closes.loc["2016-11-15"]) @ [60, 30]
    np.testing.assert_allclose(result.daily["bench"][1:], index.pct_change()[result.daily["date"][1:]], atol=1e-6)
    assert "hold 10.0% of the index's weight" in repr(result) and "Top 5" in repr(result)
    for broken, message in (
        (weights.drop(columns="date"), "no dates"),
        (weights.assign(date="2016-12-15"), "start on 2016-12-15"),
        (weights.assign(weight=[10, 30, 60]), "hold 60%"),
        (weights[1:], "whole index"),
    ):
        with pytest.raises(sl.InputError, match=message):
            sl.backtest(late, market.prices, index_weights=broken)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tracking_error": 0.04, "top": 5}, "top= would have no effect"),
        ({"max_sector": 0.1}, "Only the optimiser"),
        ({"tracking_error": 4}, "between"),
        ({"neutral": "sector"}, "needs each stock's sector"),
        ({"neutral": "colour"}, "Choose from"),
        ({"borrow_cost": 0.1}, "nothing is sold short"),
        ({"rules": "qlib", "trade_at": "open"}, "Qlib's rules"),
        ({"strategy": "top5drop1", "top": 5}, "name or the numbers"),
    ],
)
def test_no_option_is_ignored(market, scores, options, message):
    with pytest.raises(sl.InputError, match=message):
        sl.backtest(scores, market.prices, **options)
