"""Which market a set of symbols belongs to, and when two spellings are one symbol."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from stockloom.errors import require_choice

MARKETS = ("cn", "us", "other")
_CN = re.compile(r"(?:(SH|SZ|BJ)[._#]?)?(\d{6})(?:\.(SH|SS|SZ|BJ|XSHG|XSHE))?")
_CN_STOCK_CODE = re.compile(r"(00[0-3]|30[0-2]|60[0135]|68[89]|43|8[37]|92)\d+")
_EXCHANGES = {"SS": "SH", "XSHG": "SH", "XSHE": "SZ"}


@lru_cache(maxsize=1 << 16)
def symbol_key(symbol: str) -> str:
    """One spelling for `sh.600519`, `600519.SS` and `600519`, and for `brk-b.us` and `BRK.B`."""
    text = symbol.strip().upper()
    if match := _CN.fullmatch(text):
        exchange = match[1] or match[3] or {"6": "SH", "0": "SZ", "3": "SZ"}.get(match[2][0], "BJ")
        return _EXCHANGES.get(exchange, exchange) + match[2]
    return re.sub("[./]", "-", text.removesuffix(".US"))


def one_spelling(symbols: Collection[str]) -> dict[str, str]:
    """Map the spellings of one stock, such as `aapl` and `AAPL.US`, or `1` and `000001`, to the longest of them."""
    keys = {symbol: symbol_key(symbol.zfill(6) if symbol.isdigit() else symbol) for symbol in symbols}
    longest = {keys[symbol]: symbol for symbol in sorted(sorted(symbols, reverse=True), key=len)}
    return {symbol: longest[key] for symbol, key in keys.items()}


def match_symbols(wanted: Sequence[str] | np.ndarray, known: Sequence[str] | np.ndarray) -> np.ndarray:
    """The index in `known` of each wanted symbol, or -1. A code that lost its zeros in a spreadsheet still matches."""
    exact = {symbol: index for index, symbol in enumerate(known)}
    if all(symbol in exact for symbol in wanted):
        return np.array([exact[symbol] for symbol in wanted], int)
    loose = {symbol_key(symbol): index for symbol, index in exact.items()}
    return np.array(
        [
            exact.get(symbol, loose.get(symbol_key(symbol), loose.get(symbol_key(symbol.zfill(6)), -1)))
            for symbol in wanted
        ],
        int,
    )


def infer_market(symbols: Sequence[str] | np.ndarray, chosen: str | None = None) -> str:
    if chosen is not None:
        require_choice("market", chosen, MARKETS)
        return chosen
    names = [symbol.upper() for symbol in symbols]
    chinese = [
        match[1] or match[3] or _CN_STOCK_CODE.fullmatch(match[2]) for match in map(_CN.fullmatch, names) if match
    ]
    if sum(map(bool, chinese)) > 0.9 * len(names):
        return "cn"
    return (
        "us"
        if sum(bool(re.fullmatch(r"[A-Z]{1,5}([-._][A-Z])?(\.US)?", name)) for name in names) > 0.9 * len(names)
        else "other"
    )
