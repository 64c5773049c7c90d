import numpy as np
import pandas as pd
import pytest
import torch
from support import UNTIL

import stockloom as sl
from stockloom.factors import prepare
from stockloom.factors.labels import Label, is_ordinary, rank_within_day
from stockloom.factors.normalizer import RobustNormalizer
from stockloom.factors.training_data import DataSettings, training_rows
from stockloom.factors.windows import Samples, WindowStore

SETTINGS = DataSettings.load("forecaster", "default")


def test_the_panel_is_a_dataset_of_the_factors_whatever_its_batches(market, panel, tmp_path, monkeypatch):
    from datasets import load_from_disk

    monkeypatch.setattr(prepare, "ROWS_PER_BATCH", 3000)
    in_pieces, expected = sl.prepare(market.prices, tmp_path / "p"), sl.alpha158(market.prices).iloc[:, 2:].to_numpy()
    rows = np.arange(0, len(panel), 7)
    np.testing.assert_array_equal(np.concatenate(list(in_pieces.factor_blocks(rows))), expected[rows])
    np.testing.assert_array_equal(in_pieces.labels, panel.labels)
    for dataset in (panel.dataset, load_from_disk(panel.folder)):
        np.testing.assert_array_equal(dataset[5000]["factors"], expected[5000])


@pytest.mark.parametrize(("kind", "first", "last"), [("tradable", 1, 6), ("paper", 0, 5)])
def test_labels_count_calendar_days(market, panel, kind, first, last):
    closes = market.prices.pivot(index="date", columns="symbol", values="close")
    expected = (closes.shift(-last) / closes.shift(-first) - 1).to_numpy()[panel.bars.slot, panel.bars.stock]
    np.testing.assert_allclose(panel.with_label(Label(kind)).labels, expected, atol=1e-7)


def test_training_labels_end_by_the_cutoff_and_windows_are_one_stocks(market, panel):
    rows = training_rows(panel, SETTINGS, np.datetime64(UNTIL), universe="core")
    assert str(panel.bars.calendar[panel.bars.slot[rows].max() + 6]) == UNTIL
    assert (panel.bars.stock[rows] == panel.bars.stock[rows - 7]).all()
    normalizer = RobustNormalizer.fit_panel(panel, np.datetime64(UNTIL))
    samples = Samples.of_rows(WindowStore.of_panel(panel, normalizer, 8, rows), panel.bars, rows, panel.groups, {})
    factors = normalizer(torch.tensor(sl.alpha158(market.prices).iloc[:, 2:].to_numpy()))
    windows = samples.batch(torch.arange(len(rows))).windows
    torch.testing.assert_close(windows, factors[rows[:, None] + np.arange(-7, 1)], atol=1e-3, rtol=0)


def test_extreme_labels_are_dropped_by_threshold_and_by_percentile():
    labels, days = np.tile(np.linspace(-0.19, 0.19, 20), 2), np.repeat([0, 1], 20)
    assert is_ordinary(labels, days, 0.1, 0).sum() == 20
    assert is_ordinary(labels, days, 0, 10).tolist() == ([False] * 2 + [True] * 16 + [False] * 2) * 2


def test_a_flag_and_an_empty_factor_survive_the_normaliser():
    factors = np.float32([[0, np.nan]] * 9 + [[1, np.nan]])
    scores = RobustNormalizer.fit(factors, ["flag", "empty"])(torch.from_numpy(factors))
    assert scores.tolist() == [[0, 0]] * 9 + [[3, 0]]


def test_statistics_and_ranks_match_qlibs(data):
    folder = data / "qlib_reference"
    factors, expected = pd.read_parquet(folder / "alpha158.parquet"), pd.read_csv(folder / "robust_zscore.csv")
    early = factors[factors["date"] <= np.unique(factors["date"])[299]].iloc[:, 2:]
    normalizer = RobustNormalizer.fit(early.to_numpy(), list(early))
    np.testing.assert_allclose(normalizer.center, expected.iloc[:, 1], 1e-4, 1e-7)
    np.testing.assert_allclose(normalizer.scale, expected.iloc[:, 2], 1e-4)
    labels = pd.read_parquet(folder / "labels.parquet").dropna()
    np.testing.assert_allclose(
        rank_within_day(labels["label"].to_numpy(), pd.factorize(labels["date"])[0]), labels["cs_rank"], atol=1e-6
    )
