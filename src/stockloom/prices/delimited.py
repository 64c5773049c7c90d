"""Find the table in a text file: its separator, its header and its rows, all kept as text."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import pyarrow as pa
import pyarrow.csv as arrow_csv
from charset_normalizer import from_bytes

from stockloom.errors import InputError
from stockloom.prices.columns import KNOWN_NAMES, plain_name

SEPARATORS = "\t;|, "
OLDER_ENCODINGS = ["utf_16", "gb18030", "cp1252"]
MAX_COLUMNS = 20_000
HEAD_LINES = 40
DATE_LIKE = re.compile(r"\s*(\d{1,4}([-/.])\w{1,9}\2\d{1,4}|(19|20)\d{6}\b|\w{3,9}\.? \d\d?,? \d{4}|\d{4}年)")
_BAR = ["open", "high", "low", "close", "volume"]


def require_few_columns(count: int, origin: str) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"{origin} has {count:,} columns, above the limit of {MAX_COLUMNS:,}.")


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def header_strength(cells: Sequence[str], own_names: frozenset[str]) -> int:
    return len({name for name in map(plain_name, cells) if name in KNOWN_NAMES or name in own_names})


def find_header(rows: Sequence[Sequence[str]], own_names: frozenset[str]) -> int | None:
    """The index of the header among a table's first rows, or None where the data starts at once."""
    filled = [sum(map(bool, row)) for row in rows]
    width = max(filled)
    dated = [
        index for index, row in enumerate(rows) if 2 * filled[index] > width and any(map(DATE_LIKE.match, row[:3]))
    ]
    # A title may hold a date or a known word, but it is narrower than the header.
    last = next((index for index in dated if not header_strength(rows[index], own_names)), len(rows))
    candidates = [index for index in range(last) if filled[index] > 1 or filled[index] == width]
    if not candidates:
        return None

    def merit(index: int) -> tuple[bool, int, bool]:
        return 2 * filled[index] > width, header_strength(rows[index], own_names), filled[index] >= width - 1

    return max(candidates, key=merit)


def headerless_names(first_row: Sequence[str], origin: str) -> list[str]:
    """Files with no header follow one convention: [symbol,] date, [time,] then a close or a whole bar."""
    names = ["date"] if DATE_LIKE.match(first_row[0]) else ["symbol", "date"]
    if len(first_row) > len(names) and ":" in first_row[len(names)]:
        names.append("clock")
    count = len(first_row) - len(names)
    if count not in (1, 4, 5):
        raise InputError(f"{origin} has no header, so its {len(first_row)} columns are ambiguous. Add a header line.")
    return names + (["close"] if count == 1 else _BAR[:count])


def _separator(lines: Sequence[str]) -> tuple[str, int]:
    """The first separator that cuts most lines into the same number of cells, and that number."""
    # Lines that start with a date are data for sure. A title or a header may use another separator.
    dated = [line for line in lines if DATE_LIKE.match(line.lstrip('"'))]
    lines = dated or lines[len(lines) // 3 :]
    for separator in SEPARATORS:
        widths = Counter(len(_split(line, separator)) for line in lines if separator in line.strip(" "))
        if 2 * widths.total() > len(lines) and (separator != " " or dated or min(widths) > 2):
            return separator, widths.most_common(1)[0][0]
    return ",", 1


@lru_cache(maxsize=256)
def _plain_header(line: bytes) -> tuple[str, ...] | None:
    """A folder's files share their first line, so the usual kind is examined once."""
    names = _split(line.decode(), ",")
    return tuple(names) if header_strength(names, frozenset()) >= 4 else None


def _layout(data: bytes, own_names: frozenset[str], origin: str) -> tuple[list[str], str, int]:
    """Column names, the separator of the rows, and the number of lines before them."""
    lines = data[: 1 << 20].split(b"\n", HEAD_LINES)[:HEAD_LINES]
    first_line = data[: data.index(b"\n")]
    require_few_columns(1 + max(map(first_line.count, b"\t;|,")), origin)
    if len(lines) > 1 and (usual := _plain_header(lines[0])) and lines[1].count(b",") == len(usual) - 1:
        return list(usual), ",", 1
    head = [line.decode(errors="ignore").rstrip("\r") for line in lines]
    separator, width = _separator([line for line in head if line.strip()])
    rows = [_split(line, separator) for line in head]
    for index, line in enumerate(head):  # some terminals put a tabbed header over comma rows
        if len(rows[index]) == 1 and len(tabbed := _split(line, "\t")) == width:
            rows[index] = tabbed
    header = find_header(rows, own_names)
    if header is None:
        first = next(index for index, row in enumerate(rows) if len(row) == width)
        return headerless_names(rows[first], origin), separator, first
    if any(any(row[len(rows[header]) :]) for row in rows[header + 1 : header + 2]):
        raise InputError(f"{origin} has {len(rows[header])} names in its header, but rows of {width} cells.")
    return (rows[header] + [""] * width)[:width], separator, header + 1


def as_utf8(data: bytes, origin: str) -> bytes:
    try:
        text: str | None = data.decode()
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        text = str(from_bytes(data, cp_isolation=OLDER_ENCODINGS, threshold=1.0).best() or "\0")
    if "\0" in text:
        raise InputError(f"{origin} is not a text file. Save it as CSV (UTF-8), Parquet or Excel.")
    return text.lstrip("\ufeff").encode()


def read_delimited(data: bytes, own_names: frozenset[str], origin: str) -> tuple[pa.Table, str]:
    """The table in `data`, as text columns, and its separator."""
    if not data.isascii() or b"\0" in data[:100]:
        data = as_utf8(data, origin)
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n") + b"\n"
    if data.isspace():
        raise InputError(f"{origin} is empty.")
    try:
        names, separator, skipped = _layout(data, own_names, origin)
    except csv.Error as error:
        raise InputError(f"{origin} is not a table: {error}") from error
    require_few_columns(len(names), origin)
    if separator == " ":
        data = re.sub(rb"(?m)^ +| +(?=[ \r\n])", b"", data)
    elif b' "' in data:
        data = re.sub(rb'(?<=[,;\t|]) +"', b'"', data)
    ragged: list[str] = []

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged.append(row.text)
        return "skip"

    keys = [str(index) for index in range(len(names))]
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(column_names=keys, skip_rows=skipped, use_threads=False, block_size=1 << 24),
            arrow_csv.ParseOptions(delimiter=separator, invalid_row_handler=set_aside),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"{origin} has no rows that can be read: {error}") from error
    has_dates = any(plain_name(name) == "date" for name in names) or len(names) > 4
    for line in ragged:
        cells = _split(line, separator)
        is_data = any(map(DATE_LIKE.match, cells[:2])) and any(cells[2:]) if has_dates else len(cells) > len(names)
        if is_data:
            raise InputError(
                f"{origin} has a row of {len(cells)} cells where {len(names)} are expected: {line[:80]!r}."
            )
    return table.rename_columns(names), separator
