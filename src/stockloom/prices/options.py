"""What a user can say about a file that does not speak for itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self
from zoneinfo import available_timezones

from stockloom.errors import InputError, require_choice
from stockloom.prices.columns import IGNORE, SYNONYMS

MARKETS = ("cn", "us", "other")


@dataclass(frozen=True)
class ReadOptions:
    """How to read a source where it is ambiguous. Whatever is left out is found from the source, or refused.

    Attributes:
        columns: a column's name for each role, as in `{"close": "PX"}`. The role "ignore" hides columns, with `|`
            between their names.
        date_order: "dmy", "mdy" or "ymd"; or "roc" for Taiwan's years.
        decimal: the decimal mark, "." or ",".
        market: "cn", "us" or "other". It sets the price limits, costs and holidays of every stock.
        jumps: settles undecided jumps: "real", "splits", or a table of symbol, date, verdict and optionally ratio.
        repeats: which of a stock's differing rows for one day to keep: "first", "last" or "largest" (in volume).
        resample: turn intraday bars into daily ones.
        timezone: the exchange's zone, such as "Asia/Tokyo", for dates that are stamped in UTC.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    date_order: str | None = None
    decimal: str | None = None
    market: str | None = None
    jumps: Any = None
    repeats: str | None = None
    resample: bool = False
    timezone: str | None = None

    def __post_init__(self) -> None:
        for role in self.columns:
            require_choice("column role", role, [*SYNONYMS, IGNORE])
        for kind, value, choices in (
            ("date order", self.date_order, ("dmy", "mdy", "ymd", "roc")),
            ("decimal mark", self.decimal, (".", ",")),
            ("market", self.market, MARKETS),
            ("choice among repeated rows", self.repeats, ("first", "last", "largest")),
        ):
            if value is not None:
                require_choice(kind, value, choices)
        if self.timezone is not None and self.timezone not in available_timezones():
            raise InputError(f"Unknown time zone {self.timezone!r}. Name one as in Asia/Tokyo or Europe/London.")

    def with_choices(self, market: str | None = None, jumps: Any = None) -> Self:
        """These options, with the `market` and `jumps` that a function takes as keywords of its own."""
        given: dict[str, Any] = {"market": market, "jumps": jumps}
        given = {name: value for name, value in given.items() if value is not None}
        for name in given:
            if getattr(self, name) is not None:
                raise InputError(f"`--{name}` is given twice: as a keyword and in the options. Give it once.")
        return replace(self, **given)


INFER = ReadOptions()
