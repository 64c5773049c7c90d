import json

import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, DPMSolverMultistepScheduler, UniPCMultistepScheduler
from support import SMALL_EDITOR, UNTIL

import stockloom as sl
from stockloom.editor.denoising import noise_levels, scheduler_until
from stockloom.editor.prior import GaussianPrior
from stockloom.editor.steering import LabelSteering
from stockloom.editor.student import OnePassEditor
from stockloom.editor.transformer import FactorDiT
from stockloom.factors.windows import Batch
from stockloom.studies.diagnostics import label_imprint

TINY = SMALL_EDITOR | {"max_windows": 1000, "distil_windows": 256}


def seed(number=0):
    return torch.Generator().manual_seed(number)


@pytest.fixture(scope="module")
def real(panel, editor_folder):
    return next(sl.EditedWindows(panel, editor_folder, until=UNTIL).samples.batches(4000, limit=4000))


def test_a_new_transformer_outputs_zeros():
    output = FactorDiT(5, 3, width=8, layers=2, feed_forward=8)(
        torch.randn(2, 3, 5), torch.ones(2), torch.ones(2), torch.zeros(2).long()
    )
    assert output.shape == (2, 3, 5) and not output.any()


def test_the_prior_gives_the_exact_noise_estimate_of_gaussian_windows():
    mixing = torch.randn(6, 6, generator=seed())
    windows = (torch.randn(200_000, 6, generator=seed(1)) @ mixing).view(-1, 2, 3)
    prior = GaussianPrior.fit([Batch(windows, torch.randn(200_000, generator=seed(2)), None, None)], 6)
    expected = 0.7 * torch.linalg.solve(mixing.T @ mixing + 0.49 * torch.eye(6), windows[0].flatten())
    torch.testing.assert_close(
        prior.noise_estimate(windows[:1], torch.tensor([0.7]), torch.zeros(1)).flatten(), expected, atol=0.03, rtol=0
    )


def test_the_written_gradient_is_autograds():
    code = torch.randn(4, 6, requires_grad=True)
    potential, gradient = LabelSteering(6, 5)(code)
    torch.testing.assert_close(gradient, torch.autograd.grad(potential.sum(), code)[0])


@pytest.mark.parametrize("kind", [DDIMScheduler, DPMSolverMultistepScheduler, UniPCMultistepScheduler])
def test_each_scheduler_follows_the_priors_closed_form(kind, editor, real):
    editor.scheduler = kind.from_config(editor.scheduler.config)
    torch.nn.init.zeros_(editor.transformer.out.weight), torch.nn.init.zeros_(editor.transformer.out.bias)
    windows, sigma = real.windows[:8], noise_levels(editor.scheduler)[[299]]
    edited = editor(windows, generator=seed(), num_inference_steps=50, steering_scale=0).windows
    noisy = windows + sigma * torch.randn(windows.shape, generator=seed())
    torch.testing.assert_close(
        editor.prior.encode(edited), editor.prior.kept(sigma) * editor.prior.encode(noisy), atol=0.03, rtol=0.02
    )
    assert scheduler_until(editor.scheduler, 300, 10).timesteps[0] == 299


@pytest.fixture(scope="module")
def clustered(tmp_path_factory):
    """An editor of factors that a Gaussian fits badly: they sit at -1 or 1, and the first goes with the label."""
    market, random = sl.simulate_market(40, 300), np.random.default_rng(0)
    keys = market.prices[["date", "symbol"]]
    folder = tmp_path_factory.mktemp("clustered")
    labels = np.nan_to_num(sl.prepare(market.prices, folder / "plain").labels)
    signs = np.sign(random.normal(size=(len(keys), 4)))
    signs[:, 0] = np.where(random.random(len(keys)) < 0.85, np.sign(labels - np.median(labels)), signs[:, 0])
    factors = keys.assign(**dict(zip("abcd", (signs + 0.05 * random.normal(size=signs.shape)).T, strict=True)))
    panel = sl.prepare(market.prices, folder / "panel", factors=factors, alpha158=False)
    settings = {"window_days": 1, "width": 32, "layers": 1, "feed_forward": 64, "epochs": 20.0, "max_windows": 60_000}
    settings |= {"trained_steps": 1000, "edit_step": 200, "steering_scale": 0.0, "distil_windows": 10_000}
    editor = sl.train_editor(panel, folder / "editor", settings=settings | {"student_width": 128})
    return editor, next(sl.EditedWindows(panel, editor).samples.batches(2000, limit=2000))


def test_the_transformer_beats_its_prior(clustered):
    own, prior = clustered[0].transformer.config.card["results"].values()
    assert own < 0.92 * prior


def test_distillation_brings_the_student_nearer_its_teacher_than_an_untrained_one(clustered):
    editor, real = clustered
    teacher = editor.plan(num_inference_steps=10)
    sigma = noise_levels(editor.scheduler)[[teacher.edit_step - 1]]
    noisy = real.windows + sigma * torch.randn(real.windows.shape, generator=seed())
    sectors = torch.zeros(len(noisy)).long()
    with torch.no_grad():
        taught = editor.prior.encode(editor.denoise(noisy / (1 + sigma**2).sqrt(), real.labels, sectors, teacher))
        trained, untrained = (
            (
                student(editor.prior, editor.prior.encode(noisy), sigma, torch.ones(1), real.labels, sectors) - taught
            ).std()
            for student in (editor.student, OnePassEditor(4, 8))
        )
    assert trained < 0.93 * untrained  # which is the prior's own edit


@pytest.mark.parametrize("steps", [None, 10])
def test_guidance_moves_windows_towards_their_label(clustered, steps):
    editor, real = clustered

    def lead_of_high_labels(scale):
        edits = [editor(real.windows, label, None, None, scale, seed(), True, steps).windows for label in (1.5, -1.5)]
        return float((edits[0] - edits[1])[..., 0].mean())

    none, plain, strong = map(lead_of_high_labels, (0.0, 1.0, 3.0))
    assert abs(none) < 1e-4 and 0.2 < plain < strong - 0.1


def test_windows_from_pure_noise_look_like_real_ones(clustered):
    editor, real = clustered
    made = editor.generate(2000, real.labels, generator=seed(), num_inference_steps=50).windows
    assert float(made.std()) == pytest.approx(float(real.windows.std()), rel=0.15)
    assert torch.corrcoef(torch.stack([made[:, 0, 0], real.labels]))[0, 1] > 0.4
    gaussian = real.windows.mean(0) + real.windows.std(0) * torch.randn(made.shape, generator=seed())
    own, rival = ((each.sort(0).values - real.windows.sort(0).values).abs().mean() for each in (made, gaussian))
    assert own < 0.85 * rival  # in the Wasserstein distance of each factor


def test_a_pipeline_is_rebuilt_from_its_components(editor, real, tmp_path):
    rebuilt = sl.FactorEditPipeline(**editor.components)
    rebuilt.save_pretrained(tmp_path / "e")
    for other in (rebuilt, sl.FactorEditPipeline.from_pretrained(tmp_path / "e")):
        assert other.last_day == UNTIL
        assert torch.equal(*(each(real.windows[:4], 1.0, generator=seed()).windows for each in (editor, other)))


def test_steering_writes_the_label_into_the_window(editor, real):
    edits = [editor(real.windows, real.labels, generator=seed(), steering_scale=scale) for scale in (0, 2.5)]
    assert torch.equal(edits[1].labels, real.labels)
    assert label_imprint(edits[1].windows, real.labels) > label_imprint(edits[0].windows, real.labels) + 0.1


@pytest.mark.parametrize("steps", [None, 5])
def test_conditions_and_options_change_the_edit_and_an_unseen_sector_is_the_null(editor, real, steps):
    def edit(**options):
        return editor(
            real.windows[:4], **{"labels": 1.0, "generator": seed(), "num_inference_steps": steps} | options
        ).windows

    assert torch.equal(edit(), edit(sectors=["unheard of"] * 4)) and torch.equal(
        edit(sectors="Sector 2"), edit(sectors=[1] * 4)
    )
    for option in (
        {"labels": -1.0},
        {"sectors": "Sector 2"},
        {"edit_step": 100},
        {"guidance_scale": 3.0},
        {"generator": seed(1)},
    ):
        assert not torch.equal(edit(), edit(**option)), option
    assert (edit(edit_step=10, steering_scale=0) - real.windows[:4]).std() < (edit() - real.windows[:4]).std() / 2
    one = editor(real.windows[1:2], 1.0, generator=[seed(1)], num_inference_steps=steps).windows
    torch.testing.assert_close(edit(generator=[seed(index) for index in range(4)])[1:2], one, atol=1e-4, rtol=0)


def test_raw_factors_go_in_and_come_out_raw(editor, real):
    raw = editor(editor.normalizer.restore(real.windows[:4]).numpy(), 1.0, generator=seed(), normalized=False).windows
    torch.testing.assert_close(
        raw, editor.normalizer.restore(editor(real.windows[:4], 1.0, generator=seed()).windows), atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edit_step": 301}, "trained on"),
        ({"num_inference_steps": 7}, "does not divide"),
        ({"labels": [1, 2, 3]}, "3 labels"),
        ({"windows": np.zeros((2, 5, 158))}, "shape"),
        ({"windows": np.full((2, 8, 158), np.nan)}, "normalized=False"),
    ],
)
def test_a_bad_request_is_refused(editor, options, message):
    with pytest.raises(sl.InputError, match=message):
        editor(**{"windows": np.zeros((2, 8, 158))} | options)


def test_a_scheduler_that_clips_is_refused(editor):
    editor.scheduler = DDIMScheduler()
    with pytest.raises(sl.InputError, match="clip_sample=False"):
        editor(np.zeros((1, 8, 158)), num_inference_steps=10)


def test_half_precision_keeps_the_statistics(editor, editor_folder, real):
    exact, edited = editor.normalizer.center.clone(), editor(real.windows[:4], 1.0, generator=seed()).windows
    for half in (sl.FactorEditPipeline.from_pretrained(editor_folder, dtype=torch.bfloat16), editor.to(torch.bfloat16)):
        assert half.transformer.dtype == torch.bfloat16 and torch.equal(half.normalizer.center, exact)
        torch.testing.assert_close(half(real.windows[:4], 1.0, generator=seed()).windows, edited, atol=0.1, rtol=0)
        assert half(real.windows[:4], num_inference_steps=2).windows.isfinite().all()


def test_module_paths_are_checkpoint_format(editor_folder):
    index = json.loads((editor_folder / "model_index.json").read_text())
    assert {name: entry[0] for name, entry in index.items() if isinstance(entry, list)} == {
        "normalizer": "stockloom.factors.normalizer",
        "scheduler": "diffusers",
    } | {name: f"stockloom.editor.{name}" for name in ("prior", "steering", "student", "transformer")}


def test_the_papers_switches_train_and_generate_labels_from_noise(panel, tmp_path, real):
    switches = {
        "norm_first": False,
        "batch_norm": True,
        "sector_condition": False,
        "generate_labels": True,
        "trained_steps": 1000,
    }
    editor = sl.train_editor(panel, tmp_path / "e", preset="paper", settings=TINY | switches)
    assert not torch.equal(editor(real.windows[:4], real.labels[:4]).labels, real.labels[:4])
    made = editor.generate(3, num_inference_steps=4)
    assert made.windows.shape == (3, 8, 158) and made.labels.isfinite().all()
