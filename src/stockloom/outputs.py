"""Outputs that appear whole or not at all, and never replace a user's files unasked."""

import hashlib
import json
import math
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from stockloom.claims import LOCK_SUFFIX, claimed, input_paths, is_claimed, require_no_input, require_no_link
from stockloom.errors import InputError, listing
from stockloom.processes import is_main_process, process_index, refusing_together, wait_for_everyone

MANIFEST = "stockloom.json"
SCRATCH = ".stockloom-scratch"
FORMAT = 2
FORMULA_START = re.compile(r"^(?='*[=+\-@\t\r])")
PathLike: TypeAlias = str | os.PathLike[str]


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _as_json(content: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    if isinstance(content, dict):
        return {key: _as_json(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return list(map(_as_json, content))
    content = content.item() if isinstance(content, np.number) else content
    return None if isinstance(content, float) and not math.isfinite(content) else content


def write_json(path: Path, content: Any) -> None:
    with whole_file(path, overwrite=True) as temporary:
        temporary.write_text(json.dumps(_as_json(content), indent=1, ensure_ascii=False, default=str) + "\n", "utf-8")


def write_manifest(folder: Path, kind: str, **facts: Any) -> None:
    write_json(folder / MANIFEST, {"kind": kind, "format": FORMAT, **facts})


def _stays_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def read_manifest(folder: Path, kind: str | None = None) -> dict[str, Any]:
    """What a saved folder says of itself. Refuses another kind, a newer format or a damaged file."""
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a saved stockloom {kind or 'model or panel'}: it has no {MANIFEST}.")
    try:
        manifest = json.loads((folder / MANIFEST).read_text("utf-8"))
        found = manifest["kind"]
        version = int(manifest["format"])
        if version < 1 or not all(map(_stays_inside, [*manifest.get("files", []), *manifest.get("checksums", {})])):
            raise ValueError(manifest)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / MANIFEST} is damaged. Restore it, or make the folder again.") from error
    manifest["format"] = version
    if version > FORMAT:
        raise InputError(f"{folder} has format {version}, but this stockloom reads up to {FORMAT}. Upgrade stockloom.")
    if kind is not None and found != kind:
        raise InputError(f"{folder} is of kind '{found}', but kind '{kind}' is needed here.")
    return manifest


def require_same_kind(folder: Path, kind: str) -> None:
    """Refuse to save one kind of thing over another."""
    if (folder / MANIFEST).is_file() and (found := read_manifest(folder)["kind"]) != kind:
        raise InputError(f"{folder} holds a saved {found}, which a {kind} never replaces. Choose another folder.")


def require_new_file(path: PathLike, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse a file that may not be written. `inputs` are the arguments of the command that would write it."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    require_no_link(path)
    require_no_input([path], input_paths(inputs))
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass `--overwrite`.")


def require_replaceable_table(
    path: PathLike, is_own_kind: Callable[[list[str]], bool], overwrite: bool, inputs: Iterable[object] = ()
) -> None:
    """As `require_new_file`, for a command's table. One whose columns show another kind is not replaced."""
    path = Path(path).expanduser()
    require_new_file(path, overwrite, inputs)
    if not path.exists():
        return
    for folder in (folder for folder in path.resolve().parents if (folder / MANIFEST).is_file()):
        manifest = read_manifest(folder)
        if path.resolve().relative_to(folder).as_posix() in {MANIFEST, *manifest.get("files", [])}:
            raise InputError(f"{path} is part of a saved {manifest['kind']}. Choose another name.")
    columns = table_columns(path)
    if len(columns) > 1 and not is_own_kind(columns):
        raise InputError(f"{path} holds another kind of table, of {listing(columns)}. Choose another name.")


def table_columns(path: Path) -> list[str]:
    """The header of a table that `write_table` could have written, in lower case; empty for any other file."""
    import pyarrow.parquet as pq

    try:
        names = pq.read_schema(path).names if path.suffix.lower() == ".parquet" else pd.read_csv(path, nrows=0).columns
    except ValueError:
        return []
    return [name.lower() for name in names]


@contextmanager
def whole_file(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path that takes the name `path` once it is written."""
    path = Path(path).expanduser()
    with claimed(path):
        require_new_file(path, overwrite)
        temporary = path.with_name(f".{path.name}.writing")
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def write_table(table: pd.DataFrame, path: PathLike, overwrite: bool = False) -> None:
    """Write Parquet or CSV, by suffix. In a CSV, text that a spreadsheet would run gets a leading apostrophe."""
    with whole_file(path, overwrite) as temporary:
        if Path(path).suffix.lower() == ".parquet":
            table.to_parquet(temporary, index=False)
            return
        texts = table.select_dtypes(["object", "str", "category"])
        safe = {name: texts[name].astype("str").str.replace(FORMULA_START, "'", regex=True) for name in texts}
        table.assign(**safe).to_csv(temporary, index=False)


def free_bytes(path: PathLike) -> int:
    """Room on the disk that `path` would be written to."""
    return shutil.disk_usage(next(parent for parent in Path(path).resolve().parents if parent.exists())).free


class OutputFolder:
    """A folder that is built as `<out>.partial` and renamed when it is whole.

    With a `run` fingerprint the partial folder survives an interruption, the same run resumes in it and any other
    run is refused. `finished` says that `out` already holds this very run. `overwrite` replaces only a result of the
    same `kind`, and none of `inputs`, which are the command's arguments.
    """

    def __init__(
        self,
        out: PathLike,
        overwrite: bool = False,
        run: str | None = None,
        *,
        kind: str | None = None,
        inputs: Iterable[object] = (),
    ) -> None:
        self.out = Path(out).expanduser().resolve()
        self.partial = self.out.with_name(self.out.name + ".partial")
        self.overwrite = overwrite
        self.run = run
        self.kind = kind
        self.inputs = list(input_paths(inputs))
        if self.out.is_file():
            raise InputError(f"{out} is a file. Give the name of a folder.")
        if self.out == Path.cwd():
            raise InputError("The output cannot be the current folder. Give the name of a new one.")
        require_no_link(self.partial)
        self.finished = self._check_earlier_result()

    def _check_earlier_result(self) -> bool:
        """Refuse what may not be replaced, and say whether `out` already holds this run."""
        if not (self.out.is_dir() and any(self.out.iterdir())):
            return False
        if not (self.out / MANIFEST).is_file():
            raise InputError(f"{self.out} holds files that stockloom did not write. Choose another folder.")
        if self.kind is not None:
            require_same_kind(self.out, self.kind)
        manifest = read_manifest(self.out)
        if not self.overwrite:
            if self.run is None or manifest.get("run") != self.run:
                raise InputError(f"{self.out} already holds a result. Choose another folder, or pass `--overwrite`.")
            return True
        doomed = [self.out / name for name in (MANIFEST, *manifest.get("files", []))]
        for path in {*doomed, *(path.parent for path in doomed)}:
            require_no_link(path)
        # A folder of prices may hold results, which reading passes over.
        require_no_input(doomed, (path for path in self.inputs if path not in self.out.parents))
        return False

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield the partial folder. The caller writes a manifest into it; `SCRATCH` is dropped at the end."""
        with claimed(self.out):
            if self._check_earlier_result():  # another run may have ended since this one began
                raise InputError(f"Another run has just written this very result to {self.out}.")
            self._open()
            try:
                yield self.partial
            except BaseException:
                if not self._can_resume():
                    self._discard()
                raise
            self._publish()

    @contextmanager
    def writing_together(self) -> Iterator[Path]:
        """`writing`, for all the processes of a launch. The first opens the folder, and publishes it after the last."""
        with ExitStack() as first_process:
            with refusing_together():
                if is_main_process():
                    first_process.enter_context(self.writing())
            with refusing_together():
                if not is_main_process():
                    self._require_shared()
            yield self.partial
            wait_for_everyone()
        wait_for_everyone()

    def _require_shared(self) -> None:
        """Refuse unless this process sees the folder that the first one opened, and has come for the same run."""
        marker = self.partial / SCRATCH / "run.json"
        if not (marker.is_file() and is_claimed(self.out)):
            raise InputError(
                f"Process {process_index()} does not share {self.out} with the first process. Put `--out` on a file "
                "system that every machine mounts, and whose locks hold between them."
            )
        if json.loads(marker.read_text()) != self.run:
            raise InputError(
                f"Process {process_index()} has other data or settings than the first process. Give every machine "
                "the same command and the same inputs."
            )

    def _can_resume(self) -> bool:
        files = (path for path in self.partial.rglob("*") if path.is_file() and path.suffix != LOCK_SUFFIX)
        return bool(self.run) and any(path.name != "run.json" for path in files)

    def _discard(self) -> None:
        """Renaming first means that a kill cannot leave half a folder under the name that resumes."""
        doomed = self.partial.with_name(f".{self.partial.name}.discarded")
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(self.partial.rename(doomed))

    def _open(self) -> None:
        marker = self.partial / SCRATCH / "run.json"
        replaced = self.partial / SCRATCH / "replaced"
        if replaced.is_dir() and not self.out.exists():  # a kill fell between the two renames of `_publish`
            replaced.rename(self.out)
        if marker.is_file():
            earlier = json.loads(marker.read_text())
            if earlier is not None and earlier == self.run:
                return
            if earlier is not None and not self.overwrite:
                raise InputError(
                    f"{self.partial} holds an unfinished run with other data or settings. Repeat that command to "
                    "resume it, or pass `--overwrite` to start afresh."
                )
            self._discard()
        elif any(path.is_file() and path.suffix not in (".writing", LOCK_SUFFIX) for path in self.partial.rglob("*")):
            raise InputError(f"{self.partial} holds files that stockloom did not write. Move it, or change `--out`.")
        write_json(marker, self.run)

    def _publish(self) -> None:
        manifest = read_manifest(self.partial)
        files = manifest.get("files") or sorted(_files_in(self.partial))
        write_json(self.partial / MANIFEST, manifest | {"run": self.run, "files": files})
        if self.out.is_dir():
            self._carry_over_users_files(set(files))
            self.out.rename(self.partial / SCRATCH / "replaced")
        self.partial.rename(self.out)
        shutil.rmtree(self.out / SCRATCH)

    def _carry_over_users_files(self, new_files: set[str]) -> None:
        """What the user added to the earlier result goes into the new one, with links kept as links."""
        earlier = read_manifest(self.out) if (self.out / MANIFEST).is_file() else {}
        ours = {MANIFEST, *earlier.get("files", new_files)}  # `save_pretrained` lists no files
        for path in self.out.rglob("*"):
            name = path.relative_to(self.out).as_posix()
            copy = self.partial / path.relative_to(self.out)
            is_filled_folder = path.is_dir() and not path.is_symlink() and any(path.iterdir())
            if name.startswith(SCRATCH) or is_filled_folder or (name in ours and not path.is_symlink()):
                continue
            if name in new_files or (path.is_symlink() and copy.exists()):
                raise InputError(
                    f"{path} is yours, and the new result has a file of that name. Move it, and run again."
                )
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir() and not path.is_symlink():
                copy.mkdir(exist_ok=True)
            else:
                shutil.copy2(path, copy, follow_symlinks=False)


def _files_in(folder: Path) -> set[str]:
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {name.as_posix() for name in names if name.parts[0] != SCRATCH and name.suffix != LOCK_SUFFIX}
