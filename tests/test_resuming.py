import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from support import SMALL_EDITOR, SMALL_FORECASTER, SMALL_GENERATOR, TEST, as_options

import stockloom as sl
from stockloom.outputs import OutputFolder, write_manifest
from stockloom.training import checkpoints
from stockloom.training.objective import Schedule


@pytest.fixture(autouse=True)
def checkpoint_often(monkeypatch):
    monkeypatch.setenv("STOCKLOOM_CHECKPOINT_SECONDS", "0")


def weights(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.safetensors")}


def fail_at_every(count, monkeypatch, error):
    save, calls = checkpoints.save_file, []

    def failing(*arguments):
        calls.append(None)
        if len(calls) % count == 0:
            arguments[1].write_bytes(b"half a file")
            raise error
        save(*arguments)

    monkeypatch.setattr(checkpoints, "save_file", failing)


@pytest.mark.parametrize("kind", ["editor", "forecaster", "generator", "study"])
def test_a_run_that_keeps_being_cut_short_ends_like_an_unbroken_one(
    kind, panel, market, editor_folder, tmp_path, monkeypatch
):
    run = {
        "editor": lambda out: sl.train_editor(panel, out, until="2015-06-30", settings=SMALL_EDITOR),
        "forecaster": lambda out: sl.train_forecaster(
            panel,
            out,
            backbone="mtmd",
            editor=editor_folder,
            edit={"loss_guided": True},
            settings=SMALL_FORECASTER | {"max_windows": 6000},
        ),
        "generator": lambda out: sl.train_generator(
            market.prices[:3000], out, settings=SMALL_GENERATOR | {"dropout": 0.1}
        ),
        "study": lambda out: sl.compare(
            panel, TEST, out, backbones=["mlp"], augmenters=["pseudo"], seeds=1, settings=SMALL_FORECASTER
        ),
    }[kind]
    run(tmp_path / "whole")
    fail_at_every(2, monkeypatch, KeyboardInterrupt)
    breaks = 0
    while not (tmp_path / "broken").exists():
        try:
            run(tmp_path / "broken")
        except KeyboardInterrupt:
            breaks += 1
    assert breaks and weights(tmp_path / "whole") and weights(tmp_path / "broken") == weights(tmp_path / "whole")
    if kind == "study":
        pd.testing.assert_frame_equal(
            *(pd.read_parquet(tmp_path / name / "daily.parquet") for name in ("whole", "broken"))
        )


def test_a_killed_process_resumes_and_other_settings_are_refused(panel, tmp_path):
    settings, out = SMALL_FORECASTER | {"max_windows": 60_000, "batch_size": 64}, tmp_path / "killed"
    process = subprocess.Popen(
        [
            sys.executable,
            "-m",
            "stockloom",
            "train",
            "forecaster",
            panel.folder,
            "--backbone",
            "mlp",
            "--out",
            out,
            *as_options(settings),
        ]
    )
    while not list(tmp_path.rglob("checkpoint.safetensors")) and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL and not out.exists()
    with pytest.raises(sl.InputError, match="other data or settings"):
        sl.train_forecaster(panel, out, backbone="mlp", seed=1, settings=settings)
    for folder in (out, tmp_path / "whole"):
        sl.train_forecaster(panel, folder, backbone="mlp", settings=settings)
    assert weights(out) == weights(tmp_path / "whole")


def test_a_full_disk_leaves_the_last_checkpoint(panel, tmp_path, monkeypatch):
    fail_at_every(2, monkeypatch, SafetensorError("No space left on device"))
    with pytest.raises(OSError, match="No space left.*checkpoint is intact"):
        sl.train_forecaster(panel, tmp_path / "m", backbone="mlp", settings=SMALL_FORECASTER)
    assert load_file(next(tmp_path.rglob("*.safetensors"))) and not (tmp_path / "m").exists()


def test_a_diverged_loss_leaves_the_last_checkpoint(panel, tmp_path, monkeypatch):
    monkeypatch.setattr(Schedule, "rate", lambda self, step: 1e-3 if step < 50 else 1e30)
    with pytest.raises(sl.InputError, match="diverged"):
        sl.train_forecaster(panel, tmp_path / "m", backbone="mlp", settings=SMALL_FORECASTER)
    assert all(torch.isfinite(tensor).all() for tensor in load_file(next(tmp_path.rglob("*.safetensors"))).values())


def test_nothing_of_the_users_is_lost(tmp_path):
    def write(name, **options):
        with OutputFolder(tmp_path / "out", **options).writing() as folder:
            (folder / name).write_text("ours")
            write_manifest(folder, "test")

    write("first")
    (tmp_path / "out" / "notes.txt").write_text("mine")
    with pytest.raises(sl.InputError, match="overwrite=True"):
        write("second")
    write("second", overwrite=True)
    write("third", overwrite=True)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["notes.txt", "out", "stockloom.json", "third"]
    with pytest.raises(sl.InputError, match="did not write"):
        OutputFolder(tmp_path, overwrite=True)


def test_overwriting_a_saved_model_replaces_its_weights(panel, forecaster_folder, tmp_path):
    sl.Forecaster.from_pretrained(forecaster_folder).save_pretrained(tmp_path / "m")
    for name in ("m", "fresh"):
        sl.train_forecaster(panel, tmp_path / name, until="2015-12-31", backbone="ridge", overwrite=True)
    assert weights(tmp_path / "m") == weights(tmp_path / "fresh")


def test_a_changed_module_of_ones_own_is_another_study(panel, tmp_path):
    def compare(last):
        own = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(8 * 158, 1))
        own.register_forward_hook(lambda module, inputs, output: last(output))
        sl.compare(panel, TEST, tmp_path / "c", backbones=[own], augmenters=[], seeds=1, settings={"max_windows": 500})

    compare(torch.tanh)
    compare(torch.tanh)
    with pytest.raises(sl.InputError, match="already holds a result"):
        compare(torch.neg)
