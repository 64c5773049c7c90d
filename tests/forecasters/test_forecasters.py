import json

import numpy as np
import pandas as pd
import pytest
import torch
from support import SMALL_EDITOR, SMALL_FORECASTER, TEST, UNTIL, rank_ic

import stockloom as sl
from stockloom.factors.training_data import TrainingData
from stockloom.forecasters.base import Shape
from stockloom.forecasters.fit import Forecasting, Lesson, fit_network
from stockloom.forecasters.recipes import BACKBONES, load_recipe


@pytest.mark.parametrize("backbone", [*BACKBONES, "ensemble"])
def test_every_backbone_finds_the_signal_and_scores_fresh_bars_like_the_panel(backbone, market, panel, tmp_path):
    settings = SMALL_FORECASTER | {"learning_rate": 5e-3, "weight_decay": 0.05, "max_windows": 8000}
    if backbone in ("ridge", "lightgbm"):
        settings = {"max_windows": 8000}
    sl.train_forecaster(panel, tmp_path / "m", until=UNTIL, backbone=backbone, settings=settings)
    model = sl.Forecaster.from_pretrained(tmp_path / "m")
    scores = model.rank(panel, since=TEST[0])
    assert rank_ic(scores, panel) > 0.5 * rank_ic(market.truth[market.truth["date"] >= TEST[0]], panel) > 0.1
    fresh = model.rank(market.prices, sectors=market.sectors)
    pd.testing.assert_frame_equal(fresh, scores.tail(len(fresh)).reset_index(drop=True), atol=1e-6)


@pytest.mark.parametrize("backbone", ["gat", "hist", "mtmd"])
def test_a_cross_sectional_batch_is_one_date(backbone, panel, editor):
    samples = sl.EditedWindows(panel, editor).samples
    objective = Forecasting(load_recipe(backbone).build(Shape(158, 8)), samples, None, 1024)
    days = [set(samples.days[objective.draw(step, 0)]) for step in range(50)]
    assert {len(day) for day in days} == {1} and len(set.union(*days)) == 50


@pytest.mark.parametrize("backbone", ["daymlp", "lightgbm"])
def test_a_relative_model_scores_what_it_trained_on_and_ignores_a_shift_of_the_market(backbone, panel, editor):
    samples = sl.EditedWindows(panel, editor).samples
    recipe = load_recipe(backbone, {"relative": True, "max_windows": 2000})
    network = recipe.build(Shape(158, 8))
    fit_network(network, recipe, Lesson(samples), 0)
    day = torch.from_numpy(samples.by_day[30])
    batch, trained_on = samples.batch(day), Forecasting(network, samples, None, 64).batch(day)
    scores = network(batch.windows, batch.groups)
    assert scores.std() > 1e-3
    torch.testing.assert_close(network.network(trained_on.windows, batch.groups), scores)
    torch.testing.assert_close(network(batch.windows + torch.linspace(-1, 1, 158), batch.groups), scores)


def test_the_factored_sfm_equals_the_recurrence_on_its_whole_spectrum():
    torch.manual_seed(0)
    model, windows = load_recipe("sfm").build(Shape(5, 9)), torch.randn(6, 9, 5)
    hidden, spectrum, turns = torch.zeros(6, 64), 0, 2 * torch.pi * torch.arange(25) / 25
    for step, day in enumerate(windows.unbind(1), 1):
        *gates, cell = (model.from_input(day) + model.from_state(hidden)).split(model.sizes, 1)
        enter, leave, keep_unit, keep_frequency = map(torch.nn.functional.hardsigmoid, gates)
        written = (enter * cell.tanh())[:, :, None] * (1j * step * turns).exp()
        spectrum = keep_unit[:, :, None] * keep_frequency[:, None] * spectrum + written
        hidden = leave * model.amplitude(spectrum.abs().square())[..., 0].tanh()
    torch.testing.assert_close(model.encode(windows, None), hidden, atol=1e-4, rtol=0)


def test_a_day_that_training_saw_is_refused_but_the_last_one_ranks(forecaster_folder, market):
    model = sl.Forecaster.from_pretrained(forecaster_folder)
    assert (model.rank(market.prices[market.prices["date"] <= UNTIL])["date"] == UNTIL).all()
    with pytest.raises(sl.InputError, match="has seen"):
        model.rank(market.prices, since="2016-06-29")
    with pytest.raises(sl.InputError, match="Too short a history"):
        model.rank(market.prices[market.prices["date"] >= "2016-12-01"])


def test_a_forecaster_inherits_its_editors_last_day(panel, editor, tmp_path):
    assert (
        sl.train_forecaster(panel, tmp_path / "m", until="2015-12-31", backbone="ridge", editor=editor).last_day
        == UNTIL
    )


def test_training_stops_below_the_stop_loss(panel, tmp_path):
    sl.train_forecaster(panel, tmp_path / "m", backbone="mlp", settings=SMALL_FORECASTER | {"stop_loss": 2.0})
    assert [json.loads(line)["step"] for line in (tmp_path / "m" / "loss_log.jsonl").read_text().splitlines()] == [50]


def test_orders_are_what_the_backtest_would_trade(forecaster_folder, market, tmp_path):
    history = market.prices[market.prices["date"] <= "2016-12-15"]
    result = sl.backtest(sl.rank(forecaster_folder, history, since="2016-12-01").scores, market.prices, top=8, drop=3)
    held = pd.DataFrame({"symbol": result.positions.columns, "shares": result.holdings[-2]})
    orders = sl.rank(forecaster_folder, history, tmp_path / "s.csv", holdings=held, top=8, drop=3).orders
    traded = result.trades[result.trades["signal_date"] == "2016-12-15"]
    columns = ["signal_date", "trade_date", "symbol", "side"]
    assert len(orders) and orders[columns].to_numpy().tolist() == traded[columns].to_numpy().tolist()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["s-orders.csv", "s.csv"]


def test_own_factors_go_through_every_stage_without_alpha158(market, tmp_path):
    own = market.truth.rename(columns={"score": "mine"}).assign(
        note="text", other=np.random.default_rng(0).normal(size=len(market.truth))
    )
    closes = market.prices[["date", "symbol", "close"]]
    panel = sl.prepare(closes, tmp_path / "p", factors=own, alpha158=False)
    editor = sl.train_editor(panel, tmp_path / "e", until=UNTIL, settings=SMALL_EDITOR | {"window_days": 3})
    model = sl.train_forecaster(panel, tmp_path / "m", until=UNTIL, backbone="ridge", editor=editor)
    assert editor.factor_names == ["mine", "other"]
    assert rank_ic(model.rank(closes, TEST[0], factors=own[::-1]), panel) > 0.2
    with pytest.raises(sl.InputError, match="factors="):
        model.rank(closes)


def test_the_card_names_the_inputs_that_the_scores_follow(market, tmp_path):
    keys = market.prices[["date", "symbol"]]
    noise = np.random.default_rng(0).normal(size=(2, len(keys)))
    factors = keys.assign(truth=market.truth["score"], noise1=noise[0], noise2=noise[1])
    panel = sl.prepare(market.prices, tmp_path / "panel", factors=factors, alpha158=False)
    changes = sl.train_forecaster(panel, tmp_path / "m", backbone="ridge").card["reliance"]
    assert list(changes) == ["truth", "noise"] and changes["truth"] > 0.8 > 0.1 > changes["noise"]
    assert "| truth |" in (tmp_path / "m" / "README.md").read_text("utf-8")


def test_a_relative_model_trains_less_its_universes_mean_where_a_factor_sets_that_apart(market, tmp_path):
    keys = market.prices[["date", "symbol"]]
    plain = sl.prepare(market.prices, tmp_path / "plain", members=market.members)
    size = 10.0 * plain.members("core") + np.random.default_rng(0).normal(size=len(keys))
    sized = sl.prepare(market.prices, tmp_path / "sized", members=market.members, factors=keys.assign(size=size))
    for panel, is_apart in ((plain, False), (sized, True)):
        data = {"settings": load_recipe("ridge").data, "until": panel.last_day(), "universe": "core"}
        own, whole = (TrainingData(panel=panel, trains_on_all=on_all, **data).target for on_all in (False, True))
        assert torch.allclose(own.date_means[0], whole.date_means[0]) == is_apart
