import json
import socket

import pandas as pd
from support import ROOT, SMALL_EDITOR, SMALL_FORECASTER, SMALL_GENERATOR, TEST, as_options, python

import stockloom as sl

# Runs each training script and a study, and notes what each process did.
DRIVER = """
import json, os, runpy, sys
from stockloom.cli import main
from stockloom.hardware import shared_accelerator
from stockloom.training import loop, runs

folder, commands, seen, train = sys.argv[1], json.loads(sys.argv[2]), [], loop.train

def watched(objective, *arguments, **options):
    log = train(objective, *arguments, **options)
    assert all(buffer.numel() < 5000 for buffer in objective.buffers()), "data would be broadcast at every step"
    seen.append([runs.weights_digest(objective), shared_accelerator().num_processes])
    return log

loop.train = watched
for sys.argv in commands:
    try:
        runpy.run_path(sys.argv[0], run_name="__main__") if sys.argv[0] else main()
    except SystemExit as exit:
        assert not exit.code, exit.code
json.dump(seen, open(f"{folder}/{os.environ['RANK']}.json", "w"))
"""


def test_two_processes_end_with_the_same_weights_and_divide_a_study(panel, market, tmp_path):
    market.prices[:3000].to_parquet(tmp_path / "prices.parquet")
    (tmp_path / "driver.py").write_text(DRIVER)
    commands = [
        [
            ROOT / "scripts/train_dit.py",
            panel.folder,
            "--until",
            "2015-06-30",
            "--out",
            tmp_path / "e",
            *as_options(SMALL_EDITOR),
        ],
        [
            ROOT / "scripts/train_forecaster.py",
            panel.folder,
            "--out",
            tmp_path / "f",
            "--backbone",
            "gru",
            *as_options(SMALL_FORECASTER),
        ],
        [
            ROOT / "scripts/train_generator.py",
            tmp_path / "prices.parquet",
            "--out",
            tmp_path / "g",
            *as_options(SMALL_GENERATOR),
        ],
        [
            "",
            "compare",
            panel.folder,
            "--test",
            ":".join(TEST),
            "--out",
            tmp_path / "c",
            "--backbones",
            "mlp",
            "--augmenters",
            "target",
            "--seeds",
            "2",
            *as_options(SMALL_FORECASTER),
        ],
    ]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [
        "-m",
        "accelerate.commands.launch",
        "--multi_gpu",
        "--num_processes",
        2,
        "--main_process_ip",
        "127.0.0.1",
        "--main_process_port",
        port,
    ]
    done = python(*launch, tmp_path / "driver.py", tmp_path, json.dumps(commands, default=str), ACCELERATE_USE_CPU="1")
    assert done.returncode == 0, done.stderr[-3000:]
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in "01")
    assert len(first) == 7 and {processes for _, processes in first} == {2}
    assert first[:6] == second[:6] and first[6] != second[6]
    alone = sl.compare(panel, TEST, backbones=["mlp"], augmenters=[], seeds=2, settings=SMALL_FORECASTER)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "c" / "daily.parquet"), alone.daily)
