"""The error that users see, and the checks that many modules share."""

from collections.abc import Collection, Iterable
from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """A request that cannot be met. The message gives the cause and the way out."""


def listing(items: Iterable[object], limit: int = 8) -> str:
    names = [str(item) for item in items]
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def require_choice(kind: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {kind} {value!r}. Choose from: {listing(choices, 20)}.")


def require_range(name: str, value: float, low: float, high: float = float("inf")) -> None:
    if not low <= value <= high:
        rule = f"at least {low:,}" if high == float("inf") else f"between {low:,} and {high:,}"
        raise InputError(f"{name} is {value:,}, but must be {rule}.")


def import_extra(name: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    extra = {"yfinance": "download", "evaluate": "evaluate"}[name]
    try:
        return import_module(name)
    except ImportError as error:
        raise InputError(
            f"This needs {name}, from the '{extra}' extra: pip install '.[{extra}]' in a clone."
        ) from error
