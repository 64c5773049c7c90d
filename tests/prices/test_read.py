import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stockloom as sl
from stockloom.prices import sources

FIELDS = ["open", "high", "low", "close", "volume"]
BARS = [
    ("2021-03-15", 1010.5, 1022.25, 1001.0, 1020.75, 1_250_000),
    ("2021-03-16", 1021.0, 1030.5, 1015.25, 1018.5, 980_000),
]

# Two made-up bars, in the layout of each vendor.
LAYOUTS = {
    "yahoo": "Date,Open,High,Low,Close,Adj Close,Volume\n2021-03-12,null,null,null,null,null,null\n2021-03-15,1010.5,1022.25,1001,1020.75,1020.75,1250000\n2021-03-16,1021,1030.5,1015.25,1018.5,1018.5,980000\n",
    "yfinance": "Price,Close,High,Low,Open,Volume\nTicker,X,X,X,X,X\nDate,,,,,\n2021-03-15,1020.75,1022.25,1001,1010.5,1250000\n2021-03-16,1018.5,1030.5,1015.25,1021,980000\n",
    "offsets": "Date,Open,High,Low,Close,Volume\n2021-03-15 00:00:00+08:00,1010.5,1022.25,1001,1020.75,1250000\n2021-03-16 00:00:00-05:00,1021,1030.5,1015.25,1018.5,980000\n",
    "stooq": "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>\nX.US,D,20210315,000000,1010.5,1022.25,1001,1020.75,1250000\nX.US,D,20210316,000000,1021,1030.5,1015.25,1018.5,980000\n",
    "nasdaq": 'Date, Close/Last, Volume, Open, High, Low\n14:02, $1, 1, $1, $1, $1\n03/16/2021, "$1,018.50", 980000, $1021, $1030.5, $1015.25\n03/15/2021, "$1,020.75", 1250000, $1010.5, $1022.25, $1001\n',
    "investing": '\ufeff"Date","Price","Open","High","Low","Vol.","Change %"\n"Mar 16, 2021","1,018.50","1,021.00","1,030.50","1,015.25","980.00K","-0.2%"\n"Mar 15, 2021","1,020.75","1,010.50","1,022.25","1,001.00","1.25M","1%"\n',
    "german": "Kurse für X\n\nDatum;Eröffnung;Hoch;Tief;Schlusskurs;Volumen\n15.03.2021;1.010,50;1.022,25;1.001,00;1.020,75;1.250.000\n16.03.2021;1.021,00;1.030,50;1.015,25;1.018,50;980.000\nStand: heute\n".encode("cp1252"),
    "tushare": "ts_code,trade_date,open,high,low,close,pre_close,vol\n600001.SH,20210316,1021,1030.5,1015.25,1018.5,1020.75,980000\n600001.SH,20210315,1010.5,1022.25,1001,1020.75,1009,1250000\n",
    "akshare": "日期,开盘,收盘,最高,最低,成交量\n2021-03-15,1010.5,1020.75,1022.25,1001,1250000\n2021-03-16,1021,1018.5,1030.5,1015.25,980000\n".encode("gbk"),
    "tongdaxin": "600001 某某股份 日线\r\n   日期\t 开盘\t 最高\t 最低\t 收盘\t 成交量\r\n2021/03/15,1010.5,1022.25,1001,1020.75,1250000\r\n2021/03/16,1021,1030.5,1015.25,1018.5,980000\r\n来源:终端\r\n".encode("gbk"),
    "nse": '"Date ","OPEN ","HIGH ","LOW ","PREV. CLOSE ","ltp ","close ","VOLUME "\n"16-Mar-2021","1,021.00","1,030.50","1,015.25","1","2","1,018.50","9,80,000"\n"15-Mar-2021","1,010.50","1,022.25","1,001.00","1","2","1,020.75","12,50,000"\n',
    "alphavantage": "timestamp,1. open,2. high,3. low,4. close,5. volume\n2021-03-16,1021,1030.5,1015.25,1018.5,980000\n2021-03-15,1010.5,1022.25,1001,1020.75,1250000\n",
    "google": "Date,Open,High,Low,Close,Volume\n16-Mar-21,1021,1030.5,1015.25,1018.5,980000\n15-Mar-21,1010.5,1022.25,1001,1020.75,1250000\n",
    "metatrader": "2021.03.15,00:00,1010.5,1022.25,1001,1020.75,1250000\n2021.03.16,00:00,1021,1030.5,1015.25,1018.5,980000\n",
    "metatrader5": "<DATE>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\t<VOL>\n2021.03.15\t1010.5\t1022.25\t1001\t1020.75\t1250000\t0\n2021.03.16\t1021\t1030.5\t1015.25\t1018.5\t980000\t0\n".encode("utf-16"),
    "initials": "t,o,h,l,c,v\n1615766400000,1010.5,1022.25,1001,1020.75,1250000\n1615852800000,1021,1030.5,1015.25,1018.5,980000\n",
    "unnamed index": ",open,high,low,close,volume\n2021-03-15,1010.5,1022.25,1001,1020.75,1250000\n2021-03-16,1021,1030.5,1015.25,1018.5,980000\n",
}  # fmt: skip


def read(tmp_path, content, name="x.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return sl.read_prices(tmp_path / name, **options)


@pytest.fixture(scope="module")
def clean():
    prices = sl.simulate_market(3, 40).prices
    return prices.assign(**{name: (40 * prices[name].astype(float)).round(2) for name in FIELDS})


@pytest.mark.parametrize("vendor", LAYOUTS)
def test_each_vendors_layout_gives_the_same_bars(vendor, tmp_path):
    prices = read(tmp_path, LAYOUTS[vendor])
    assert list(prices.assign(date=prices["date"].astype(str))[["date", *FIELDS]].itertuples(index=False)) == BARS


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    separator=st.sampled_from(",;\t|"),
    marks=st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("\xa0", ","), ("'", ".")]),
    dates=st.sampled_from(
        ["%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %B %Y", "%b %d, %Y", "%Y/%m/%d 16:00"]
    ),
    case=st.sampled_from([str.upper, str.lower, str.title]),
    title=st.sampled_from(["", "Daily prices\n", "Exported 2015-03-01, by date\n\n"]),
    footer=st.sampled_from(["", "\nSource: a vendor\n"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    columns=st.permutations(["date", "symbol", *FIELDS]),
    seed=st.integers(0, 99),
)
def test_how_a_file_is_spelled_changes_nothing(
    clean, tmp_path_factory, separator, marks, dates, case, title, footer, newline, encoding, columns, seed
):
    table = clean.sample(frac=1, random_state=seed).assign(date=lambda table: table["date"].dt.strftime(dates))
    for name in FIELDS:
        table[name] = [f"{value:,.2f}".translate({ord(","): marks[0], ord("."): marks[1]}) for value in table[name]]
    text = title + table[columns].rename(columns=case).to_csv(sep=separator, index=False) + footer
    pd.testing.assert_frame_equal(
        read(tmp_path_factory.mktemp("x"), text.replace("\n", newline).encode(encoding)), clean
    )


@pytest.mark.parametrize(
    "kind",
    [
        "parquet",
        "gzip",
        "excel",
        "sheets",
        "folder",
        "frame",
        "indexed",
        "yfinance frame",
        "yfinance csv",
        "dataset",
        "qlib",
    ],
)
def test_every_container_gives_the_same_table(kind, clean, tmp_path):
    path, stocks = tmp_path / "prices", dict(list(clean.groupby("symbol")))
    match kind:
        case "parquet":
            clean.set_index(["symbol", "date"]).to_parquet(path := path.with_suffix(".parquet"))
        case "gzip":
            (path := path.with_suffix(".csv.gz")).write_bytes(gzip.compress(clean.to_csv().encode()))
        case "excel":
            clean.to_excel(path := path.with_suffix(".xlsx"), index=False, startrow=2)
        case "sheets":
            with pd.ExcelWriter(path := path.with_suffix(".xlsx")) as book:
                for symbol, bars in stocks.items():
                    bars.drop(columns="symbol").to_excel(book, sheet_name=symbol, index=False)
        case "folder":
            path.mkdir()
            (path / "README.txt").write_text("Not prices")
            for symbol, bars in stocks.items():
                bars.drop(columns="symbol").to_csv(path / f"{symbol}.csv", index=False)
        case "frame":
            path = clean[::-1]
        case "indexed":
            path = clean.set_index("date").tz_localize("Asia/Shanghai")
        case "yfinance frame":
            path = clean.pivot(index="date", columns="symbol")
        case "yfinance csv":
            clean.pivot(index="date", columns="symbol").rename_axis(columns=["Price", "Ticker"]).to_csv(
                path := path.with_suffix(".csv")
            )
        case "dataset":
            from datasets import Dataset

            path = (
                Dataset.from_pandas(pd.concat([clean, clean.assign(symbol="OTHER")]), preserve_index=False)
                .select(range(len(clean)))
                .shuffle(0)
            )
        case "qlib":
            calendar = pd.DatetimeIndex(np.unique(clean["date"]))
            (path / "calendars").mkdir(parents=True)
            (path / "calendars" / "day.txt").write_text("\n".join(calendar.astype(str)))
            for symbol, bars in stocks.items():
                (folder := path / "features" / symbol.lower()).mkdir(parents=True)
                for name, values in bars.set_index("date")[FIELDS].reindex(calendar).items():
                    np.append(0, values).astype("<f4").tofile(folder / f"{name}.day.bin")
    pd.testing.assert_frame_equal(sl.read_prices(path), clean, check_dtype=False)


def test_a_wide_table_holds_closes(clean, tmp_path):
    renamed = clean.replace({"SIM0000": "LOW", "SIM0001": "NA"})
    prices = read(tmp_path, renamed.pivot(index="date", columns="symbol", values="close").to_csv())
    pd.testing.assert_frame_equal(prices, renamed[["date", "symbol", "close"]])


def test_symbols_stay_text(tmp_path):
    symbols = ["000001", "1e5", "<script>", "=1+1", "NA", "null"]
    assert (
        list(read(tmp_path, "date,symbol,close\n" + "".join(f"2021-03-15,{name},1\n" for name in symbols))["symbol"])
        == symbols
    )


def test_an_adjusted_close_scales_the_whole_bar(tmp_path):
    bar = read(tmp_path, "Date,Open,High,Low,Close,Adj Close,Volume,Amount\n2021-03-15,8,12,6,10,5,100,0.9\n").iloc[0]
    assert bar[[*FIELDS, "vwap", "factor"]].tolist() == pytest.approx([4, 6, 3, 5, 200, 4.5, 0.5])


def test_an_amount_outside_the_days_range_gives_no_vwap(tmp_path):
    assert "vwap" not in read(tmp_path, "date,open,high,low,close,volume,amount\n2021-03-15,10,11,9,10,100,2000\n")


def test_reading_twice_changes_nothing(tmp_path):
    once = read(tmp_path, "Date,Open,High,Low,Close,Adj Close,Volume\n2021-03-15,8,12,6,10,5,100\n")
    pd.testing.assert_frame_equal(sl.read_prices(once), once)


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("date,close\n01/02/2021,5\n", "date_order=", {"date_order": "dmy"}, ("2021-02-01", 5)),
        ("date;close\n2021-02-01;1,234\n", "decimal=", {"decimal": ","}, ("2021-02-01", 1.234)),
        ("date;close\n2021-02-01;1.234\n", "decimal=", {"decimal": ","}, ("2021-02-01", 1234)),
        (
            "Tag,open,high,low,Ende\n2021-02-01,1,9,1,5\n",
            'columns={"date": NAME}',
            {"columns": {"date": "tag", "close": "Ende"}},
            ("2021-02-01", 5),
        ),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(text, message, options, expected, tmp_path):
    with pytest.raises(sl.InputError, match=message):
        read(tmp_path, text)
    bar = read(tmp_path, text, **options).iloc[0]
    assert (str(bar["date"].date()), bar["close"]) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("date,open,high,low\n2021-03-15,1,2,1\n", "no close column"),
        ("date,close\n2021-03-15,1\n2021-03-15,2\n", "disagree"),
        ("date,close\n2021-03-15,abc\n", "'abc'"),
        ("date,close\n2021-03-15,-1\n", "must be positive"),
        ("date,close\n2021-03-15,1\n2021-02-30,2\n", "2021-02-30"),
        ("date,close\n13/03/2021,1\n03/14/2021,2\n", "order of day and month"),
        ("date,open,high,low,close\n2021-03-15,1,2,1,1\n2021-03-16,1,2,1,1\n2021-03-17,1,2\n", "row of 3 cells"),
        ("date,close\n2021-03-15,1.5\n2021-03-16,2,5\n2021-03-17,2.5\n", "row of 3 cells"),
        (b"\x89PNG\0\0\xff\xfe\x00\x01", "not a text file"),
    ],
)
def test_bad_input_gets_a_message(text, message, tmp_path):
    with pytest.raises(sl.InputError, match=message):
        read(tmp_path, text)


def test_the_summary_counts_what_was_dropped(tmp_path, caplog):
    caplog.set_level("INFO")
    assert len(read(tmp_path, "date,close\n2021-03-15,1\n2021-03-15,1\n2021-03-16,\n")) == 1
    assert "1 (no close), 1 (repeated)" in caplog.text


def test_a_file_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 10)
    with pytest.raises(sl.InputError, match="above the limit"):
        read(tmp_path, LAYOUTS["yahoo"])


def test_real_exports_match_their_expected_values(data):
    expected = pd.read_csv(data / "exports" / "expected.csv", parse_dates=["first_date", "last_date"])
    assert len(expected) == 21
    for row in expected.itertuples():
        prices = sl.read_prices(data / "exports" / row.file)
        last = prices.iloc[-1]
        assert (len(prices), prices["date"].iloc[0], last["date"]) == (row.rows, row.first_date, row.last_date), (
            row.file
        )
        factor = last.get("factor", 1)
        assert (last["close"] / factor, last["volume"] * factor) == pytest.approx((row.last_close, row.last_volume))


def test_the_real_qlib_folder_matches_its_notes(data):
    notes = [line for line in (data / "exports" / "SOURCE.md").read_text().splitlines() if line.startswith("| S")]
    expected = pd.read_csv(io.StringIO("\n".join(notes)), sep="|", header=None).iloc[:, 1:6].to_numpy()
    stocks = sl.read_prices(data / "exports" / "qlib_bin").groupby("symbol")
    for (symbol, bars), (name, days, suspended, close, volume) in zip(stocks, expected, strict=True):
        assert (symbol, len(bars)) == (name.strip(), days - suspended)
        assert bars[["close", "volume"]].iloc[-1].tolist() == pytest.approx([close, volume], rel=1e-5)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("timestamp,close\n1704643200000,5\n1704729600000,6\n", {}, [("2024-01-08", 5), ("2024-01-09", 6)]),
        ("date,close\n2024-01-07T16:00:00Z,5\n", {}, [("2024-01-08", 5)]),
        ("date,close\n2024-01-08T21:00:00Z,5\n", {}, [("2024-01-08", 5)]),
        ("date,close\n030124,5\n", {"date_order": "dmy"}, [("2024-01-03", 5)]),
        (
            "Index,AAPL.Open,AAPL.High,AAPL.Low,AAPL.Close,AAPL.Adjusted\n2024-01-08,9,11,8,10,5\n",
            {},
            [("2024-01-08", 5)],
        ),
        ("Date,Close,Close (Adj)\n2024-01-08,10,5\n", {}, [("2024-01-08", 5)]),
        ("Date,Close,AdjustmentFactor,AdjustmentClose\n2024-01-08,10,1,5\n", {}, [("2024-01-08", 5)]),
        (
            "PERMNO,date,TICKER,PRC,CFACPR\n1,2024-01-08,X,10,2\n2,2024-01-08,X,6,1\n",
            {},
            [("2024-01-08", 5), ("2024-01-08", 6)],
        ),
        (
            ",DT,SYM,LOW,OPEN,X\n1/30/2024,1.5,3.5,2.5,2.5,4\n",
            {},
            [("2024-01-30", close) for close in (1.5, 2.5, 2.5, 3.5, 4)],
        ),
    ],
)
def test_less_usual_dates_and_columns(text, options, expected, tmp_path):
    prices = read(tmp_path, text, **options)
    assert list(zip(prices["date"].astype(str), prices["close"], strict=True)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Datum,A,B,C,D,E\n2024-01-08,100,103,99,102,5000\n2024-01-09,102,103,100,101,6000\n", "no close column"),
        ("date,return\n2024-01-08,0.001\n", "no close column"),
        ("Date,Close (A),Close (B)\n2024-01-08,1,2\n", "several columns"),
        ("2024-01-02,10,10.5,11,9,1000\n", "high is often below the low"),
        ("Date,Close,Volume\n2024-01-02,1,234.50,100\n", "3 names in its header"),
        ("date,close\n1. Nov 2023,1\n1. Dez 2023,2\n", "Dez"),
    ],
)
def test_what_would_be_misread_is_refused(text, message, tmp_path):
    with pytest.raises(sl.InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "names", [["A/2024.csv", "B/2024.csv"], ["symbol=A/part-0.csv", "symbol=B/x.csv"], ["2023/A.csv", "2024/B.csv"]]
)
def test_a_folder_may_name_the_stock_and_hold_empty_files(names, tmp_path):
    for name in names:
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("date,close\n2024-01-08,1\n")
    (tmp_path / "0.csv").write_text("Date,Open,Close\n")
    (tmp_path / "1.csv").touch()
    assert list(sl.read_prices(tmp_path)["symbol"]) == ["A", "B"]


def test_two_spellings_are_one_stock(tmp_path):
    assert list(read(tmp_path, "date,code,close\n2024-01-08,1,5\n2024-01-09,000001,5\n")["symbol"]) == ["000001"] * 2


def test_a_named_column_that_no_file_has_is_refused(tmp_path):
    (tmp_path / "A.csv").write_text("date,close\n2024-01-02,10\n2024-01-03,11\n")
    with pytest.raises(sl.InputError, match="names no column"):
        sl.read_prices(tmp_path, columns={"close": "Settle"})
    (tmp_path / "B.csv").write_text("date,close,settle\n2024-01-02,20,30\n2024-01-03,21,31\n")
    assert list(sl.read_prices(tmp_path, columns={"close": "Settle"})["close"]) == [10, 11, 30, 31]
