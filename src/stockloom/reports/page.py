"""A report: a verdict, then sections of tables and plots. It is one HTML file, and a short print-out."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from stockloom.outputs import write_json, write_manifest, write_table

PRINTED_ROWS = 40
STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, so any script shows
    "svg.hashsalt": "stockloom",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "legend.frameon": False,
    "date.converter": "concise",
}


def figure(value: float | None, style: str) -> str:
    return "–" if value is None or not math.isfinite(value) else format(value, style)


@dataclass
class Table:
    """The first `labels` columns are names, and the rest figures."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    labels: int = 1


@dataclass
class Plot:
    """`draw` is given one matplotlib Axes for each of `panels`."""

    description: str
    draw: Callable[..., None]
    panels: int = 1
    per_row: int = 3
    height: float = 3.2

    def save(self, target: Path | io.BytesIO, **options: Any) -> None:
        import matplotlib
        from matplotlib.figure import Figure

        columns = min(self.panels, self.per_row)
        rows = -(-self.panels // columns)
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph")
            canvas = Figure((10, self.height * rows), layout="constrained")
            self.draw(*(canvas.add_subplot(rows, columns, index + 1) for index in range(self.panels)))
            canvas.savefig(target, **options)

    def data_url(self) -> str:
        image = io.BytesIO()
        self.save(image, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
        return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


@dataclass
class Section:
    title: str
    text: str = ""
    table: Table | None = None
    plot: Plot | None = None
    is_printed: bool = True


@dataclass
class Report:
    """The first table is the one that is printed."""

    title: str
    verdict: list[str]
    about: str
    sections: list[Section] = field(default_factory=list)

    def html(self) -> str:
        from jinja2 import Environment, PackageLoader

        templates = Environment(loader=PackageLoader("stockloom.reports", "."), autoescape=True, trim_blocks=True)
        return templates.get_template("page.html").render(report=self)

    def show(self) -> None:
        from rich import box
        from rich.console import Console
        from rich.table import Table as RichTable
        from rich.text import Text

        console = Console(markup=False, emoji=False, highlight=False)
        if not console.is_terminal:
            console.width = 160
        parts: list[Any] = [Text(f"\n{self.title}", "bold"), self.about]
        if table := next((section.table for section in self.sections if section.table and section.is_printed), None):
            printed = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
            for index, name in enumerate(table.columns):
                printed.add_column(name, justify="left" if index < table.labels else "right", overflow="fold")
            for row in table.rows[:PRINTED_ROWS]:
                printed.add_row(*map(str, row))
            if len(table.rows) > PRINTED_ROWS:
                printed.caption = f"The report has all {len(table.rows):,} rows."
            parts.append(printed)
        with console.capture() as captured:  # `print` knows to stay clear of a progress bar
            console.print(*parts, sep="\n")
        print(captured.get() + "\n".join(self.verdict))

    def save(self, folder: Path, kind: str, results: dict[str, Any], tables: dict[str, pd.DataFrame]) -> None:
        (folder / "report.html").write_text(self.html(), "utf-8")
        save_results(folder, kind, results, tables)


def save_results(folder: Path, kind: str, results: dict[str, Any], tables: dict[str, pd.DataFrame]) -> None:
    write_json(folder / "results.json", results)
    for name, table in tables.items():
        write_table(table, folder / f"{name}.parquet", overwrite=True)
    write_manifest(folder, kind)
