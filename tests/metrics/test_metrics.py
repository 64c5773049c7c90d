import numpy as np
import pytest
from scipy import stats

from stockloom.metrics import distances, ic, paths
from stockloom.metrics.significance import direction, estimate_mean


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_correlations_match_scipy_and_numpy(random):
    scores, returns = random.normal(size=(2, 1, 50)).round(1)
    returns[0, :5] = np.nan
    x, y = scores[0, 5:], returns[0, 5:]
    assert ic.daily_ic(scores, returns)[0] == pytest.approx(stats.pearsonr(x, y)[0])
    assert ic.daily_rank_ic(scores, returns)[0] == pytest.approx(stats.spearmanr(x, y)[0])
    weighted = np.cov(x, y, aweights=0.99 ** stats.rankdata(-x))
    assert ic.daily_weighted_ic(scores, returns)[0] == pytest.approx(
        weighted[0, 1] / np.sqrt(weighted[0, 0] * weighted[1, 1])
    )


def test_intervals_keep_their_level_on_overlapping_labels_that_seeds_share(random):
    def null():
        return np.convolve(random.normal(size=404), np.ones(5), "valid") + 0.1 * random.normal(size=(3, 400))

    assert 0.02 < np.mean([direction(estimate_mean(null())) != 0 for _ in range(300)]) < 0.09
    assert direction(estimate_mean(null() + 1.5)) == 1


def test_more_arms_and_disagreeing_seeds_widen_an_interval(random):
    daily = np.tile(random.normal(size=400), (3, 1))
    assert estimate_mean(daily, comparisons=6)["low"] < estimate_mean(daily)["low"]
    assert estimate_mean(daily + np.array([[-1], [0], [1]]))["low"] < estimate_mean(daily)["low"] - 0.5


def test_path_scores_match_the_normal_distributions(random):
    samples = random.normal(size=(4000, 100))
    assert paths.crps(samples, np.zeros(4000)).mean() == pytest.approx((np.sqrt(2) - 1) / np.sqrt(np.pi), abs=0.003)
    assert paths.covered(paths.sample_quantiles(samples), random.normal(size=4000), 0.95).mean() == pytest.approx(
        0.95, abs=0.01
    )
    assert paths.tail_risk(samples.ravel(), 0.95) == pytest.approx((1.645, 2.063), abs=0.01)


def test_the_wasserstein_distance_of_a_shift_and_a_stretch(random):
    rows = random.normal(size=(20_000, 4))
    assert distances.wasserstein(rows, rows + 1) == pytest.approx(2)
    assert distances.wasserstein(rows, 2 * rows) == pytest.approx(2, abs=0.03)


def test_evaluate_modules_combine_offline(random):
    import evaluate

    from stockloom.metrics import modules

    scores, returns = random.normal(size=(2, 3, 20))
    combined = evaluate.combine([modules.IC(), modules.RankIC(), modules.WeightedIC()])
    found = combined.compute(predictions=scores.ravel(), references=returns.ravel(), dates=np.repeat([1, 2, 3], 20))
    assert found["rank_ic"] == pytest.approx(ic.daily_rank_ic(scores, returns).mean())
    assert modules.ExcessReturn().compute(predictions=[0.02, 0.0], references=[0.0, 0.0])[
        "excess_annual"
    ] == pytest.approx(2.52)
    assert modules.PathMetrics().compute(predictions=[[0.0, 1.0, 2.0]], references=[9.0])["coverage_95%"] == 0
