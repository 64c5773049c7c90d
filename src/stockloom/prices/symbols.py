"""When two spellings are one symbol."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

CHINESE_CODE = re.compile(r"(?:(SH|SZ|BJ)[._#]?)?(\d{6})(?:\.(SH|SS|SZ|BJ|XSHG|XSHE))?")
_EXCHANGE_SPELLINGS = {"SS": "SH", "XSHG": "SH", "XSHE": "SZ"}
_US_SUFFIX = re.compile(r"\.US$| U[SNW] EQUITY$")
_SHARE_CLASS = re.compile(r"([A-Z]{1,5})-([A-EK])")
_INDEX = re.compile(r"(\^|\$|I:).+|.+-(INDX|CSI|INDEX)|SPX|SH000\d{3}|SZ399\d{3}|SZ000300|BJ899\d{3}")


def _exchange_of_code(code: str) -> str:
    if code.startswith(("4", "8", "92")):
        return "BJ"
    return "SH" if code.startswith(("5", "6", "9", "11")) else "SZ"


@lru_cache(maxsize=1 << 16)
def symbol_key(symbol: str) -> str:
    """One spelling for `sh.600519`, `600519.SS` and `600519`, and for `brk-b.us`, `BRK B` and `BRK.B`."""
    text = symbol.strip().upper()
    if match := CHINESE_CODE.fullmatch(text):
        exchange = match[1] or match[3] or _exchange_of_code(match[2])
        return _EXCHANGE_SPELLINGS.get(exchange, exchange) + match[2]
    return re.sub("[./_ ]", "-", _US_SUFFIX.sub("", text))


def padded_key(symbol: str) -> str:
    """`symbol_key`, with the zeros put back that a spreadsheet takes from a code."""
    return symbol_key(symbol.zfill(6) if symbol.isdigit() else symbol)


def is_index(symbol: str) -> bool:
    """Whether the symbol names an index, such as `SH000300` or `^GSPC`, which cannot be bought."""
    return bool(_INDEX.fullmatch(symbol_key(symbol)))


def one_spelling(symbols: Collection[str]) -> dict[str, str]:
    """Map the spellings of one stock, such as `aapl` and `AAPL.US`, or `1` and `000001`, to the longest of them."""
    keys = {symbol: padded_key(symbol) for symbol in symbols}
    longest = {keys[symbol]: symbol for symbol in sorted(sorted(symbols, reverse=True), key=len)}
    return {symbol: longest[key] for symbol, key in keys.items()}


def _without_class_mark(key: str) -> str:
    match = _SHARE_CLASS.fullmatch(key)
    return match[1] + match[2] if match else key


def match_symbols(wanted: Sequence[str] | np.ndarray, known: Sequence[str] | np.ndarray) -> np.ndarray:
    """The index in `known` of each wanted symbol, or -1.

    `BRKB` matches `BRK.B` only where neither list has both spellings, since they would then be two stocks.
    """
    exact = {symbol: index for index, symbol in enumerate(known)}
    if all(symbol in exact for symbol in wanted):
        return np.array([exact[symbol] for symbol in wanted], int)
    by_key = {padded_key(symbol): index for symbol, index in exact.items()}
    by_letters = {_without_class_mark(key): index for key, index in by_key.items()}
    wanted_spellings = Counter(map(_without_class_mark, set(map(padded_key, wanted))))

    def find(symbol: str) -> int:
        key = padded_key(symbol)
        letters = _without_class_mark(key)
        if key in by_key:
            return exact.get(symbol, by_key[key])
        return by_letters.get(letters, -1) if wanted_spellings[letters] == 1 else -1

    return np.array([find(symbol) for symbol in wanted], int)
