import json
import shutil
import threading

import pytest
from outputs_of import outputs_of
from stand_in_hub import TOKEN, StandInHub
from support import FIXTURES, ROOT, python

import stockloom as sl
from stockloom.outputs import FORMAT

KINDS = ["editor", "forecaster", "generator", "panel"]
SAVED = FIXTURES / "format-1"


@pytest.fixture
def hub():
    server = StandInHub()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()


@pytest.fixture
def client(hub, tmp_path):
    """Runs Python in a fresh process that knows only the stand-in Hub."""

    def run(*arguments, **more):
        switches = dict.fromkeys(["HF_HUB_DISABLE_XET", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_UPDATE_CHECK"], "1")
        switches |= {"HF_HUB_OFFLINE": "0", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        return python(
            *arguments,
            **switches | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "HF_TOKEN": TOKEN} | more,
        )

    return run


def test_each_kind_is_pushed_privately_and_loads_by_id_revision_and_cache(hub, client, forecaster_folder, tmp_path):
    shutil.copytree(SAVED / "forecaster", tmp_path / "f")
    (tmp_path / "f" / "my-prices.csv").write_text("mine")
    pushed = client(
        "-c",
        f"""
import stockloom as sl
sl.FactorEditPipeline.from_pretrained(r"{SAVED / "editor"}").push_to_hub("me/editor")
sl.PriceGenerationPipeline.from_pretrained(r"{SAVED / "generator"}").push_to_hub("me/generator")
sl.load_panel(r"{SAVED / "panel"}").push_to_hub("me/panel")
sl.push(r"{tmp_path / "f"}", "me/forecaster")
sl.push(r"{forecaster_folder}", "me/forecaster")
sl.simulate_market(2, 30).prices.to_parquet(r"{tmp_path / "train.parquet"}")
import huggingface_hub as hub
hub.create_repo("me/prices", repo_type="dataset", private=True)
hub.upload_folder(folder_path=r"{tmp_path}", allow_patterns="train.parquet", repo_id="me/prices", repo_type="dataset")
""",
    )
    assert pushed.returncode == 0, pushed.stderr
    assert all(repo["private"] for repo in hub.repos.values())
    first, files = list(hub.repos["me/forecaster"]["commits"].items())[1]
    assert "README.md" in files and "my-prices.csv" not in files
    load = f"""
import json, stockloom as sl
from outputs_of import outputs_of
revisions = dict(forecaster="{first}")
print(json.dumps([outputs_of(kind, "me/" + kind, revision=revisions.get(kind)) for kind in {KINDS}]))
"""
    for offline, more in (("0", "assert len(sl.read_prices('me/prices')) == 60"), ("1", "")):
        loaded = client("-c", load + more, HF_HUB_OFFLINE=offline)
        assert loaded.returncode == 0, loaded.stderr
        assert json.loads(loaded.stdout) == [outputs_of(kind, SAVED / kind) for kind in KINDS]


@pytest.mark.parametrize(
    ("repo", "token", "message"),
    [
        ("me/new", "wrong", "refused the token"),
        ("me/failing", TOKEN, "Retry with: stockloom push"),
        ("me/open", TOKEN, "is public"),
    ],
)
def test_a_failed_push_says_what_to_do(hub, client, repo, token, message):
    hub.repos["me/open"] = {"private": False, "commits": {"0" * 40: {}}}
    done = client("-m", "stockloom", "push", SAVED / "forecaster", repo, HF_TOKEN=token)
    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr
    assert all(len(repo["commits"]) == 1 for repo in hub.repos.values())


def test_a_public_push_to_a_private_repo_is_refused(hub, client):
    hub.repos["me/closed"] = {"private": True, "commits": {"0" * 40: {}}}
    done = client("-m", "stockloom", "push", SAVED / "forecaster", "me/closed", "--public")
    assert done.returncode == 1 and "is private" in done.stderr and len(hub.repos["me/closed"]["commits"]) == 1


def test_a_training_script_pushes_and_a_missing_repo_is_named(hub, client, panel, tmp_path):
    options = [
        "--backbone",
        "ridge",
        "--out",
        tmp_path / "m",
        "--push-to-hub",
        "me/ridge",
    ]
    done = client(ROOT / "scripts" / "train_forecaster.py", panel.folder, *options)
    assert done.returncode == 0 and "model.safetensors" in [*hub.repos["me/ridge"]["commits"].values()][-1]
    missing = client("-c", "import stockloom as sl; sl.load_panel('me/absent')")
    assert "InputError: me/absent is no folder here" in missing.stderr


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_format_still_opens_and_gives_the_same_outputs(kind, version):
    folder = FIXTURES / f"format-{version}"
    expected = json.loads((folder / "outputs.json").read_text())[kind]
    assert outputs_of(kind, folder / kind) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", ["generator-of-days", "forecaster-of-formulas", "editor-with-teacher"])
def test_the_models_that_format_2_added_give_the_same_outputs(name):
    expected = json.loads((FIXTURES / "format-2" / "outputs.json").read_text())[name]
    assert outputs_of(name.partition("-")[0], FIXTURES / "format-2" / name) == pytest.approx(expected, abs=1e-3)


def test_a_saved_editor_knows_which_days_were_kept_from_its_teacher():
    provenance = sl.FactorEditPipeline.from_pretrained(FIXTURES / "format-2" / "editor-with-teacher").provenance
    assert provenance.held_out[0][0] == "2015-07-01" and provenance.inherited_markets == ["other"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("fault", "message"), [("newer", "Upgrade stockloom"), ("cut", "damaged"), ("pickle", "damaged")]
)
def test_a_newer_or_damaged_folder_gets_a_message(kind, fault, message, tmp_path):
    folder = shutil.copytree(SAVED / kind, tmp_path / kind)
    largest = max([*folder.rglob("*.safetensors"), *folder.glob("*.arrow")], key=lambda path: path.stat().st_size)
    if fault == "newer":
        (folder / "stockloom.json").write_text(json.dumps({"kind": kind, "format": 99}))
    elif fault == "cut":
        largest.write_bytes(largest.read_bytes()[:-1000])
    else:  # weights in a pickle, where the libraries would look for them, are not loaded
        import torch
        from safetensors.torch import load_file

        if kind != "panel":
            torch.save(
                load_file(largest),
                largest.with_name("diffusion_pytorch_model.bin" if kind == "editor" else "pytorch_model.bin"),
            )
        largest.unlink()
    with pytest.raises(sl.InputError, match=message):
        outputs_of(kind, folder)
