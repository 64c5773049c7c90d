import numpy as np
import pandas as pd
import pytest
from support import UNTIL

import stockloom as sl
from stockloom.factors.labels import Label

PRICES = ["open", "high", "low", "close"]


@pytest.fixture(scope="module")
def model(forecaster_folder):
    return sl.Forecaster.from_pretrained(forecaster_folder)


@pytest.fixture(scope="module")
def prices(market):
    """The stocks that trade on each of the last 80 days."""
    recent = market.prices[market.prices["date"] >= np.unique(market.prices["date"])[-80]]
    return recent[recent.groupby("symbol")["date"].transform("size") == 80].reset_index(drop=True)


@pytest.fixture(scope="module")
def order(model, prices):
    """Symbols from the best to the worst."""
    return model.rank(prices)["symbol"].tolist()


def last_bars(prices, symbols):
    return (prices["date"] == prices["date"].max()) & prices["symbol"].isin(symbols)


def damage(prices, symbols, kind):
    prices, last = prices.copy(), last_bars(prices, symbols)
    if kind == "absent":
        return prices[~last]
    if kind == "copied":
        prices.loc[last, [*PRICES, "volume"]] = prices[[*PRICES, "volume"]].shift()[last]
    else:
        prices.loc[last, kind] = np.nan
    return prices


def holding(symbols):
    return pd.DataFrame({"symbol": symbols, "shares": 100})


@pytest.mark.parametrize("kind", ["absent", "copied", "close", "volume"])
def test_a_last_day_that_is_much_incomplete_is_refused(model, prices, order, kind):
    for symbols in (order[::2], order)[: 1 + (kind != "absent")]:
        broken = damage(prices, symbols, kind)
        with pytest.raises(sl.InputError, match="is incomplete.*until=.2016-12-29"):
            sl.rank(model, broken, holdings=holding(order[:3]))
        assert len(sl.rank(model, broken, until="2016-12-29").scores) == len(order)


@pytest.mark.parametrize("kind", ["absent", "copied", "close", "volume"])
def test_missing_data_causes_no_sale_and_keeps_its_place(model, prices, order, kind):
    worst = order[-2:]
    ranking = sl.rank(model, damage(prices, worst[:1], kind), holdings=holding(worst), top=3)
    assert ranking.orders[["symbol", "side"]].to_numpy().tolist() == [
        [worst[1], "sell"],
        *([s, "buy"] for s in order[:2]),
    ]
    assert "left alone, as they have" in repr(ranking.findings) and worst[0] in set(ranking.findings.table()["symbol"])


def test_what_the_model_does_not_cover_is_left_alone_and_a_former_member_is_sold(model, prices, order, tmp_path):
    fund, former, *others = order
    members = pd.DataFrame({"symbol": [former, *others], "end": ["2016-12-01"] + [None] * len(others)})
    held = pd.concat([holding([fund, former, "SPY"]), pd.DataFrame({"symbol": ["USD Cash"], "shares": -5})])
    sl.rank(model, prices, tmp_path / "s.csv", members=members, holdings=held, top=2)
    orders = pd.read_csv(tmp_path / "s-orders.csv")
    assert orders["symbol"].tolist() == [former, *others[:2]] and orders["reason"][0] == "no longer in the universe"
    assert set(pd.read_csv(tmp_path / "s-findings.csv")["symbol"]) == {fund, "SPY", "USD Cash"}
    sl.rank(model, prices, tmp_path / "s.csv", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["s.csv"]


@pytest.mark.parametrize("spelling", ["BRK B", "BRKB", "brk_b", "BRK/B"])
def test_a_class_share_is_held_however_it_is_spelled(model, prices, order, spelling):
    orders = sl.rank(model, prices.replace({order[0]: "BRK.B"}), holdings=holding([spelling]), top=1).orders
    assert orders.empty


def test_other_ways_of_missing_data_are_refused_too(model, prices, order):
    days = np.unique(prices["date"])
    snapshots = pd.DataFrame({"date": [days[0]] * len(order) + [days[-1]] * 6, "symbol": order + order[-6:]})
    for broken, members, message in (
        (prices, snapshots, "has 6 members"),
        (prices.assign(volume=prices["volume"].mask(prices["date"] >= days[-2])), None, "parts missing"),
        (prices.assign(volume=prices["volume"].mask(prices["date"] == days[-1], 0)), None, "parts missing"),
        (prices[~prices["date"].isin(days[-25:-1])], None, "No stock has a bar between"),
    ):
        with pytest.raises(sl.InputError, match=message):
            sl.rank(model, broken, members=members, holdings=holding(order[:3]))


def test_stale_own_factors_are_refused(market, tmp_path):
    own = market.truth.rename(columns={"score": "mine"})
    panel = sl.prepare(market.prices, tmp_path / "p", factors=own, alpha158=False)
    model = sl.train_forecaster(panel, tmp_path / "m", until=UNTIL, backbone="ridge")
    is_last = own["date"] == own["date"].max()
    for stale in (
        own[~is_last],
        own[~(is_last & (own["symbol"] < "SIM0030"))],
        own[own["date"] < UNTIL],
        own[own["symbol"] < "SIM0030"],
    ):
        with pytest.raises(sl.InputError, match="mine is missing or stale"):
            sl.rank(model, market.prices, factors=stale)
    late_panel = sl.prepare(market.prices, tmp_path / "late", factors=own[~is_last], alpha158=False)
    with pytest.raises(sl.InputError, match="mine is missing or stale"):
        sl.rank(model, late_panel)


def test_tied_or_broken_scores_order_nothing(forecaster_folder, prices, order):
    model = sl.Forecaster.from_pretrained(forecaster_folder)
    model.network.head.weight.data.zero_()
    ranking = sl.rank(model, prices, holdings=holding(order[-5:]), top=3)
    assert ranking.orders.empty and "tie" in repr(ranking.findings)
    model.network.head.bias.data.fill_(np.nan)
    with pytest.raises(sl.InputError, match="no finite score"):
        sl.rank(model, prices, holdings=holding(order[-5:]), top=3)


def test_orders_are_refused_only_if_an_undecided_jump_changes_them(model, prices, order):
    prices = prices.copy()
    prices.loc[(prices["symbol"] == order[-1]) & (prices["date"] >= "2016-12-28"), PRICES] /= 2.2
    everything = {"holdings": holding(order), "top": len(order)}
    assert sl.rank(model, prices, **everything).orders.empty
    ranks = [model.rank(prices, jumps=word).set_index("symbol")["rank"][order[-1]] for word in ("real", "splits")]
    with pytest.raises(sl.InputError, match=f"(?s)choice of orders.*{order[-1]} on 2016-12-28"):
        sl.rank(model, prices, holdings=holding([]), top=min(ranks))
    assert len(sl.rank(model, prices, holdings=holding([]), top=min(ranks), jumps="real").orders) == min(ranks)


def test_another_market_label_or_universe_needs_the_users_word(model, panel, prices, editor, tmp_path):
    with pytest.raises(sl.InputError, match="market other.*market us.*transfer="):
        model.rank(prices, market="us")
    longer = panel.with_label(Label(horizon=20))
    with pytest.raises(sl.InputError, match=r"C\(t\+21\).*transfer="):
        model.rank(longer)
    with pytest.raises(sl.InputError, match="editor was trained on the label"):
        sl.train_forecaster(longer, tmp_path / "m", backbone="ridge", editor=editor)
    assert len(model.rank(prices, market="us", transfer=True)) and len(sl.EditedWindows(longer, editor, transfer=True))
    core = sl.train_forecaster(panel, tmp_path / "core", until=UNTIL, backbone="ridge", universe="core")
    with pytest.raises(sl.InputError, match="universe 'core'.*universe=.all"):
        core.rank(prices)
    assert len(core.rank(prices, universe="all")) > 2 * len(core.rank(panel))


def test_the_shipped_forecaster_is_for_a_shares_about_as_many_as_its_index():
    prices = sl.simulate_market(400, 75, since="2021-01-04").prices
    chinese = prices.assign(symbol="SH60" + prices["symbol"].str[3:])
    with pytest.raises(sl.InputError, match="universe 'csi300'"):
        sl.rank("forecaster-cn-2020", chinese)
    few = chinese[chinese["symbol"] < "SH600009"]
    ranking = sl.rank("forecaster-cn-2020", [few, prices[:75].assign(symbol="KO")])
    assert "KO" not in set(ranking.scores["symbol"]) and "another market (1): KO" in repr(ranking.findings)
    with pytest.raises(sl.InputError, match="trained on the market cn"):
        sl.rank("forecaster-cn-2020", few.assign(symbol=few["symbol"].str[2:] + ".KS"))
