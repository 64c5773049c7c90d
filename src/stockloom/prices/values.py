"""Dates, numbers and symbols as people write them. What can be read two ways is refused."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stockloom.errors import InputError
from stockloom.threads import thread_map

NOT_A_DAY = np.datetime64("NaT", "D")
DAY_SECONDS = 86_400
ROC_EPOCH = 1911  # Taiwan counts years from the founding of the Republic
MISSING = pa.array(
    ["", "-", "--", "—", "–", ".", "?", "na", "n/a", "#n/a", "#n/an/a", "nan", "null", "none", "\\n", "nat"]
)
_CLOCK = re.compile(r"([T\s]+\d{1,2}:\d\d.*|(?<=\d{8})\s?\d{6})$")
_TIME_OF_DAY = re.compile(r"(?i)(\d{1,2}):?(\d\d)(?::?(\d\d(?:\.\d+)?))?\s*([ap]m)?")
_UTC = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d[:\d.]*)\s?(Z|UTC|GMT|\+00(:?00)?)")
_THREE_NUMBERS = re.compile(r"(\d{1,4})\s*[-/. 年]\s*(\d{1,2})\s*[-/. 月]\s*(\d{1,4})[日.]?")
_DECORATION = r"(?i)[\s\x{a0}\x{202f}'’$€£¥￥₹元\x22=]|^(us|hk|r)\$|usd|eur|cny|rmb|gbp|inr"
_MULTIPLIERS = {"k": 1e3, "m": 1e6, "b": 1e9, "万": 1e4, "亿": 1e8, "%": 0.01}
# A mark is the decimal one if three digits do not follow it, or if what precedes it cannot be a group of thousands.
_DECIMAL_EVIDENCE = r"{0}(\d{{1,2}}|\d{{4,}})(\D|$)|(^|[^\d.,])(0|\d{{4,}})?{0}\d|\d{1}\d{{3}}[.,]\d"


def is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def distinct(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """A column's distinct values, and each row's index among them. A null's index is one past the last."""
    encoded = (column if pa.types.is_dictionary(column.type) else column.dictionary_encode()).combine_chunks()
    indices = encoded.indices.cast(pa.int32())
    if indices.null_count:
        indices = indices.fill_null(len(encoded.dictionary))
    return encoded.dictionary, indices.to_numpy()


def parse_text(column: pa.ChunkedArray) -> pd.Categorical:
    """Trimmed text, with a spreadsheet's guards against formulas removed. An empty cell is missing."""
    values, codes = distinct(column)
    texts = ["" if text is None else text.strip() for text in values.cast(pa.string()).to_pylist()]
    texts = [re.sub(r"""^'(?='*[=+\-@]|\d+$)|^="(.*)"$""", r"\1", text) if text[:1] in "'=" else text for text in texts]
    cleaned = pd.Categorical([text or None for text in [*texts, ""]])
    return pd.Categorical.from_codes(cleaned.codes.take(codes), dtype=cleaned.dtype, validate=False)


def _day(year: int, month: int, day: int) -> np.datetime64:
    if year < 100:
        year += 2000 if year <= date.today().year % 100 + 1 else 1900
    try:
        return np.datetime64(date(year, month, day)) if 1700 < year < 2200 else NOT_A_DAY
    except ValueError:
        return NOT_A_DAY


def _day_from_number(number: float) -> np.datetime64:
    if 17e6 < number < 22e6:
        return _day(int(number) // 10_000, int(number) // 100 % 100, int(number) % 100)
    if 10_000 < number < 80_000:  # a spreadsheet's serial day
        return np.datetime64("1899-12-30") + int(number)
    return NOT_A_DAY


def _days_in_one_order(triples: list[tuple[str, ...]], order: str | None, origin: str) -> np.ndarray:
    """Read dates such as 01/02/2024 in the one order of day, month and year that fits them all."""
    if order == "roc" or any(len(triple[0]) == 3 for triple in triples):
        return np.array([_day(int(year) + ROC_EPOCH, int(month), int(day)) for year, month, day in triples])
    short_years = all(len(triple[2]) <= 2 for triple in triples)
    orders = [order] if order else ["dmy", "mdy", "ymd"][: 2 + short_years]
    readings = {
        name: np.array([_day(*(int(triple[name.index(part)]) for part in "ymd")) for triple in triples])
        for name in orders
    }
    valid = {name: days for name, days in readings.items() if not np.isnat(days).any()}
    if not valid:
        days = min(readings.values(), key=lambda days: np.isnat(days).sum())
        example = "/".join(triples[int(np.isnat(days).argmax())])
        raise InputError(f"{origin}: the date {example} does not fit the order of day and month of the other dates.")
    if "ymd" in valid and len(triples) >= 20:  # a wrong year scatters trading days over weekends
        valid = {name: days for name, days in valid.items() if np.is_busday(days).all()} or valid
    first, *others = valid.values()
    for days in others:
        if (days != first).any():
            at = int((days != first).argmax())
            raise InputError(
                f"{origin}: the date {'/'.join(triples[at])} could be {first[at]} or {days[at]}. "
                f"Settle it with {' or '.join(f'`--date-order {name}`' for name in valid)}."
            )
    return first


@dataclass
class Stamps:
    """Dates as they are written, with NaT for a cell that is no date.

    Attributes:
        clock: seconds since that day's midnight, or None where no cell has a time.
        zone: the one zone that all stamps are in, such as "UTC"; None where they are in the exchange's own time.
    """

    days: np.ndarray
    clock: np.ndarray | None = None
    zone: str | None = None

    @classmethod
    def of_instants(cls, instants: np.ndarray, zone: str | None) -> "Stamps":
        days = instants.astype("M8[D]")
        ticks = instants.view(np.int64)  # comparing dates of two units is several times slower
        ticks_a_day = np.ones(1, "M8[D]").astype(instants.dtype).view(np.int64)
        if ((days.view(np.int64) * ticks_a_day == ticks) | np.isnat(days)).all():
            return cls(days)
        return cls(days, (instants - days) / np.timedelta64(1, "s"), zone)

    @property
    def seconds(self) -> np.ndarray:
        """Seconds since 1970 on the stamps' own clock."""
        return self.days.view(np.int64) * float(DAY_SECONDS) + (0 if self.clock is None else self.clock)


def _seconds_of_day(text: str) -> float:
    if not (match := _TIME_OF_DAY.search(text)):
        return 0.0
    hour = int(match[1]) % 12 + (12 if match[4].lower() == "pm" else 0) if match[4] else int(match[1])
    return 3600 * hour + 60 * int(match[2]) + float(match[3] or 0)


def parse_clock(column: pa.ChunkedArray) -> np.ndarray:
    """Numbers that put a column of times in order, whether they are written 9:35 AM, 09:35:00 or 93500."""
    values, codes = distinct(column)
    texts = [str(value).strip() for value in values.to_pylist()]
    return np.array([float(text) if text.isdigit() else _seconds_of_day(text) for text in [*texts, ""]])[codes]


def _written_stamps(cells: list[str], order: str | None, origin: str) -> Stamps:
    days = np.full(len(cells), NOT_A_DAY)
    clock = np.zeros(len(cells))
    unordered = {}
    spelled = {}
    utc = {}
    for index, cell in enumerate(cells):
        whole = cell.strip(" '\"=\xa0")
        text = _CLOCK.sub("", whole)
        clock[index] = _seconds_of_day(whole[len(text) :])
        if match := _UTC.fullmatch(whole):
            utc[index] = np.datetime64(match[1], "ms").astype(float) / 1000
        elif match := _THREE_NUMBERS.fullmatch(text) or re.fullmatch(r"(1?\d\d)(\d\d)(\d\d)", text):
            if len(match[1]) == 4:
                days[index] = _day(*map(int, match.groups()))
            else:
                unordered[index] = match.groups()
        elif re.fullmatch(r"\d{9,19}(\.0)?", text):  # seconds since 1970, or thousandths of them and so on
            utc[index] = float(text) / 1000 ** ((len(text.removesuffix(".0")) - 8) // 3)
        elif re.fullmatch(r"\d+(\.\d+)?", text):
            days[index] = _day_from_number(float(text))
            clock[index] = round(float(text) % 1 * DAY_SECONDS)
        elif len(text) < 40 and len(re.findall(r"\d+", text)) == 2 and re.search("[A-Za-z]{3}", text):
            spelled[index] = text
    if unordered:
        days[list(unordered)] = _days_in_one_order(list(unordered.values()), order, origin)
    if spelled:
        parsed = pd.to_datetime(list(spelled.values()), format="mixed", dayfirst=True, errors="coerce")
        days[list(spelled)] = [NOT_A_DAY if day is pd.NaT else _spelled_day(day) for day in parsed]
    if utc:
        clock[:] = 0  # the other cells already give their exchange's day
        whole_days, clock[list(utc)] = np.divmod(list(utc.values()), DAY_SECONDS)
        days[list(utc)] = whole_days.astype("M8[D]")
    return Stamps(days, clock, "UTC" if utc else None) if clock.any() else Stamps(days)


def parse_stamps(column: pa.ChunkedArray, order: str | None, origin: str) -> Stamps:
    """Dates with any times of day. `order` settles dates such as 01/02/2024."""
    if pa.types.is_timestamp(column.type):
        zone = column.type.tz
        return Stamps.of_instants((pc.local_timestamp(column) if zone else column).to_numpy(), zone)
    if pa.types.is_date(column.type):
        return Stamps(column.to_numpy().astype("M8[D]"))
    values, codes = distinct(column)
    try:
        return Stamps(np.append(values.cast(pa.string()).cast(pa.date32()).to_numpy(False), NOT_A_DAY)[codes])
    except pa.ArrowInvalid:
        stamps = _written_stamps([*map(str, values.to_pylist()), ""], order, origin)
    return Stamps(stamps.days[codes], None if stamps.clock is None else stamps.clock[codes], stamps.zone)


def _spelled_day(day: pd.Timestamp) -> np.datetime64:
    """pandas puts two-digit years up to 50 years ahead."""
    return _day(day.year - 100 * (day.year > date.today().year + 1), day.month, day.day)


def _decimal_mark(columns: list[pa.ChunkedArray], separator: str, origin: str) -> str:
    cells = pa.chunked_array([chunk for column in columns for chunk in column.cast(pa.string()).chunks], pa.string())

    def example(pattern: str) -> str | None:
        for sample in (cells.take(np.linspace(0, len(cells) - 1, 2000).astype(int)), cells):
            if len(found := sample.filter(pc.match_substring_regex(sample, pattern))):
                return str(found[0])
        return None

    if not len(cells) or (marked := example("[.,]")) is None:
        return "."
    if example(_DECIMAL_EVIDENCE.format(r"\.", ",")):
        return "."
    if example(_DECIMAL_EVIDENCE.format(",", r"\.")):
        return ","
    marks = [mark for mark in ".," if example(re.escape(mark))]
    if marks == ["."] and separator == ",":
        return "."
    if len(marks) == 1 and example(r"^\d{4,}$"):  # thousands are not grouped here, so the mark is decimal
        return marks[0]
    raise InputError(
        f"{origin}: in the number {marked} the mark could be decimal or could group thousands. "
        "Settle it with `--decimal .` or `--decimal ,`"
    )


def _spelled_numbers(text: pa.ChunkedArray, decimal: str, name: str, origin: str) -> np.ndarray:
    point, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    pattern = rf"^[-+]?(\d*|\d{{1,3}}({group}\d{{2,3}})*{group}\d{{3}})({point}\d*)?(e[-+]?\d+)?[kmb万亿%]?$|^-?inf$"
    text = pc.if_else(pc.is_in(text, MISSING.cast(text.type)), None, text)
    wrong = text.filter(pc.invert(pc.and_(*(pc.match_substring_regex(text, rule) for rule in (pattern, r"\d|inf")))))
    if len(wrong):
        raise InputError(
            f"{origin}: {str(wrong[0])!r} in the {name} column is not a number with '{decimal}' as its decimal mark."
        )
    digits = pc.replace_substring(pc.replace_substring_regex(text, rf"{group}|[kmb万亿%]$|^\+", ""), ",", ".")
    suffix = pc.index_in(pc.utf8_slice_codeunits(text, -1), pa.array(list(_MULTIPLIERS), text.type)).fill_null(-1)
    return digits.cast(pa.float64()).to_numpy() * np.array([*_MULTIPLIERS.values(), 1.0])[suffix.to_numpy()]


def _plain_numbers(column: pa.ChunkedArray) -> np.ndarray | None:
    try:
        return (column if column.type == pa.float32() else column.cast(pa.float64(), safe=False)).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def loose_numbers(column: pa.ChunkedArray) -> np.ndarray:
    """Floats, with `3:2` as 1.5, and NaN for any other cell, such as the letters that CRSP writes for no return."""
    if (numbers := _plain_numbers(column)) is not None:
        return numbers
    values, codes = distinct(column)
    cells = pd.Series([*values.cast(pa.string()).to_pylist(), ""], dtype="str").str.replace(",", ".").str.strip(" $%")
    parts = cells.str.split(r"\s*(?:[:/]|-?for-?)\s*", n=1, regex=True, expand=True).reindex(columns=[0, 1])
    over, under = (pd.to_numeric(part, errors="coerce") for part in (parts[0], parts[1].astype(object).fillna("1")))
    return (over / under).to_numpy(float)[codes]


def parse_numbers(
    columns: Mapping[str, pa.ChunkedArray], decimal: str | None, separator: str, origin: str
) -> dict[str, np.ndarray]:
    """Floats, with NaN where a cell is missing. One decimal mark serves the whole table."""
    plain = dict(zip(columns, thread_map(_plain_numbers, columns.values()), strict=True))
    numbers = {name: values for name, values in plain.items() if values is not None}
    all_plain = len(numbers) == len(columns)
    if all_plain and decimal != "," and separator == ",":
        return numbers
    texts = {}
    for name, column in columns.items():
        if name not in numbers:
            lower = pc.replace_substring(pc.utf8_lower(column.cast(pa.string())), "−", "-")
            texts[name] = pc.replace_substring_regex(
                pc.replace_substring_regex(lower, _DECORATION, ""), r"^\((.*)\)$", r"-\1"
            )
        elif is_text(column):
            texts[name] = column
    decimal = decimal or _decimal_mark(list(texts.values()), separator, origin)
    for name, text in texts.items():
        if name not in numbers or decimal == ",":
            numbers[name] = _spelled_numbers(pc.utf8_lower(text), decimal, name, origin)
    return {name: numbers[name] for name in columns}
