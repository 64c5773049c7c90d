import json

import numpy as np
import pandas as pd
import pytest

import stockloom as sl
from stockloom.prices.findings import Verdict
from stockloom.prices.read import read_repaired

PRICES = ["open", "high", "low", "close"]
FORMS = {"whole": [*PRICES, "volume"], "with volume": ["close", "volume"], "closes": ["close"]}
DAY = 60


@pytest.fixture
def stock():
    return sl.simulate_market(1, 120, seed=3, since="2021-01-04").prices


def split(stock, shares, day=DAY):
    stock = stock.copy()
    stock.loc[day:, PRICES] /= shares
    stock.loc[day:, "volume"] *= shares
    return stock


def spiked(stock, columns=PRICES, times=100):
    stock = stock.copy()
    stock.loc[DAY, columns] *= times
    return stock


def crashed(stock, ratio, surge=20):
    stock = stock.copy()
    stock.loc[DAY:, PRICES] *= ratio
    stock.loc[DAY, ["high", "low", "volume"]] *= np.float32([1.1, 0.9, surge])
    return stock


def only(stock, form):
    return stock[["date", "symbol", *FORMS[form]]]


def held(prices, **options):
    return sl.backtest(prices[["date", "symbol"]].assign(score=1.0), prices, top=1, **options)


def verdicts(prices, **options):
    return [jump.verdict for jump in read_repaired(prices, sl.ReadOptions(**options)).findings.jumps]


@pytest.mark.parametrize(
    "damage",
    [*(lambda stock, n=n: split(stock, n) for n in (1.5, 2, 7, 50, 0.1)), spiked, lambda s: spiked(s, ["close"], 10)],
)
def test_splits_and_spikes_are_named_and_are_no_return(stock, damage):
    bars = read_repaired(damage(stock))
    assert f"SIM0000 on {stock['date'][DAY].date()}" in repr(bars.findings)
    np.testing.assert_allclose(np.diff(np.log(bars["close"])), np.diff(np.log(stock["close"])), atol=0.03)
    assert (bars["high"] / bars["low"]).max() < 1.2


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shares", [1.25, 1.5, 2, 3, 10, 50, 0.5, 0.1])
def test_a_split_is_never_booked_whatever_the_columns(stock, form, shares):
    try:
        returns = held(only(split(stock, shares), form)).daily["return"]
    except sl.InputError as refusal:
        assert "jumps=" in str(refusal) and str(stock["date"][DAY].date()) in str(refusal)
        returns = held(only(split(stock, shares), form), jumps="splits").daily["return"]
    np.testing.assert_allclose(returns, held(stock).daily["return"], atol=0.03)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("ratio", [0.7, 0.5, 0.4, 0.1, 2.0])
def test_a_real_move_is_never_erased_whatever_the_columns(stock, form, ratio):
    assert Verdict.SPLIT not in verdicts(only(crashed(stock, ratio, 20 / min(ratio, 1)), form))


def test_a_crash_on_heavy_volume_is_real_without_asking(stock):
    assert held(crashed(stock, 0.57)).daily["return"].min() == pytest.approx(-0.43, abs=0.03)


def test_a_split_becomes_no_label_or_volatility(stock, tmp_path, generator):
    labels = sl.prepare(split(stock, 4), tmp_path / "panel").labels
    assert np.isnan(labels[54:60]).all() and np.nanmin(labels) > -0.3
    whole, quartered = (generator(table, 5, 50, seed=0).values["close"] for table in (stock, split(stock, 4)))
    np.testing.assert_allclose(quartered, whole / 4, rtol=1e-4)


def test_an_undecided_jump_drops_labels_and_is_refused_only_where_it_is_held(stock, tmp_path):
    prices = pd.concat([only(split(stock, 2), "closes"), only(stock, "closes").assign(symbol="OTHER")])
    scores = prices[["date", "symbol"]].assign(score=(prices["symbol"] == "OTHER") * 1.0)
    panel = sl.prepare(prices, tmp_path / "p", factors=scores, alpha158=False)
    assert np.isnan(panel.labels[120 + 54 : 120 + 60]).all() and np.nanmin(panel.labels) > -0.3
    for source in (prices, sl.load_panel(tmp_path / "p")):
        result = sl.backtest(scores, source, top=1)
        assert [str(jump) for jump in result.findings.jumps_with(Verdict.UNDECIDED)] == ["SIM0000 on 2021-03-29"]
        assert result.daily["bench"].min() > -0.1
        other_way = scores.assign(score=-scores["score"])
        with pytest.raises(sl.InputError, match=r"SIM0000 on 2021-03-29: close -\d\d"):
            sl.backtest(other_way, source, top=1)
        worst = [sl.backtest(other_way, source, top=1, jumps=word).daily["return"].min() for word in ("real", "splits")]
        assert worst[0] < -0.45 and worst[1] > -0.1


@pytest.mark.parametrize("ratio", ["", "3", "0.3333333"])
def test_a_table_settles_each_jump_and_can_overrule_a_verdict(stock, tmp_path, ratio):
    prices = only(split(split(stock, 3), 50, day=90), "closes")
    days = [str(stock["date"][day].date()) for day in (DAY, 90)]
    rows = [f"sim0000,{days[0]},Split,{ratio}", f"SIM0000,{days[1]},real,", "ELSEWHERE,2001-01-02,real,"]
    (tmp_path / "jumps.csv").write_text("\n".join(["symbol,date,verdict,ratio", *rows]))
    returns, true = held(prices, jumps=tmp_path / "jumps.csv").daily["return"], stock["close"].pct_change()
    assert returns[DAY - 1] == pytest.approx(true[DAY], abs=1e-3) and returns[89] < -0.97


def test_a_refusal_holds_the_table_to_edit(stock):
    prices = only(split(stock, 2), "closes")
    with pytest.raises(sl.InputError) as refusal:
        held(prices)
    with pytest.raises(sl.InputError, match="real or split, not 'undecided'"):
        held(prices, jumps=refusal.value.jumps)
    assert held(prices, jumps=refusal.value.jumps.assign(verdict="split")).daily["return"].min() > -0.1


def test_risk_is_refused_while_an_undecided_jump_still_moves_it(generator):
    stock = sl.simulate_market(1, 1100, seed=3, since="2021-01-04").prices
    with pytest.raises(sl.InputError, match="forecast of risk"):
        generator(only(split(stock, 2, day=1050), "closes"), 1, 10)
    settled = generator(only(split(stock, 2, day=1050), "closes"), 1, 200, seed=0, jumps="splits")
    clean = generator(only(stock, "closes"), 1, 200, seed=0)
    np.testing.assert_allclose(settled.values["close"], clean.values["close"] / 2, rtol=0.01)
    shipped = sl.PriceGenerationPipeline.from_pretrained()
    assert shipped(only(split(stock, 2, day=200), "closes"), 1, 10).findings.jumps_with(Verdict.UNDECIDED)


@pytest.mark.parametrize(("column", "times"), [("high", 100), ("high", 3), ("low", 0.1), ("open", 0.01), ("low", 10)])
def test_one_wrong_price_is_replaced_and_named(stock, generator, column, times):
    wrong, clean = (generator(table[:62], 1, 300, seed=0) for table in (spiked(stock, [column], times), stock[:62]))
    assert [fix.column for fix in wrong.findings.corrections] == [column]
    assert wrong.values["close"].std() == pytest.approx(clean.values["close"].std(), rel=0.1)


def test_a_close_adjusted_unlike_its_bar_is_refused(stock):
    with pytest.raises(sl.InputError, match="not adjusted alike"):
        held(stock.assign(close=stock["close"] * 0.8))


def test_a_symbol_that_returns_after_a_long_absence_is_no_profit(stock):
    stock.loc[DAY:, "date"] += pd.Timedelta(weeks=70)
    stock.loc[DAY:, PRICES] *= 1.2
    with pytest.raises(sl.InputError, match="another company"):
        held(stock)
    assert held(stock, jumps="splits").daily["return"][DAY - 1] == pytest.approx(0, abs=1e-6)
    assert Verdict.UNDECIDED not in verdicts(stock.assign(symbol="SH600001"))  # codes are not reused there


def test_prices_adjusted_by_subtraction_are_refused(stock):
    stock[PRICES] -= 0.99 * stock["low"].min()
    with pytest.raises(sl.InputError, match="subtracting dividends"):
        held(stock.assign(symbol="600001"))


@pytest.mark.parametrize(
    ("symbol", "market", "verdict"),
    [
        ("600001.SH", None, Verdict.SPLIT),
        ("830799.BJ", None, None),
        ("600001.SH", "other", Verdict.REAL),
        ("ANYTHING", "cn", Verdict.SPLIT),
    ],
)
def test_a_fall_beyond_the_price_limit_is_a_bonus_issue_however_heavy_the_volume(stock, symbol, market, verdict):
    stock = split(stock, 1.35)
    stock.loc[DAY, "volume"] *= 30
    assert verdicts(stock.assign(symbol=symbol), market=market) == [verdict] * bool(verdict)


def test_two_falls_around_a_missing_row_and_a_funds_fall_are_not_erased(stock):
    fallen = stock.copy()
    fallen.loc[DAY:, PRICES] *= 0.82
    assert verdicts(fallen.drop(index=DAY - 1).assign(symbol="600001.SH")) == [Verdict.UNDECIDED]
    assert Verdict.SPLIT not in verdicts(fallen.assign(symbol="159781.SZ"))


@pytest.mark.parametrize("damage", [spiked, lambda stock: split(stock, 2), lambda stock: crashed(stock, 0.5, 3)])
def test_repair_never_looks_ahead(stock, damage):
    short, whole = read_repaired(damage(stock)[: DAY + 1]), read_repaired(damage(stock))
    for name, column in short.values.items():
        np.testing.assert_array_equal(column, whole[name][: DAY + 1])


def test_filler_rows_are_suspensions(stock):
    stock.loc[50, [*PRICES, "volume"]] = [stock["close"][49]] * 4 + [0]
    assert stock["date"][50] not in read_repaired(stock).date.astype("M8[ns]")


def test_a_price_of_zero_gives_missing_factors_not_infinite_ones(stock):
    stock.loc[80, ["open", "high", "low"]] = 0
    factors = sl.alpha158(stock).iloc[:, 2:]
    assert factors["KMID"].isna()[80] and not np.isinf(factors).any().any()


def test_repairs_and_stocks_left_out_reach_the_result_its_json_and_its_report(stock, generator, tmp_path):
    prices = pd.concat([spiked(split(stock, 4, day=30), ["high"]), stock[-9:].assign(symbol="<SHORT>")])
    paths = sl.generate(prices, tmp_path / "g", model=generator, horizon=2, paths=20)
    saved, page = (tmp_path / "g" / "results.json").read_text(), (tmp_path / "g" / "report.html").read_text()
    assert paths.findings.table()["finding"].tolist() == ["left out", "jump: split", "wrong high"]
    assert json.loads(saved)["findings"] == json.loads(json.dumps(paths.findings.to_json()))
    assert all(text in page for text in ("&lt;SHORT&gt;", "2021-02-15", "wrong high"))
