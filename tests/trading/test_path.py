"""Properties of the whole path from scores to fills, whichever planner is on it."""

import json

import numpy as np
import pandas as pd
import pytest

import stockloom as sl

PRICES = ["open", "high", "low", "close"]
STRATEGIES = {
    "top-k": {"top": 8},
    "at the open": {"top": 8, "trade_at": "open", "volume_cap": 0.01, "slippage": 0.001},
    "optimised": {"tracking_error": 0.04, "max_weight": 0.05},
    "long-short": {"long_short": True},
}
any_strategy = pytest.mark.parametrize("strategy", STRATEGIES.values(), ids=STRATEGIES)


@pytest.fixture(scope="module")
def prices(market):
    """With a dividend and a bonus issue in every stock."""
    prices = market.prices[(market.prices["date"] >= "2015-07-01") & (market.prices["symbol"] < "SIM0030")]
    factor = np.where(prices["date"] >= "2016-10-20", 1.02, 1) * np.where(prices["date"] >= "2016-11-17", 1.51, 1)
    return prices.assign(factor=factor).reset_index(drop=True)


@pytest.fixture(scope="module")
def scores(market):
    return market.truth[(market.truth["date"] >= "2016-10-03") & (market.truth["symbol"] < "SIM0030")]


@any_strategy
def test_cash_and_shares_are_conserved(market, scores, strategy):
    result = sl.backtest(scores, market.prices, market="cn", cash=3e6, **strategy)
    trades, daily = result.trades, result.daily
    sign = np.where(trades["side"] == "buy", 1, -1)
    bought = (sign * trades["shares"]).groupby(trades["symbol"]).sum().reindex(result.positions.columns, fill_value=0)
    np.testing.assert_allclose(bought, result.ledger.shares[-1])
    spent = (sign * trades["value"] + trades["cost"]).sum() + result.ledger.borrowing.sum()
    assert daily["cash"].iloc[-1] == pytest.approx(3e6 - spent) and daily["cash"].min() > -1e-6
    assert (trades["shares"] % 100 == 0).all() and (trades["shares"] <= trades["ordered"]).all() and len(trades) > 30
    assert result.attribution.sum(axis=1).to_numpy() == pytest.approx(result.excess)


def test_dividends_are_paid_and_new_shares_issued_with_no_change_of_value(prices):
    one = prices[prices["symbol"] == "SIM0000"].assign(**dict.fromkeys(PRICES, 10.0))
    result = sl.backtest(
        one[one["date"] >= "2016-10-03"].assign(score=1), one, market="us", top=1, cash=1e4, buy_cost=0
    )
    assert result.daily["account"].to_numpy() == pytest.approx(1e4)
    assert np.unique(result.ledger.shares).tolist() == [1000, 1500] and result.daily["cash"].iloc[-1] > 200


@any_strategy
def test_scrambling_later_prices_changes_no_earlier_order(prices, scores, strategy):
    is_later = prices["date"] > "2016-11-22"
    noise = np.exp(np.random.default_rng(0).normal(0, 0.02, len(prices)) * is_later)
    scrambled = prices.assign(**{name: (prices[name] * noise).astype("f4") for name in [*PRICES, "volume"]})
    usual, other = (
        sl.backtest(scores, own, **strategy).trades[["signal_date", "symbol", "side", "ordered"]]
        for own in (prices, scrambled)
    )
    pd.testing.assert_frame_equal(*(table[table["signal_date"] <= "2016-11-22"] for table in (usual, other)))
    assert not usual.equals(other)


@pytest.mark.parametrize(("name", "days"), [("at the open", 60), ("optimised", 60), ("long-short", 12)])
def test_daily_runs_that_pass_on_their_holdings_reproduce_the_backtest(forecaster_folder, prices, name, days, tmp_path):
    model = sl.Forecaster.from_pretrained(forecaster_folder)
    options = STRATEGIES[name] | {"market": "cn", "transfer": True}
    dates = np.unique(prices["date"])[-62:][: days + 1]
    scores = model.rank(prices, dates[0], until=dates[-2])
    trades = sl.backtest(scores, prices, market="cn", cash=5e6, **STRATEGIES[name]).trades
    account, orders = {"cash": 5e6}, []
    for day in dates[:-1]:
        ranking = sl.rank(
            model, prices[prices["date"] <= day], tmp_path / "s.csv", overwrite=True, **account, **options
        )
        account = {"holdings": tmp_path / "s-holdings.csv"}
        orders.append(ranking.orders)
    orders, trades = pd.concat(orders), trades[trades["ordered"] > 0]
    columns = ["signal_date", "symbol", "side"]
    assert orders[columns].to_numpy().tolist() == trades[columns].to_numpy().tolist()
    is_restated = (trades["trade_date"] == "2016-11-17").to_numpy()  # the bonus issue
    np.testing.assert_allclose(orders["shares"][~is_restated], trades["ordered"][~is_restated])
    assert (trades["status"] != "filled").any() or name == "long-short"


def test_the_users_own_corrections_and_cash_are_respected(forecaster_folder, prices):
    model = sl.Forecaster.from_pretrained(forecaster_folder)
    first = sl.rank(model, prices[prices["date"] < "2016-12-30"], cash=1e6, top=4)
    assert first.holdings["shares"].iloc[-1] == pytest.approx(
        1e6 - first.orders[["value", "estimated_cost"]].sum().sum(), abs=0.05
    )
    again = sl.rank(model, prices[prices["date"] < "2016-12-30"], holdings=first.holdings, top=4)
    pd.testing.assert_frame_equal(again.orders, first.orders)
    tidied, usual = (sl.rank(model, prices, holdings=own, top=4) for own in (first.holdings[::-1], first.holdings))
    pd.testing.assert_frame_equal(tidied.holdings, usual.holdings)
    shorter = sl.rank(model, prices, holdings=first.holdings[1:], top=4).holdings
    assert shorter["shares_before"].iloc[-1] == pytest.approx(first.holdings["shares"].iloc[-1])
    corrected = first.holdings.assign(shares=[7, 0, 0, 0, 500.0])
    before = sl.rank(model, prices, holdings=corrected, top=4).holdings.set_index("symbol")["shares_before"]
    assert before[before != 0].to_dict() == {first.holdings["symbol"][0]: 7, "(cash)": 500}
    for options, message in (
        ({"holdings": first.holdings, "cash": 1}, "count it twice"),
        ({"holdings": first.holdings[["symbol"]][:2], "cash": 1}, "numbers of shares"),
        ({"holdings": first.holdings[["symbol", "shares"]][:2], "tracking_error": 0.04}, "cash="),
        ({"top": 3}, "holdings="),
    ):
        with pytest.raises(sl.InputError, match=message):
            sl.rank(model, prices, **options)


def test_a_table_of_weights_is_traded_as_it_is():
    days = pd.bdate_range("2021-03-01", periods=5)
    closes = pd.DataFrame({"A": [10, 10, 11, 11, 11], "B": [20, 20, 18, 18, 9.0 * 2]}, days)
    weights = pd.DataFrame({"date": days[[0, 0, 2]], "symbol": list("ABA"), "weight": [0.6, -0.3, 0.5]})
    result = sl.backtest(weights, closes, buy_cost=0, sell_cost=0, borrow_cost=0)
    assert result.daily["return"].tolist() == pytest.approx([0, 0.09, 0, 0], abs=1e-6)
    np.testing.assert_allclose(result.weights[[0, 2]], [[0.6, -0.3], [0.5, 0]], atol=1e-6)
    for broken, options, message in (
        (weights.assign(weight=[60, 30, 50]), {}, "by 100"),
        (weights, {"top": 1}, "as it is"),
    ):
        with pytest.raises(sl.InputError, match=message):
            sl.backtest(broken, closes, **options)


def test_an_order_at_the_open_earns_that_days_session():
    days = pd.bdate_range("2021-03-01", periods=3)
    prices = pd.DataFrame({"date": days, "symbol": "A", "open": [10, 10, 11], "close": [10, 10.5, 11]})
    daily = sl.backtest(prices.assign(score=1), prices, top=1, trade_at="open", buy_cost=0).daily
    assert daily["return"].tolist() == pytest.approx([0.05, 11 / 10.5 - 1]) == daily["bench"].tolist()


def test_the_default_turnover_falls_with_costs_and_with_the_horizon(market):
    def turnover(**options):
        return sl.backtest(market.truth, market.prices, top=15, **options).daily["turnover"].mean()

    assert turnover(drop=15) > turnover(buy_cost=0, sell_cost=0) > 1.3 * turnover(slippage=0.003)
    assert turnover(horizon=3, buy_cost=0, sell_cost=0) > 1.3 * turnover(horizon=20, buy_cost=0, sell_cost=0)


def test_sparse_scores_are_not_throttled_and_a_thin_day_or_a_tiny_account_is_named(market, scores):
    monthly = market.truth[market.truth["date"].isin(np.unique(market.truth["date"])[::21])]
    assert "drop up to 10 " in repr(result := sl.backtest(monthly, market.prices, top=10)) and "every 21" in repr(
        result
    )
    thin = scores[(scores["date"] != "2016-11-15") | (scores["symbol"] < "SIM0005")]
    assert "2016-11-15" not in set(
        sl.backtest(thin, market.prices, tracking_error=0.04).trades["signal_date"].astype(str)
    )
    assert "too small" in repr(sl.backtest(scores, market.prices, market="cn", cash=100, top=5))


def test_the_analysis_is_the_plain_one_and_neutralising_removes_a_sector_bet(market):
    closes = market.prices.pivot(index="date", columns="symbol", values="close").astype(float)
    forward = closes.ffill().shift(-6) / closes.shift(-1) - 1
    scores = market.truth.pivot(index="date", columns="symbol", values="score").where(forward.notna())
    analysis = sl.backtest(market.truth, market.prices).analysis
    days = scores.index[:-6]
    np.testing.assert_allclose(analysis.correlations()["ic"][days], scores.corrwith(forward, axis=1)[days], atol=1e-9)
    day = days[100]
    by_quantile = (forward.loc[day] - forward.loc[day].mean()).groupby(pd.qcut(scores.loc[day], 5)).mean()
    np.testing.assert_allclose(analysis.quantile_returns().loc[day], by_quantile, atol=1e-9)
    assert analysis.decay()[1].mean() > 2 * analysis.decay()[20].mean()

    sectors = market.sectors.set_index("symbol")["sector"]
    knows_sectors = forward.T.groupby(sectors).transform("mean").T + 1e-3 * np.random.default_rng(0).normal(
        size=forward.shape
    )
    analysis = sl.backtest(knows_sectors, market.prices, sectors=market.sectors).analysis
    assert (
        analysis.neutralized.correlations()["rank_ic"].mean() < 0.05 < 0.25 < analysis.correlations()["rank_ic"].mean()
    )


def test_only_scores_with_skill_get_a_verdict_of_gain(market, tmp_path):
    from stockloom.studies.appraisal import appraise

    falling = pd.DataFrame({"close": 0.998 ** np.arange(520)}, np.unique(market.prices["date"]))
    for seed in range(4):  # even over a benchmark that any portfolio beats
        noise = market.truth.assign(score=np.random.default_rng(seed).normal(size=len(market.truth)))
        assert appraise(sl.backtest(noise, market.prices, falling, top=10))["verdict"][0].startswith("Not worth")
    sl.backtest(market.truth, market.prices, top=10, volume_cap=0.002, out=tmp_path / "b")
    assert "% cash on average" in (tmp_path / "b" / "report.html").read_text()
    sl.backtest(market.truth, market.prices, top=10, out=tmp_path / "c")
    results = json.loads((tmp_path / "c" / "results.json").read_text())
    assert results["verdict"][0].startswith("Worth trading") and len(results["sweep"]) > 3
    assert results["excess"]["mean"] == pytest.approx(results["periods"]["all"]["excess_after_costs"]["annual"])
