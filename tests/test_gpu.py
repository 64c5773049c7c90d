import numpy as np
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


def test_the_generator_matches_the_cpu(generator_folder, market):
    prices = market.prices[market.prices["symbol"] == "SIM0000"]
    gpu, cpu = (sl.PriceGenerationPipeline.from_pretrained(generator_folder, device) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(*(pipe.log_likelihood(prices)["log_density"] for pipe in (gpu, cpu)), atol=1e-4)
    closes = [pipe(prices, num_paths=200, seed=0).values["close"] for pipe in (gpu, cpu)]
    assert np.isclose(*closes, rtol=1e-6).all(2).mean() > 0.95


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
