import numpy as np
import pandas as pd
import pytest
import torch
from support import SMALL_EDITOR, SMALL_FORECASTER, TEST, UNTIL

import stockloom as sl
from stockloom.forecasters import fit
from stockloom.metrics.significance import direction
from stockloom.studies import fair_decay

QUICK = {"universe": "core", "seeds": 2, "settings": SMALL_FORECASTER, "top": 5}
SMALL = sl.Arm("editor", "editor", "editor", editor_settings=SMALL_EDITOR)


@pytest.fixture(scope="module")
def compared(panel, editor_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("compare") / "c"
    return out, sl.compare(panel, TEST, out, backbones=["ridge", "mlp"], editor=editor_folder, **QUICK)


def test_the_planted_signal_is_found_and_the_report_leads_with_it(compared):
    out, result = compared
    assert result.table["rank_ic"].min() > 0.1 and "There is a signal" in result.verdict
    page = (out / "report.html").read_text()
    assert page.index('class="verdict"') < page.index("<table") and page.count('src="') == page.count('src="data:') >= 5


def test_rank_and_backtest_repeat_the_study(compared, market, panel, editor_folder, tmp_path):
    out, result = compared
    model = sl.train_forecaster(
        panel,
        tmp_path / "m",
        until=UNTIL,
        universe="core",
        backbone="mlp",
        editor=editor_folder,
        seed=1,
        settings=SMALL_FORECASTER,
    )
    scores = model.rank(market.prices, TEST[0], members=market.members)
    pd.testing.assert_frame_equal(scores, pd.read_parquet(out / "scores" / "mlp-editor-1.parquet"), atol=1e-6)
    daily, run = (
        sl.backtest(scores, market.prices, top=5).daily,
        result.daily.query("backbone == 'mlp' and arm == 'editor' and seed == 1"),
    )
    np.testing.assert_allclose(daily["return"] - daily["cost"] - daily["bench"], run["excess"].dropna(), atol=1e-9)


def test_with_no_signal_no_arm_is_better(tmp_path):
    market = sl.simulate_market(60, 520, signal=0, seed=1)
    panel = sl.prepare(market.prices, tmp_path / "p", members=market.members)
    result = sl.compare(panel, TEST, backbones=["mlp"], augmenters=["noise", SMALL, "source"], **QUICK)
    assert result.verdict.startswith("No signal was found")
    assert not any(direction(row["rank_ic_gain"]) > 0 for row in result.results["rows"][1:])


def test_later_prices_change_no_factor_statistic_weight_or_score(market, panel, tmp_path):
    prices, later = market.prices.copy(), market.prices["date"] > UNTIL
    prices.loc[later, ["open", "high", "low", "close", "volume"]] *= (
        np.random.default_rng(0).uniform(0.3, 3, (later.sum(), 1)).astype("f4")
    )
    prices = pd.concat(
        [
            prices[~later | (prices["symbol"] != "SIM0003")],
            prices[later & (prices["symbol"] == "SIM0001")].assign(symbol="NEW"),
        ]
    )
    changed, found = sl.prepare(prices, tmp_path / "p", members=market.members, sectors=market.sectors), []
    for index, each in enumerate((panel, changed)):
        editor = sl.train_editor(each, tmp_path / f"e{index}", until=UNTIL, settings=SMALL_EDITOR)
        model = sl.train_forecaster(
            each, tmp_path / f"m{index}", until=UNTIL, backbone="mlp", editor=editor, settings=SMALL_FORECASTER
        )
        weights = [
            path.read_bytes() for name in "em" for path in sorted((tmp_path / f"{name}{index}").rglob("*.safetensors"))
        ]
        factors = np.concatenate(list(each.factor_blocks(np.flatnonzero(each.bars.date <= np.datetime64(UNTIL)))))
        scores = model.rank(each, UNTIL)
        found.append((weights, factors, scores[scores["date"] == UNTIL]))
    assert len(found[0][0]) == 6 and found[0][0] == found[1][0]
    np.testing.assert_array_equal(found[0][1], found[1][1])
    pd.testing.assert_frame_equal(found[0][2], found[1][2], atol=1e-6)


def test_walking_forward_refits_on_the_past_alone(compared, panel, tmp_path):
    result = sl.compare(
        panel,
        TEST,
        tmp_path / "c",
        backbones=["ridge"],
        augmenters=[],
        refit_every=70,
        **QUICK | {"settings": {"max_windows": 12_000}},
    )
    walked, once = (pd.read_parquet(out / "scores" / "ridge-target-0.parquet") for out in (tmp_path / "c", compared[0]))
    first_fold = once["date"] <= result.results["setup"]["trained_until"][1]
    np.testing.assert_allclose(walked["score"][first_fold], once["score"][first_fold], atol=1e-6)
    assert np.abs(walked["score"] - once["score"])[~first_fold].mean() > 1e-3


def test_the_other_arms_and_an_own_module_join(panel, editor_folder):
    own = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(8 * 158, 1))
    once = sl.Arm("once", "once", "editor", edit={"num_inference_steps": 2}, edit_once=2000)
    placebo = sl.Arm("placebo", "placebo", "placebo", editor_settings=SMALL_EDITOR)
    steered = sl.Arm("editor", "editor", "editor", edit={"steering_scale": 2.5})  # as strongly as its placebo
    arms = [steered, "source", "finetune", "pseudo", "shake", once, placebo]
    options = QUICK | {"seeds": 1, "settings": {"max_windows": 12_000}}
    result = sl.compare(panel, TEST, backbones={"mine": own}, augmenters=arms, editor=editor_folder, **options)
    assert result.table["rank_ic"].nunique() == 8 and result.table["rank_ic"].min() > 0.05
    windows = result.results["diagnostics"]["arms"]
    assert windows["editor"]["imprint"] > max(windows["placebo"]["imprint"], windows["real"]["imprint"]) + 0.1
    assert "placebo" in result.report.html()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"universe": "csi300"}, "Unknown universe"),
        ({"test": ("2030-01-01", "2030-12-31")}, "is empty"),
        ({"test": ("2015-01-20", "2016-12-30")}, "Too short a history"),
        ({"test": ("2016-06-01", "2016-12-30"), "editor": True}, "has seen"),
        ({"backbones": ["forest"]}, "Unknown backbone"),
        ({"augmenters": [sl.Arm("target", "mine", "noise")]}, "control's name"),
        ({"augmenters": ["noise", sl.Arm("Noise", "mine", "editor")]}, "Two arms"),
        ({"augmenters": ["noise"], "editor": True}, "No arm uses"),
        ({"augmenters": [sl.Arm("far", "far", "editor", edit={"edit_step": 500})]}, "trained_steps=300"),
        ({"backbones": ["ridge"], "augmenters": ["shake"]}, "single neural network"),
        ({"backbones": ["ridge"], "augmenters": [sl.Arm("a", "a", "editor", edit={"loss_guided": True})]}, "running"),
        ({"augmenters": [sl.Arm("a", "a", "editor", preset="quick")], "editor_preset": "paper"}, "no effect"),
        ({"index": "SPY"}, "has none"),
        ({"topk": 5}, "no keyword 'topk'"),
        ({"settings": {"lr": 1}}, "Unknown forecaster setting"),
    ],
)
def test_a_bad_request_leaves_nothing_behind(options, message, panel, editor_folder, tmp_path):
    request = {"test": TEST} | options | {"editor": editor_folder if "editor" in options else None}
    with pytest.raises(sl.InputError, match=message):
        sl.compare(panel, out=tmp_path / "c", **request)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "arm",
    [
        {"method": "edtor"},
        {"method": "editor", "edit": {"guidance": 2}},
        {"method": "target", "edit": {"share": 0.5}},
        {"method": "noise", "preset": "paper"},
        {"method": "source", "edit_once": 5},
        {"method": "target", "settings": {"window": 5}},
    ],
)
def test_an_arm_that_would_have_no_effect_is_refused(arm):
    with pytest.raises(sl.InputError):
        sl.Arm("mine", "mine", **arm)


def test_each_rival_and_generation_from_noise_run_as_arms(panel):
    rivals = [sl.Arm(name, name, name, edit={"steps": 3, "width": 8}) for name in ("timevae", "quantgan", "coscigan")]
    levels = SMALL_EDITOR | {"trained_steps": 1000, "max_windows": 500}
    drawn = sl.Arm(
        "drawn", "drawn", "editor", editor_settings=levels, edit={"from_noise": True, "num_inference_steps": 2}
    )
    options = {"since": "2016-04-01", "seeds": 1, "settings": {"max_windows": 1000}}
    result = sl.compare(panel, TEST, backbones=["ridge"], augmenters=[*rivals, drawn], **QUICK | options)
    windows = result.results["diagnostics"]["arms"]
    assert result.table["rank_ic"].nunique() == 5
    assert all(np.mean(windows[arm.name]["r2"]) < 0.7 for arm in [*rivals, drawn])
    assert "quantgan" in result.report.html()


def test_one_seed_calls_no_arm_better(panel):
    def reveal(windows, labels):
        """Ruins training, which any real number of seeds would show."""
        return windows, -labels

    verdicts = [
        sl.compare(
            panel, TEST, backbones=["ridge"], augmenters=[reveal], seeds=seeds, settings={"max_windows": 8000}
        ).verdict
        for seeds in (1, 2)
    ]
    assert "with one seed" in verdicts[0] and "Worse" not in verdicts[0] and "Worse" in verdicts[1]


@pytest.mark.parametrize("lighter_wins", [False, True])
def test_the_control_tries_the_edited_arms_decay_before_the_test_period(
    panel, editor_folder, monkeypatch, lighter_wins
):
    runs, train = [], fit.train

    def watched(objective, schedule, *arguments):
        runs.append((schedule.weight_decay, panel.bars.date[objective.samples.rows].max()))
        return train(objective, schedule, *arguments)

    scores = iter([0.0, 1.0] if lighter_wins else [1.0, 0.0])
    monkeypatch.setattr(fit, "train", watched)
    monkeypatch.setattr(fair_decay, "daily_rank_ic", lambda *matrices: np.array([next(scores)]))
    settings = {"max_windows": 1000, "width": 8, "weight_decay": 0.01}
    options = QUICK | {"seeds": 1, "settings": settings, "editor": editor_folder}
    steered = [sl.Arm(f"by-{scale}", "steered", "editor", edit={"steering_scale": scale}) for scale in (2.5, 0.1)]
    result = sl.compare(panel, TEST, backbones=["mlp"], augmenters=["noise", *steered], **options)
    (own, lighter, control, noise, edited, faintly_edited), last_days = zip(*runs, strict=True)
    assert lighter == pytest.approx(edited) and own > 3 * edited
    assert control == noise == pytest.approx(lighter if lighter_wins else own)
    assert faintly_edited == pytest.approx(lighter if lighter_wins else own / 1.1**2, rel=1e-3)
    assert last_days[0] < last_days[2] - 60 and "The control tried it too" in result.report.about


def test_a_placebo_edits_the_factors_of_its_twin(market, editor_folder, tmp_path):
    formulas = {"SWING": "Mean($high/$low, 3)"}
    wide = sl.prepare(market.prices, tmp_path / "wide", members=market.members, formulas=formulas)
    placebo = sl.Arm("placebo", "placebo", "placebo", editor_settings={"max_windows": 256, "distil_windows": 256})
    options = QUICK | {"seeds": 1, "settings": {"max_windows": 1000}, "editor": editor_folder}
    sl.compare(wide, TEST, tmp_path / "study", backbones=["ridge"], augmenters=[placebo], **options)
    (twin,) = (tmp_path / "study" / "models").glob("*-editor-*")
    assert len(sl.FactorEditPipeline.from_pretrained(twin).factor_names) == 158


def test_a_portfolio_of_every_stock_is_said_to_choose_nothing(panel):
    for top, is_said in ((30, True), (5, False)):
        result = sl.compare(panel, TEST, universe="core", backbones=["ridge"], augmenters=[], seeds=1, top=top)
        assert ("every stock" in result.verdict) == is_said
