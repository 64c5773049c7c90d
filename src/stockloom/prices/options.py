"""What a user can say about a file that does not speak for itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from stockloom.errors import require_choice
from stockloom.prices.columns import SYNONYMS


@dataclass(frozen=True)
class ReadOptions:
    """`columns` maps a role such as "close" to a column's name; `date_order` is "dmy", "mdy" or "ymd"."""

    columns: Mapping[str, str] = field(default_factory=dict)
    date_order: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        for role in self.columns:
            require_choice("column role", role, SYNONYMS)
        if self.date_order is not None:
            require_choice("date order", self.date_order, ("dmy", "mdy", "ymd"))
        if self.decimal is not None:
            require_choice("decimal mark", self.decimal, (".", ","))


INFER = ReadOptions()
