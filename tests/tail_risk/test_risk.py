import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stockloom as sl
from stockloom.metrics import coverage
from stockloom.tail_risk.measures import TailRisk

STOCKS = 12
BETAS = np.linspace(0.6, 1.5, STOCKS)
SYMBOLS = [f"S{index:02}" for index in range(STOCKS)]


def true_market(random, paths, days, variance):
    """Log returns (days, paths, series) of stocks and then their index, with leverage; and its next variance."""
    returns = np.empty((days, paths, STOCKS + 1))
    for day in range(days):
        index = np.sqrt(variance) * random.standard_t(7, paths) * np.sqrt(5 / 7)
        own = 0.012 * random.standard_t(5, (paths, STOCKS)) * np.sqrt(3 / 5)
        returns[day] = np.column_stack([np.outer(index, BETAS) + own, index])
        variance = 3e-6 + (0.01 + 0.12 * (index < 0)) * index**2 + 0.9 * variance
    return returns, variance


@pytest.fixture(scope="module")
def world():
    """Closes, and the index's true variance after each of the last 20 stretches of 50 days."""
    random, variance, returns, variances = np.random.default_rng(0), 1e-4, [], []
    for _ in range(20):
        stretch, variance = true_market(random, 1, 50, variance)
        returns.append(stretch[:, 0])
        variances.append(variance)
    closes = 50 * np.exp(np.concatenate(returns).cumsum(0))
    return pd.DataFrame(closes, pd.bdate_range("2015-01-05", periods=1000), [*SYMBOLS, "MARKET"]), variances


@pytest.fixture(scope="module")
def generator():
    return sl.PriceGenerationPipeline.from_pretrained()


def book(weights):
    return pd.DataFrame({"symbol": SYMBOLS, "weight": weights})


@pytest.mark.parametrize(
    "weights", [np.full(STOCKS, 1 / STOCKS), np.resize([0.2, -0.2], STOCKS)], ids=["long", "neutral"]
)
def test_var_and_es_match_the_true_ones(world, generator, weights):
    closes, variances = world
    ratios = []
    for stretch in range(9, 20, 2):
        returns = true_market(np.random.default_rng(1), 20_000, 10, variances[stretch])[0]
        true = TailRisk.of(np.expm1(returns.sum(0))[:, :STOCKS] @ weights, 0.975)
        found = sl.risk(closes[50 * stretch - 200 : 50 * stretch + 50], book(weights), model=generator, paths=2000)
        ratios.append([found.var / true.var, found.es / true.es])
    assert np.mean(ratios, 0) == pytest.approx([1, 1], abs=0.15) and np.abs(np.log(ratios)).max() < 0.4


@pytest.mark.parametrize("horizon", [1, 10])
def test_a_shock_moves_each_stock_by_its_beta(world, generator, horizon):
    closes = world[0]
    drawn = generator(closes, horizon, 1000, seed=0, shock={"MARKET": -0.2})
    moves = np.log(drawn.values["close"][..., -1] / closes.iloc[-1][drawn.symbols].to_numpy()[:, None])
    np.testing.assert_allclose(moves[0], np.log(0.8), atol=1e-6)
    np.testing.assert_allclose(moves[1:].mean(1), BETAS * np.log(0.8), atol=0.045)
    found = sl.risk(closes[-250:], book(1 / STOCKS), model=generator, horizon=horizon, shock="MARKET=-20%", paths=1000)
    assert found.results["scenario"]["mean"] == pytest.approx(np.mean(0.8**BETAS) - 1, abs=0.02)


def test_shares_and_weights_agree_and_the_parts_add_up(world, generator):
    closes = world[0][-100:]
    shares = pd.DataFrame(
        {
            "symbol": [*SYMBOLS[:3], "Cash"],
            "shares": [300, 200, 100, 5000],
            "side": ["long", "long", "Short Sale", None],
        }
    )
    values = np.array([300, 200, -100]) * closes.iloc[-1, :3].to_numpy()
    capital = values.sum() + 5000
    weights = pd.DataFrame({"symbol": SYMBOLS[:3], "weight": values / capital})
    by_shares = sl.risk(closes, shares, model=generator, paths=4000)
    by_weights = sl.risk(closes, weights, model=generator, paths=4000, value=capital)
    assert by_shares.es == pytest.approx(by_weights.es) and by_shares.results["capital"] == pytest.approx(capital)
    assert by_shares.positions[["var_part", "es_part"]].sum().tolist() == pytest.approx([by_shares.var, by_shares.es])


def test_a_late_holding_is_named_and_an_unclear_one_refused(world, generator):
    closes = world[0][-100:]
    late = sl.risk(closes.assign(S00=closes["S00"][:-5]), book(1)[:1], model=generator, paths=800, horizon=1)
    assert "no bar on 2018-11-02 (1): S00" in late.verdict
    for columns, message in (
        ({"weight": [4, -4]}, "percentages"),
        ({"shares": 1, "side": ["long", "hedge"]}, "neither long nor short"),
        ({"symbol": ["S00", "Cash"], "shares": [1, None]}, "Cash has neither"),
    ):
        with pytest.raises(sl.InputError, match=message):
            sl.risk(closes, pd.DataFrame({"symbol": SYMBOLS[:2]} | columns), model=generator)


def test_the_sampling_errors_are_those_seen_over_seeds():
    found = [TailRisk.of(np.random.default_rng(seed).standard_t(5, 4000), 0.975) for seed in range(300)]
    table = pd.DataFrame(map(vars, found))
    np.testing.assert_allclose(table[["var_error", "es_error"]].mean(), table[["var", "es"]].std(), rtol=0.15)


def test_the_backtest_distrusts_a_narrow_source_which_sees_no_later_day(world, generator, tmp_path):
    closes, seen = world[0][:560], []

    def narrow(known, horizon, paths, seed):
        seen.append(known.index[-1])
        noise = np.random.default_rng(seed).normal(0, 0.004, (known.shape[1], paths, horizon))
        return known.iloc[-1].to_numpy()[:, None, None] * np.exp(noise.cumsum(2))

    holdings = pd.DataFrame({"symbol": ["<b>", "S01"], "weight": 0.5})
    options = {"model": generator, "horizon": 5, "level": 0.95, "paths": 500, "sources": {"narrow": narrow}}
    result = sl.risk(
        closes.rename(columns={"S00": "<b>"}), holdings, tmp_path / "r", since=closes.index[360], **options
    )
    daily = result.forecasts.query("source == 'narrow' and horizon == 1")
    assert seen[:200] == daily["date"].tolist() == closes.index[359:-1].tolist()
    np.testing.assert_allclose(daily["return"], closes[["S00", "S01"]].pct_change().mean(axis=1)[360:], atol=1e-6)
    results = json.loads((tmp_path / "r" / "results.json").read_text())
    assert "Do not rely on narrow" in result.verdict and results["trusted"] not in (None, "narrow")
    assert [row["source"] for row in results["backtest"] if row["traffic_light"] == "red"][:1] == ["narrow"]
    assert "<b>" not in (tmp_path / "r" / "report.html").read_text()


def test_the_coverage_tests_give_the_published_values():
    def hits(count):
        return np.arange(250) < count

    assert [coverage.traffic_light(hits(count), 0.99) for count in (4, 5, 9, 10)] == [
        "green",
        "yellow",
        "yellow",
        "red",
    ]
    # Kupiec's region for 255 days at 95% is from 7 to 20 breaches.
    assert [coverage.kupiec(np.arange(255) < count, 0.95) > 0.05 for count in (6, 7, 20, 21)] == [
        False,
        True,
        True,
        False,
    ]
    assert coverage.christoffersen(hits(8)) < 0.001 < 0.3 < coverage.christoffersen(np.arange(250) % 30 == 0)
    returns = np.random.default_rng(1).normal(size=20_000)
    var, es = np.full((2, len(returns)), [[stats.norm.ppf(0.975)], [stats.norm.pdf(stats.norm.ppf(0.975)) / 0.025]])
    assert coverage.shortfall_test(returns, var, 0.9 * es) < 0.01 < coverage.shortfall_test(returns, var, es)
    losses = [coverage.fissler_ziegel(returns, scale * var, scale * es, 0.975).mean() for scale in (0.85, 1, 1.15)]
    assert np.argmin(losses) == 1


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda closes: closes.drop(columns="S03"), {}, "no prices: S03"),
        (lambda closes: closes.assign(S03=closes["S03"][-20:]), {}, "S03 has too short a history"),
        (lambda closes: closes.assign(S03=closes["S03"][:-40]), {}, "S03 has no bar since"),
        (lambda closes: closes, {"shock": "SPY=-20%"}, "names SPY"),
        (lambda closes: closes, {"shock": {"MARKET": -1.2}}, "impossible"),
        (lambda closes: closes, {"shock": "MARKET falls"}, "Write a shock"),
        (lambda closes: closes, {"shock": "MARKET=-20%", "horizon": 1, "market": "cn"}, "may move 10% a day"),
        (lambda closes: closes, {"level": 0.9999}, "paths=200000"),
        (lambda closes: closes, {"since": "2018-10-01"}, "needs over 250"),
    ],
)
def test_what_cannot_be_answered_gets_one_message(world, generator, change, options, message):
    with pytest.raises(sl.InputError, match=message):
        sl.risk(change(world[0][-100:]), book(1 / STOCKS), model=generator, **options)
