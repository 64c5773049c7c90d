import numpy as np
import pandas as pd
import pytest
from support import FIXTURES

import stockloom as sl


def assert_matches(prices, reference, calendar=None):
    ours = sl.alpha158(prices, calendar)
    theirs = ours[["date", "symbol"]].merge(reference.astype({"date": "M8[ns]"}))
    assert list(ours) == list(theirs) and len(theirs) >= min(len(ours), len(reference)) * 0.8
    np.testing.assert_allclose(theirs[["date", "symbol"]].merge(ours).iloc[:, 2:], theirs.iloc[:, 2:], 1e-4, 1e-5)


def test_factors_match_pyqlib_on_simulated_prices():
    assert_matches(*(pd.read_parquet(FIXTURES / "qlib" / f"{name}.parquet") for name in ("prices", "factors")))


@pytest.mark.parametrize("case", ["", "edge"])
def test_factors_match_qlib_on_real_prices(data, case):
    folder = data / "qlib_reference" / case
    tables = (pd.read_parquet(folder / f"{name}.parquet") for name in ("prices", "alpha158"))
    assert_matches(*tables, (folder / "calendar.txt").read_text().split())


def test_a_stocks_factors_depend_on_no_other_stock_and_no_old_history(market):
    together, calendar = sl.alpha158(market.prices), market.prices["date"].unique()
    alone = sl.alpha158(market.prices[market.prices["symbol"] == "SIM0041"].tail(100), calendar).tail(30)
    np.testing.assert_array_equal(alone.iloc[:, 2:], alone[["date", "symbol"]].merge(together).iloc[:, 2:])
