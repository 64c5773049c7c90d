"""The panel: one row per stock and traded day, in an Arrow file that `datasets` opens."""

import os
import shutil
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xxhash

from stockloom.dates import Day, as_day
from stockloom.errors import InputError, require_choice
from stockloom.factors.labels import Label
from stockloom.hub import Pushable, locate, opening
from stockloom.outputs import MANIFEST, OutputFolder, PathLike, read_manifest, write_json
from stockloom.prices.dated import DatedTable
from stockloom.prices.options import ReadOptions
from stockloom.prices.read import read_bars, read_repaired
from stockloom.prices.side_tables import read_sectors
from stockloom.prices.sources import Source
from stockloom.prices.values import distinct

if TYPE_CHECKING:
    from datasets import Dataset

DATA_FILE = "data-00000-of-00001.arrow"
BENCHMARK_FILE = "benchmark.parquet"
BAR_COLUMNS = ("high", "low", "close", "volume", "factor", "bridged")


def write_dataset(folder: Path, batches: Iterator[pa.RecordBatch]) -> str:
    """Write batches as a folder for `datasets.load_from_disk`, and return a digest of their content.

    `save_to_disk` would cut them into chunks of 1,000 rows, and needs the whole table first.
    """

    digest = xxhash.xxh3_64()
    first = next(batches)
    with pa.OSFile(str(folder / DATA_FILE), "wb") as sink, pa.ipc.new_stream(sink, first.schema) as writer:
        batch: pa.RecordBatch | None = first
        while batch is not None:
            writer.write_batch(batch)
            for column in batch.columns:
                digest.update(column.buffers()[-1])
            batch = next(batches, None)
    state = {"_data_files": [{"filename": DATA_FILE}], "_fingerprint": digest.hexdigest(), "_format_kwargs": {}}
    write_json(
        folder / "state.json",
        state | dict.fromkeys(["_format_columns", "_format_type", "_split"]) | {"_output_all_columns": False},
    )
    write_json(folder / "dataset_info.json", {})
    return digest.hexdigest()


class Panel(Pushable):
    """Factors, labels, sectors, universes and bars, sorted by stock and date. Factors stay on disk until needed."""

    def __init__(self, folder: Path, facts: dict[str, Any]) -> None:
        self.folder, self.facts = folder, facts
        self.factor_names: list[str] = facts["factor_names"]
        self.universes: list[str] = ["all", *facts["universes"]]
        self.market: str = facts["market"]
        self.label = Label(**facts["label"])
        self._places: list[tuple[int, int]] = []  # byte offset and first row of each batch
        columns = []
        with pa.memory_map(str(folder / DATA_FILE)) as source:
            self._schema, rows = pa.ipc.read_schema(pa.ipc.read_message(source)), 0
            while rows < facts["rows"]:
                self._places.append((source.tell(), rows))
                columns.append(self._batch(source).drop_columns("factors"))
                rows += columns[-1].num_rows
        self._table = pa.Table.from_batches(columns)

    def __len__(self) -> int:
        return int(self.facts["rows"])

    def _batch(self, source: pa.MemoryMappedFile) -> pa.RecordBatch:
        return pa.ipc.read_record_batch(pa.ipc.read_message(source), self._schema)

    @cached_property
    def dataset(self) -> "Dataset":
        from datasets import Dataset

        return Dataset.from_file(str(self.folder / DATA_FILE))

    @cached_property
    def bars(self) -> DatedTable:
        symbols, stock = distinct(self._table["symbol"])
        values = {name: self._table[name].to_numpy() for name in BAR_COLUMNS if name in self._table.column_names}
        return DatedTable(np.array(symbols.to_pylist(), object), stock, self._table["date"].to_numpy(), values)

    @cached_property
    def labels(self) -> np.ndarray:
        return self._table["label"].to_numpy()

    @cached_property
    def groups(self) -> dict[str, list[str | None]]:
        """The sector and the industry of each stock."""
        return {name: self._table[name].take(self.bars.bounds[:-1]).to_pylist() for name in ("sector", "industry")}

    @cached_property
    def indices(self) -> pd.DataFrame | None:
        """Closes of the benchmark, one column per index."""
        return pd.read_parquet(self.folder / BENCHMARK_FILE) if self.facts["indices"] else None

    def with_label(self, label: Label) -> "Panel":
        """The same panel under another label."""
        panel = Panel(self.folder, self.facts | {"label": vars(label)})
        panel.bars, panel.labels = self.bars, label.compute(self.bars)
        return panel

    def identity(self) -> list[Any]:
        return [self.facts["digest"], str(self.label), self.market, self.factor_names, self.universes]

    def members(self, universe: str | None) -> np.ndarray:
        """Which rows belong to `universe` on their day."""
        name = (universe or "all").lower()
        require_choice("universe", name, self.universes)
        return np.ones(len(self), bool) if name == "all" else self._table[f"in_{name}"].to_numpy()

    def last_day(self, until: Day | None = None) -> np.datetime64:
        """The last trading day up to `until`."""
        calendar = self.bars.calendar
        if until is not None and as_day(until) < calendar[0]:
            raise InputError(f"The panel starts on {calendar[0]}, so it has no day until {as_day(until)}.")
        return calendar[-1 if until is None else np.searchsorted(calendar, as_day(until), "right") - 1]

    def factor_blocks(self, rows: np.ndarray, block: int = 4096) -> Iterator[np.ndarray]:
        """The raw factors of the sorted `rows`, a block at a time."""
        edges = np.searchsorted(rows, [first for _, first in self._places] + [len(self)])
        for (offset, first), low, high in zip(self._places, edges[:-1], edges[1:], strict=True):
            if low < high:
                # A map for each batch gives its pages back, where one for the file would hold them all.
                with pa.memory_map(str(self.folder / DATA_FILE)) as source:
                    source.seek(offset)
                    factors = self._batch(source)["factors"].flatten().to_numpy().reshape(-1, len(self.factor_names))
                    for start in range(low, high, block):
                        yield factors.take(rows[start : min(start + block, high)] - first, axis=0)

    def save_pretrained(self, folder: PathLike) -> None:
        with OutputFolder(folder).writing() as partial:
            for name in {MANIFEST, *read_manifest(self.folder)["files"]}:
                shutil.copyfile(self.folder / name, partial / name)


def open_bars(
    prices: Source, sectors: Source, options: ReadOptions, repaired: bool = True
) -> tuple[Panel | None, DatedTable, dict[str, list[str | None]]]:
    """The panel if `prices` is one, the bars, and each stock's sector and industry."""
    saved = isinstance(prices, str | os.PathLike) and Path(prices, MANIFEST).expanduser().is_file()
    if not saved and not isinstance(prices, Panel):
        bars = (read_repaired if repaired else read_bars)(prices, options)
        return None, bars, read_sectors(sectors, bars.symbols, options)
    panel = load_panel(prices)
    return panel, panel.bars, panel.groups if sectors is None else read_sectors(sectors, panel.bars.symbols, options)


def load_panel(panel: "PathLike | Panel", **hub_options: Any) -> Panel:
    """Open a panel that `prepare` wrote, from a folder or a Hub dataset id."""
    if isinstance(panel, Panel):
        return panel
    folder, manifest = locate(panel, "panel", hub_options)
    with opening(folder):
        return Panel(folder, manifest["facts"])
