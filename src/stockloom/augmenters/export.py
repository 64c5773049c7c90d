"""Edited windows for a user's own trainer: fresh from a torch dataset, or saved as a `datasets` Dataset."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import Dataset as TorchDataset

from stockloom.augmenters.edits import NO_LOSSES, EditSettings, FreshEdits, require_fit
from stockloom.dates import Day, as_day
from stockloom.editor.pipeline import FactorEditPipeline, load_editor
from stockloom.errors import InputError, require_range
from stockloom.factors.panel import DATA_FILE, Panel, load_panel, write_dataset
from stockloom.factors.training_data import training_rows
from stockloom.factors.windows import Samples, WindowStore, group_names
from stockloom.hardware import current_hardware, seeded
from stockloom.outputs import OutputFolder, PathLike, free_bytes, write_manifest
from stockloom.progress import log, progress
from stockloom.settings import Overrides

if TYPE_CHECKING:
    from datasets import Dataset

ROWS_PER_BATCH = 2048


class EditedWindows(TorchDataset[dict[str, torch.Tensor]]):
    """A panel's training windows, edited anew each time they are read. Items hold `windows` and `labels`.

    An item's `windows` are (days, factors), as z-scores of the editor's own factors. A `DataLoader` reads a whole batch
    in one edit.

    Args:
        universe: the stocks to take windows of; by default all.
        until: the day by which their labels must be known.
        since: the first day on which a window may end.
        transfer: admit an editor of another market or label.
        edit: the fields of `EditSettings`, such as `edit_step=200`.
    """

    def __init__(
        self,
        panel: PathLike | Panel,
        editor: PathLike | FactorEditPipeline,
        universe: str | None = None,
        until: Day | None = None,
        since: Day | None = None,
        transfer: bool = False,
        **edit: Any,
    ) -> None:
        settings = EditSettings.checked(edit, "edit")
        if settings.loss_guided:
            raise InputError(NO_LOSSES)
        self.panel = panel = load_panel(panel)
        self.editor = editor = load_editor(editor)
        require_fit(editor, panel, editor.window, transfer)
        until = panel.last_day(until)
        self.last_day = max(until, as_day(editor.last_day))
        rows = training_rows(panel, editor.settings.data, until, since, universe)
        known = group_names(panel, rows)
        settings.plan(editor)
        store = WindowStore.of_panel(panel, editor.normalizer, editor.window, rows)
        self.samples = Samples.of_rows(store, panel.bars, rows, panel.groups, known, panel.labels)
        self.share = settings.share  # drawn for each window, since a reader's batches need not be shuffled
        of_every_window = settings.model_copy(update={"share": 1.0})
        self.edits = FreshEdits.for_target(editor, panel, self.samples, known["sector"], of_every_window)
        log.info(self.edits.describe_steering())

    def __len__(self) -> int:
        return len(self.samples)

    @torch.no_grad()
    def batch(self, indices: Any) -> dict[str, torch.Tensor]:
        real = self.samples.batch(torch.as_tensor(indices, device=self.editor.device))
        edited = self.edits(real)
        windows = edited.windows.float()
        labels = edited.labels
        if self.share < 1:
            is_edited = torch.rand_like(labels) < self.share
            windows = windows.where(is_edited[:, None, None], real.windows)
            labels = labels.where(is_edited, real.labels)
        return {"windows": windows.cpu(), "labels": labels.cpu()}

    def __getitems__(self, indices: list[int]) -> list[dict[str, torch.Tensor]]:
        batch = self.batch(indices)
        return [dict(zip(batch, item, strict=True)) for item in zip(*batch.values(), strict=True)]

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return self.__getitems__([index])[0]


def _record_batches(source: EditedWindows, copies: int) -> Iterator[pa.RecordBatch]:
    bars = source.panel.bars
    symbols = pa.array(bars.symbols, pa.string())
    with progress("Editing", copies * len(source)) as advance:
        for copy in range(copies):
            for indices in np.array_split(np.arange(len(source)), -(-len(source) // ROWS_PER_BATCH)):
                with current_hardware().autocast():
                    windows, labels = (tensor.numpy() for tensor in source.batch(indices).values())
                days = pa.FixedSizeListArray.from_arrays(windows.ravel(), windows.shape[2])
                rows = source.samples.rows[indices]
                yield pa.record_batch(
                    {
                        "date": bars.date[rows],
                        "symbol": symbols.take(bars.stock[rows]),
                        "copy": np.full(len(rows), copy, np.int16),
                        "windows": pa.FixedSizeListArray.from_arrays(days, windows.shape[1]),
                        "labels": labels,
                    }
                )
                advance(len(rows))


def augment(
    panel: PathLike | Panel,
    editor: PathLike | FactorEditPipeline,
    out: PathLike,
    *,
    universe: str | None = None,
    copies: int = 1,
    until: Day | None = None,
    since: Day | None = None,
    seed: int = 0,
    edit: Overrides | None = None,
    transfer: bool = False,
    overwrite: bool = False,
) -> "Dataset":
    """Save `copies` edits of each training window as a Dataset of date, symbol, copy, windows and labels.

    Windows are normalised by the editor's normaliser. They carry their label, so use them for training only.

    Args:
        out: the folder to save them in, at 4 bytes a value.
        edit: the fields of `EditSettings`, such as `{"edit_step": 200}`.
        overwrite: replace earlier edits in `out`. The other arguments are those of `EditedWindows`.

    Returns:
        The Dataset, in which `windows` is (days, factors).
    """
    from datasets import Dataset

    require_range("`--copies`", copies, 1, 1000)
    folder = OutputFolder(out, overwrite, kind="edits", inputs=[panel, editor])
    edit = EditSettings.checked(edit or {}, "edit").flat()
    editor = load_editor(editor).to(current_hardware().device)
    source = EditedWindows(panel, editor, universe=universe, until=until, since=since, transfer=transfer, **edit)
    needed = 4 * copies * len(source) * source.editor.window * len(source.editor.factor_names)
    if needed > (free := free_bytes(out)):
        raise InputError(
            f"These edits need {needed / 1e9:,.0f} GB of disk, and {free / 1e9:,.0f} GB are free. Narrow them with "
            "`--universe` or `--since`, or use stockloom.EditedWindows, which stores nothing."
        )
    with folder.writing() as partial, seeded(seed):
        write_dataset(partial, _record_batches(source, copies))
        write_manifest(partial, "edits", last_day=source.last_day, label=str(source.panel.label))
    log.info(
        "Wrote %s edited windows to %s. They have seen data until %s: validate on later, unedited ones.",
        f"{copies * len(source):,}",
        out,
        source.last_day,
    )
    return Dataset.from_file(str(folder.out / DATA_FILE))
