"""The panel: one row per stock and traded day, in an Arrow file that `datasets` opens."""

import copy
import json
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stockloom.dates import Day, as_day
from stockloom.errors import InputError, require_choice
from stockloom.factors.labels import Label
from stockloom.factors.own import OwnFactor
from stockloom.hub import Pushable, locate, opening, take_hub_options, write_card
from stockloom.integrity import SummedFile, checksums, damaged
from stockloom.outputs import OutputFolder, PathLike, fingerprint, write_json
from stockloom.prices.dated import DatedTable
from stockloom.prices.findings import Findings, Jump, Verdict
from stockloom.prices.values import distinct

if TYPE_CHECKING:
    from datasets import Dataset

DATA_FILE = "data-00000-of-00001.arrow"
BENCHMARK_FILE = "benchmark.parquet"
FINDINGS_FILE = "findings.json"
BAR_COLUMNS = ("high", "low", "close", "volume", "factor", "bridged", "undecided", "session")
LABEL_KEY = b"stockloom.label"


def write_dataset(folder: Path, batches: Iterator[pa.RecordBatch], metadata: dict[bytes, str] | None = None) -> str:
    """Write batches as a folder for `datasets.load_from_disk`, and return the checksum of its data file.

    `save_to_disk` would copy the finished file into chunks of 1,000 rows, and importing `datasets` alone takes about as
    long as a small `prepare`.
    """
    batch: Any = next(batches)
    schema = batch.schema.with_metadata(metadata or {})
    with (
        SummedFile(folder / DATA_FILE) as file,
        pa.ipc.new_stream(file, schema) as writer,
        ThreadPoolExecutor(1) as pool,
    ):
        while batch is not None:  # each batch is written while the next is made
            writing = pool.submit(writer.write_batch, batch)
            batch = next(batches, None)
            writing.result()
    checksum = file.checksum()
    state = {"_data_files": [{"filename": DATA_FILE}], "_fingerprint": checksum, "_format_kwargs": {}}
    write_json(
        folder / "state.json",
        state | dict.fromkeys(["_format_columns", "_format_type", "_split"]) | {"_output_all_columns": False},
    )
    write_json(folder / "dataset_info.json", {})
    return checksum


def write_panel(folder: Path, batches: Iterator[pa.RecordBatch], facts: dict[str, Any]) -> dict[str, Any]:
    """Write the rows, the manifest and the card beside the panel's other files. Returns `facts` with their digest."""
    sums = checksums(folder, (path for name in (BENCHMARK_FILE, FINDINGS_FILE) if (path := folder / name).is_file()))
    sums[DATA_FILE] = write_dataset(folder, batches, {LABEL_KEY: str(Label(**facts["label"]))})
    facts = facts | {"digest": fingerprint(sums[DATA_FILE], sums.get(BENCHMARK_FILE))}
    write_card(folder, "panel", facts, sums)
    return facts


class Panel(Pushable):
    """Factors, labels, sectors, universes and bars, sorted by stock and date. Factors stay on disk until needed.

    The file is mapped only while it is read, since Windows cannot rename or remove a folder with a mapped file.
    """

    def __init__(self, folder: Path, facts: dict[str, Any]) -> None:
        self.folder = folder
        self.facts = facts
        self.factor_names: list[str] = facts["factor_names"]
        self.own_factors = [OwnFactor(**entry) for entry in facts.get("own_factors", [])]
        self.formulas: dict[str, str] = facts.get("formulas", {})
        self.universes: list[str] = ["all", *facts["universes"]]
        self.market: str = facts["market"]
        self.label = self._stored_label = Label(**facts["label"])
        self._version = self._file_version()
        self._places: list[tuple[int, int]] = []  # byte offset and first row of each batch
        with self._mapped() as source:
            self._schema = pa.ipc.read_schema(pa.ipc.read_message(source))
            rows = 0
            while source.size() - source.tell() > 8:  # the stream ends in a mark of 8 bytes
                self._places.append((source.tell(), rows))
                rows += self._batch(source).num_rows
        self._require_facts_fit(rows)

    def _require_facts_fit(self, rows: int) -> None:
        stored_label = (self._schema.metadata or {}).get(LABEL_KEY, str(self.label).encode()).decode()
        flags = {name.removeprefix("in_") for name in self._schema.names if name.startswith("in_")}
        for what, fits in (
            ("number of rows", rows == self.facts["rows"]),
            ("factors", self._schema.field("factors").type.list_size == len(self.factor_names)),
            ("label", stored_label == str(self.label)),
            ("universes", flags == set(self.universes[1:])),
            ("market", self.market in ("cn", "us", "other")),
            ("benchmark", not self.facts["indices"] or (self.folder / BENCHMARK_FILE).is_file()),
            ("digest", isinstance(self.facts["digest"], str)),
        ):
            if not fits:
                raise damaged(self.folder, f"its manifest and its data disagree on the {what}")

    def __len__(self) -> int:
        return int(self.facts["rows"])

    def __repr__(self) -> str:
        facts = self.facts
        return (
            f"Panel of {facts['stocks']:,} stocks (market {self.market}), {facts['first_day']} to {facts['last_day']}: "
            f"{len(self):,} rows, {len(self.factor_names)} factors, label {self.label}, "
            f"universes {', '.join(self.universes)}."
        )

    def _file_version(self) -> tuple[int, int]:
        status = (self.folder / DATA_FILE).stat()
        return status.st_size, status.st_mtime_ns

    def _path(self, name: str) -> Path:
        if self._file_version() != self._version:
            raise InputError(f"{self.folder} was written again after this panel was opened. Open it anew.")
        return self.folder / name

    @contextmanager
    def _mapped(self) -> Iterator[pa.MemoryMappedFile]:
        with pa.memory_map(str(self._path(DATA_FILE))) as source:
            yield source

    def _batch(self, source: pa.MemoryMappedFile) -> pa.RecordBatch:
        return pa.ipc.read_record_batch(pa.ipc.read_message(source), self._schema)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        for offset, _ in self._places:
            with self._mapped() as source:  # a map for each batch gives its pages back
                source.seek(offset)
                yield self._batch(source)

    def _column(self, name: str) -> np.ndarray:
        return np.concatenate([batch[name].to_numpy(zero_copy_only=False) for batch in self._batches()])

    def _with_own_labels(self) -> Iterator[pa.RecordBatch]:
        for batch, (_, first) in zip(self._batches(), self._places, strict=True):
            labels = pa.array(self.labels[first : first + len(batch)])
            yield batch.set_column(self._schema.get_field_index("label"), "label", labels)

    @cached_property
    def dataset(self) -> "Dataset":
        """The rows, as a `datasets.Dataset` that is mapped from disk."""
        from datasets import Dataset

        dataset = Dataset.from_file(str(self._path(DATA_FILE)))
        if self.label != self._stored_label:
            dataset = (
                dataset.remove_columns("label").add_column("label", self.labels).select_columns(self._schema.names)
            )
        return dataset

    @cached_property
    def bars(self) -> DatedTable:
        """The repaired bars, with the findings of `prepare`."""
        symbols, stock = distinct(pa.chunked_array([batch["symbol"] for batch in self._batches()]))
        names = np.array(symbols.to_pylist(), object)
        markets = np.array([self.facts.get("other_markets", {}).get(name, self.market) for name in names], object)
        values = {name: self._column(name) for name in BAR_COLUMNS if name in self._schema.names}
        bars = DatedTable(names, stock, self._column("date"), values, markets=markets)
        if "session" in values:
            bars.findings = Findings.from_json(json.loads(self._path(FINDINGS_FILE).read_text("utf-8")))
        else:
            _complete_format_1(bars)
        return bars

    @property
    def findings(self) -> Findings:
        """What `prepare` repaired and left out."""
        return self.bars.findings

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's label, which is NaN where it is not known."""
        return self._column("label") if self.label == self._stored_label else self.label.compute(self.bars)

    @cached_property
    def groups(self) -> dict[str, list[str | None]]:
        """The sector and the industry of each stock."""
        table = pa.Table.from_batches([batch.select(["sector", "industry"]) for batch in self._batches()])
        return table.take(self.bars.bounds[:-1]).to_pydict()

    @cached_property
    def indices(self) -> pd.DataFrame | None:
        """Closes of the benchmark, one column per index."""
        return pd.read_parquet(self._path(BENCHMARK_FILE)) if self.facts["indices"] else None

    def with_label(self, label: Label) -> "Panel":
        """The same panel under another label."""
        panel = copy.copy(self)
        panel.facts = self.facts | {"label": vars(label)}
        panel.label = label
        for cached in ("labels", "dataset"):
            vars(panel).pop(cached, None)
        return panel

    def identity(self) -> list[Any]:
        return [self.facts["digest"], str(self.label), self.market, self.factor_names, self.universes]

    def members(self, universe: str | None) -> np.ndarray:
        """Which rows belong to `universe` on their day."""
        name = (universe or "all").lower()
        require_choice("universe", name, self.universes)
        return np.ones(len(self), bool) if name == "all" else self._column(f"in_{name}")

    def last_day(self, until: Day | None = None) -> np.datetime64:
        """The last trading day up to `until`."""
        calendar = self.bars.calendar
        if until is not None and as_day(until) < calendar[0]:
            raise InputError(f"The panel starts on {calendar[0]}, so it has no day until {as_day(until)}.")
        return calendar[-1 if until is None else np.searchsorted(calendar, as_day(until), "right") - 1]

    def factor_blocks(
        self, rows: np.ndarray, names: list[str] | None = None, block: int = 4096
    ) -> Iterator[np.ndarray]:
        """The raw factors (rows, names) of the sorted `rows`, a block at a time. `names` defaults to all."""
        columns = None if names in (None, self.factor_names) else pd.Index(self.factor_names).get_indexer(names)
        firsts = [first for _, first in self._places]
        edges = np.searchsorted(rows, [*firsts, len(self)])
        for batch, first, low, high in zip(self._batches(), firsts, edges[:-1], edges[1:], strict=True):
            factors = batch["factors"].flatten().to_numpy().reshape(-1, len(self.factor_names))
            for start in range(low, high, block):
                values = factors.take(rows[start : min(start + block, high)] - first, axis=0)
                yield values if columns is None else values.take(columns, axis=1)

    def save_pretrained(self, folder: PathLike) -> None:
        with OutputFolder(folder, kind="panel").writing() as partial:
            for name in (name for name in (BENCHMARK_FILE, FINDINGS_FILE) if self._path(name).is_file()):
                shutil.copyfile(self.folder / name, partial / name)
            write_panel(partial, self._with_own_labels(), self.facts)


def _complete_format_1(bars: DatedTable) -> None:
    """A panel of format 1 has one calendar for all stocks, no undecided jumps, and no list of what it took out."""
    bars.values |= {"session": bars.slot, "undecided": np.zeros(len(bars), bool)}
    for row in np.flatnonzero(bars["bridged"]):
        ratio = float(bars["factor"][row - 1] / bars["factor"][row])
        move = float(bars["close"][row] / bars["close"][row - 1]) * ratio - 1
        evidence = f"close {move:+.1%}: taken for a split by an earlier stockloom; prepare the panel again to judge it"
        symbol = bars.symbols[bars.stock[row]]
        date = str(bars.date[row])
        bars.findings.jumps.append(Jump(symbol, date, Verdict.SPLIT, move, ratio, evidence))


def load_panel(panel: "PathLike | Panel", **hub_options: Any) -> Panel:
    """Open a panel that `prepare` wrote, from a folder or a Hub dataset id.

    Args:
        hub_options: the Hub's keywords: `revision`, `token`, `cache_dir`, `local_files_only` and `force_download`.

    Returns:
        The panel, whose factors stay on disk until they are read. Its `dataset` is a `datasets.Dataset`.
    """
    if isinstance(panel, Panel):
        return panel
    folder, manifest = locate(panel, "panel", take_hub_options(hub_options, [], "load_panel"))
    with opening(folder):
        return Panel(folder, manifest["facts"])
