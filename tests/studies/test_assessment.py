import numpy as np
import pandas as pd
import pytest

import stockloom as sl
from stockloom.generator.reading import read_histories
from stockloom.studies.assessment import copied_share


@pytest.fixture(scope="module")
def few(market):
    return market.prices[market.prices["symbol"] < "SIM0008"].replace({"SIM0001": "<script>$a$"})


def test_assess_puts_every_baseline_beside_the_generator(generator, few, tmp_path):
    results = sl.assess(few, "2016-07-01", tmp_path / "a", model=generator, forecasts=60, paths=50)
    rows = {row["model"]: row for row in results["likelihood"]}
    assert list(rows) == ["generator", "untrained base", "random walk", "EWMA", "GARCH-t", "GJR-GARCH-t"]
    assert rows["random walk"]["gain"]["mean"] > 0 and abs(rows["GARCH-t"]["gain"]["mean"]) < 0.05
    assert rows["GARCH-t"]["coverage"]["80%"]["mean"] == pytest.approx(0.8, abs=0.05)
    assert all(0.8 < row["pinball"] < 1.2 for row in results["paths"]) and len(results["paths"]) == 18
    assert "does not copy" in (tmp_path / "a" / "report.html").read_text()
    with pytest.raises(sl.InputError, match="has seen"):
        sl.assess(few, "2016-06-30", tmp_path / "b", model=generator)


def test_a_copied_stretch_is_found(generator, few):
    encoding = generator.model.encoding
    stocks = read_histories(few, encoding)[0]
    copied = encoding.signatures(encoding.encode(stocks[2], 7).tokens[None], 7)[:, 50:70]
    assert copied_share(generator, stocks, copied)["generated"] == 1
    assert copied_share(generator, stocks, copied[:, ::-1])["generated"] == 0


def test_generate_writes_paths_risk_and_a_page_that_needs_no_network(generator, few, tmp_path):
    drawn = sl.generate(few, tmp_path / "g", model=generator, paths=200, joint=True, seed=0)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "g" / "paths.parquet"), drawn.paths)
    risk, page = pd.read_parquet(tmp_path / "g" / "risk.parquet"), (tmp_path / "g" / "report.html").read_text()
    assert (risk["es95"] >= risk["var95"]).all() and np.allclose(risk["var95"], -risk["q05"])
    assert (
        "&lt;script&gt;" in page
        and "<script" not in page
        and "http" not in page.replace("http-equiv", "").split("base64")[0]
    )
