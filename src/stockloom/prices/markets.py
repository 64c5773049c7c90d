"""Which market's rules each stock trades under."""

import re
from collections import Counter

import numpy as np

from stockloom.errors import InputError, listing
from stockloom.prices.dated import DatedTable
from stockloom.prices.exchanges import NEW_YORK, SHANGHAI, closed_weekdays, looks_american, named_exchange
from stockloom.prices.symbols import symbol_key

UNCLEAR = "unclear"
NEARLY_ALL = 0.9
_MAINLAND_CODE = re.compile(r"(00[0-3]|30[0-2]|60[0135]|68[89]|43|8[37]|92|20[01]|900|1[568]|5[0-268])\d+")
# Korean codes have six digits too, but end in 0, 5, 7 or 9 and start below 5.
_ONLY_MAINLAND_CODE = re.compile(r"(60|68|8|9|51|588)\d+|[0-3]\d+[123468]")
_SIMULATED = re.compile(r"SIM\d{4,}")


def _keeps_shanghai_holidays(days: np.ndarray) -> bool:
    """Whether these days avoid every Shanghai holiday, among which are some on which Seoul trades."""
    closed = closed_weekdays(SHANGHAI.code, days.min(), days.max())
    telling = np.setdiff1d(closed, closed_weekdays("XKRX", days.min(), days.max()))
    return len(telling) >= 2 and not np.isin(closed, days).any()


def _market_of_bare_codes(bars: DatedTable, stocks: np.ndarray) -> str:
    """Codes of digits alone are used in many countries, so they count as Chinese only on evidence."""
    codes = bars.symbols[stocks]
    possible = np.mean([len(code) <= 6 and bool(_MAINLAND_CODE.fullmatch(code.zfill(6))) for code in codes])
    telling = any(len(code) == 6 and _ONLY_MAINLAND_CODE.fullmatch(code) for code in codes)
    if possible <= NEARLY_ALL:
        return UNCLEAR if telling and possible >= 0.5 else "other"
    if any(len(code) < 6 for code in codes):
        return UNCLEAR
    return "cn" if telling or _keeps_shanghai_holidays(bars.date[np.isin(bars.stock, stocks)]) else UNCLEAR


def find_markets(bars: DatedTable, chosen: str | None) -> np.ndarray:
    """The market of each symbol: "cn", "us", "other" or `UNCLEAR`. A `chosen` one holds for all."""
    if chosen is not None:
        return np.full(len(bars.symbols), chosen, object)
    named = [named_exchange(symbol) for symbol in bars.symbols]
    markets = np.array(["cn" if own == SHANGHAI else "us" if own == NEW_YORK else "other" for own in named], object)
    unnamed = [stock for stock, own in enumerate(named) if own is None]
    codes = np.array([stock for stock in unnamed if bars.symbols[stock].isdigit()], int)
    if len(codes):
        markets[codes] = _market_of_bare_codes(bars, codes)
    tickers = [stock for stock in unnamed if re.fullmatch(r"[A-Z]\w*(-\w\w?)?", symbol_key(bars.symbols[stock]))]
    if sum(looks_american(bars.symbols[stock]) for stock in tickers) > NEARLY_ALL * len(tickers):
        markets[tickers] = "us"
    return markets


def leading_market(markets: np.ndarray) -> str:
    return str(Counter(markets).most_common(1)[0][0])


def require_clear_markets(bars: DatedTable, stocks: np.ndarray | slice = slice(None)) -> None:
    """Refuse stocks whose market is unclear, since it sets their price limits, costs and holidays."""
    unclear = bars.symbols[stocks][bars.markets[stocks] == UNCLEAR]
    if len(unclear):
        raise InputError(
            f"The market of {listing(unclear, 3)} is unclear: such codes could be A-shares, perhaps without their "
            "leading zeros, or stocks of Korea or another country. That sets price limits, costs and holidays. "
            "Pass `--market cn`, `--market us` or `--market other`."
        )


def is_simulated(symbols: np.ndarray) -> bool:
    """Whether these are the stocks of `simulate_market`, on which any model may be tried."""
    return all(map(_SIMULATED.fullmatch, symbols))
