import numpy as np
import pytest
import torch
from support import SMALL_EDITOR, TEST, UNTIL

import stockloom as sl
from stockloom.editor.teaching import (
    Origin,
    as_stretches,
    centred_scores,
    clear_of,
    held_out_days,
    linear_teacher,
    some_windows,
)

TINY = SMALL_EDITOR | {"max_windows": 256, "distil_windows": 256}
EARLIER = "2016-03-31"


def passed_on(editor, samples):
    return centred_scores(linear_teacher(editor, some_windows(samples)), samples)


def test_held_out_days_share_no_return_with_the_teachers():
    days = np.arange(600)
    held_out = held_out_days(days, reach=6)
    taught = days[clear_of(held_out, days, reach=6)]
    assert len(held_out) == 90 and days[-1] in taught
    assert np.abs(np.subtract.outer(taught, held_out)).min() == 7
    assert as_stretches(np.array([1, 2, 5]), np.array(list("abcdef"))) == [("b", "c"), ("f", "f")]


@pytest.mark.parametrize("reach", [2, 21, 91, 251])
def test_a_long_label_leaves_most_days_to_the_teacher(reach):
    days = np.arange(3000)
    held_out = held_out_days(days, reach)
    assert len(held_out) >= 2 * reach and clear_of(held_out, days, reach).mean() > 0.6


def test_the_steering_never_learns_the_labels_of_held_out_days(panel, tmp_path):
    first = sl.train_editor(panel, tmp_path / "first", until=UNTIL, settings=TINY)
    is_held_out = first.provenance.is_new_to_teacher(panel.bars, np.arange(len(panel)))
    changed = panel.with_label(panel.label)
    changed.labels = np.where(is_held_out, -panel.labels, panel.labels)
    second = sl.train_editor(changed, tmp_path / "second", until=UNTIL, settings=TINY)
    assert first.provenance.held_out and not torch.equal(first.prior.slope, second.prior.slope)
    later = sl.EditedWindows(panel, first, since=TEST[0], steering_scale=1.0).samples
    assert np.corrcoef(passed_on(first, later), passed_on(second, later))[0, 1] > 0.9999


def test_an_editor_of_alpha158_passes_on_a_teacher_with_more_factors(market, tmp_path):
    formulas = {"SWING": "Mean($high/$low, 3)"}
    wide = sl.prepare(market.prices, tmp_path / "wide", members=market.members, formulas=formulas)
    teacher = sl.train_forecaster(wide, tmp_path / "t", until=UNTIL, backbone="ridge")
    settings = TINY | {"steering_windows": 100_000}
    options = {"teacher": tmp_path / "t", "alpha158_only": True, "settings": settings}
    editor = sl.train_editor(wide, tmp_path / "e", until=EARLIER, **options)
    assert len(editor.factor_names) == 158 and editor.last_day == UNTIL and not editor.provenance.held_out
    later = sl.EditedWindows(wide, editor, "core", since=TEST[0], steering_scale=1.0).samples
    assert np.corrcoef(passed_on(editor, later), teacher.teach(wide, later.rows))[0, 1] > 0.6
    with pytest.raises(sl.InputError, match="has seen"):
        sl.compare(wide, ("2016-04-01", UNTIL), editor=editor)
    late_teacher = sl.Arm("pseudo", "pseudo", "pseudo", edit={"teacher": str(tmp_path / "t")})
    with pytest.raises(sl.InputError, match="The teacher was trained"):
        sl.compare(wide, ("2016-04-01", UNTIL), augmenters=[late_teacher])


def test_fine_tuning_keeps_what_the_parent_knew(panel, editor, editor_folder, tmp_path):
    settings = {key: TINY[key] for key in ("max_windows", "distil_windows")} | {"scorer_windows": 1}
    settings |= {"steering_windows": 100_000}
    child = sl.train_editor(panel, tmp_path / "e", until=EARLIER, parent=editor_folder, settings=settings)
    assert child.last_day == UNTIL and child.transformer.config.card["parent"] == "editor"
    assert torch.equal(child.normalizer.center, editor.normalizer.center)
    assert not torch.equal(child.transformer.out.weight, editor.transformer.out.weight)
    later = sl.EditedWindows(panel, editor, since=TEST[0], steering_scale=1.0).samples
    assert np.corrcoef(passed_on(child, later), passed_on(editor, later))[0, 1] > 0.8


def test_fine_tuning_on_later_days_keeps_the_parents_held_out_days(panel, editor, tmp_path, monkeypatch):
    plans = set()
    edit = sl.FactorEditPipeline.edit

    def watched(self, windows, labels, sectors, plan, *others, **options):
        plans.add((self.transformer is editor.transformer, plan.edit_step))
        return edit(self, windows, labels, sectors, plan, *others, **options)

    monkeypatch.setattr(sl.FactorEditPipeline, "edit", watched)
    settings = {"max_windows": 256, "distil_windows": 256, "scorer_windows": 1, "steering_windows": 2048}
    child = sl.train_editor(
        panel, tmp_path / "e", until="2016-08-31", parent=editor, settings=settings | {"edit_step": 100}
    )
    assert child.provenance.held_out == editor.provenance.held_out != []
    assert {step for is_parent, step in plans if not is_parent} == {100}


def test_a_teachers_own_market_is_not_new_to_it(panel, editor):
    rows = np.arange(len(panel))
    abroad = editor.provenance.model_copy(update={"markets": ["us"]})
    assert abroad.is_new_to_teacher(panel.bars, rows).all()
    taught_here = abroad.model_copy(update={"inherited_markets": Origin(parent=editor).markets})
    assert (taught_here.is_new_to_teacher(panel.bars, rows) == (panel.bars.date > np.datetime64(UNTIL))).all()


def test_an_option_with_no_effect_is_refused(panel, editor_folder, forecaster_folder, tmp_path):
    for options, message in (
        ({"parent": editor_folder, "settings": {"layers": 3}}, "keeps its parent's layers"),
        ({"parent": editor_folder, "alpha158_only": True}, "parent's factors"),
        ({"teacher": forecaster_folder, "preset": "paper"}, "is for the steering"),
        ({"transfer": True}, "admits a teacher"),
    ):
        with pytest.raises(sl.InputError, match=message):
            sl.train_editor(panel, tmp_path / "e", **options)
