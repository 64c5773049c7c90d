import numpy as np
import pandas as pd
import pytest
from support import TEST, UNTIL, rank_ic

import stockloom as sl


def stored(panel):
    factors = np.concatenate(list(panel.factor_blocks(np.arange(len(panel)))))
    return panel.bars.keys().assign(**dict(zip(panel.factor_names, factors.T, strict=True)))


def prepared(market, tmp_path, factors, **options):
    return sl.prepare(market.prices, tmp_path / "p", factors=factors, alpha158=False, **options)


@pytest.fixture(scope="module")
def quarterly(market):
    keys = pd.MultiIndex.from_product(
        [pd.date_range("2014-12-31", "2016-03-31", freq="QE", unit="ns"), market.sectors["symbol"]],
        names=["date", "symbol"],
    )
    return keys.to_frame(index=False).assign(book=np.random.default_rng(0).normal(size=len(keys)))


@pytest.mark.parametrize(("age", "days"), [(None, 200), (30, 30), (0, 0)])
def test_a_value_holds_from_its_date_up_to_an_age(market, quarterly, tmp_path, age, days):
    quarterly = quarterly.assign(book=quarterly["book"].mask(quarterly.index % 7 == 0))
    panel = prepared(market, tmp_path, quarterly, factor_age=age)
    table = stored(panel).sort_values("date", kind="stable")
    known = quarterly.dropna()
    expected = pd.merge_asof(
        table[["date", "symbol"]], known, on="date", by="symbol", tolerance=pd.Timedelta(days=days)
    )
    np.testing.assert_allclose(table["book"], expected["book"], rtol=1e-6)
    assert not days or f"up to {days} days" in repr(panel.findings)


def test_tables_add_up_and_percentages_are_numbers(market, quarterly, tmp_path):
    margins = market.truth.rename(columns={"score": "margin"}).assign(margin="1.25%", note="text")
    margins.to_csv(tmp_path / "margins.csv", index=False)
    panel = prepared(market, tmp_path, [quarterly[:100], tmp_path / "margins.csv", quarterly[100:]])
    assert sorted(panel.factor_names) == ["book", "margin"] and "note (of the factors)" in repr(panel.findings)
    assert set(stored(panel)["margin"]) == {np.float32(0.0125)} and stored(panel)["book"].notna().mean() > 0.8


def test_a_signal_on_a_large_offset_survives_into_fresh_scores(market, tmp_path):
    own = market.truth.assign(score=1.7e9 + market.truth["score"]).rename(columns={"score": "mine"})
    panel = prepared(market, tmp_path, own)
    model = sl.train_forecaster(panel, tmp_path / "m", until=UNTIL, backbone="ridge")
    scores = model.rank(market.prices, TEST[0], factors=own)
    assert rank_ic(scores, panel) > 0.2
    pd.testing.assert_frame_equal(scores, model.rank(panel, TEST[0]))


def test_what_matches_no_prices_is_named(market, tmp_path):
    prices = market.prices.replace({"SIM0000": "BRK.B", "SIM0001": "BF-B"})
    members = pd.DataFrame({"symbol": ["BRKB", "BF B", "GONE"], "Accrual Date": ["-", "-", "Mar 01, 2015"]})
    sectors = market.sectors.replace({"SIM0000": "brk_b", "SIM0001": "LOST"})
    panel = sl.prepare(prices, tmp_path / "p", members=members, sectors=sectors)
    assert set(panel.bars.symbols[panel.bars.stock[panel.members("series")]]) == {"BRK.B", "BF-B"}
    assert {entry.symbol for entry in sl.load_panel(tmp_path / "p").findings.left_out} == {"GONE", "LOST", "BF-B"}
