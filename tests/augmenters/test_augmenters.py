import numpy as np
import pytest
import torch
from support import UNTIL
from torch.utils.data import DataLoader

import stockloom as sl
from stockloom.augmenters.earned_steering import regress
from stockloom.augmenters.edits import EditSettings, FreshEdits
from stockloom.augmenters.rivals import CosciGAN, QuantGAN, RivalSettings, TimeVAE, fit_rival
from stockloom.factors.normalizer import RobustNormalizer
from stockloom.factors.windows import Batch, Samples, WindowStore
from stockloom.hardware import seeded
from stockloom.layers import fast_noise


@pytest.mark.parametrize("kind", [TimeVAE, QuantGAN, CosciGAN])
def test_each_rival_learns_a_simple_distribution(kind):
    """Two factors with means 1 and -1, which move together."""
    random, count = np.random.default_rng(0), 2000
    values = (
        np.array([1, -1]) + 0.6 * random.normal(size=(count, 1, 1)) + 0.2 * random.normal(size=(count, 2, 2))
    ).astype("f4")
    store = WindowStore([values.reshape(-1, 2)], np.arange(2 * count), RobustNormalizer(["a", "b"]), 2)
    samples = Samples(
        store, np.arange(count), np.zeros(count), 2 * torch.arange(count), torch.zeros(count), torch.zeros(count, 2)
    )
    changes = {"steps": 1000, "width": 32, "batch_size": 128, "learning_rate": 1e-3, "share": 1.0}
    rival = fit_rival(kind, samples, RivalSettings.load("augmenter", kind.__name__.lower(), changes))
    with seeded(0), torch.no_grad():
        made = rival(samples.batch(torch.arange(count))).windows[:, -1]
    assert made.mean(0).tolist() == pytest.approx([1, -1], abs=0.2)
    assert made.std(0).tolist() == pytest.approx([0.63, 0.63], abs=0.2)
    assert torch.corrcoef(made.T)[0, 1] > 0.7


def test_fast_noise_is_standard_and_differs_by_row():
    with seeded(0):
        noise = fast_noise(torch.empty(1024, 8, 158)).flatten(1)
    assert (float(noise.mean()), float(noise.std())) == pytest.approx((0, 1), abs=0.02)
    assert (torch.corrcoef(noise).abs() > 0.2).float().mean() < 0.002


@pytest.mark.parametrize("steps", [None, 5])
def test_loss_guided_edits_move_the_easiest_samples_most(editor, steps):
    batch = Batch(
        editor.prior.mean.view(1, 8, 158).repeat(90, 1, 1), torch.zeros(90), torch.zeros(90, 2).long(), torch.arange(90)
    )
    with torch.no_grad():
        moved = (
            FreshEdits(editor, [], EditSettings(loss_guided=True, num_inference_steps=steps))(
                batch, torch.arange(90.0)
            ).windows
            - batch.windows
        )
    easy, middling, hard = (part.std() for part in moved.chunk(3))
    assert easy > middling > hard


def steering_on(editor, panel, samples, **options):
    settings = EditSettings(steering_scale=options.pop("steering_scale", None))
    return FreshEdits.for_target(editor, panel, samples, [], settings, **options).plan.steering_scale


def test_steering_grows_with_scarcity_unless_it_is_given(editor, panel):
    samples = sl.EditedWindows(panel, editor, until=UNTIL).samples
    few = [samples.subset(np.arange(editor.provenance.samples // ratio)) for ratio in (2, 8, 15, 100)]
    scales = [steering_on(editor, panel, target, on_trust=True) / editor.plan().steering_scale for target in few]
    assert scales == pytest.approx([1, 1, 1.5, 2], abs=0.01)
    assert steering_on(editor, panel, few[-1], steering_scale=1.25) == 1.25


def test_the_regression_finds_known_weights_with_an_honest_error():
    days = np.repeat(np.arange(300), 30)
    found = []
    for seed in range(60):
        own, teacher, noise = np.random.default_rng(seed).normal(size=(3, len(days)))
        found.append(regress(own, teacher + days, 0.5 * own + 0.2 * teacher + noise, days, block=10))
    weights = np.array([(each.own_weight, each.weight.value) for each in found])
    assert weights.mean(0) == pytest.approx([0.5, 0.2], abs=0.005)
    for name in ("skill", "weight"):
        values, errors, _ = np.array([getattr(each, name) for each in found]).T
        assert errors.mean() == pytest.approx(values.std(), rel=0.25)
    # This teacher has skill, but less than the target's own model, so it gets only its share.
    assert np.mean([each.steering(most=2.5) for each in found]) == pytest.approx(0.2 / 0.5, abs=0.04)


@pytest.mark.parametrize(("day_count", "block"), [(30, 10), (80, 40), (30, 40)])
def test_a_few_held_out_days_do_not_flatter_a_teacher_with_no_skill(day_count, block):
    days = np.repeat(np.arange(day_count), 30)
    noise = np.random.default_rng(0).normal(size=(200, 3, len(days)))
    earned = np.array([regress(*columns, days, block).steering(most=2.5) for columns in noise])
    assert (earned == 2.5).mean() < 0.06 and (earned > 0).mean() < 0.23


def test_a_teacher_earns_steering_only_where_it_adds_something(editor, panel):
    few_stocks = sl.EditedWindows(panel, editor, "core").samples
    assert steering_on(editor, panel, few_stocks) > 0.5
    assert steering_on(editor, panel, few_stocks.with_labels(-few_stocks.labels.numpy())) == 0
    unrelated = [steering_on(editor, panel, few_stocks.with_shuffled_labels(seed)) for seed in range(9)]
    assert np.median(unrelated) == 0


def test_a_loader_gets_fresh_edits_of_the_same_labels(panel, editor):
    loader = DataLoader(sl.EditedWindows(panel, editor, "core", UNTIL), batch_size=16)
    first, second = next(iter(loader)), next(iter(loader))
    assert first["windows"].shape == (16, 8, 158) and not torch.equal(first["windows"], second["windows"])
    assert torch.equal(first["labels"], second["labels"])


def test_a_share_of_edits_falls_on_any_window_in_any_order_of_reading(panel, editor):
    source = sl.EditedWindows(panel, editor, "core", UNTIL, share=0.25, steering_scale=1.0)
    real = source.samples.batch(torch.arange(400)).windows
    with seeded(0):
        together = source.batch(range(400))["windows"]
        one_by_one = torch.stack([source[index]["windows"] for index in range(400)])
    for windows in (together, one_by_one):
        is_edited = (windows != real).flatten(1).any(1).float()
        assert is_edited.view(2, -1).mean(1).tolist() == pytest.approx([0.25, 0.25], abs=0.1)


def test_augment_saves_a_dataset(panel, editor, tmp_path):
    from datasets import load_from_disk

    saved = sl.augment(panel, editor, tmp_path / "a", universe="core", since="2016-11-01", copies=2)
    first, twin = load_from_disk(tmp_path / "a")[0], saved[len(saved) // 2]
    assert np.shape(first["windows"]) == (8, 158) and first["windows"] != twin["windows"]
    assert [first[key] for key in ("date", "symbol", "labels")] == [twin[key] for key in ("date", "symbol", "labels")]


def test_windows_from_noise_are_steered_as_asked(editor):
    editor.transformer.register_to_config(trained_steps=1000, settings=editor.settings.flat() | {"trained_steps": 1000})
    editor = sl.FactorEditPipeline(**editor.components)
    batch = Batch(torch.zeros(4, 8, 158), torch.ones(4), torch.zeros(4, 2).long(), torch.arange(4))
    made = []
    for scale in (0.0, 1.0, 2.0):
        with seeded(0), torch.no_grad():
            made.append(FreshEdits(editor, [], EditSettings(from_noise=True, steering_scale=scale))(batch).windows)
    assert (made[1] - made[0]).abs().max() > 1e-2
    torch.testing.assert_close(made[2] - made[0], 2 * (made[1] - made[0]), atol=1e-3, rtol=0)
