"""What can be simulated here of macOS, Windows and GPUs."""

import os
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from support import FIXTURES, SMALL_FORECASTER, TEST, python
from torch.utils._python_dispatch import TorchDispatchMode

import stockloom as sl
from stockloom.forecasters.trees import Forest, grow_trees
from stockloom.generator import sampling


def test_lightgbm_is_never_loaded_beside_torch(panel, tmp_path):
    done = python(
        "-c",
        f"""
import sys, stockloom as sl
settings = dict(max_windows=2000)
model = sl.train_forecaster(r"{panel.folder}", r"{tmp_path / "m"}", backbone="lightgbm", settings=settings)
assert model.rank(r"{panel.folder}")["score"].std() > 0 and "lightgbm" not in sys.modules
""",
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("rows", [5, 3000])
def test_our_walk_of_the_trees_equals_lightgbms(rows, tmp_path):
    features = np.random.default_rng(0).normal(size=(rows, 6)).round(1).astype("f4")
    text = grow_trees(features, features[:, 0] * features[:, 1], {"verbose": -1}, 30)
    (tmp_path / "model.txt").write_bytes(text)
    np.save(tmp_path / "x.npy", features)
    code = (
        "import lightgbm as l, numpy as n, sys; print(*l.Booster(model_file=sys.argv[1]).predict(n.load(sys.argv[2])))"
    )
    expected = np.array(python("-c", code, tmp_path / "model.txt", tmp_path / "x.npy").stdout.split(), float)
    np.testing.assert_allclose(Forest.from_text(text.decode()).predict(features), expected, atol=1e-12)


@pytest.fixture
def like_windows(monkeypatch):
    """Windows refuses to rename or remove a folder that holds an open or mapped file."""

    def guarded(change):
        def guard(path, *arguments, **options):
            process = psutil.Process()
            in_use = [entry.path for entry in (*process.memory_maps(), *process.open_files())]
            if held := [name for name in in_use if Path(path) in Path(name).parents]:
                raise PermissionError(f"{path} holds {held[0]}")
            return change(path, *arguments, **options)

        return guard

    monkeypatch.setattr(os, "rename", guarded(os.rename))
    monkeypatch.setattr(shutil, "rmtree", guarded(shutil.rmtree))


@pytest.mark.skipif(not hasattr(psutil.Process, "memory_maps"), reason="this system does not list a process's maps")
def test_no_folder_is_renamed_while_one_of_its_files_is_mapped(
    like_windows, small_presets, market, generator_folder, tmp_path
):
    panel = sl.prepare(market.prices, tmp_path / "p")
    options = {"backbones": ["ridge"], "augmenters": ["editor"], "seeds": 1}
    sl.compare(
        panel, TEST, tmp_path / "c", since="2016-01-01", settings={"max_windows": 2000, "window_days": 2}, **options
    )
    models = [
        sl.train_forecaster(panel, tmp_path / "m", backbone="mlp", settings=SMALL_FORECASTER),
        sl.FactorEditPipeline.from_pretrained(next((tmp_path / "c" / "models").glob("*-editor"))),
        sl.PriceGenerationPipeline.from_pretrained(shutil.copytree(generator_folder, tmp_path / "g")),
    ]
    for name in "pcmg":
        (tmp_path / name).rename(tmp_path / f"{name}-moved")
    assert len(models) == 3 and len(panel.labels) == len(market.prices)


class NoFloat64(TorchDispatchMode):
    """Stands for MPS, with the meta device as the accelerator."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        try:
            result = function(*arguments, **options or {})
        except NotImplementedError:  # a copy to the host, of data that the meta device does not have
            return torch.zeros(arguments[0].shape, dtype=arguments[0].dtype)
        if torch.is_tensor(result) and result.is_meta and result.dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64")
        return result


def test_sampling_keeps_float64_off_a_device_that_lacks_it(monkeypatch):
    model = sl.PriceGenerationPipeline.from_pretrained(FIXTURES / "format-1" / "generator").model.to("meta")
    draws = np.zeros((1, 6), np.uint8), 3, np.full((2, 1), 0.5), np.full((2, 3), 0.5)
    monkeypatch.setattr(sampling, "WITHOUT_FLOAT64", ("meta",))
    with NoFloat64():
        assert sampling.sample_tokens(model, *draws).shape == (2, 3)
        monkeypatch.setattr(sampling, "WITHOUT_FLOAT64", ())
        with pytest.raises(TypeError, match="float64"):
            sampling.sample_tokens(model, *draws)


def test_the_generators_cache_fits_a_small_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (3 << 29, 2 << 30))
    for name in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda device: 0)
    assert sampling.cache_bytes(torch.device("cuda")) == 1 << 29


def test_scoring_works_under_either_of_torchs_tf32_switches_and_leaves_them(panel, forecaster_folder):
    done = python(
        "-c",
        f"""
import torch, stockloom as sl
rank = lambda: sl.rank(r"{forecaster_folder}", r"{panel.folder}").scores
plain = rank()
assert torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32
torch.backends.fp32_precision = "tf32"
assert rank().equals(plain) and torch.backends.cuda.matmul.fp32_precision == "tf32"
torch.backends.fp32_precision = "ieee"
assert torch.backends.cuda.matmul.fp32_precision == "ieee"
""",
    )
    assert done.returncode == 0, done.stderr
