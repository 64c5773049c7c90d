import pytest
from support import FIXTURES, SMALL_FORECASTER, UNTIL, python

import stockloom as sl
from stockloom.errors import InputError
from stockloom.forecasters.recipes import BACKBONES, load_recipe, load_recipes
from stockloom.resources import preset_names
from stockloom.studies.methods import METHODS

SAVED = FIXTURES / "format-1"


def values(recipe, key):
    return [member.settings.flat().get(key) for member in recipe.members]


def test_a_key_reaches_only_the_members_for_which_it_means_that():
    recipe = load_recipe("ensemble", {"layers": 3, "learning_rate": 0.01, "num_leaves": 7, "epochs": 2})
    assert values(recipe, "layers") == [None, None, 3, 3, None, None]
    assert values(recipe, "num_iterations")[4:] == [300] * 2 and values(recipe, "num_leaves")[4:] == [7] * 2
    assert values(recipe, "learning_rate") == [0.01] * 4 + [0.04] * 2 and values(recipe, "epochs") == [2] * 6


def test_a_prefix_chooses_a_backbone_or_one_member_and_has_the_last_word():
    recipe = load_recipe("ensemble", {"3.width": 5, "daymlp.width": 6, "width": 7, "lightgbm.learning_rate": 0.5})
    assert values(recipe, "width") == [6, 6, 7, 5, None, None] and values(recipe, "learning_rate")[-1] == 0.5


def test_an_arms_setting_wins_over_the_studys_even_if_that_has_a_prefix():
    recipes = load_recipes({"gru": None}, {"gru.width": 32}, {"width": 128})
    assert recipes["gru"].members[0].settings.width == 128


def test_members_keep_their_own_settings_unless_the_user_overrides_them():
    members = ["ridge", {"backbone": "gru", "width": 8, "windows": 500}]
    recipe = load_recipe("ensemble", {"members": members, "windows": 99, "window": 5})
    assert values(recipe, "max_windows") == [99, 99] and values(recipe, "width") == [None, 8]
    assert recipe.data.window_days == 5


def test_every_preset_has_its_code_and_all_code_has_its_preset():
    assert set(preset_names("forecaster")) == {*BACKBONES, "ensemble"} and set(preset_names("augmenter")) == set(
        METHODS
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"dropout": 1.5}, "backbone": "mlp"}, "dropout cannot be 1.5"),
        ({"settings": {"layers": True}}, "layers cannot be True"),
        ({"settings": {"epochs": float("nan")}}, "epochs cannot be nan"),
        ({"settings": {"members": []}}, "one or more backbones"),
        ({"settings": {"members": ["ensemble"]}}, "Unknown member 'ensemble'"),
        ({"settings": {"members": ["gru"]}, "backbone": "mlp"}, 'backbone="ensemble"'),
        ({"settings": {"windows": 20}}, "window_days"),
        ({"settings": {"window": 200_000}}, "window_days cannot be"),
        ({"settings": {"layers": 3}, "backbone": "lightgbm"}, "num_iterations"),
        ({"settings": {"weight_decay": 3}, "backbone": "ridge"}, "penalty"),
        ({"settings": {"dropout": 0.1}, "backbone": "gru"}, "Unknown forecaster setting 'dropout' for gru"),
        ({"settings": {"lstm.layers": 3}}, "is for lstm"),
        ({"edit": {"share": 0.5}}, "no editor= was given"),
        ({"seed": -1}, "seed= must be"),
    ],
)
def test_a_bad_request_gets_one_message_before_any_work(options, message, panel, tmp_path):
    with pytest.raises(sl.InputError, match=message):
        sl.train_forecaster(panel, tmp_path / "m", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("train", "settings", "message"),
    [
        (sl.train_editor, {"condition_dropout": 1.5}, "cannot be 1.5"),
        (sl.train_editor, {"heads": 7}, "multiple of heads"),
        (sl.train_editor, {"generate_labels": True, "steering_scale": 2.0}, "no label_condition or steering"),
        (sl.train_generator, {"dropout": 1.5}, "cannot be 1.5"),
        (sl.train_generator, {"encoding": "words"}, "cannot be 'words'"),
    ],
)
def test_the_other_trainers_check_their_settings_first(train, settings, message, panel, tmp_path):
    with pytest.raises(sl.InputError, match=message):
        train(panel, tmp_path / "m", settings=settings)


def test_loss_guided_edits_need_a_running_loss(panel, editor, tmp_path):
    for call in (
        lambda: sl.EditedWindows(panel, editor, loss_guided=True),
        lambda: sl.augment(panel, editor, tmp_path / "a", edit={"loss_guided": True}),
        lambda: sl.train_forecaster(panel, backbone="ridge", editor=editor, edit={"loss_guided": True}),
    ):
        with pytest.raises(sl.InputError, match="loss_guided goes by"):
            call()


@pytest.mark.parametrize(
    ("load", "kind"),
    [
        (sl.load_panel, "panel"),
        (sl.Forecaster.from_pretrained, "forecaster"),
        (sl.FactorEditPipeline.from_pretrained, "editor"),
        (sl.PriceGenerationPipeline.from_pretrained, "generator"),
    ],
)
def test_loading_refuses_an_unknown_keyword(load, kind):
    with pytest.raises(sl.InputError, match="no keyword 'revison'"):
        load(SAVED / kind, revison="main")


def test_loading_honours_the_device():
    assert sl.FactorEditPipeline.from_pretrained(SAVED / "editor", device="meta").transformer.device.type == "meta"
    assert next(sl.Forecaster.from_pretrained(SAVED / "forecaster", device="meta").network.parameters()).is_meta


def test_a_card_drives_nothing(panel, editor):
    before = sl.EditedWindows(panel, editor, "core", UNTIL)
    editor.transformer.register_to_config(card={"samples": 10**9, "settings": {"drop_threshold": 0.01}})
    after = sl.EditedWindows(panel, editor, "core", UNTIL)
    assert (len(after), after.edits.plan) == (len(before), before.edits.plan)


def test_an_error_names_keywords_in_python_and_flags_on_the_command_line():
    error = InputError("Pass `--date-order dmy`, `--set width=8`, `--no-alpha158`, `--overwrite` or `--from`.")
    assert str(error) == 'Pass date_order="dmy", settings={"width": 8}, alpha158=False, overwrite=True or parent=.'
    assert error.for_command_line() == "Pass --date-order dmy, --set width=8, --no-alpha158, --overwrite or --from."


def test_using_stockloom_changes_no_global_state(panel, editor_folder, generator_folder, tmp_path):
    done = python(
        "-c",
        f"""
import logging, os, numpy, torch, stockloom as sl
from accelerate import Accelerator
from diffusers.utils import logging as diffusers
from huggingface_hub.utils import are_progress_bars_disabled
from transformers.utils import logging as transformers

def state():
    libraries = [(each.is_progress_bar_enabled(), each.get_verbosity()) for each in (diffusers, transformers)]
    random = torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist()
    return libraries, are_progress_bars_disabled(), random, torch.get_num_threads(), logging.root.handlers[:]

before = state()
sl.train_forecaster(
    r"{panel.folder}", r"{tmp_path / "m"}", backbone="mlp", editor=r"{editor_folder}", settings={SMALL_FORECASTER}
).rank(r"{panel.folder}")
sl.PriceGenerationPipeline.from_pretrained(r"{generator_folder}").save_pretrained(r"{tmp_path / "g"}")
assert state() == before, [index for index, (one, other) in enumerate(zip(state(), before)) if one != other]
assert Accelerator(mixed_precision="fp16").mixed_precision == "fp16"
sl.train_forecaster(r"{panel.folder}", backbone="mlp", settings={SMALL_FORECASTER})
""",
    )
    assert done.returncode == 0, done.stderr[-2000:]


def test_results_print_a_short_summary(market, panel, forecaster_folder, generator):
    forecaster = sl.Forecaster.from_pretrained(forecaster_folder)
    backtest = sl.backtest(market.truth, panel, top=5)
    paths = generator(market.prices[market.prices["symbol"] < "SIM0002"], 5, 50)
    for result, fact in ((panel, "60 stocks"), (forecaster, UNTIL), (backtest, "a year"), (paths, "var95")):
        assert fact in repr(result) and len(repr(result)) < 800
    assert backtest.positions.iloc[-1].sum() + backtest.daily["cash"].iloc[-1] == pytest.approx(
        backtest.daily["account"].iloc[-1]
    )
