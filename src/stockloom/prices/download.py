"""Daily bars from Yahoo Finance, through yfinance."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from stockloom.dates import Day, as_day
from stockloom.errors import InputError, import_extra, listing
from stockloom.outputs import PathLike, require_replaceable_table, write_table
from stockloom.prices.exchanges import exchange_of
from stockloom.prices.read import read_prices
from stockloom.progress import log, progress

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


def _now(zone: Any) -> pd.Timestamp:
    return pd.Timestamp.now(zone)


def _finished(bars: pd.DataFrame, symbol: str) -> pd.DataFrame:
    """Without today's bar while its exchange may still be trading: Yahoo fills it with the latest quote."""
    if "Close" not in bars or bars.empty:
        return pd.DataFrame()
    exchange = exchange_of(symbol, None)
    now = _now(bars.index.tz)
    has_closed = exchange is not None and now.hour + now.minute / 60 >= exchange.closing_hour
    is_finished = bars.index.date <= now.date() if has_closed else bars.index.date < now.date()
    return bars[is_finished & bars["Close"].notna()]


def _has_sound_adjustment(bars: pd.DataFrame) -> bool:
    adjusted = bars.get("Adj Close", bars["Close"]).dropna()
    return len(adjusted) > 0 and bool((np.isfinite(adjusted) & (adjusted > 0)).all() and (bars["Close"] >= 0).all())


def download(
    symbols: str | Sequence[str], out: PathLike | None = None, since: Day | None = None, overwrite: bool = False
) -> pd.DataFrame:
    """Adjusted, finished bars of every symbol, as `read_prices` gives them. If any has none, nothing is written.

    Args:
        symbols: Yahoo's, such as "AAPL" or "600519.SS".
        out: a file to write the bars to.
        since: the first day to fetch.

    Returns:
        The bars. A symbol whose adjusted close is not positive is left out, and named in `attrs["summary"]`.
    """
    yfinance = import_extra("yfinance")
    text = symbols if isinstance(symbols, str) else " ".join(symbols)
    names = list(dict.fromkeys(text.upper().replace(",", " ").split()))
    period = {"period": "max"} if since is None else {"start": str(as_day(since))}
    if out is not None:
        require_replaceable_table(out, lambda columns: "close" in columns, overwrite)
    tables = {}
    debug = yfinance.config.debug
    hidden = debug.hide_exceptions
    debug.hide_exceptions = False  # or a network fault would look like no data
    try:
        with progress("Downloading", len(names)) as advance:
            for symbol in names:
                bars = _finished(_history(yfinance, symbol, period), symbol)
                if len(bars):
                    tables[symbol] = bars.tz_localize(None).assign(symbol=symbol)
                advance()
    finally:
        debug.hide_exceptions = hidden
    if missing := [symbol for symbol in names if symbol not in tables]:
        raise InputError(
            f"Yahoo has no bars of {listing(missing)} in that period. Check the spelling, or leave them out."
        )
    unsound = [symbol for symbol, bars in tables.items() if not _has_sound_adjustment(bars)]
    problem = (
        f"Yahoo's adjusted close of {listing(unsound, len(names))} is not always positive. A later start may help."
    )
    if len(unsound) == len(tables):
        raise InputError(problem)
    prices = read_prices([bars for symbol, bars in tables.items() if symbol not in unsound])
    if unsound:
        prices.attrs["summary"] += f"\nLeft out: {problem}"
        log.warning("Left out: %s", problem)
    if out is not None:
        write_table(prices, out, overwrite)
    return prices
