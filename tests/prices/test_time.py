import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stockloom as sl
from stockloom.prices.calendars import future_days
from stockloom.prices.exchanges import SHANGHAI, closed_weekdays, exchange_of

PRICES = ["open", "high", "low", "close"]


def on_days(symbol, days, seed=0):
    return sl.simulate_market(1, 2 * len(days), seed=seed).prices[: len(days)].assign(symbol=symbol, date=days)


def sessions(code, first="2023-01-03", last="2023-06-30"):
    closed = closed_weekdays(code, np.datetime64(first), np.datetime64(last))
    return pd.bdate_range(first, last).difference(pd.to_datetime(closed))


@pytest.mark.parametrize(("step", "name"), [("W-FRI", "weekly"), ("MS", "monthly"), ("BQE", "quarterly")])
def test_slower_bars_are_refused_as_such_and_left_out_of_a_daily_table(step, name):
    slow = on_days("SLOW", pd.date_range("2015-01-01", periods=30, freq=step))
    with pytest.raises(sl.InputError, match=f"{name} bars"):
        sl.read_prices(slow)
    mixed = sl.read_prices([slow, sl.simulate_market(2, 30).prices])
    assert "SLOW" not in set(mixed["symbol"]) and "not daily (1): SLOW" in mixed.attrs["summary"]


def test_weekly_bars_joined_to_daily_ones_are_refused():
    days = pd.date_range("2020-01-03", periods=30, freq="W-FRI").append(pd.bdate_range("2020-07-27", periods=200))
    with pytest.raises(sl.InputError, match="partly weekly"):
        sl.read_prices(on_days("JOINED", days))


@pytest.mark.parametrize(("count", "timezone"), [(20, None), (2, "Asia/Shanghai")])
def test_utc_stamps_that_lost_their_zone_land_on_the_right_day(count, timezone):
    days = pd.bdate_range("2023-03-14", periods=count, unit="ns")
    prices = on_days("600001.SH", days.tz_localize("Asia/Shanghai").tz_convert(None))
    assert sl.read_prices(prices, timezone=timezone)["date"].tolist() == days.tolist()


def test_a_thinly_traded_stock_is_still_daily():
    days = pd.bdate_range("2020-01-01", periods=400)
    assert len(sl.read_prices(on_days("THIN", days[np.random.default_rng(0).random(400) < 0.15]))) > 40


@pytest.mark.parametrize(
    "stamps",
    [
        ["date", "2023-06-21 09:35", "2023-06-21 13:00", "2023-06-21 15:55"],
        ["date", "06/21/2023 9:35 AM", "06/21/2023 12:30 PM", "06/21/2023 3:55 PM"],
        ["<DATE>,<TIME>", "20230621,93500", "20230621,130000", "20230621,155500"],
        ["timestamp", "2023-06-21T13:35:00Z", "2023-06-21T17:00:00Z", "2023-06-22T00:05:00Z"],  # after hours
    ],
)
def test_intraday_bars_are_refused_as_such_or_resampled(stamps, tmp_path):
    bars = ["open,high,low,close,volume", "10,11,9,10.5,100", "10.5,13,10,12,200", "12,12,8,11,300"]
    header, *rows = map(",".join, zip(stamps, bars, strict=True))
    (tmp_path / "KO.csv").write_text("\n".join([header, *rows[::-1]]))
    with pytest.raises(sl.InputError, match="intraday.*resample="):
        sl.read_prices(tmp_path / "KO.csv")
    daily = sl.read_prices(tmp_path / "KO.csv", resample=True)
    assert daily.astype({"date": str}).to_numpy().tolist() == [["2023-06-21", "KO", 10, 13, 8, 11, 600]]


@pytest.mark.parametrize("spell", [lambda stamps: stamps, lambda stamps: stamps.astype(str), lambda s: s.astype(int)])
@pytest.mark.parametrize("hour", [0, 10, 16])
def test_utc_stamps_land_on_each_exchanges_day_through_clock_changes(spell, hour):
    days = pd.bdate_range("2023-03-06", "2023-04-14", unit="ns")
    zones = {"AAPL": "America/New_York", "BHP.AX": "Australia/Sydney", "BP.L": "Europe/London", "600519.SS": "PRC"}
    tables = [
        pd.DataFrame({"date": (days + pd.Timedelta(hours=hour)).tz_localize(zone).tz_convert("UTC"), "symbol": symbol})
        for symbol, zone in zones.items()
    ]
    table = pd.concat(tables, ignore_index=True).assign(close=1.0)
    prices = sl.read_prices(table.assign(date=spell(table["date"])))
    assert prices["date"].tolist() == days.tolist() * 4


def test_utc_stamps_of_an_unknown_exchange_go_by_their_weekdays_or_are_refused():
    def stamped(days, zone):
        return pd.DataFrame({"date": days.tz_localize(zone).tz_convert("UTC"), "symbol": "Some company", "close": 1.0})

    days = pd.bdate_range("2023-03-13", "2023-04-07", unit="ns")
    for zone in ("Europe/London", "Asia/Tokyo", "America/Chicago"):
        assert sl.read_prices(stamped(days, zone))["date"].tolist() == days.tolist()
    with pytest.raises(sl.InputError, match="timezone="):
        sl.read_prices(stamped(days[1:3], "Asia/Tokyo"))
    assert sl.read_prices(stamped(days[1:3], "Asia/Tokyo"), timezone="Asia/Tokyo")["date"].tolist() == list(days[1:3])


STRANGERS = {
    "BTC-USD": pd.date_range("2022-12-01", "2023-07-31"),
    "ALWAYS": pd.date_range("2023-01-03", "2023-06-30"),
    "BP.L": sessions("XLON"),
    "7203.T": sessions("XJPX"),
    "SH600001": sessions("XSHG"),
    "KO": sessions("XNYS"),
    "ZZZ": pd.bdate_range("2023-01-03", "2023-06-30"),
    "RELIANCE": sessions("XNSE"),
}


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    home=st.sampled_from([("XNYS", ["AA", "BB", "CC"]), ("XSHG", ["SH600002", "SZ000003", "300004"])]),
    count=st.integers(1, 3),
    stranger=st.sampled_from(sorted(STRANGERS)),
    seed=st.integers(0, 99),
)
def test_an_unrelated_stock_changes_no_other_stocks_bars_factors_or_labels(
    tmp_path_factory, home, count, stranger, seed
):
    random, days = np.random.default_rng(seed), sessions(home[0])
    own = [on_days(symbol, days, seed + index) for index, symbol in enumerate(home[1][:count])]
    own[0].loc[70:, PRICES] /= 1.4
    own[0] = own[0][random.random(len(days)) > 0.05]
    added = on_days(stranger, STRANGERS[stranger])
    added.loc[50:, PRICES] /= 3

    def panel_of(tables):
        table = sl.prepare(pd.concat(tables), tmp_path_factory.mktemp("panel") / "p").dataset.to_pandas()
        table = table[table["symbol"] != stranger].assign(factor=lambda table: table.get("factor", np.float32(1)))
        return np.stack(table["factors"]), table[["date", "symbol", "label", "close", "volume", "factor"]].to_numpy()

    for alone, together in zip(panel_of(own), panel_of([*own, added]), strict=True):
        pd.testing.assert_frame_equal(pd.DataFrame(alone), pd.DataFrame(together))


def test_a_seven_day_symbol_changes_no_backtest_and_lets_no_label_past_the_cutoff(market, tmp_path):
    coin = on_days("BTC-USD", pd.date_range(market.prices["date"].min(), market.prices["date"].max()))
    alone, together = (sl.backtest(market.truth, prices, top=5) for prices in (market.prices, [market.prices, coin]))
    pd.testing.assert_frame_equal(alone.daily, together.daily)
    panel = sl.prepare([market.prices, coin], tmp_path / "p")
    known = panel.bars.take(panel.label.known_by(panel.bars, np.datetime64("2016-06-30"))).keys()
    last = known.groupby(known["symbol"] == "BTC-USD")["date"].max()
    assert last.astype(str).tolist() == ["2016-06-22", "2016-06-24"]


@pytest.mark.parametrize(
    ("closed", "last", "following"),
    [
        (["2023-09-04", "2023-11-23"], "2023-12-22", "2023-12-26"),  # New York: Christmas
        ([f"2023-10-0{day}" for day in range(2, 7)], "2024-02-08", "2024-02-19"),  # Shanghai: the Spring Festival
        ([], "2023-12-22", "2023-12-25"),
    ],
)
def test_future_days_skip_the_holidays_of_the_exchange_that_fits(closed, last, following):
    days = pd.bdate_range("2023-08-01", last).difference(pd.to_datetime([*closed, *["2024-01-01"] * bool(closed)]))
    assert str(future_days(days.to_numpy().astype("M8[D]"), 1)[0]) == following


def test_future_days_use_the_known_market_where_the_history_holds_no_holiday(generator):
    days = pd.bdate_range(end="2025-09-30", periods=69)
    prices = pd.concat(on_days(f"60000{index}.SH", days, index) for index in range(4))
    assert exchange_of("600000.SH", None) == SHANGHAI
    orders = sl.rank("forecaster-cn-2020", prices, holdings=prices[:0][["symbol"]], top=2).orders
    assert orders["trade_date"].astype(str).tolist() == ["2025-10-09"] * 2
    assert set(generator(prices, 1, 2).dates.astype(str).ravel()) == {"2025-10-09"}
