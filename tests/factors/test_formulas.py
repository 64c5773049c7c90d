import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FIXTURES, TEST, UNTIL

import stockloom as sl
from stockloom.factors.expressions.nodes import reachable
from stockloom.factors.expressions.operators import OPERATORS, Argument
from stockloom.factors.expressions.parser import parse

seeded = settings(derandomize=True, deadline=None, database=None)
NUMBERS = {
    Argument.WINDOW: st.integers(1, 9),
    Argument.OFFSET: st.integers(1, 4),
    Argument.SPAN: st.sampled_from([2, 0.7]),
    Argument.LEVEL: st.sampled_from([0, 0.3, 1]),
}


@st.composite
def formula_texts(draw, depth=3):
    if depth == 0:
        return draw(st.sampled_from(["$close", "$open", "$volume", "$change", "$market"]))
    name = draw(st.sampled_from([name for name in OPERATORS if not name.startswith("Industry")]))
    parts = [NUMBERS[kind] if kind in NUMBERS else formula_texts(depth - 1) for kind in OPERATORS[name].arguments]
    return f"{name}({', '.join(str(draw(part)) for part in parts)})"


@pytest.fixture(scope="module")
def gappy():
    return pd.read_parquet(FIXTURES / "qlib" / "prices.parquet")


def test_every_shared_operator_matches_pyqlib(gappy):
    expected = pd.read_parquet(FIXTURES / "qlib" / "formulas.parquet").merge(gappy[["date", "symbol"]])
    texts = expected.columns[2:].tolist()
    found = expected[["date", "symbol"]].merge(sl.formulas(gappy, texts, jumps="real"))
    for text in texts:
        np.testing.assert_allclose(found[text], expected[text], rtol=2e-4, atol=2e-5, err_msg=text)
    longest = [text for text in texts if "500" in text]  # longer than the history, as a window of 0 is
    whole = sl.formulas(gappy, {text: text.replace("500", "0") for text in longest}, jumps="real")
    pd.testing.assert_frame_equal(whole, sl.formulas(gappy, longest, jumps="real"))


def test_alpha158_as_formulas_is_the_kernels(gappy):
    found, expected = sl.formulas(gappy, "alpha158", jumps="real"), sl.alpha158(gappy)
    assert list(found) == list(expected)
    np.testing.assert_allclose(found.iloc[:, 2:], expected.iloc[:, 2:], rtol=2e-3, atol=2e-4)
    assert sl.formulas(gappy, "alpha360").shape[1] == 362


def test_operators_across_stocks_are_the_plain_ones(market):
    prices = market.prices[market.prices["date"] < "2015-02-15"].assign(close=lambda table: table["close"].round())
    prices = prices[["date", "symbol", "close", "volume"]]
    texts = ["CSRank($close)", "SectorRank($close)", "SectorZScore($close)", "CSMean($close)"]
    texts += ["CSResidual($close, Log($volume), $close ** 2)"]
    table = sl.formulas(prices, texts, market.sectors[1:], jumps="real").merge(prices).merge(market.sectors[1:], "left")
    by_day, by_sector = table.groupby("date")["close"], table.groupby(["date", "sector"])["close"]
    np.testing.assert_allclose(table[texts[0]], by_day.rank(pct=True), 1e-6)
    np.testing.assert_allclose(table[texts[1]], by_sector.rank(pct=True).fillna(by_day.rank(pct=True)), 1e-6)
    z_scores = by_sector.transform(lambda own: (own - own.mean()) / own.std(ddof=0)).dropna()
    np.testing.assert_allclose(table[texts[2]][z_scores.index], z_scores, atol=1e-5)
    np.testing.assert_allclose(table[texts[3]], by_day.transform("mean"), 1e-6)
    day = table[table["date"] == table["date"].max()].astype({"close": float})
    causes = np.column_stack([np.ones(len(day)), np.log(day["volume"]), day["close"] ** 2])
    np.testing.assert_allclose(
        day[texts[4]], day["close"] - causes @ np.linalg.lstsq(causes, day["close"])[0], atol=1e-4
    )


@settings(seeded, max_examples=8)
@given(st.lists(formula_texts(), min_size=20, max_size=20, unique=True))
def test_later_bars_change_no_value(gappy, texts):
    sectors = pd.DataFrame({"symbol": gappy["symbol"].unique(), "sector": list("ab") * 5})
    whole, early = (
        sl.formulas(own, texts, sectors, jumps="real") for own in (gappy, gappy[gappy["date"] < "2015-05-01"])
    )
    pd.testing.assert_frame_equal(whole[whole["date"] < "2015-05-01"].reset_index(drop=True), early, check_exact=True)


@settings(seeded, max_examples=300)
@given(
    st.lists(
        st.sampled_from([*"()+-*/,<&.$0 é[", "$close", "Ref(", "Mean(", "-1", "5", "1e999", "x", "**"]), max_size=12
    )
)
def test_any_text_is_a_formula_that_looks_back_or_gets_a_message(pieces):
    try:
        assert parse("f", "".join(pieces), ["close"]).latest <= 0
    except sl.InputError as error:
        assert "^" in str(error)


def test_shared_parts_are_one_node():
    first, second = (parse("f", text) for text in ("Mean($close, 5) / $open", "Mean( $close,5 ) * 2"))
    assert len(reachable([first, second])) == len(reachable([first])) + 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("$close / Ref($close, -1)", r"later day.*\n.*\n {11}\^{15}$"),
        ("mean($close, 5)", "Perhaps Mean"),
        ("$close + $clos", r"no column \$clos.*\n.*\n {11}\^{5}$"),
        ("Max($close, $open)", "Greater and Less"),
        ("$close > 1 & $open > 1", "own brackets"),
        ("__import__('os').getcwd()", "only columns"),
        ("Abs(" * 80 + "$close" + ")" * 80, "nested more than"),
        ("$close+" * 1000 + "1", "limit of 4,000"),
        ("Mean($close, 10 ** 9)", "at most 5,000"),
        ("SectorRank($close)", "sectors="),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_shown_at_its_place(gappy, text, message):
    with pytest.raises(sl.InputError, match=message):
        sl.formulas(gappy, {"f": text})


def test_a_file_of_formulas_reads_as_people_write_it(gappy, tmp_path):
    lines = "# mine\r\nup = $close >= $open  # rises\r\n\r\nMA{2,3}: Mean($close, {d})\r\n$high == $low\r\n"
    (tmp_path / "f.txt").write_text(lines, "utf-8-sig")
    assert list(sl.formulas(gappy, tmp_path / "f.txt"))[2:] == ["up", "MA2", "MA3", "$high == $low"]
    (tmp_path / "g.txt").write_text("动量 = $close / Ref($close, 20)", "gbk")
    assert list(sl.formulas(gappy, [tmp_path / "g.txt", (["$open"], ["first"])]))[2:] == ["动量", "first"]


def test_gaps_in_a_factor_change_neither_its_duplicates_nor_its_turnover(market, tmp_path):
    own = market.truth.assign(late=market.truth["score"].where(market.truth["date"] > "2016"))
    is_known = np.random.default_rng(0).random(len(own)) > 0.3
    own["fixed"] = own["symbol"].str[3:].astype(float).where(is_known)
    panel = sl.prepare(market.prices, tmp_path / "p", factors=own, factor_age=0, alpha158=False)
    table = sl.screen(panel).table.set_index("factor")
    assert table["like"]["late"] == table["like"]["score"] and table["turnover"]["fixed"] < 0.02
    leader = table.loc[table["like"]["score"]]
    assert leader["adds"] == pytest.approx(leader["rank_ic"], rel=0.1)


def test_a_model_carries_its_formulas_to_fresh_bars(market, tmp_path):
    prices = market.prices.assign(pe=np.random.default_rng(0).normal(20, 5, len(market.prices)))
    texts = {
        "reversal": "SectorRank(Mean($change - $market, 20))",
        "cheap": "$vwap / EMA($pe, 3)",
        "fell": "Mean($change < 0, 30)",
    }
    options = {"sectors": market.sectors, "alpha158": False, "label": "CSRank(Ref($close, -4) / Ref($open, -1))"}
    panel = sl.prepare(prices, tmp_path / "p", formulas=texts, **options)
    assert (panel.label.horizon, panel.label.reach) == (3, 4) and np.nanmean(panel.labels) == pytest.approx(
        0.51, abs=0.01
    )
    assert np.isnan(panel.labels[panel.bars.slot >= 516]).all()
    sl.train_forecaster(panel, tmp_path / "m", until=UNTIL, backbone="ridge")
    model = sl.Forecaster.from_pretrained(tmp_path / "m")
    days = np.unique(prices["date"])
    fresh = model.rank(prices[prices["date"] >= days[-70]], days[-10], sectors=market.sectors)
    pd.testing.assert_frame_equal(fresh, model.rank(panel, days[-10]))
    for broken, message in (
        (prices[prices["date"] >= days[-30]], "Too short a history"),
        (prices[prices["symbol"] < "SIM0010"], "whole market"),
        (prices.assign(vwap=prices["close"]), "had neither in training"),
        (market.prices, r"no column \$pe"),
    ):
        with pytest.raises(sl.InputError, match=message):
            model.rank(broken, sectors=market.sectors)
    other = sl.prepare(prices, tmp_path / "q", formulas=texts | {"fell": "$change"}, **options)
    with pytest.raises(sl.InputError, match="knows fell as Mean"):
        model.rank(other, TEST[0])
    with pytest.raises(sl.InputError, match="whole history"):
        sl.prepare(prices, tmp_path / "r", formulas=["Mean($close, 0)"])


def test_the_screen_finds_the_signal_its_duplicate_and_nothing_in_noise(market, tmp_path):
    random = np.random.default_rng(0)
    noise = {f"noise {index}": random.normal(size=len(market.truth)) for index in range(30)}
    own = market.truth.assign(
        **noise, **{"<b>copy": -market.truth["score"] + 0.1 * market.truth["score"].std() * noise["noise 0"]}
    )
    panel = sl.prepare(market.prices, tmp_path / "p", factors=own, alpha158=False)
    result = sl.screen(panel, tmp_path / "s")
    table = result.table.set_index("factor")
    assert result.verdict.startswith("2 of 32") and table["like"]["score"] == table["like"]["<b>copy"]
    assert (
        table["adds"].abs().idxmax() == table["like"]["score"]
        and "<b>" not in (tmp_path / "s" / "report.html").read_text()
    )
    assert table["turnover"]["score"] < 0.3 < 0.9 < table["turnover"]["noise 1"]
    assert table["rank_ic"]["score"] > 2 * table["rank_ic_after_20"]["score"]
    plain = sl.analyze_scores(market.truth, market.prices).correlations()["rank_ic"].mean()
    assert table["rank_ic"]["score"] == pytest.approx(plain, abs=0.005)
    assert sl.screen(panel, until=UNTIL).results["setup"]["last_day"] == "2016-06-22"
