"""Who may write to a path: one run at a time, and never over its own inputs."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from stockloom.errors import InputError

LOCK_SUFFIX = ".stockloom-lock"


def _marker(path: Path) -> Path:
    return path.with_name(f".{path.name}{LOCK_SUFFIX}")


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Hold the only right to write `path`. The system lets go of it when a process is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    marker = _marker(path)
    lock = FileLock(marker, timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another run is writing {path}. Wait for it to end, or choose another `--out`.") from error
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes it on release instead
            marker.unlink()
        lock.release()


def is_claimed(path: Path) -> bool:
    """Whether another process holds the right to write `path`, as far as this machine can see."""
    if not _marker(path).exists():
        return False
    try:
        with FileLock(_marker(path), timeout=0):
            return False
    except Timeout:
        return True


@contextmanager
def in_turn(path: Path) -> Iterator[None]:
    """Wait until no other process is in a block of the same `path`. So one makes a thing, and the rest find it made."""
    with FileLock(_marker(path.with_name(f"{path.name}.turn"))):
        yield


def input_paths(inputs: Iterable[object]) -> Iterator[Path]:
    """The files and folders among a command's arguments, which may be lists, tables or opened panels."""
    for item in inputs:
        if isinstance(item, list | tuple):
            yield from input_paths(item)
        elif isinstance(item, str | os.PathLike) and os.path.exists(Path(item).expanduser()):  # noqa: PTH110
            yield Path(item).expanduser().resolve()
        elif isinstance(folder := vars(item).get("folder") if hasattr(item, "__dict__") else None, Path):
            yield folder.resolve()


def require_no_input(doomed: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse to replace a file that is one of `inputs`, or that lies in a folder among them."""
    read = set(inputs)
    for path in (path.resolve() for path in doomed if path.exists()):
        if any(source in path.parents or path.samefile(source) for source in read):
            raise InputError(
                f"{path} is one of this command's inputs, so it is never replaced. Choose another `--out`."
            )


def require_no_link(path: Path) -> None:
    if path.is_symlink():
        raise InputError(f"{path} is a link, which is never replaced. Remove it, or choose another `--out`.")
