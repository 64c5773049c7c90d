"""The record of what reading found, repaired and left out. Results, `results.json` and reports all carry it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from enum import StrEnum
from typing import Any, Self

import pandas as pd

from stockloom.errors import listing


class Verdict(StrEnum):
    REAL = "real"
    SPLIT = "split"  # or a typo: either way, no holder gained or lost by it
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class Jump:
    """`move` is the close's return as the file has it. A split takes `ratio` out of it: 0.5 for a 2-for-1."""

    symbol: str
    date: str
    verdict: Verdict
    move: float
    ratio: float
    evidence: str

    def __str__(self) -> str:
        return f"{self.symbol} on {self.date}"


@dataclass(frozen=True)
class Correction:
    """One wrong price of a bar, and what took its place."""

    symbol: str
    date: str
    column: str
    was: float
    now: float

    def __str__(self) -> str:
        return f"the {self.column} of {self.symbol} on {self.date}"


@dataclass(frozen=True)
class LeftOut:
    symbol: str
    reason: str


@dataclass(repr=False)
class Findings:
    """Print it for a summary. `table()` has a row for each jump, correction and symbol left out.

    Attributes:
        adjustments: how the prices were adjusted for splits and dividends.
        dropped_rows: the number of rows dropped for each reason.
        last_date: the last date of any row, dropped or not.
    """

    adjustments: list[str] = field(default_factory=list)
    dropped_rows: Counter[str] = field(default_factory=Counter)
    unused_columns: list[str] = field(default_factory=list)
    jumps: list[Jump] = field(default_factory=list)
    corrections: list[Correction] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    last_date: str = ""

    @classmethod
    def joined(cls, parts: Iterable["Findings"]) -> Self:
        """A new record that holds all of `parts`, each entry once."""
        whole = cls()
        lists = [entry.name for entry in fields(cls) if isinstance(getattr(whole, entry.name), list)]
        for part in parts:
            whole.dropped_rows += part.dropped_rows
            whole.last_date = max(whole.last_date, part.last_date)
            for name in lists:
                getattr(whole, name).extend(getattr(part, name))
        for name in lists:
            setattr(whole, name, list(dict.fromkeys(getattr(whole, name))))
        return whole

    def copy(self) -> Self:
        return self.joined([self])

    def leave_out(self, symbols: Iterable[str], reason: str) -> None:
        self.left_out += [LeftOut(str(symbol), reason) for symbol in symbols]

    def jumps_with(self, verdict: Verdict) -> list[Jump]:
        return [jump for jump in self.jumps if jump.verdict is verdict]

    def sentences(self) -> list[str]:
        """The summary: a sentence for each kind of finding."""
        dropped = [f"{count:,} ({reason})" for reason, count in self.dropped_rows.items()]
        lines = [
            f"{title}: {text}."
            for title, text in (
                ("Adjustment", "; ".join(self.adjustments)),
                ("Rows dropped", ", ".join(dropped)),
                ("Columns not used", listing(self.unused_columns, 20)),
            )
            if text
        ]
        named: dict[str, list[Any]] = {
            "Splits or typos, kept out of labels, volatility and profit": self.jumps_with(Verdict.SPLIT),
            "Jumps that may be real or splits, kept out of labels": self.jumps_with(Verdict.UNDECIDED),
            "Wrong prices within a bar, replaced": self.corrections,
        }
        for entry in self.left_out:
            named.setdefault(entry.reason[0].upper() + entry.reason[1:], []).append(entry.symbol)
        lines += [f"{title} ({len(items):,}): {listing(items, 6)}." for title, items in named.items() if items]
        return lines + self.notes

    def table(self) -> pd.DataFrame:
        """Symbol, date, finding and detail."""
        rows = [(entry.symbol, "", "left out", entry.reason) for entry in self.left_out]
        for verdict in (Verdict.UNDECIDED, Verdict.SPLIT, Verdict.REAL):
            for jump in self.jumps_with(verdict):
                removed = f"; a ratio of {jump.ratio:.4g} was taken out" if verdict is Verdict.SPLIT else ""
                rows.append((jump.symbol, jump.date, f"jump: {verdict}", jump.evidence + removed))
        for fix in self.corrections:
            rows.append((fix.symbol, fix.date, f"wrong {fix.column}", f"{fix.was:.6g} became {fix.now:.6g}"))
        return pd.DataFrame(rows, columns=["symbol", "date", "finding", "detail"], dtype="str")

    def to_json(self) -> dict[str, Any]:
        records = {name: list(map(asdict, getattr(self, name))) for name in ("jumps", "corrections", "left_out")}
        return vars(self) | records | {"dropped_rows": dict(self.dropped_rows)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        typed: dict[str, Any] = {
            "dropped_rows": Counter(saved["dropped_rows"]),
            "jumps": [Jump(**jump | {"verdict": Verdict(jump["verdict"])}) for jump in saved["jumps"]],
            "corrections": [Correction(**fix) for fix in saved["corrections"]],
            "left_out": [LeftOut(**entry) for entry in saved["left_out"]],
        }
        return cls(**saved | typed)

    def __repr__(self) -> str:
        return "\n".join(self.sentences()) or "Nothing was repaired or left out."
