"""Finding saved models and panels by folder, name or Hub id; their cards; and pushing them."""

import json
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stockloom.dates import as_day
from stockloom.errors import InputError, listing, require_known_keywords
from stockloom.integrity import checksums, damaged, require_intact
from stockloom.outputs import MANIFEST, PathLike, read_manifest, write_manifest
from stockloom.progress import log
from stockloom.resources import PACKAGE, resource

SHIPPED = PACKAGE / "checkpoints"
HUB_OPTIONS = ("revision", "cache_dir", "token", "local_files_only", "force_download")
# Nothing else is fetched, so a downloaded model can bring neither code nor a pickle.
SAFE_FILES = ["*.json", "*.safetensors", "*.arrow", "*.parquet", "README.md"]


def looks_like_repo_id(name: object) -> bool:
    """`owner/name`, where `owner` is not a folder here: a mistyped path must not reach the network."""
    return isinstance(name, str) and bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not Path(name).parent.exists()


def _repo_type(kind: str) -> str:
    return "dataset" if kind == "panel" else "model"


def _first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def take_hub_options(options: dict[str, Any], own_keywords: Collection[str], function: str) -> dict[str, Any]:
    """Take the Hub's keywords, such as `revision`, out of `options`. Any that is left must be among `own_keywords`."""
    require_known_keywords(options, [*own_keywords, *HUB_OPTIONS], function)
    return {key: options.pop(key) for key in HUB_OPTIONS if key in options}


def locate(name: PathLike, kind: str, hub_options: dict[str, Any]) -> tuple[Path, dict[str, Any]]:
    """The folder and the checked manifest of a local folder, a shipped checkpoint or a Hub repo."""
    shipped = {path.parent.name: path.parent for path in sorted(SHIPPED.glob(f"*/{MANIFEST}"))}
    folder = Path(name).expanduser()
    if str(name) in shipped and not (folder / MANIFEST).is_file():
        folder = shipped[str(name)]
    elif not folder.exists() and looks_like_repo_id(name):
        from huggingface_hub import snapshot_download

        try:
            found = snapshot_download(str(name), repo_type=_repo_type(kind), allow_patterns=SAFE_FILES, **hub_options)
        except Exception as error:  # the client raises many unrelated types
            raise InputError(
                f"{name} is no folder here, and the Hub did not give it ({_first_line(error)}). Check the name; "
                "for a private repo, run `hf auth login`."
            ) from error
        folder = Path(str(found))
    elif not folder.exists():
        ours = [key for key, path in shipped.items() if read_manifest(path)["kind"] == kind]
        raise InputError(f"There is no {kind} at {name}." + (f" Shipped ones: {listing(ours)}." if ours else ""))
    return folder, _checked_manifest(folder, kind)


def _checked_manifest(folder: Path, kind: str) -> dict[str, Any]:
    manifest = read_manifest(folder, kind)
    try:
        last_day = manifest["facts"].get("last_day") if kind == "generator" else manifest["facts"]["last_day"]
        if last_day is not None or kind != "generator":  # an untrained generator has seen no day
            as_day(last_day)
    except (KeyError, TypeError, AttributeError, InputError) as error:
        raise damaged(folder, f"{MANIFEST} does not give the last day seen") from error
    with opening(folder):
        require_intact(folder, manifest.get("checksums", {}))
    return manifest


@contextmanager
def opening(folder: Path) -> Iterator[None]:
    """Turn whatever a library raises on a broken file into one message."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise damaged(folder, _first_line(error)) from error


def write_model_card(folder: Path, kind: str, facts: dict[str, Any], weights: Iterable[Path]) -> None:
    """Finish a saved model, whose `weights` files are written."""
    weights = list(weights)
    write_card(folder, kind, facts, checksums(folder, weights))
    for path in weights:  # safetensors writes files that only their owner can read
        shutil.copymode(folder / MANIFEST, path)


def write_card(folder: Path, kind: str, facts: dict[str, Any], sums: dict[str, str]) -> None:
    """Write the manifest with the checksums `sums`, and the card that is made from it."""
    from jinja2 import Environment, FileSystemLoader

    write_manifest(folder, kind, facts=facts, checksums=sums)
    templates = Environment(
        loader=FileSystemLoader(resource("model_cards")), trim_blocks=True, keep_trailing_newline=True
    )
    card = templates.get_template("template.md").render(
        kind=kind, name=facts.get("name", "MODEL"), facts=json.loads(json.dumps(facts, default=str))
    )
    (folder / "README.md").write_text(card, "utf-8")


def push(folder: PathLike, repo: str, public: bool = False, token: str | None = None) -> str:
    """Upload a saved model or panel in one commit. Only files that stockloom wrote go up.

    Args:
        folder: where it was saved.
        repo: the Hub repo, as "owner/name".
        public: let everyone see it. A push never changes who can see a repo that exists.
        token: a Hub token; by default that of `hf auth login`.

    Returns:
        Its address.
    """
    from huggingface_hub import HfApi

    folder = Path(folder).expanduser()
    manifest = read_manifest(folder)
    if manifest["kind"] not in ("editor", "forecaster", "generator", "panel"):
        raise InputError(f"{folder} is of kind '{manifest['kind']}'. Only models and panels can be pushed.")
    _checked_manifest(folder, manifest["kind"])
    api = HfApi(token=token)
    repo_type = _repo_type(manifest["kind"])
    files = manifest.get("files") or ["*config.json", "*.safetensors", "model_index.json", "tokenizer.json"]
    try:
        url = api.create_repo(repo, repo_type=repo_type, private=not public, exist_ok=True)
        is_private = api.repo_info(url.repo_id, repo_type=repo_type).private
        if public and is_private:
            raise InputError(
                f"{repo} already exists and is private, and a push does not change that. Push without `--public`, or "
                "make the repo public in its settings first, which also shows its history."
            )
        if not public and not is_private:
            raise InputError(
                f"{repo} already exists and is public. Pass `--public` to push there, or choose a new name."
            )
        patterns = [*files, MANIFEST, "README.md"]
        api.upload_folder(repo_id=url.repo_id, repo_type=repo_type, folder_path=folder, allow_patterns=patterns)
    except InputError:
        raise
    except Exception as error:  # the client raises many unrelated types
        refused = getattr(getattr(error, "response", None), "status_code", None) in (401, 403)
        advice = "The Hub refused the token: run `hf auth login` with one that can write. " if refused else ""
        raise InputError(
            f"The push failed ({_first_line(error)}). {advice}Nothing here was changed, so you can push it again."
        ) from error
    log.info("Pushed to %s (%s).", url, "public" if public else "private")
    return str(url)


class Pushable:
    """`push_to_hub` for anything with `save_pretrained`. Unlike the libraries' own, it is private by default."""

    def push_to_hub(self, repo_id: str, private: bool = True, token: str | None = None) -> str:
        """Upload this to the repo `repo_id` in one commit, and return its address."""
        with tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(folder)  # type: ignore[attr-defined]
            try:
                return push(folder, repo_id, public=not private, token=token)
            except InputError as error:
                raise InputError(error.wording.replace("`--public`", "private=False")) from error
