"""Named formulas, from a dict, a file or a set that ships with stockloom."""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from stockloom.errors import InputError, listing
from stockloom.prices.delimited import as_utf8
from stockloom.prices.side_tables import MAX_FACTORS
from stockloom.resources import load_presets

FormulaSource: TypeAlias = str | os.PathLike[str] | Mapping[str, str] | Iterable[Any]
_NAMED_LINE = re.compile(r"\s*([^$=:()<>!]+?)\s*(?::|=(?!=))\s*(.*)")
_VARIANTS = re.compile(r"\{(\d+(?:, ?\d+)*|\d{1,4}\.\.\d{1,4})\}")


def _expanded(name: str, text: str) -> Iterator[tuple[str, str]]:
    """A name such as MA{5,10} or LAG{1..9} stands for several formulas, in which {d} is each of its numbers."""
    if not (variants := _VARIANTS.search(name)):
        yield name, text
        return
    numbers = [int(number) for number in re.findall(r"\d+", variants[1])]
    if ".." in variants[1]:
        step = 1 if numbers[0] <= numbers[1] else -1
        numbers = list(range(numbers[0], numbers[1] + step, step))
    for number in numbers:
        yield name.replace(variants[0], str(number)), text.replace("{d}", str(number))


def _of_file(path: Path) -> Iterable[tuple[str, object]]:
    text = as_utf8(path.read_bytes(), str(path)).decode()
    if path.suffix.lower() not in (".toml", ".json"):
        lines = [line for own in text.splitlines() if (line := own.partition("#")[0].strip().strip(",\"'"))]
        return [(named[1], named[2]) if (named := _NAMED_LINE.fullmatch(line)) else (line, line) for line in lines]
    try:
        table = tomllib.loads(text) if path.suffix.lower() == ".toml" else json.loads(text)
    except ValueError as error:
        raise InputError(f"{path} cannot be read: {error}.") from error
    return _entries(table)


def _entries(source: FormulaSource) -> Iterable[tuple[str, object]]:
    if isinstance(source, Mapping | pd.Series):
        return source.items()
    if isinstance(source, tuple) and len(source) == 2 and all(isinstance(part, list) for part in source):
        if len(source[0]) != len(source[1]):
            raise InputError(f"There are {len(source[0])} formulas, but {len(source[1])} names.")
        return zip(source[1], source[0], strict=True)  # Qlib's fields and names
    if not isinstance(source, str | os.PathLike | Iterable):
        raise InputError(f"A formula must be text, not {type(source).__name__}.")
    if not isinstance(source, str | os.PathLike):
        return [entry for part in source for entry in _entries(part)]
    sets = load_presets("formulas")
    if str(source) in sets:
        return sets[str(source)].items()
    if isinstance(source, str) and "$" in source and not os.path.isfile(source):  # noqa: PTH113  (Path fails on long names)
        return [(source.strip(), source)]
    if not (path := Path(source).expanduser()).is_file():
        raise InputError(f"{source} is neither a file of formulas nor one of the sets {listing(sets)}.")
    return _of_file(path)


def read_formulas(source: FormulaSource) -> dict[str, str]:
    """The text of each formula by name. A formula with no name is its own."""
    found: dict[str, str] = {}
    for pattern, template in _entries(source):
        if not isinstance(template, str):
            raise InputError(f"The formula {pattern} must be text, not {type(template).__name__}.")
        for name, text in _expanded(str(pattern), template):
            if name in found or name in ("date", "symbol"):
                raise InputError(f"The name {name} is taken, so give that formula another.")
            found[name] = " ".join(text.split())
        if len(found) > MAX_FACTORS:
            raise InputError(f"There are more than {MAX_FACTORS:,} formulas, which is the limit.")
    if not found:
        raise InputError("No formula was given.")
    return found
