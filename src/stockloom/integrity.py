"""Checksums of the binary files in a saved folder, which no reader could otherwise tell from damaged ones."""

import hashlib
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import xxhash

from stockloom.errors import InputError


def damaged(folder: Path, cause: str) -> InputError:
    return InputError(f"{folder} is damaged or incomplete ({cause}). Copy, download or make it again.")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()  # type: ignore[arg-type]


class SummedFile(io.FileIO):
    """A new file that keeps the checksum of what is written to it, which saves reading it back."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "wb")
        self._sum = xxhash.xxh3_64()

    def write(self, data: Any) -> int:
        self._sum.update(data)
        left = view = memoryview(data).cast("B")
        while left:
            left = left[super().write(left) :]
        return len(view)

    def checksum(self) -> str:
        return self._sum.hexdigest()


def checksums(folder: Path, paths: Iterable[Path]) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): _checksum(path) for path in sorted(paths)}


def require_intact(folder: Path, expected: dict[str, str]) -> None:
    for name, checksum in expected.items():
        if not (folder / name).is_file():
            raise damaged(folder, f"{name} is missing")
        if _checksum(folder / name) != checksum:
            raise damaged(folder, f"{name} is not the file that was saved")
