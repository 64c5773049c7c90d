"""Daily bars from Yahoo Finance, through yfinance."""

import time
from collections.abc import Sequence
from typing import Any

import pandas as pd

from stockloom.dates import Day, as_day
from stockloom.errors import InputError, import_extra, listing
from stockloom.outputs import PathLike, require_new_file, write_table
from stockloom.prices.read import read_prices
from stockloom.progress import progress

WAITS = (2, 10, 30)  # seconds before each retry of a rate-limited request


def _history(yfinance: Any, symbol: str, period: dict[str, str]) -> pd.DataFrame:
    """One symbol at a time: `yfinance.download` turns every failure, a rate limit too, into empty columns."""
    for wait in (*WAITS, None):
        try:
            return yfinance.Ticker(symbol).history(auto_adjust=False, actions=False, **period)
        except yfinance.exceptions.YFRateLimitError as error:
            if wait is None:
                raise InputError(
                    f"Yahoo is limiting requests, at {symbol}. Nothing was written; try again later."
                ) from error
            time.sleep(wait)
        except yfinance.exceptions.YFTickerMissingError:
            break
        except Exception as error:  # its HTTP client raises many unrelated types
            raise InputError(f"Yahoo could not be asked for {symbol} ({error}). Nothing was written.") from error
    return pd.DataFrame()


def download(
    symbols: str | Sequence[str], out: PathLike | None = None, since: Day | None = None, overwrite: bool = False
) -> pd.DataFrame:
    """Adjusted bars of every symbol, as `read_prices` gives them. If any symbol has none, nothing is written."""
    yfinance = import_extra("yfinance")
    text = symbols if isinstance(symbols, str) else " ".join(symbols)
    names = list(dict.fromkeys(text.upper().replace(",", " ").split()))
    period = {"period": "max"} if since is None else {"start": str(as_day(since))}
    if out is not None:
        require_new_file(out, overwrite)
    tables, debug = {}, yfinance.config.debug
    hidden, debug.hide_exceptions = debug.hide_exceptions, False  # or a network fault would look like no data
    try:
        with progress("Downloading", len(names)) as advance:
            for symbol in names:
                bars = _history(yfinance, symbol, period)
                if "Close" in bars and bars["Close"].notna().any():
                    tables[symbol] = bars.tz_localize(None).assign(symbol=symbol)
                advance()
    finally:
        debug.hide_exceptions = hidden
    if missing := [symbol for symbol in names if symbol not in tables]:
        raise InputError(
            f"Yahoo has no bars of {listing(missing)} in that period. Check the spelling, or leave them out."
        )
    prices = read_prices(list(tables.values()))
    if out is not None:
        write_table(prices, out, overwrite)
    return prices
