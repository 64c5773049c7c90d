import numpy as np
import pandas as pd
import pytest

import stockloom as sl
from stockloom.prices.calendars import future_days
from stockloom.prices.read import read_repaired

PRICES = ["open", "high", "low", "close"]


@pytest.fixture
def stock():
    return sl.simulate_market(1, 120, seed=3).prices


def damaged(stock, kind):
    stock = stock.copy()
    if kind == "spike":
        stock.loc[60, PRICES] *= 100
    elif kind == "close alone":
        stock.loc[60, "close"] *= 10
    else:
        stock.loc[60:, PRICES] /= kind
        stock.loc[60:, "volume"] *= kind
    return stock


@pytest.mark.parametrize("kind", [2, 7, 1.5, 0.1, "spike", "close alone"])
def test_splits_and_spikes_are_named_and_are_no_return(stock, kind, caplog):
    caplog.set_level("INFO")
    bars = read_repaired(damaged(stock, kind))
    assert f"SIM0000 on {stock['date'][60].date()}" in caplog.text
    np.testing.assert_allclose(np.diff(np.log(bars["close"])), np.diff(np.log(stock["close"])), atol=0.05)
    assert (bars["high"] / bars["low"]).max() < 1.2


def test_a_break_becomes_no_label_profit_or_volatility(stock, tmp_path, generator):
    split = damaged(stock, 4)
    labels = sl.prepare(split, tmp_path / "panel").labels
    assert np.isnan(labels[54:60]).all() and np.nanmin(labels) > -0.3
    assert sl.backtest(split[["date", "symbol"]].assign(score=1.0), split, top=1).daily["return"].min() > -0.2
    later = [table.assign(date=table["date"] + pd.Timedelta(weeks=200)) for table in (stock, split)]
    whole, quartered = (generator(table, 5, 50, seed=0).values["close"] for table in later)
    np.testing.assert_allclose(quartered, whole / 4, rtol=1e-4)


def test_a_crash_on_heavy_volume_is_real(stock):
    stock.loc[60:, PRICES] /= 2
    stock.loc[60, "volume"] *= 30
    assert not read_repaired(stock)["bridged"].any()


def test_repair_never_looks_ahead(stock):
    spiked = damaged(stock, "spike")
    np.testing.assert_array_equal(read_repaired(spiked[:61])["close"], read_repaired(spiked)["close"][:61])


def test_filler_rows_are_suspensions(stock):
    stock.loc[50, [*PRICES, "volume"]] = [stock["close"][49]] * 4 + [0]
    assert stock["date"][50] not in read_repaired(stock).date.astype("M8[ns]")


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


@pytest.mark.parametrize(
    ("closes", "surge", "adjusted", "symbol", "gain"),
    [
        ([100, 1], 3.5, False, "A", 1),  # a spike
        ([3, 1], 20, False, "A", 1),  # there and back, on heavy volume
        ([10], 3.5, False, "A", 1),  # a reverse split
        ([0.66], 1, True, "A", 0.66),
        ([0.5], 5, True, "A", 0.5),
        ([0.7], 1, False, "830799.BJ", 0.7),
        ([0.7], 1, False, "600001.SH", 1),  # a bonus issue
    ],
)
def test_which_jumps_are_returns(closes, surge, adjusted, symbol, gain):
    closes = [1.0] * 10 + closes + closes[-1:] * 3
    prices = pd.DataFrame(
        {"symbol": symbol, "close": closes, "volume": 1.0}, pd.bdate_range("2021-03-01", periods=len(closes))
    )
    prices.iloc[10, 2] = surge
    assert read_repaired(prices.assign(factor=1.0) if adjusted else prices)["close"][-1] == pytest.approx(gain)
