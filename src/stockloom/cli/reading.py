"""The flags that every command that reads prices takes."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from stockloom.cli.shared import Jumps, Market, pairs
from stockloom.prices.columns import IGNORE
from stockloom.prices.options import ReadOptions


def _read_options(
    market: Market = None,
    jumps: Jumps = None,
    columns: Annotated[
        list[str] | None, Option(metavar="ROLE=NAME", help="Name columns, as in close=PX,date=Tag,ignore=Note.")
    ] = None,
    date_order: Annotated[str | None, Option(help="dmy, mdy, ymd or roc, for dates such as 01/02/2024.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark, . or , for numbers such as 1,234.")] = None,
    repeats: Annotated[
        str | None, Option(help="Of a stock's differing rows for one day, keep the first, last or largest.")
    ] = None,
    resample: Annotated[bool, Option("--resample", help="Turn intraday bars into daily ones.")] = False,
    timezone: Annotated[str | None, Option(help="The exchange's zone, such as Asia/Tokyo, for stamps in UTC.")] = None,
) -> ReadOptions:
    entries = [pair for entry in columns or [] for pair in entry.split(",")]
    roles = pairs(entries)
    if IGNORE in roles:
        roles[IGNORE] = "|".join(pairs([entry])[IGNORE] for entry in entries if IGNORE in pairs([entry]))
    return ReadOptions(roles, date_order, decimal, market, jumps, repeats, resample, timezone)


def reads_prices(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags above, in place of its parameter `options`."""
    flags = inspect.signature(_read_options).parameters
    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "options"]

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> None:
        options = _read_options(**{name: arguments.pop(name) for name in flags})
        command(**arguments, options=options)

    parameters = [*own, *flags.values()]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags
