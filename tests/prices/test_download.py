import sys

import numpy as np
import pandas as pd
import pytest
import yfinance

import stockloom as sl
from stockloom.prices import download

GOOD = pd.DataFrame(
    {"Open": 9.0, "High": 11.0, "Low": 8.0, "Close": [10.0, np.nan], "Adj Close": [5.0, np.nan], "Volume": 100},
    pd.DatetimeIndex(["2021-03-15", "2021-03-16"], tz="Asia/Shanghai", name="Date"),
)
LIMITED = yfinance.exceptions.YFRateLimitError()


@pytest.fixture
def replies(monkeypatch):
    queue = []

    def history(self, **options):
        assert options["auto_adjust"] is False and not yfinance.config.debug.hide_exceptions
        if isinstance(reply := queue.pop(0), Exception):
            raise reply
        return reply

    monkeypatch.setattr(yfinance.Ticker, "history", history)
    monkeypatch.setattr(download, "WAITS", (0,))
    return queue


def test_a_rate_limit_is_retried_and_a_partial_last_row_dropped(replies, tmp_path):
    replies += [LIMITED, GOOD, GOOD]
    sl.download("a,b", tmp_path / "prices.parquet")
    prices = sl.read_prices(tmp_path / "prices.parquet")
    assert prices[["symbol", "close", "factor"]].to_numpy().tolist() == [["A", 5, 0.5], ["B", 5, 0.5]]
    assert (prices["date"] == "2021-03-15").all()


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([yfinance.utils.empty_df()], "no bars of B"),
        ([yfinance.exceptions.YFTzMissingError("B")], "no bars of B"),
        ([LIMITED, LIMITED], "limiting requests"),
        ([ConnectionError("down")], "could not be asked"),
    ],
)
def test_a_failed_symbol_writes_nothing(second, message, replies, tmp_path):
    replies += [GOOD, *second]
    with pytest.raises(sl.InputError, match=message):
        sl.download(["A", "B"], tmp_path / "prices.parquet")
    assert not list(tmp_path.iterdir())


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "yfinance", None)
    with pytest.raises(sl.InputError, match=r"\[download\]"):
        sl.download("A")


@pytest.mark.parametrize(("symbol", "hour", "days"), [("600519.SS", 11, 1), ("600519.SS", 20, 2), ("BTC-USD", 20, 1)])
def test_todays_bar_is_left_out_until_its_exchange_has_closed(symbol, hour, days, replies, monkeypatch):
    monkeypatch.setattr(download, "_now", lambda zone: pd.Timestamp(2021, 3, 16, hour, tz=zone))
    replies.append(GOOD.ffill())
    assert len(sl.download(symbol)) == days


def test_a_bad_adjusted_close_loses_only_its_own_symbol(replies):
    replies += [GOOD.assign(**{"Adj Close": -1.0}), GOOD]
    prices = sl.download(["A", "B"])
    assert set(prices["symbol"]) == {"B"} and "adjusted close of A" in prices.attrs["summary"]
