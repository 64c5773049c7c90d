"""The flags that every command that reads prices takes."""

from typing import Annotated

from typer import Option

from stockloom.cli.shared import Jumps, Market, flag_group, pairs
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


reads_prices = flag_group("options", _read_options)
