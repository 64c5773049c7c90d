import numpy as np
import pandas as pd
import pytest
import torch
from support import SMALL_EDITOR, SMALL_FORECASTER, TEST, UNTIL, rank_ic

import stockloom as sl
from stockloom.forecasters.recipes import BACKBONES

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


@pytest.mark.parametrize("backbone", BACKBONES)
def test_backbones_learn_with_edits_and_score_as_on_the_cpu(backbone, panel, editor, tmp_path, monkeypatch):
    settings = {"max_windows": 30_000, "learning_rate": 3e-3} if backbone not in ("lightgbm", "ridge") else {}
    model = sl.train_forecaster(panel, tmp_path / "m", until=UNTIL, backbone=backbone, editor=editor, settings=settings)
    on_gpu = model.rank(panel, since=TEST[0])
    assert rank_ic(on_gpu, panel) > 0.1
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    both = on_gpu.merge(model.rank(panel, since=TEST[0]), on=["date", "symbol"])
    assert np.quantile(np.abs(both["score_x"] - both["score_y"]), 0.99) < 1e-4


def test_a_replayed_graph_trains_like_eager_steps(panel, tmp_path, monkeypatch):
    scores = []
    for graphs in "10":
        monkeypatch.setenv("STOCKLOOM_CUDA_GRAPHS", graphs)
        model = sl.train_forecaster(panel, tmp_path / graphs, until=UNTIL, backbone="mlp", settings=SMALL_FORECASTER)
        scores.append(model.rank(panel).sort_values("symbol")["score"].to_numpy())
    np.testing.assert_allclose(*scores, atol=1e-3)


@pytest.mark.parametrize("steps", [None, 5])
def test_edits_match_the_cpu(editor, steps):
    windows = torch.randn(32, 8, 158, generator=torch.Generator().manual_seed(0))

    def edit(device):
        generator = torch.Generator().manual_seed(1)
        return editor.to(device)(windows, labels=1.0, generator=generator, num_inference_steps=steps).windows.cpu()

    torch.testing.assert_close(edit("cuda"), edit("cpu"), atol=1e-3, rtol=1e-3)


def on_both_devices(folder):
    return [sl.PriceGenerationPipeline.from_pretrained(folder, device) for device in ("cuda", "cpu")]


@pytest.mark.parametrize("preset", ["default", "per-character"])
def test_a_generator_trains_and_then_matches_the_cpu(preset, market, tmp_path):
    sl.train_generator(market.prices, tmp_path / "g", until=UNTIL, preset=preset, settings={"steps": 60, "epochs": 0.0})
    prices = market.prices[market.prices["symbol"] == "SIM0000"]
    pipes = on_both_devices(tmp_path / "g")
    np.testing.assert_allclose(*(pipe.log_likelihood(prices)["log_density"] for pipe in pipes), atol=1e-3)
    closes = [pipe(prices, num_paths=200, seed=0).values["close"] for pipe in pipes]
    assert np.isclose(*closes, rtol=1e-5).all(2).mean() > 0.9


def test_a_portfolios_risk_and_its_response_to_a_shock_match_the_cpu(market):
    holdings = pd.DataFrame({"symbol": ["SIM0000", "SIM0001", "SIM0002"], "weight": [0.8, 0.5, -0.3]})
    on_gpu, on_cpu = (
        sl.risk(market.prices, holdings, model=pipe, paths=2000, shock="SIM0001=-10%") for pipe in on_both_devices(None)
    )
    assert [on_gpu.var, on_gpu.es] == pytest.approx([on_cpu.var, on_cpu.es], rel=0.01)
    assert on_gpu.results["scenario"]["mean"] == pytest.approx(on_cpu.results["scenario"]["mean"], rel=0.01)


def test_every_arm_runs(panel):
    guided = sl.Arm("guided", "guided", "editor", edit={"loss_guided": True})
    once = sl.Arm(
        "once", "once", "editor", editor_settings=SMALL_EDITOR, edit={"num_inference_steps": 5}, edit_once=2000
    )
    rivals = [sl.Arm(name, name, name, edit={"steps": 60}) for name in ("timevae", "quantgan", "coscigan")]
    arms = ["noise", "source", "finetune", "pseudo", "shake", guided, once, *rivals]
    result = sl.compare(
        panel, TEST, universe="core", backbones=["mlp"], augmenters=arms, seeds=1, editor_preset="quick"
    )
    assert (result.table["rank_ic"] > 0.05).all()
