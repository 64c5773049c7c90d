import json

import numpy as np
import pandas as pd
import pytest
from support import FIXTURES

import stockloom as sl

COLUMNS = ["return", "cost", "turnover"]
DAYS = pd.bdate_range("2021-03-01", periods=5)


def run(closes, scores, top=1, **options):
    """Closes and scores by symbol, a value for each of five days."""
    wide = [
        pd.DataFrame(table, DAYS).rename_axis("date").melt(var_name="symbol", ignore_index=False).dropna()
        for table in (closes, scores)
    ]
    return sl.backtest(
        wide[1].rename(columns={"value": "score"}),
        wide[0].rename(columns={"value": "close"}).assign(volume=1e6),
        top=top,
        **options,
    )


def test_qlib_rules_match_pyqlib_on_simulated_prices():
    scores, prices, expected = (
        pd.read_parquet(FIXTURES / "qlib" / f"{name}.parquet") for name in ("scores", "prices", "backtest")
    )
    result = sl.backtest(scores, prices.assign(factor=np.float32(1)), top=4, drop=4, rules="qlib")
    assert {"limit up", "suspended"} <= set(result.trades["reason"])
    np.testing.assert_allclose(result.daily[COLUMNS][: len(expected)], expected[COLUMNS], atol=1e-7)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("drop10", {}),
        ("drop2", {"drop": 2}),
        ("drop10_small", {"cash": 1e5}),
        ("drop10_directional", {"rules": "qlib-directional"}),
    ],
)
def test_qlib_rules_match_qlib_on_real_prices(data, case, options):
    folder = data / "qlib_reference" / "backtest"
    tables = (pd.read_parquet(folder / f"{name}.parquet") for name in ("scores", "prices", "benchmark"))
    result = sl.backtest(*tables, **{"top": 10, "drop": 10, "rules": "qlib"} | options)
    expected = pd.read_parquet(folder / f"report_top10{case}.parquet")
    np.testing.assert_allclose(result.daily[[*COLUMNS, "bench"]], expected[[*COLUMNS, "bench"]], atol=1e-9, rtol=0)
    theirs, ours = (
        json.loads((folder / "summary.json").read_text())[f"top10{case}"]["excess_with_cost"],
        result.summary["all"],
    )
    assert list(ours["excess_after_costs"].values()) == pytest.approx(
        [theirs[key] for key in ("annualized_return", "information_ratio", "max_drawdown")]
    )


def test_a_score_trades_at_the_next_close():
    result = run({"A": [10, 11, 12.1, 12.1, 12.1]}, {"A": [1] * 5}, buy_cost=0)
    assert result.daily["return"].tolist() == pytest.approx([0, 0.1, 0, 0], abs=1e-6)
    assert result.daily["bench"].tolist() == pytest.approx([0, 0.1, 0, 0])
    assert result.trades[["signal_date", "trade_date"]].iloc[0].tolist() == list(DAYS[:2])


@pytest.mark.parametrize(
    ("symbol", "reason"), [("SH600001", "limit up"), ("SZ300001", ""), ("SH688001", ""), ("AAA", "")]
)
def test_limits_depend_on_the_board(symbol, reason):
    assert run({symbol: [10, 11, 11, 11, 11]}, {symbol: [1] * 5}).trades["reason"][0] == (reason or "not enough cash")


def test_a_blocked_sale_frees_no_slot_and_a_limit_down_stock_can_be_bought():
    closes = {"SH600001": [10, 9, 8.1, 8.1, 8.1], "SH600002": [10] * 5}
    result = run(closes, {"SH600001": [2, 0, 0, 0, 0], "SH600002": [1] * 5})
    assert result.trades["reason"].tolist() == ["", "limit down", "no free slot: a sale was blocked", "", ""]
    assert result.daily["holdings"].max() == 1


def test_holding_every_stock_is_pointed_out():
    closes, scores = {"A": [10.0] * 5, "B": [20.0] * 5}, {"A": [1] * 5, "B": [0] * 5}
    assert ["every stock" in repr(run(closes, scores, top)) for top in (1, 2)] == [False, True]


def test_a_delisted_stock_is_closed_out():
    result = run({"A": [10, 10, 9, None, None], "B": [10] * 5}, {"A": [2, 2, 2, None, None], "B": [1] * 5})
    assert result.trades["reason"][1].startswith("delisted") and result.holdings[-1, 0] == 0


def test_a_volume_cap_cuts_orders():
    first = run({"A": [10] * 5}, {"A": [1] * 5}, volume_cap=0.01).trades.iloc[0]
    assert (first["shares"], first["status"], first["reason"]) == (10_000, "partial", "volume cap")


@pytest.fixture(scope="module")
def usual(market):
    return sl.backtest(market.truth, market.prices, top=10)


@pytest.mark.parametrize(
    "option",
    [
        {"drop": 1},
        {"rebalance": 5},
        {"slippage": 0.001},
        {"volume_cap": 0.01},
        {"buy_cost": 0.0},
        {"sell_cost": 0.0},
        {"market": "cn"},
        {"rules": "qlib"},
    ],
)
def test_every_option_changes_the_result_and_the_books_balance(option, market, usual):
    result = sl.backtest(market.truth, market.prices, top=10, **option)
    daily = result.daily
    assert daily["account"].iloc[-1] != pytest.approx(usual.daily["account"].iloc[-1], rel=1e-4)
    assert 1e8 * (1 + daily["return"] - daily["cost"]).prod() == pytest.approx(daily["account"].iloc[-1])
    assert daily["cash"].min() > -1e-3 and (daily["holdings"].max() <= 10 or "rules" in option)


def test_the_report_shows_tilts_and_keeps_symbols_as_text(market, tmp_path):
    names = {"SIM0001": "<script>alert(1)</script>", "SIM0002": "=1+1", "Sector 1": "<b>$x$"}
    scores = market.truth.assign(score=market.truth["symbol"].isin(["SIM0001", "SIM0002", "SIM0006"]) * 1.0)
    sl.backtest(
        scores.replace(names),
        market.prices.replace(names),
        top=3,
        sectors=market.sectors.replace(names),
        out=tmp_path / "b",
    )
    results, page = (
        json.loads((tmp_path / "b" / "results.json").read_text()),
        (tmp_path / "b" / "report.html").read_text(),
    )
    assert (
        results["tilts"]["sectors"]["Sector 4"]["portfolio"] == 0
        and results["tilts"]["sectors"]["Sector 2"]["portfolio"] > 0.1
    )
    assert "Benchmark: the equal-weighted universe" in page and "&lt;b&gt;$x$" in page and "<b>" not in page
    assert ",'=1+1," in (tmp_path / "b" / "trades.csv").read_text()


def test_nothing_trades_without_volume_and_a_spike_in_the_index_is_no_return():
    prices = pd.DataFrame({"symbol": "A", "close": [10, 10, 9, 10, 10], "volume": [1, 1, 0, 1, 1]}, DAYS)
    index = pd.DataFrame({"close": [1, 1, 1, 100, 1]}, DAYS)
    result = sl.backtest(prices[1:].assign(score=1), prices, index, top=1)
    assert result.trades["reason"][0] == "suspended" and result.daily[["return", "bench"]].abs().max().max() < 1e-9


@pytest.mark.parametrize(
    ("symbol", "since", "fee"),
    [("SH600001", "2023-08-14", 0.0015), ("SH600001", "2023-08-28", 0.001), ("510300", "2023-08-14", 0.0005)],
)
def test_stamp_duty_follows_the_date_and_spares_funds(symbol, since, fee):
    days = pd.bdate_range(since, periods=5)
    scores = pd.DataFrame({symbol: [2, 0, 0, 0, 0], "600002": 1}, days)
    sale = sl.backtest(scores, scores * 0 + 10, top=1).trades.query("side == 'sell'").iloc[0]
    assert sale["cost"] / sale["value"] == pytest.approx(fee)


@pytest.mark.parametrize(
    ("code", "listed_as", "reason"),
    [
        ("510300", "510300.SH", "limit up"),
        ("159919", "SZ159919", "limit up"),
        ("900901", "900901.SS", "limit up"),
        ("200002", "200002.SZ", "limit up"),
        ("588000", "588000.SH", ""),
        ("159915", "159915.SZ", ""),
    ],
)
def test_funds_and_b_shares_have_their_own_exchange_and_limit(code, listed_as, reason):
    assert run({listed_as: [10, 11, 11, 11, 11]}, {code: [1] * 5}).trades["reason"][0] == (reason or "not enough cash")


def test_each_stock_pays_its_own_markets_costs():
    trades = run({"KO": [10] * 5, "BP.L": [10] * 5}, {"KO": [1] * 5, "BP.L": [2] * 5}, top=2).trades
    assert (trades["cost"] / trades["value"]).tolist() == pytest.approx([0.001, 0.0005])


def test_tied_scores_choose_nothing(tmp_path):
    closes = dict.fromkeys("ABCD", [10] * 5)
    result = run(closes, dict.fromkeys("ABCD", [0] * 5), top=2, out=tmp_path / "b")
    assert result.trades.empty and "Tied scores choose nothing" in (tmp_path / "b" / "report.html").read_text()
    flags = {"A": [0] * 5, "B": [0] * 5, "C": [1, 0, 0, 0, 0], "D": [0] * 5}
    assert run(closes, flags, top=2).trades[["symbol", "side"]].to_numpy().tolist() == [["C", "buy"]]


@pytest.mark.parametrize(
    ("closes", "scores"), [([10, 10, None, 10, 10], [2, 2, None, 2, 2]), ([10] * 5, [2, 2, -np.inf, np.inf, 2])]
)
def test_a_suspension_or_an_infinite_score_causes_no_sale(closes, scores):
    trades = run({"A": closes, "B": [10] * 5}, {"A": scores, "B": [1, 1, 1, 1, np.inf]}).trades
    assert trades[["symbol", "side"]].to_numpy().tolist() == [["A", "buy"]]


def test_a_day_with_most_scores_missing_causes_no_sale(market):
    day = np.unique(market.truth["date"])[100]
    result = sl.backtest(
        market.truth[(market.truth["date"] != day) | (market.truth["symbol"] < "SIM0005")], market.prices, top=10
    )
    assert day not in set(result.trades["signal_date"]) and str(day)[:10] in repr(result.findings)


def test_the_verdict_says_when_the_limits_leave_risk_unused_and_names_no_absent_sectors(tmp_path):
    market = sl.simulate_market(stocks=12, days=120, signal=0.25)
    sl.backtest(market.truth, market.prices, out=tmp_path / "b", tracking_error=0.04, max_weight=0.005)
    results = json.loads((tmp_path / "b" / "results.json").read_text())
    verdict = " ".join(results["verdict"])
    assert f"only {results['predicted_tracking_error']:.1%} of the 4.0% allowed" in verdict
    assert "sectors" not in verdict and "sectors" not in results["attribution"]
