"""Open whatever holds a table: files, folders, frames, `datasets` objects and Hub ids."""

import gzip
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from stockloom.errors import InputError
from stockloom.hub import looks_like_repo_id
from stockloom.outputs import MANIFEST
from stockloom.prices.columns import KNOWN_NAMES, hidden_columns, plain_name
from stockloom.prices.delimited import HEAD_LINES, find_header, headerless_names, read_delimited, require_few_columns
from stockloom.prices.options import ReadOptions
from stockloom.prices.qlib_folder import is_qlib_folder, read_qlib_folder
from stockloom.threads import thread_map

Source: TypeAlias = Any  # a path, a list of paths, a DataFrame, a `datasets` object or a Hub id
TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".gz"}
EXCEL_SUFFIXES = {".xlsx", ".xlsm", ".xls", ".ods"}
TABLE_SUFFIXES = TEXT_SUFFIXES | EXCEL_SUFFIXES | {".parquet", ".pq", ".feather"}
MAX_FILE_BYTES = 16 << 30
MAX_ROWS = 500_000_000
FILES_PER_BATCH = 256
UNPACKED_AT_ONCE = 64 << 20


@dataclass
class RawTable:
    """Rows as they were found. `parts` gives the file or sheet name and row count of each piece."""

    table: pa.Table
    origin: str
    parts: list[tuple[str, int]]
    separator: str = ","
    empty_files: list[str] = field(default_factory=list)


def _single(table: pa.Table, origin: str, name: str, separator: str = ",") -> RawTable:
    require_few_columns(table.num_columns, origin)
    return RawTable(table, origin, [(name, len(table))], separator)


def _frame_table(frame: pd.DataFrame | pd.Series) -> pa.Table:
    frame = frame.to_frame(frame.name or "close") if isinstance(frame, pd.Series) else frame
    require_few_columns(frame.shape[1] if frame.columns.nlevels == 1 else 0, "The table")
    if isinstance(frame.index, pd.PeriodIndex):
        frame = frame.to_timestamp()
    if frame.columns.nlevels == 2:  # yfinance: a level of fields and a level of tickers, in either order
        known = [np.mean([plain_name(str(name)) in KNOWN_NAMES for name in level]) for level in frame.columns.levels]
        frame = frame.stack(int(np.argmin(known))).rename_axis(["date", "symbol"])
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    columns = []
    for _, column in frame.items():
        try:
            # Floats keep their NaN, which saves a copy each way.
            columns.append(pa.array(column, from_pandas=column.dtype not in (np.float32, np.float64)))
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # cells of mixed types
            columns.append(pa.array(column.astype("str"), from_pandas=True))
    return pa.table(columns, names=[str(name) for name in frame.columns])


def _require_small(path: Path, size: float, form: str = "is") -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} {form} {size / 2**30:,.0f} GB, above the limit of {MAX_FILE_BYTES >> 30} GB a file. Split it."
        )


def _unpacked(path: Path) -> bytes:
    """A gzip file does not know its size past 4 GB, so the size is projected from each piece as it unpacks."""
    pieces = list[bytes]()
    packed_size = path.stat().st_size
    with path.open("rb") as packed, gzip.open(packed) as stream:
        start = 0
        while piece := stream.read(UNPACKED_AT_ONCE):
            pieces.append(piece)
            growth = len(piece) / max(packed.tell() - start, 1)
            start = packed.tell()
            _require_small(path, sum(map(len, pieces)) + growth * (packed_size - start), "unpacks to about")
    return b"".join(pieces)


def _read_excel(path: Path, own_names: frozenset[str]) -> Iterator[RawTable]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as book:
            _require_small(path, sum(entry.file_size for entry in book.infolist()), "unpacks to")
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="calamine")
    sheets = {name: sheet for name, sheet in sheets.items() if len(sheet) > 1}
    for name, sheet in sheets.items():
        rows = sheet.head(HEAD_LINES).to_numpy().tolist()
        header = find_header(rows, own_names)
        names = headerless_names(rows[0], str(path)) if header is None else rows[header]
        table = _frame_table(sheet.iloc[0 if header is None else header + 1 :]).rename_columns(names)
        yield _single(table, f"{path} (sheet {name})", name if len(sheets) > 1 else path.stem)


def _symbol_names(paths: list[Path]) -> dict[Path, str]:
    """A file names its stock, unless its folder does: `symbol=A/part-0.csv`, or `A/2024.csv` beside `B/2024.csv`."""
    names = {path: Path(path.name.removesuffix(".gz")).stem for path in paths}
    generic = [path for path, name in names.items() if re.fullmatch(r"(19|20)\d\d|part.*|data|daily|prices", name)]
    if len({names[path] for path in generic}) < len(generic):
        names |= {path: path.parent.name for path in generic}
    for path in paths:
        if found := re.search(r"(?i)[\\/](?:symbol|ticker|code|instrument)=([^\\/]+)[\\/]", f"/{path}"):
            names[path] = found[1]
    return names


def _read_file(path: Path, name: str, own_names: frozenset[str]) -> list[RawTable]:
    from python_calamine import CalamineError

    suffix = path.suffix.lower()
    _require_small(path, path.stat().st_size)
    try:
        if suffix in EXCEL_SUFFIXES:
            return list(_read_excel(path, own_names))
        if suffix in (".parquet", ".pq", ".feather"):
            if suffix != ".feather":
                metadata = pq.read_metadata(path)
                require_few_columns(metadata.num_columns, str(path))
                if metadata.num_rows > MAX_ROWS:
                    raise InputError(f"{path} has {metadata.num_rows:,} rows, above the limit of {MAX_ROWS:,}.")
            table = pa.ipc.open_file(path).read_all() if suffix == ".feather" else pq.ParquetFile(path).read()
            if len((table.schema.pandas_metadata or {}).get("column_indexes", [])) > 1:
                table = _frame_table(table.to_pandas())
            return [_single(table, str(path), name)]
        data = _unpacked(path) if suffix == ".gz" else path.read_bytes()
    except (pa.ArrowException, CalamineError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is damaged, or is not a {suffix} file: {error}") from error
    table, separator = read_delimited(data, own_names, str(path))
    return [_single(table, str(path), name, separator)]


def _read_files(paths: list[Path], own_names: frozenset[str]) -> Iterator[RawTable]:
    """Files of one folder and layout are joined, so that their cells are parsed in a few large calls."""
    names = _symbol_names(paths)
    for start in range(0, len(paths), FILES_PER_BATCH):
        batch = paths[start : start + FILES_PER_BATCH]
        groups: dict[tuple[Any, ...], list[RawTable]] = {}
        for path, tables in zip(
            batch, thread_map(lambda path: _read_file(path, names[path], own_names), batch), strict=True
        ):
            for raw in tables:
                groups.setdefault((raw.table.schema.remove_metadata(), raw.separator, path.parent), []).append(raw)
        for first, *rest in groups.values():
            origin = first.origin + (f" (or one of {len(rest)} files like it)" if rest else "")
            table = pa.concat_tables([raw.table for raw in (first, *rest)])
            yield RawTable(table, origin, [raw.parts[0] for raw in (first, *rest)], first.separator)


def _dataset_tables(dataset: Any, origin: str) -> Iterator[RawTable]:
    for split in dataset.values() if isinstance(dataset, dict) else [dataset]:
        yield _single(split.with_format("arrow")[:], origin, "series")


def _hub_tables(repo_id: str) -> Iterator[RawTable]:
    from datasets import load_dataset

    try:
        dataset = load_dataset(repo_id)
    except Exception as error:  # the Hub client raises many unrelated types
        raise InputError(f"{repo_id} is no file or folder here, and no dataset that the Hub would give.") from error
    return _dataset_tables(dataset, repo_id)


def _folder_files(folder: Path) -> list[Path]:
    """Every table below `folder`, but for the results that stockloom wrote into folders of their own."""
    found = []
    for parent, children, names in os.walk(folder):
        children[:] = [child for child in children if not Path(parent, child, MANIFEST).is_file()]
        tables = (name for name in names if Path(name).suffix.lower() in TABLE_SUFFIXES)
        found += [Path(parent, name) for name in tables if not re.match(r"[.~]|(readme|licen[sc]e)\b", name.lower())]
    if not found:
        raise InputError(f"{folder} holds no CSV, text, Parquet or Excel file.")
    return sorted(found)


def _open_all(source: Source, options: ReadOptions) -> Iterator[RawTable]:
    paths: list[Path] = []
    empty: list[Path] = []
    for item in source if isinstance(source, list | tuple) else [source]:
        if isinstance(item, pd.DataFrame | pd.Series):
            yield _single(_frame_table(item), "The table", "series")
        elif "datasets" in sys.modules and hasattr(item, "with_format"):
            yield from _dataset_tables(item, "The dataset")
        elif not isinstance(item, str | os.PathLike):
            raise InputError(f"Cannot read a {type(item).__name__}. Give paths, a DataFrame or a dataset.")
        elif (path := Path(item).expanduser()).is_file():
            paths.append(path)
        elif is_qlib_folder(path):
            yield _single(read_qlib_folder(path), str(path), path.name)
        elif (path / "dataset_info.json").is_file():
            from datasets import load_from_disk

            yield from _dataset_tables(load_from_disk(path), str(path))
        elif path.is_dir():
            files = _folder_files(path)
            filled = [file for file in files if file.stat().st_size] or files
            paths += filled
            empty += sorted(set(files) - set(filled))
        elif looks_like_repo_id(item) and path.suffix.lower() not in TABLE_SUFFIXES:
            yield from _hub_tables(str(item))
        else:
            raise InputError(f"{item} does not exist.")
    for raw in _read_files(paths, frozenset(map(plain_name, options.columns.values()))):
        yield replace(raw, empty_files=[path.stem for path in empty])


def _without_hidden(raw: RawTable, options: ReadOptions) -> RawTable:
    for index in reversed(hidden_columns(raw.table.column_names, options.columns)):
        raw.table = raw.table.remove_column(index)
    return raw


def open_tables(source: Source, options: ReadOptions) -> Iterator[RawTable]:
    """The tables in `source`, one at a time, less the columns that `options` hide."""
    return map(partial(_without_hidden, options=options), _open_all(source, options))
