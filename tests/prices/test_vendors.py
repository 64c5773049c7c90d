import gzip

import numpy as np
import pandas as pd
import pytest

import stockloom as sl
from stockloom.prices import delimited, sources
from stockloom.prices.read import read_bars

PRICES = ["open", "high", "low", "close"]
TRUE = sl.simulate_market(1, 80, seed=2).prices.astype(dict.fromkeys([*PRICES, "volume"], float))
# A 4-for-1 split on day 30, and a dividend of 5% of the close on day 50.
SPLITS = np.where(TRUE.index >= 30, 4.0, 1.0)
DIVIDENDS = np.where(TRUE.index >= 50, 1.05, 1.0)
FACTOR = SPLITS * DIVIDENDS
QUOTED = TRUE.assign(**{name: TRUE[name] / FACTOR for name in PRICES}, volume=TRUE["volume"] * SPLITS)
RETURNS = TRUE["close"].pct_change()
AMOUNT = QUOTED["close"] * QUOTED["volume"]
SPLIT_DAYS = np.where(TRUE.index == 30, 4.0, 1.0)
PAID = np.where(TRUE.index == 50, 0.05 * QUOTED["close"], 0)


def layout(names, bars=QUOTED, **more):
    return bars.set_axis(names.split(), axis=1).assign(**more)


def scaled(factor):
    return QUOTED.assign(**{name: QUOTED[name] * factor for name in PRICES})


PLAIN, TUSHARE = "date symbol open high low close volume", "trade_date ts_code open high low close vol"
CRSP = "date PERMNO OPENPRC ASKHI BIDLO PRC VOL"
VENDORS = {
    "tushare": layout(TUSHARE, adj_factor=FACTOR, amount=AMOUNT / 1000),
    "tushare, no amount": layout(TUSHARE, adj_factor=FACTOR),
    "tushare qfq": layout(TUSHARE, scaled(FACTOR / FACTOR[-1]), adj_factor=FACTOR, amount=AMOUNT / 1000),
    "tushare qfq, no amount": layout(TUSHARE, scaled(FACTOR / FACTOR[-1]), adj_factor=FACTOR),
    "tushare hfq": layout(TUSHARE, scaled(7 * FACTOR), adj_factor=7 * FACTOR, amount=AMOUNT / 1000),
    "tushare daily": layout(TUSHARE, pre_close=QUOTED["close"] / (1 + RETURNS)),
    "percent change": layout(TUSHARE, pct_chg=(100 * RETURNS).round(4)),
    "crsp": layout(CRSP, CFACPR=4 / SPLITS, RET=RETURNS.round(6).astype(str).fillna("C")),
    "crsp, midpoints": layout(CRSP, RET=RETURNS, PRC=QUOTED["close"] * np.where(TRUE.index % 7, 1, -1)),
    "crsp, current": layout("DlyCalDt PERMNO DlyOpen DlyHigh DlyLow DlyClose DlyVol", DlyRet=RETURNS),
    "compustat": layout("datadate tic prcod prchd prcld prccd cshtrd", ajexdi=4 / SPLITS, trfd=DIVIDENDS),
    "csmar": layout("Trddt Stkcd Opnprc Hiprc Loprc Clsprc Dnshrtrd", Adjprcwd=9 * TRUE["close"], Adjprcnd=1.5),
    "wind": layout(
        "TRADE_DT S_INFO_WINDCODE S_DQ_OPEN S_DQ_HIGH S_DQ_LOW S_DQ_CLOSE S_DQ_VOLUME", S_DQ_ADJFACTOR=FACTOR
    ),
    "eodhd": layout(PLAIN, adjusted_close=TRUE["close"] / FACTOR[-1], volume=4 * TRUE["volume"]),
    "alpha vantage": layout(PLAIN, adjusted_close=TRUE["close"] / FACTOR[-1], split_coefficient=SPLIT_DAYS),
    "events": layout(PLAIN, splitFactor=SPLIT_DAYS, divCash=PAID),
    "events as text": layout(PLAIN, split=np.where(SPLIT_DAYS > 1, "4:1", ""), dividend=PAID),
    "events, inverted": layout(PLAIN, split=1 / SPLIT_DAYS, dividend=PAID),
    "yfinance, adjusted": layout(PLAIN, TRUE, Dividends=PAID, **{"Stock Splits": SPLIT_DAYS * (SPLIT_DAYS > 1)}),
    "log returns": layout(PLAIN, TRUE, ret=np.log1p(RETURNS)),
    "next day's returns": layout(PLAIN, TRUE, ret=RETURNS.shift(-1)),
}


@pytest.mark.parametrize("vendor", VENDORS)
def test_each_vendors_adjustment_gives_the_true_returns_and_a_level_volume(vendor, tmp_path):
    VENDORS[vendor].to_csv(tmp_path / "x.csv", index=False)
    prices = sl.read_prices(tmp_path / "x.csv")
    np.testing.assert_allclose(prices["close"].pct_change(), RETURNS, atol=1e-5)
    np.testing.assert_allclose(prices["high"] / prices["close"], TRUE["high"] / TRUE["close"])
    volume = prices["volume"] / TRUE["volume"]
    assert volume.max() / volume.min() < 1.06
    if "factor" in prices and "yfinance" not in vendor:
        assert (prices["close"] / prices["factor"]).iloc[-1] == pytest.approx(QUOTED["close"].iloc[-1])


def test_a_vendors_return_does_not_erase_the_move_over_missing_rows():
    gappy = layout(CRSP, TRUE, RET=RETURNS).drop(index=range(10, 20))
    others = [layout(CRSP, TRUE, RET=RETURNS, PERMNO=name) for name in ("SIM1", "SIM2")]
    np.testing.assert_allclose(sl.read_prices([gappy, *others])["close"][: len(gappy)], gappy["PRC"])


def test_a_crash_that_the_vendors_return_confirms_is_real():
    closes = TRUE["close"] * np.where(TRUE.index >= 40, 0.5, 1)
    prices = pd.DataFrame({"date": TRUE["date"], "PERMNO": "10001", "PRC": closes, "RET": closes.pct_change()})
    result = sl.backtest(TRUE[["date"]].assign(symbol="10001", score=1), prices, top=1)
    assert result.daily["return"].min() < -0.45


def test_a_later_file_without_the_adjusted_close_keeps_its_prices():
    prices = sl.read_prices([TRUE[:40].assign(adj_close=TRUE["close"] / 2), TRUE[40:]])
    np.testing.assert_allclose(prices["close"], TRUE["close"] / 2)


def test_a_stock_with_no_usable_row_is_named():
    prices = sl.read_prices([TRUE, TRUE.assign(symbol="EMPTY", adj_close=np.nan)])
    assert "usable close (1): EMPTY" in prices.attrs["summary"]


@pytest.mark.parametrize("column", [{"dividend": PAID}, {"ret": QUOTED["close"].pct_change()}])
def test_a_column_that_says_nothing_of_splits_does_not_vouch_for_one(column):
    with pytest.raises(sl.InputError, match="real moves or splits"):
        sl.backtest(TRUE.assign(score=1), QUOTED[["date", "symbol", "close"]].assign(**column), top=1)


def read(tmp_path, content, name="x.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return sl.read_prices(tmp_path / name, **options)


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("x.csv", "T,v,vw,o,c,h,l,t,n\nX,9,5,5,5,5,5,1677704400000,3\n", {}),
        ("X.csv", "日期,成交股數,收盤價\n112/03/01,9,5\n", {}),
        ("X.csv", "date,close\n1120301,5\n", {}),
        ("x.csv", "chWindCode,nDate,nTime,nClose\nX,20230301,150000000,5\n", {}),
        ("EQ010323.CSV", "SC_CODE,OPEN,CLOSE\nX,4,5\n", {"date_order": "dmy"}),
        ("bhav-2023-03-01.csv", "symbol,open,close\nX,4,5\n", {}),
        ("X.csv", "date,close,Adj Close\n2023-03-01,5,-1\n", {"columns": {"ignore": "adj close"}}),
    ],
)
def test_more_layouts(name, text, options, tmp_path):
    prices = read(tmp_path, text, name, **options).astype({"date": str})
    assert prices[["date", "symbol", "close"]].to_numpy().tolist() == [["2023-03-01", "X", 5]]


def test_taiwans_years_of_two_digits_are_not_the_1990s(tmp_path):
    assert str(read(tmp_path, "日期,成交股數,收盤價\n98/03/02,9,5\n")["date"][0].date()) == "2009-03-02"


def test_a_negative_adjusted_close_is_named(tmp_path):
    with pytest.raises(sl.InputError, match="adjusted close of x on 2023-03-01 is -1"):
        read(tmp_path, "date,high,low,close,Adj Close\n2023-03-01,6,4,5,-1\n")


@pytest.mark.parametrize(("keep", "close"), [("first", 21500.04), ("last", 3), ("largest", 21500.01)])
def test_rows_that_disagree_are_shown_in_full_and_can_be_chosen_among(keep, close, tmp_path):
    text = "date,board,close,volume\n2023-03-01,A,21500.04,5\n2023-03-01,B,21500.01,9\n2023-03-01,C,3,1\n"
    with pytest.raises(sl.InputError, match=r"21500.04 and 21500.01.*\(board\).*repeats="):
        read(tmp_path, text)
    assert read(tmp_path, text, repeats=keep)["close"].tolist() == [close]


def test_the_summary_names_the_columns_that_were_not_used(tmp_path):
    assert "not used: Note, PE." in read(tmp_path, "date,Note,close,PE\n2023-03-01,a,5,9\n").attrs["summary"]


@pytest.mark.parametrize("symbol", ["Baë", "Nestlé", "Ørsted", "茅台"])
def test_valid_utf8_is_read_as_utf8(symbol, tmp_path):
    assert read(tmp_path, f"date,symbol,close\n2023-03-01,{symbol},5\n")["symbol"][0] == symbol


def bars_of(symbols, days=TRUE["date"], **options):
    return read_bars([TRUE[: len(days)].assign(symbol=name, date=days) for name in symbols], sl.ReadOptions(**options))


@pytest.mark.parametrize(
    ("symbols", "markets"),
    [
        (["000001.SZ", "300751", "SH600000"], ["cn"] * 3),
        (["AAPL", "BF.B", "brk-b.us"], ["us"] * 3),
        (["005930.KS", "7203.T", "BP.L", "KO"], ["other", "other", "other", "us"]),
        (["000660", "005930"], ["other"] * 2),
        (["10107", "14593"], ["other"] * 2),
        (["INFY", "RELIANCE"], ["other"] * 2),
        (["000660"], ["unclear"]),
        (["1", "600519"], ["unclear"] * 2),
    ],
)
def test_the_market_comes_from_each_symbol(symbols, markets):
    assert bars_of(symbols).markets.tolist() == markets


def test_holidays_tell_a_shenzhen_code_from_a_korean_one():
    days = pd.bdate_range("2023-09-01", "2023-10-31")
    assert bars_of(["000660"], days[(days < "2023-09-29") | (days > "2023-10-06")]).markets[0] == "cn"


@pytest.mark.parametrize("symbol", ["000660", "858"])
def test_an_unclear_market_is_refused_until_it_is_named(symbol, tmp_path):
    prices = TRUE.assign(symbol=symbol)
    with pytest.raises(sl.InputError, match="market="):
        sl.prepare(prices, tmp_path / "p")
    with pytest.raises(sl.InputError, match="market="):
        sl.backtest(prices.assign(score=1), [prices, TRUE, TRUE.assign(symbol="SIM0001")], top=1)
    assert sl.prepare(prices, tmp_path / "p", market="cn").market == "cn"


def test_indices_among_the_prices_are_benchmarks_and_are_not_bought(tmp_path):
    prices = sl.simulate_market(3, 80).prices.replace(
        {"SIM0000": "SH000300", "SIM0001": "SH600001", "SIM0002": "SZ000001"}
    )
    panel = sl.prepare(prices, tmp_path / "p")
    assert list(panel.bars.symbols) == ["SH600001", "SZ000001"] and list(panel.indices) == ["SH000300"]
    result = sl.backtest(prices.assign(score=(prices["symbol"] == "SH000300") * 1.0), prices, top=2)
    assert result.benchmark == "SH000300" and "SH000300" not in set(result.trades["symbol"])


def test_a_gzip_file_that_unpacks_past_the_limit_is_refused_from_its_start(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 50 << 20)
    monkeypatch.setattr(sources, "UNPACKED_AT_ONCE", 8 << 20)
    packed = gzip.compress(b"0" * (200 << 20), 1)
    with pytest.raises(sl.InputError, match="unpacks to about"):
        read(tmp_path, packed[:-100], "x.csv.gz")  # its end is never reached


def test_too_many_columns_are_refused_before_any_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_separator", None)
    with pytest.raises(sl.InputError, match="1,000,001 columns"):
        read(tmp_path, "date" + ",a" * 1_000_000 + "\n")
