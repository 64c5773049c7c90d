import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from support import TEST, UNTIL, rank_ic

import stockloom as sl

SMALL = {"max_windows": 8000}
MODELS = {
    "estimator": Ridge(alpha=1000),
    "module": torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(8 * 158, 1)),
    "function": lambda factors, days: torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(days * factors, 1)),
}


@pytest.mark.parametrize("kind", MODELS)
def test_an_own_model_trains_on_edits_is_compared_and_makes_orders(kind, market, panel, editor, tmp_path):
    own, options = MODELS[kind], {"editor": editor, "universe": "core", "settings": SMALL}
    model = sl.train_forecaster(panel, tmp_path / "m", until=UNTIL, backbone=own, **options)
    scores = model.rank(panel, TEST[0])
    assert rank_ic(scores, panel) > 0.1 and not hasattr(own, "coef_")
    sl.compare(panel, TEST, tmp_path / "c", backbones={"mine": own}, augmenters=["editor"], seeds=1, top=5, **options)
    pd.testing.assert_frame_equal(
        scores, pd.read_parquet(tmp_path / "c" / "scores" / "mine-editor-0.parquet"), atol=1e-5
    )

    assert {path.suffix for path in (tmp_path / "m").iterdir()} == {".json", ".jsonl", ".md", ".safetensors"}
    with pytest.raises(sl.InputError, match="backbone=your_model"):
        sl.rank(tmp_path / "m", panel)
    loaded = sl.Forecaster.from_pretrained(tmp_path / "m", backbone=model.estimator or own)
    orders = sl.rank(loaded, market.prices, members=market.members, holdings=pd.DataFrame({"symbol": []}), top=3).orders
    assert orders["symbol"].tolist() == scores[scores["date"] == scores["date"].max()]["symbol"][:3].tolist()


def test_another_model_cannot_pass_for_the_saved_one(panel, tmp_path):
    for kind in ("estimator", "module"):
        sl.train_forecaster(panel, tmp_path / kind, backbone=MODELS[kind], settings={"max_windows": 500})
    for kind, other in (
        ("estimator", Ridge()),
        ("estimator", Ridge().fit(np.eye(158), np.arange(158))),
        ("module", torch.nn.Linear(3, 1)),
    ):
        with pytest.raises(sl.InputError, match="not the fitted estimator|do not fit this backbone"):
            sl.Forecaster.from_pretrained(tmp_path / kind, backbone=other)
    with pytest.raises(sl.InputError, match="must map windows"):
        sl.train_forecaster(panel, backbone=torch.nn.Linear(3, 1))


def test_an_own_augmenter_is_used_and_must_keep_its_shapes(panel):
    def fitted(augmenter):
        return sl.train_forecaster(panel, until=UNTIL, backbone="ridge", augmenter=augmenter, settings=SMALL)

    plain, flipped = (fitted(each).rank(panel).set_index("symbol")["score"] for each in (None, lambda x, y: (x, -y)))
    np.testing.assert_allclose(flipped[plain.index], -plain, atol=1e-5)
    with pytest.raises(sl.InputError, match="must return the shapes"):
        fitted(lambda windows, labels: windows[:, -1])


def test_a_model_takes_its_own_factors_by_name_from_a_wider_panel(market, panel, forecaster_folder, editor, tmp_path):
    own = market.truth.rename(columns={"score": "mine"})
    wider = sl.prepare(market.prices, tmp_path / "p", factors=own, sectors=market.sectors)
    pd.testing.assert_frame_equal(*(sl.rank(forecaster_folder, each).scores for each in (panel, wider)))
    edited = sl.train_forecaster(wider, until=UNTIL, backbone="ridge", editor=editor, settings=SMALL)
    assert edited.normalizer.factor_names[-1] == "mine" and torch.equal(
        edited.normalizer.center[:158], editor.normalizer.center
    )

    narrow = sl.prepare(market.prices, tmp_path / "n", factors=own, alpha158=False)
    model = sl.train_forecaster(narrow, until=UNTIL, backbone="ridge")
    pd.testing.assert_frame_equal(model.rank(narrow), model.rank(wider))
    with pytest.raises(sl.InputError, match="lacks: mine"):
        model.rank(panel)


def test_a_modules_frozen_weights_are_kept(panel):
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(8 * 158, 4), torch.nn.Linear(4, 1))
    module[1].requires_grad_(False)
    trained = sl.train_forecaster(panel, until=UNTIL, backbone=module, settings={"max_windows": 500}).network.module
    assert torch.equal(trained[1].weight.cpu(), module[1].weight)
    assert not torch.equal(trained[2].weight.cpu(), module[2].weight)
