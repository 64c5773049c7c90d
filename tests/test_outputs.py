import json
import shutil
import stat

import numpy as np
import pytest
import torch
from outputs_of import outputs_of
from safetensors.torch import load_file, save_file
from support import FIXTURES

import stockloom as sl
from stockloom.factors.labels import Label
from stockloom.outputs import OutputFolder, whole_file, write_manifest

LOADERS = {
    "panel": sl.load_panel,
    "editor": sl.FactorEditPipeline.from_pretrained,
    "forecaster": sl.Forecaster.from_pretrained,
    "generator": sl.PriceGenerationPipeline.from_pretrained,
}
PRICES = sl.simulate_market(4, 90, since="2021-01-04").prices


@pytest.fixture(params=LOADERS)
def saved(request, tmp_path):
    """A folder of each kind, as today's code saves it."""
    LOADERS[request.param](FIXTURES / "format-1" / request.param).save_pretrained(tmp_path / request.param)
    return tmp_path / request.param


def largest(folder):
    return max([*folder.rglob("*.safetensors"), *folder.glob("*.arrow")], key=lambda path: path.stat().st_size)


def change_facts(folder, **changes):
    manifest = json.loads((folder / "stockloom.json").read_text())
    manifest["facts"] |= changes
    (folder / "stockloom.json").write_text(json.dumps(manifest))


def test_two_runs_on_one_output_cannot_mix(tmp_path):
    first, late = OutputFolder(tmp_path / "p"), OutputFolder(tmp_path / "p")
    with first.writing() as partial:
        write_manifest(partial, "panel")
        with pytest.raises(sl.InputError, match="Another run is writing"):
            sl.prepare(PRICES, tmp_path / "p", horizon=20, overwrite=True)
        assert (partial / "stockloom.json").is_file()
    with pytest.raises(sl.InputError, match="already holds a result"), late.writing():
        pass
    with whole_file(tmp_path / "f") as temporary:
        temporary.write_text("first")
        with pytest.raises(sl.InputError, match="Another run is writing"), whole_file(tmp_path / "f"):
            pass
    assert sorted(path.name for path in tmp_path.iterdir()) == ["f", "p"]


def test_an_open_panel_does_not_read_the_one_that_replaced_it(tmp_path):
    panel = sl.prepare(PRICES, tmp_path / "p")
    sl.prepare(PRICES, tmp_path / "p", horizon=20, overwrite=True)
    with pytest.raises(sl.InputError, match="written again"):
        _ = panel.labels


def test_overwrite_replaces_no_input_and_no_other_kind(forecaster_folder, tmp_path):
    PRICES.to_csv(tmp_path / "prices.csv", index=False)
    (tmp_path / "s-orders.csv").write_text("ticker,qty,fill\n")
    panel = sl.prepare(PRICES, tmp_path / "p")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for call, message in (
        (
            lambda: sl.rank(forecaster_folder, tmp_path / "prices.csv", tmp_path / "prices.csv", overwrite=True),
            "inputs",
        ),
        (lambda: sl.rank(forecaster_folder, tmp_path, tmp_path / "prices.csv", overwrite=True), "inputs"),
        (lambda: sl.rank(forecaster_folder, PRICES, tmp_path / "prices.csv", overwrite=True), "another kind"),
        (lambda: sl.rank(forecaster_folder, PRICES, tmp_path / "p" / "state.json", overwrite=True), "saved panel"),
        (lambda: sl.train_forecaster(panel, tmp_path / "p", backbone="ridge", overwrite=True), "saved panel"),
        (lambda: sl.backtest(PRICES.assign(score=1), PRICES, out=tmp_path / "p", overwrite=True), "saved panel"),
        (lambda: sl.rank(forecaster_folder, PRICES, tmp_path / "s.csv", overwrite=True), "another kind"),
        (lambda: sl.prepare(tmp_path / "p", tmp_path / "p", overwrite=True), "inputs"),
        (lambda: sl.Forecaster.from_pretrained(forecaster_folder).save_pretrained(tmp_path / "p"), "saved panel"),
    ):
        with pytest.raises(sl.InputError, match=message):
            call()
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_overwrite_keeps_the_users_links_and_folders(forecaster_folder, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "mine.txt").write_text("mine")
    out = sl.prepare(PRICES, tmp_path / "p").folder
    links = {"folder": tmp_path / "data", "file": tmp_path / "data" / "mine.txt", "broken": tmp_path / "nowhere"}
    for name, target in links.items():
        (out / name).symlink_to(target)
    (out / "empty").mkdir()
    sl.prepare(PRICES, out, overwrite=True)
    assert {name: (out / name).readlink() for name in links} == links and (out / "empty").is_dir()
    with pytest.raises(sl.InputError, match="is a link"):
        sl.rank(forecaster_folder, PRICES, out / "file", overwrite=True)
    (out / "benchmark.parquet").write_text("mine")
    with pytest.raises(sl.InputError, match="is yours"):
        sl.prepare(PRICES, out, benchmark=PRICES[:90], overwrite=True)
    assert (out / "benchmark.parquet").read_text() == (tmp_path / "data" / "mine.txt").read_text() == "mine"


def test_a_saved_copy_gives_the_same_outputs_and_one_changed_byte_is_refused(saved):
    assert outputs_of(saved.name, saved) == outputs_of(saved.name, FIXTURES / "format-1" / saved.name)
    content = bytearray(largest(saved).read_bytes())
    content[len(content) // 2] ^= 1
    largest(saved).write_bytes(content)
    with pytest.raises(sl.InputError, match="damaged"):
        LOADERS[saved.name](saved)


def test_a_manifest_without_a_last_day_is_refused(saved):
    change_facts(saved, last_day="soon")
    with pytest.raises(sl.InputError, match="damaged"):
        LOADERS[saved.name](saved)


def test_weights_have_their_neighbours_permissions(saved):
    assert len({stat.S_IMODE(path.stat().st_mode) for path in saved.rglob("*") if path.is_file()}) == 1


@pytest.mark.parametrize("kind", ["editor", "forecaster", "generator"])
@pytest.mark.parametrize("fault", ["not finite", "missing"])
def test_unsound_weights_are_refused_even_without_a_checksum(kind, fault, tmp_path):
    folder = shutil.copytree(FIXTURES / "format-1" / kind, tmp_path / kind)
    weights = {name: tensor.clone() for name, tensor in load_file(largest(folder)).items()}
    name = max(name for name in weights if weights[name].is_floating_point())
    weights[name].fill_(torch.nan) if fault == "not finite" else weights.pop(name)
    save_file(weights, largest(folder), {"format": "pt"})
    with pytest.raises(sl.InputError, match="damaged"):
        LOADERS[kind](folder)


@pytest.mark.parametrize(
    "change",
    [{"rows": 90}, {"label": {"kind": "tradable", "horizon": 20}}, {"factor_names": ["A"]}, {"universes": ["x"]}],
)
def test_a_manifest_that_does_not_fit_its_panel_is_refused(change, tmp_path):
    change_facts(sl.prepare(PRICES, tmp_path / "p").folder, **change)
    with pytest.raises(sl.InputError, match="disagree"):
        sl.load_panel(tmp_path / "p")


def test_a_panel_is_saved_with_its_new_label(tmp_path):
    longer = sl.prepare(PRICES, tmp_path / "p").with_label(Label(horizon=20))
    longer.save_pretrained(tmp_path / "longer")
    expected, reopened = sl.prepare(PRICES, tmp_path / "direct", horizon=20), sl.load_panel(tmp_path / "longer")
    assert reopened.identity() == expected.identity()
    for labels in (reopened.labels, longer.dataset["label"][:]):
        np.testing.assert_array_equal(labels, expected.labels)


def test_a_result_inside_a_folder_of_prices_is_not_read_as_prices(generator, tmp_path):
    PRICES.to_csv(tmp_path / "prices.csv", index=False)
    for _ in range(2):
        assert len(sl.generate(tmp_path, tmp_path / "paths", model=generator, paths=5, overwrite=True).symbols) == 4
