"""Days given as arguments, and the rule that keeps the future out."""

import re
from datetime import date
from typing import TypeAlias

import numpy as np

from stockloom.errors import InputError

Day: TypeAlias = str | date | np.datetime64


def as_day(value: Day) -> np.datetime64:
    text = str(value)
    try:
        return np.datetime64(date.fromisoformat(re.split("[ T]", text)[0]), "D")
    except ValueError as error:
        raise InputError(f"{text!r} is not a date. Write it as YYYY-MM-DD.") from error


def as_period(period: tuple[Day, Day] | str) -> tuple[np.datetime64, np.datetime64]:
    days = period.split(":") if isinstance(period, str) else period
    if len(days) != 2:
        raise InputError(f"A period is START:END, as in 2018-01-01:2019-12-31, not {period!r}.")
    return as_day(days[0]), as_day(days[1])


def require_unseen(first_predicted: Day, last_seen: Day | None, model: str = "The model") -> None:
    """Refuse to predict a day that training saw."""
    if last_seen is not None and as_day(first_predicted) <= as_day(last_seen):
        raise InputError(
            f"{model} was trained on data until {as_day(last_seen)}, so it has seen {as_day(first_predicted)} and "
            "cannot predict it. Start later, or train a model with an earlier `--until`."
        )
