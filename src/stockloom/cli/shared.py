"""The application, and the arguments that several commands share."""

import functools
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from stockloom.errors import InputError
from stockloom.resources import preset_names

app = typer.Typer(
    help="Generative models for stock data, with controls that say whether they help.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Prices = Annotated[list[str], Argument(help="Price files, folders, a Qlib folder or a Hub dataset id.")]
Panel = Annotated[str, Argument(help="A folder from `stockloom prepare`, or a Hub dataset id.")]
Out = Annotated[Path, Option(help="Where to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier or unfinished result.")]
Until = Annotated[str | None, Option(metavar="DATE", help="The last day that the run may see, labels included.")]
Since = Annotated[str | None, Option(metavar="DATE", help="The first day to use.")]
Universe = Annotated[str | None, Option(help="A universe of the panel, such as csi300.")]
Seed = Annotated[int, Option(help="Seeds every random draw.")]
Members = Annotated[list[str] | None, Option(metavar="FILE", help="Universe, symbol, start, end.")]
Sectors = Annotated[list[str] | None, Option(metavar="FILE", help="Symbol, sector and optionally industry.")]
Benchmark = Annotated[list[str] | None, Option(metavar="FILE", help="Closes of one or more indices.")]
Index = Annotated[str | None, Option(help="Which index of the benchmark to use.")]
Factors = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="Your own factors: date, symbol and numeric columns. Repeat it to add more."),
]
Market = Annotated[str | None, Option(help="cn, us or other. Inferred from the symbols.")]
Jumps = Annotated[
    str | None,
    Option(metavar="FILE|real|splits", help="Settle undecided jumps: all at once, or by symbol, date, verdict."),
]
Transfer = Annotated[bool, Option("--transfer", help="Use a model on another market, label or universe than its own.")]
Editor = Annotated[str | None, Option(metavar="MODEL", help="An editor: a folder, a Hub id or editor-cn-2015.")]
Generator = Annotated[str | None, Option(metavar="MODEL", help="A folder or Hub id. Default: the shipped generator.")]
Shock = Annotated[list[str] | None, Option(metavar="SYMBOL=MOVE", help="A move by the last day, as in SPY=-20%.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting, as in max_windows=200000 or gru.layers=3."),
]
Edit = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="Change the edit, as in edit_step=200 or share=0.5.")
]
Rebalance = Annotated[int, Option(help="Trade on every n-th day of scores.")]
Command = Callable[..., None]


@app.callback()
def _show_activity(context: typer.Context) -> None:
    """Imports, compiling and writing have no bars of their own."""
    from stockloom.progress import progress

    context.with_resource(progress(f"stockloom {context.invoked_subcommand}"))


def flag_group(parameter: str, gather: Callable[..., Any]) -> Callable[[Command], Command]:
    """A decorator that gives a command the flags of `gather`, whose result it then receives as its `parameter`."""
    flags = inspect.signature(gather).parameters

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            gathered = gather(**{name: arguments.pop(name) for name in flags})
            command(**arguments, **{parameter: gathered})

        own = [entry for name, entry in inspect.signature(command).parameters.items() if name != parameter]
        parameters = [entry.replace(kind=entry.KEYWORD_ONLY) for entry in [*own, *flags.values()]]
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {entry.name: entry.annotation for entry in parameters}
        return with_flags

    return decorate


def pairs(entries: list[str]) -> dict[str, str]:
    if wrong := [entry for entry in entries if "=" not in entry]:
        raise InputError(f"{wrong[0]!r} is not of the form KEY=VALUE.")
    return {key.strip(): value for key, value in (entry.split("=", 1) for entry in entries)}


def settings(entries: list[str] | None) -> dict[str, Any]:
    def value(text: str) -> Any:
        try:
            return json.loads(text)
        except ValueError:
            return text

    return {key: value(text) for key, text in pairs(entries or []).items()}


def any_of(family: str) -> str:
    return f"Any of {', '.join(preset_names(family))}, with commas between."


def one_or_many(paths: list[str]) -> str | list[str]:
    return paths[0] if len(paths) == 1 else paths
