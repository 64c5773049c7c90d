"""The error that users see, and the checks that many modules share."""

import re
from collections.abc import Collection, Iterable
from importlib import import_module
from types import ModuleType

_OPTION = re.compile(r"`--([a-z0-9-]+)(?: ([^`]+))?`")
_KEYWORDS = {"set": "settings", "from": "parent"}
_SWITCHES = ("overwrite", "transfer", "resample", "public", "joint", "long_short")
_TABLES = ("settings", "columns", "edit", "shock")


def _literal(text: str) -> str:
    return text if re.fullmatch(r"\d+(\.\d+)?|[A-Z]+", text) else f'"{text}"'


def _as_keyword(option: re.Match[str]) -> str:
    flag, value = option.groups()
    keyword = _KEYWORDS.get(flag, flag.removeprefix("no-").replace("-", "_"))
    if flag.startswith("no-"):
        return f"{keyword}=False"
    if value is None:
        return f"{keyword}=True" if keyword in _SWITCHES else f"{keyword}="
    if keyword in _TABLES:
        key, _, entry = value.partition("=")
        return f'{keyword}={{"{key}": {_literal(entry)}}}'
    return f"{keyword}={_literal(value)}"


class InputError(ValueError):
    """A request that cannot be met. The message gives the cause and the way out.

    A message writes an option as its flag in backticks, like `--date-order dmy`. Python callers are shown the keyword,
    `date_order="dmy"`, and the command line shows the flag.
    """

    def __str__(self) -> str:
        return _OPTION.sub(_as_keyword, self.wording)

    @property
    def wording(self) -> str:
        return str(self.args[0])

    def for_command_line(self) -> str:
        return _OPTION.sub(lambda option: option[0].strip("`"), self.wording)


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
        raise InputError(f"{name} must be {rule}, not {value:,}.")


def require_known_keywords(given: Iterable[str], known: Collection[str], function: str) -> None:
    if unknown := [keyword for keyword in given if keyword not in known]:
        raise InputError(f"{function} has no keyword {unknown[0]!r}. It takes: {listing(known, 20)}.")


def import_extra(name: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    extra = {"yfinance": "download", "evaluate": "evaluate"}[name]
    try:
        return import_module(name)
    except ImportError as error:
        raise InputError(
            f"This needs {name}, from the '{extra}' extra: pip install '.[{extra}]' in a clone."
        ) from error
