import numpy as np
import pandas as pd
import pytest

import stockloom as sl
from stockloom.outputs import write_table
from stockloom.prices import side_tables
from stockloom.prices.holdings import read_holdings
from stockloom.prices.read import read_bars
from stockloom.prices.symbols import match_symbols

DAYS = pd.bdate_range("2021-03-15", periods=4)
BARS = read_bars(pd.DataFrame({"date": [*DAYS] * 2, "symbol": ["SH600001"] * 4 + ["SZ000002"] * 4, "close": 1.0}))


def shares_of(*arguments):
    holdings = read_holdings(*arguments)
    holdings.require_long_only()
    return holdings.shares


def saved(tmp_path, text):
    (tmp_path / "top.csv").write_text(text)
    return tmp_path / "top.csv"


@pytest.mark.parametrize(
    "text",
    [
        "universe,symbol,start,end\nTOP,SH600001,2021-03-15,2021-03-16\ntop,SZ000002,2021-03-17,\n",
        "Members\nTicker;From;To\n600001.SS;15.03.2021;16.03.2021\n2;17.03.2021;31.12.2099\n",
        "date,code\n20210315,sh.600001\n20210317,sz.000002\n",
    ],
)
def test_membership_is_point_in_time(text, tmp_path):
    masks = side_tables.membership(side_tables.read_members(saved(tmp_path, text)), BARS)
    assert masks["top"].tolist() == [True, True, False, False, False, False, True, True]


def test_sectors_and_holdings_read_as_people_save_them(tmp_path):
    sectors = side_tables.read_sectors(saved(tmp_path, "股票代码\t行业\n000002\t地产\n"), BARS)
    assert sectors == {"sector": [None, "地产"], "industry": [None, None]}
    holdings = shares_of(saved(tmp_path, 'Ticker;Quantity\nNA;"1.200,0"\nX;0\nTotal;1200\n'))
    assert holdings.to_dict() == {"NA": 1200}
    assert list(shares_of(saved(tmp_path, "symbol\nA\nB\n")).index) == ["A", "B"]
    assert shares_of(saved(tmp_path, "symbol,shares\n")).empty


def test_formulas_stay_text_in_a_csv_and_come_back_whole(tmp_path):
    symbols = ["'=x", "+A", "=1+1", "@B"]
    write_table(pd.DataFrame({"date": DAYS[0], "symbol": symbols, "score": -1.0}), tmp_path / "scores.csv")
    assert all(
        line.split(",")[1].startswith("'") and line.endswith(",-1.0")
        for line in (tmp_path / "scores.csv").read_text().splitlines()[1:]
    )
    assert list(side_tables.read_scores(tmp_path / "scores.csv").symbols) == symbols


def test_a_label_among_own_factors_is_refused():
    with pytest.raises(sl.InputError, match="leaks the future"):
        side_tables.read_factors(pd.DataFrame({"date": DAYS, "symbol": "A", "LABEL0": 0.1}))


def test_a_stock_is_not_taken_for_the_index_of_the_same_number():
    np.testing.assert_array_equal(match_symbols(["000001", "000001.SH"], ["SH000001", "SZ000001"]), [1, 0])


@pytest.mark.parametrize(
    "text",
    [
        "symbol,first_seen,last_seen\nA,2021-03-15,2021-03-16\n",
        "date,symbol,is_member\n2021-03-15,A,1\n2021-03-15,B,0\n",
        "date,symbol,action\n2021-03-15,A,add\n2021-03-16,A,remove\n",
    ],
)
def test_a_column_that_may_limit_membership_is_not_passed_over(text, tmp_path):
    with pytest.raises(sl.InputError, match="may say when a stock is a member"):
        side_tables.read_members(saved(tmp_path, text))


def test_holdings_on_several_dates_are_refused_unless_they_are_lots(tmp_path):
    path = saved(tmp_path, "date,symbol,shares\n2021-03-15,A,100\n2021-03-15,B,5\n2021-03-16,A,70\n")
    with pytest.raises(sl.InputError, match="history of positions or lots"):
        shares_of(path)
    assert shares_of(path, sl.ReadOptions({"ignore": "date"})).to_dict() == {"A": 170, "B": 5}


def test_a_short_side_is_not_taken_for_a_holding(tmp_path):
    with pytest.raises(sl.InputError, match="B is held short"):
        shares_of(saved(tmp_path, "symbol,Side,shares\nA,Long,1\nB,Short,1\n"))


def test_joining_dates_are_not_taken_for_snapshots(tmp_path):
    path = saved(tmp_path, "symbol,date\nA,2021-03-15\nB,2021-03-16\nC,2021-03-17\n")
    with pytest.raises(sl.InputError, match="days on which the stocks joined"):
        side_tables.read_members(path)
    assert side_tables.read_members(path, sl.ReadOptions({"start": "date"}))["end"].dt.year.min() > 2100


def test_fundamentals_are_dated_by_their_announcement(tmp_path):
    (table,) = side_tables.read_factors(
        saved(tmp_path, "tic,datadate,rdq,eps\nA,20210630,20210805,1.5\nA,20210930,,2\n")
    )
    assert table.to_frame().astype({"date": str}).to_numpy().tolist() == [["2021-08-05", "A", 1.5]]


@pytest.mark.parametrize(("rows", "message"), [(",100\n,5\n", "'symbol' is empty"), ("A,inf\n", "infinite")])
def test_broken_holdings_do_not_pass_for_an_empty_account(rows, message, tmp_path):
    with pytest.raises(sl.InputError, match=message):
        shares_of(saved(tmp_path, "symbol,shares\n" + rows))
