import json
import os
import socket
import subprocess
import sys

import pandas as pd
import pytest
import torch
from launched import study
from support import ROOT, SMALL_EDITOR, SMALL_FORECASTER, SMALL_GENERATOR, as_options

import stockloom as sl
from stockloom.errors import InputError
from stockloom.forecasters.fit import Forecasting
from stockloom.hardware import current_hardware
from stockloom.training.loop import SEGMENT
from stockloom.training.steppers import Stepper

ENVIRONMENT = {
    "ACCELERATE_USE_CPU": "1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "STOCKLOOM_CHECKPOINT_SECONDS": "0",
}


def on_two_machines(folder, jobs_of, fatal_folder):
    """Run `jobs_of(machine)` in two launches, of which the second is killed in `fatal_folder`. Returns their notes."""
    folder.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launches = []
    with (folder / "output").open("w") as output:
        for machine, fatal in enumerate(["", fatal_folder]):
            options = f"--multi_gpu --num_machines 2 --num_processes 2 --machine_rank {machine}"
            address = f"--main_process_ip 127.0.0.1 --main_process_port {port}"
            jobs = json.dumps(jobs_of(machine), default=str)
            command = [sys.executable, "-m", "accelerate.commands.launch", *options.split(), *address.split()]
            command += [ROOT / "tests/launched.py", folder / str(machine), jobs, fatal]
            launches.append(subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | ENVIRONMENT))
    try:
        codes = [launch.wait(timeout=600) for launch in launches]
    finally:
        for launch in launches:
            launch.terminate()
    assert codes[0] > 0 > codes[1], (folder / "output").read_text()[-5000:]
    return [pd.read_json(folder / machine, lines=True, dtype=False) for machine in "01"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_two_machines_share_their_work_and_resume_after_one_is_killed(panel, market, tmp_path):
    prices = tmp_path / "prices.parquet"
    market.prices[:3000].to_parquet(prices)

    def training(script, data, out, settings, *options):
        return [ROOT / "scripts" / script, data, "--out", tmp_path / out, *as_options(settings), *options]

    def forecaster(out, *options):
        return training("train_forecaster.py", panel.folder, out, SMALL_FORECASTER, "--backbone", "gru", *options)

    def first_jobs(machine):
        return {
            "unshared": forecaster(f"disk-{machine}/model"),
            "unlike": forecaster("unlike", "--seed", str(machine)),
            "editor": training("train_dit.py", panel.folder, "editor", SMALL_EDITOR, "--until", "2015-06-30"),
            "generator": training("train_generator.py", prices, "generator", SMALL_GENERATOR),
            "unbroken": forecaster("unbroken"),
            "resumed": forecaster("resumed"),
        }

    first, second = on_two_machines(tmp_path / "first", first_jobs, "resumed.partial")
    pd.testing.assert_frame_equal(first, second)  # the same refusals, and the same weights after every stage
    first = first.set_index("job")
    assert "does not share" in first["refused"]["unshared"] and "other data or settings" in first["refused"]["unlike"]
    assert set(first["weights"].dropna().index) == {"editor", "generator", "unbroken"}
    assert not list(tmp_path.glob("disk-*/*")) and not (tmp_path / "resumed").exists()

    jobs = {"resumed": forecaster("resumed"), "study": ["study", panel.folder, tmp_path / "study"]}
    notes = pd.concat(on_two_machines(tmp_path / "second", lambda _: jobs, "mlp-noise-1")).set_index("job")
    assert list(notes["skipped"]["resumed"]) == [SEGMENT] * 2
    assert set(notes["weights"]["resumed"]) == {first["weights"]["unbroken"]}
    in_study = notes.loc["study"]
    assert in_study["weights"].is_unique, "both machines trained the same model"
    assert set(in_study["trained"]) - {"Forecasting"} == set(first["trained"]["editor"])
    assert len(list((tmp_path / "study.partial").rglob("*.parquet"))) == 5
    pd.testing.assert_frame_equal(study(panel, tmp_path / "study").daily, study(panel).daily)


def test_one_process_of_a_launch_can_prepare_a_panel_alone(market, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setattr("stockloom.processes._gather", lambda _: pytest.fail("it waited for the others"))
    assert len(sl.prepare(market.prices[:2000], tmp_path / "panel")) == 2000


@pytest.mark.parametrize(("backbone", "share"), [("mlp", 0.5), ("gat", 1.0)])
def test_processes_divide_a_batch_unless_its_stocks_are_seen_together(backbone, share, panel, monkeypatch):
    shares = set()
    forward = Forecasting.forward

    def watched(self, indices):
        shares.add(len(indices) / self.batch_size)
        return forward(self, indices)

    monkeypatch.setattr(Forecasting, "forward", watched)
    monkeypatch.setattr(Stepper, "count", 2)
    sl.train_forecaster(panel, backbone=backbone, settings={"max_windows": 200, "width": 8})
    assert shares == {share}


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU has fp16")
def test_a_precision_is_taken_or_refused(monkeypatch):
    monkeypatch.delenv("STOCKLOOM_PRECISION", raising=False)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    assert current_hardware().dtype == torch.bfloat16
    monkeypatch.setenv("STOCKLOOM_PRECISION", "fp16")
    with pytest.raises(InputError, match="Give one"):
        current_hardware()
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")
    with pytest.raises(InputError, match="needs a GPU"):
        current_hardware()
