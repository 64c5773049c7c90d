import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers already share the cores
os.environ.setdefault("HF_HUB_OFFLINE", "1")

import runpy
from pathlib import Path

import pytest
from support import ROOT, SMALL_EDITOR, SMALL_FORECASTER, SMALL_GENERATOR, UNTIL

import stockloom as sl
from stockloom import resources

SETUP = ROOT / "tests" / "sitecustomize.py"
runpy.run_path(str(SETUP))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SETUP.parent), os.environ.get("PYTHONPATH")]))


@pytest.fixture
def small_presets(monkeypatch):
    """Defaults that are small enough for a test."""
    load, smaller = resources.load_presets, {"editor": SMALL_EDITOR, "forecaster": {"max_windows": 200}}

    def presets_of(family):
        presets = load(family)
        if family == "forecaster":  # its own members have their own budgets, and each LightGBM starts a process
            presets["ensemble"]["members"] = ["mlp", "ridge"]
        return presets | {"default": presets["default"] | smaller[family]} if family in smaller else presets

    monkeypatch.setattr(resources, "load_presets", presets_of)
    monkeypatch.setattr("stockloom.forecasters.fit.MIN_STEPS", 5)


@pytest.fixture(scope="session")
def data():
    if "STOCKLOOM_DATA" not in os.environ:
        pytest.skip("STOCKLOOM_DATA is not set")
    return Path(os.environ["STOCKLOOM_DATA"])


@pytest.fixture(scope="session")
def market():
    return sl.simulate_market(stocks=60, days=520, signal=0.25)


@pytest.fixture(scope="session")
def panel(market, tmp_path_factory):
    out = tmp_path_factory.mktemp("panel") / "panel"
    return sl.prepare(market.prices, out, members=market.members, sectors=market.sectors)


@pytest.fixture(scope="session")
def editor_folder(panel, tmp_path_factory):
    out = tmp_path_factory.mktemp("editor") / "editor"
    sl.train_editor(
        panel, out, until=UNTIL, settings=SMALL_EDITOR | {"scorer_windows": 80_000, "steering_windows": 80_000}
    )
    return out


@pytest.fixture
def editor(editor_folder):
    return sl.FactorEditPipeline.from_pretrained(editor_folder)


@pytest.fixture(scope="session")
def forecaster_folder(panel, tmp_path_factory):
    out = tmp_path_factory.mktemp("forecaster") / "forecaster"
    sl.train_forecaster(panel, out, until=UNTIL, backbone="mlp", settings=SMALL_FORECASTER)
    return out


@pytest.fixture(scope="session")
def generator_folder(market, tmp_path_factory):
    out = tmp_path_factory.mktemp("generator") / "generator"
    sl.train_generator(market.prices, out, until=UNTIL, settings=SMALL_GENERATOR)
    return out


@pytest.fixture(scope="session")
def generator(generator_folder):
    return sl.PriceGenerationPipeline.from_pretrained(generator_folder)
