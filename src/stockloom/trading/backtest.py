"""A top-k/drop-n backtest: scores dated t trade at the close of the next day."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from stockloom.errors import InputError, listing, require_choice, require_range
from stockloom.metrics.returns import return_figures
from stockloom.prices.calendars import shared_calendar
from stockloom.prices.dated import DatedTable
from stockloom.prices.findings import Findings, Jump
from stockloom.prices.jump_choices import UndecidedJumps
from stockloom.prices.limits import price_limits
from stockloom.prices.markets import leading_market, require_clear_markets
from stockloom.prices.repair import undecided_jumps
from stockloom.prices.symbols import match_symbols
from stockloom.trading import exchange
from stockloom.trading.rules import LIMIT_SLACK, QLIB_LIMIT, Fees, market_fees, qlib_fees

VOLATILITY_DAYS = 60


@dataclass(frozen=True)
class Strategy:
    """Hold the `top` best scores, and replace at most `drop` of them every `rebalance` days.

    `rules` is "market", "qlib" (Qlib's benchmark settings, quirks included) or "qlib-directional". `slippage` is a
    share of the value traded, and `volume_cap` the most of a day's volume that one order may take. Costs left at
    None are the market's.
    """

    top: int = 30
    drop: int = 30
    rebalance: int = 1
    rules: str = "market"
    cash: float = 1e8
    buy_cost: float | None = None
    sell_cost: float | None = None
    slippage: float = 0.0
    volume_cap: float | None = None

    def __post_init__(self) -> None:
        require_choice("rules", self.rules, ("market", "qlib", "qlib-directional"))
        for name in ("top", "drop", "rebalance", "cash"):
            require_range(f"`--{name}`", getattr(self, name), 1)
        for name in ("buy_cost", "sell_cost", "slippage"):
            require_range(f"`--{name.replace('_', '-')}`", getattr(self, name) or 0, 0, 0.2)
        require_range("`--volume-cap`", 1 if self.volume_cap is None else self.volume_cap, 1e-9, 1)

    @property
    def qlib(self) -> bool:
        return self.rules != "market"


def _carried(matrix: np.ndarray) -> np.ndarray:
    """Each missing value replaced by the last one before it."""
    return pd.DataFrame(matrix).ffill().to_numpy()


def _span(fees: np.ndarray) -> str:
    return f"{fees.min():.2%}" if fees.min() == fees.max() else f"{fees.min():.2%} to {fees.max():.2%}"


def _on_one_calendar(bars: DatedTable, stocks: np.ndarray) -> DatedTable:
    """Without the days on which only a stock from elsewhere trades, where every order would be skipped."""
    days = shared_calendar(bars, stocks).days
    if len(days) == len(bars.calendar):
        return bars
    is_kept = np.isin(bars.calendar, days)[bars.slot]
    if not np.logical_or.reduceat(is_kept, bars.bounds[:-1])[stocks].all():
        raise InputError("Some scored stocks have no bar on any trading day of the others. Backtest them apart.")
    return bars.take(is_kept)


class Market:
    """The scored stocks on the days that their scores reach, as (days, stocks) matrices.

    It depends on which stocks are scored when, not on the scores, so one serves every run of a study.
    """

    def __init__(self, bars: DatedTable, scores: DatedTable, strategy: Strategy, index: pd.Series | None) -> None:
        self.strategy, self.findings = strategy, bars.findings
        stocks = match_symbols(scores.symbols, bars.symbols)
        if (stocks < 0).any():
            raise InputError(f"These scored symbols have no prices: {listing(scores.symbols[stocks < 0], 5)}.")
        symbols, markets = bars.symbols[stocks], bars.markets[stocks]
        self.name, self.markets = leading_market(markets), sorted(set(markets))
        undecided = undecided_jumps(bars).values()
        if not strategy.qlib:
            require_clear_markets(bars, stocks)
            bars = _on_one_calendar(bars, stocks)
            stocks = match_symbols(symbols, bars.symbols)
        calendar = bars.calendar
        signal = np.searchsorted(calendar, scores.calendar, "right") - 1
        if signal[0] < 0 or signal[0] >= len(calendar) - 1:
            raise InputError(
                f"The scores start on {scores.calendar[0]}, but the prices run from {calendar[0]} to {calendar[-1]}. "
                "A backtest needs a close on the first score's day and on later days."
            )
        step = int(np.median(np.diff(signal))) if len(signal) > 1 else len(calendar)  # sparse scores are held longer
        first, last = signal[0], min(signal[-1] + max(step, 1), len(calendar) - 1)
        start = max(first - VOLATILITY_DAYS, 0)
        self.days, self.symbols, self.lead = calendar[first + 1 : last + 1], scores.symbols, first + 1 - start
        self.signal_days = calendar[first:last]
        self._score_day, self._score_stock = (signal - first)[scores.slot], scores.stock

        column = np.full(len(bars.symbols), -1)
        column[stocks] = np.arange(len(stocks))
        rows = np.flatnonzero((bars.slot >= start) & (bars.slot <= last) & (column >= 0)[bars.stock])
        places = (bars.slot[rows] - start) * len(stocks) + column[bars.stock[rows]]

        def matrix(values: np.ndarray) -> np.ndarray:
            wide = np.full((last + 1 - start, len(stocks)), np.nan)
            wide.ravel()[places] = values
            return wide

        def field(name: str, default: float) -> np.ndarray:
            return matrix(bars[name][rows])[self.lead :] if name in bars.values else np.full(self.close.shape, default)

        closes = bars["close"][rows]
        previous = np.where(bars.stock[rows - 1] == bars.stock[rows], bars["close"][rows - 1], np.nan)
        self.history = matrix(closes / np.where(rows > 0, previous, np.nan) - 1)
        wide_closes = matrix(closes)
        self.close, self.change = wide_closes[self.lead :], self.history[self.lead :]
        self.had_no_bar = np.isnan(wide_closes[self.lead - 1 : -1])  # on each signal day
        self.undecided = self._place_jumps(undecided, symbols)
        self.factor = field("factor", 1.0)
        self.capacity = np.full(self.close.shape, np.inf)
        if strategy.volume_cap is not None:
            if "volume" not in bars.values:
                raise InputError("A volume cap needs prices with a volume column.")
            self.capacity = np.nan_to_num(field("volume", np.nan) * strategy.volume_cap)
        self.last_day = bars.slot[bars.bounds[stocks + 1] - 1] - first - 1

        if strategy.qlib:
            up, down = self.change >= QLIB_LIMIT, self.change <= -QLIB_LIMIT
        elif "cn" in self.markets:
            limits = price_limits(symbols, markets, np.arange(len(stocks)), self.days[:, None]) - LIMIT_SLACK
            up = (self.change >= limits) & ~(self.close < field("high", np.nan) * (1 - 1e-4))
            down = (self.change <= -limits) & ~(self.close > field("low", np.nan) * (1 + 1e-4))
        else:
            up = down = np.zeros(self.close.shape, bool)
        self.blocked = np.zeros((2, *self.close.shape), np.int8)
        cannot_buy, cannot_sell = self.blocked
        cannot_buy[up] = exchange.LIMIT_UP
        cannot_sell[down] = exchange.LIMIT_DOWN
        if strategy.rules == "qlib":  # there a limit blocks both sides
            cannot_sell[up] = exchange.LIMIT_UP
            cannot_buy[down] = exchange.LIMIT_DOWN
        self.blocked[:, np.isnan(self.close)] = exchange.SUSPENDED
        if "volume" in bars.values and not strategy.qlib:  # some series never have a volume
            volume = matrix(bars["volume"][rows])
            idle = (volume == 0) & np.logical_or.accumulate(volume > 0)
            self.blocked[:, idle[self.lead :]] = exchange.SUSPENDED

        if strategy.qlib:  # it counts lots in quoted shares, which adjusted prices give only with a factor
            is_quoted = "factor" in bars.values and not np.isnan(bars["factor"][rows]).any()
            self.fees = self._chosen_fees(qlib_fees(len(stocks), len(self.days), in_lots=is_quoted))
        else:
            self.fees = self._chosen_fees(market_fees(symbols, markets, self.days))
        self.factor = np.nan_to_num(self.factor, nan=1.0)
        self.terms = exchange.Terms(
            int(strategy.top), int(strategy.drop), float(strategy.cash), float(strategy.slippage), strategy.qlib
        )
        self.index_name = None if index is None else str(index.name)
        self.index_returns = None if index is None else self._index_returns(index, calendar[first : last + 1])

    def _chosen_fees(self, usual: Fees) -> Fees:
        for fees, chosen in ((usual.buy, self.strategy.buy_cost), (usual.sell, self.strategy.sell_cost)):
            if chosen is not None:
                fees[:] = chosen
        return usual

    def _place_jumps(self, jumps: Iterable[Jump], symbols: np.ndarray) -> dict[Jump, tuple[int, int]]:
        """The trade day and the stock of each jump that a holding could meet."""
        column = {symbol: stock for stock, symbol in enumerate(symbols)}
        days = {jump: int(np.searchsorted(self.days, np.datetime64(jump.date))) for jump in jumps}
        return {
            jump: (day, column[jump.symbol])
            for jump, day in days.items()
            if jump.symbol in column and 0 < day < len(self.days)
        }

    @property
    def days_a_year(self) -> int:
        if np.is_busday(self.days).mean() < 0.75 and len(self.days) > 20:
            return 365
        return 238 if self.strategy.qlib or self.name == "cn" else 252

    def describe(self) -> str:
        strategy, terms = self.strategy, self.terms
        limits = (
            "Qlib's rules" if strategy.qlib else "price limits by board" if "cn" in self.markets else "no price limits"
        )
        often = f"every {strategy.rebalance} days" if strategy.rebalance > 1 else "daily"
        every_stock = terms.top >= self.universe.sum(1).max()
        note = " (that is every stock, so the scores choose nothing: lower --top)" if every_stock else ""
        parts = [
            f"Top {terms.top}{note}, drop {terms.drop}, {often}",
            f"market {' and '.join(self.markets)}, {limits}",
            f"costs {_span(self.fees.buy)} to buy and {_span(self.fees.sell)} to sell",
        ]
        parts += [f"slippage {terms.slippage:.2%}"] * bool(terms.slippage)
        return "; ".join(
            parts + ([f"at most {strategy.volume_cap:.1%} of a day's volume"] if strategy.volume_cap else [])
        )

    def _index_returns(self, index: pd.Series, days: np.ndarray) -> np.ndarray:
        known = index.index.to_numpy().astype("M8[D]")
        if not self.strategy.qlib and (known[0] > days[1] or known[-1] < days[-1] - 7):
            raise InputError(
                f"The benchmark runs from {known[0]} to {known[-1]}, which does not cover {days[1]} to {days[-1]}."
            )
        closes = index.to_numpy("f4" if self.strategy.qlib else float)[
            (np.searchsorted(known, days, "right") - 1).clip(0)
        ]
        returns = (closes[1:] / closes[:-1] - 1).astype(float)
        if not self.strategy.qlib:
            returns[0] = 0  # nothing is held before the first close
        return returns

    def _by_trading_day(self, values: np.ndarray | float) -> np.ndarray:
        matrix = np.full((len(self.days) + 1, len(self.symbols)), np.nan)
        matrix[self._score_day.clip(max=len(self.days)), self._score_stock] = values
        return matrix[:-1]

    @cached_property
    def universe(self) -> np.ndarray:
        """Which stocks count on each day: those scored, and those scored before their present suspension."""
        scored = self._by_trading_day(1.0)
        traded = ~np.isnan(self.history[self.lead - 1 : -1])
        scored[np.isnan(scored) & traded & ~np.isnan(scored).all(1, keepdims=True)] = 0
        return (_carried(scored) == 1) & (np.arange(len(self.days))[:, None] <= self.last_day)

    @cached_property
    def equal_weight_returns(self) -> np.ndarray:
        """What an equal share of the universe, bought at each close like the portfolio, earns the next day.

        A stock is left out on the day of an undecided jump.
        """
        held = self.universe[:-1].copy()
        for day, stock in self.undecided.values():
            held[day - 1, stock] = False
        return np.append(0, (np.nan_to_num(self.change[1:]) * held).sum(1) / held.sum(1).clip(min=1))

    def run(self, scores: np.ndarray) -> "BacktestResult":
        matrix = self._by_trading_day(scores)
        with_scores = np.flatnonzero(~np.isnan(matrix).all(1))
        matrix[np.setdiff1d(with_scores, with_scores[:: self.strategy.rebalance])] = np.nan
        findings, frozen = self.findings.copy(), np.zeros(matrix.shape, bool)
        if not self.strategy.qlib:
            frozen = np.isinf(matrix) | (np.isnan(matrix) & self.had_no_bar)
            matrix[self._half_scored(matrix, findings)] = np.nan
        matrix[np.isinf(matrix)] = np.nan
        ledger, holdings, orders = exchange.trade(
            matrix, frozen, self.close, self.factor, self.capacity, self.blocked, self.last_day, self.fees, self.terms
        )
        if held := [jump for jump, (day, stock) in self.undecided.items() if holdings[day - 1, stock] > 0]:
            raise UndecidedJumps(held, "The profit of the stocks held")
        return BacktestResult(self, ledger, holdings, orders, matrix, findings)

    def _half_scored(self, matrix: np.ndarray, findings: Findings) -> np.ndarray:
        """The days on which most of the usual scores are missing. Trading on them would sell for lack of data."""
        days = np.flatnonzero(~np.isnan(matrix).all(1))
        counts = pd.Series((~np.isnan(matrix[days])).sum(1))
        usual = counts.shift().rolling(5, min_periods=1).median()
        days = days[(2 * counts < usual) & (usual > self.terms.top)]
        if len(days):
            findings.notes.append(
                f"Nothing was traded on {len(days):,} days of scores on which over half of the usual stocks had none: "
                f"{listing(self.signal_days[days], 5)}."
            )
        return days


@dataclass
class BacktestResult:
    """`findings` lists what was repaired and left out. The matrices are (days, stocks)."""

    market: Market
    ledger: np.ndarray
    holdings: np.ndarray
    orders: np.ndarray
    scores: np.ndarray
    findings: Findings

    def __repr__(self) -> str:
        daily, figures = self.daily, self.summary["all"]
        return (
            f"Backtest from {daily['date'].iloc[0].date()} to {daily['date'].iloc[-1].date()}. "
            f"{self.market.describe()}.\n"
            f"After costs it made {figures['excess_after_costs']['annual']:+.1%} a year over {self.benchmark}, with a "
            f"daily turnover of {figures['daily_turnover']:.0%}. See daily, trades, positions, summary and findings."
        )

    @cached_property
    def positions(self) -> pd.DataFrame:
        """The value held of each symbol at each day's close."""
        days = pd.Index(self.market.days.astype("M8[ns]"), name="date")
        return pd.DataFrame(self.holdings, days, pd.Index(self.market.symbols, name="symbol"))

    def describe_ties(self) -> str | None:
        """A sentence on the days when the scores tie at the portfolio's last place, if there are any."""
        top = self.market.terms.top
        if self.market.strategy.qlib or top >= self.scores.shape[1]:
            return None
        best = np.partition(-self.scores, [top - 1, top], axis=1)  # NaN sorts last
        if not (tied := (best[:, top - 1] == best[:, top]).sum()):
            return None
        days = (~np.isnan(self.scores)).any(1).sum()
        return f"On {tied:,} of {days:,} days the scores are tied at the last place. Tied scores choose nothing."

    @property
    def benchmark(self) -> str:
        return self.market.index_name or "the equal-weighted universe"

    @cached_property
    def daily(self) -> pd.DataFrame:
        """By trade date: `return` before costs, `cost` and `turnover` as shares of the account, and `bench`."""
        market, (account, fees, traded, cash) = self.market, self.ledger.T
        before = np.append(market.terms.cash, account[:-1])
        return pd.DataFrame(
            {
                "date": market.days.astype("M8[ns]"),
                "return": (account - before + fees) / before,
                "cost": fees / before,
                "turnover": traded / before,
                "bench": market.equal_weight_returns if market.index_returns is None else market.index_returns,
                "equal_weight": market.equal_weight_returns,
                "account": account,
                "cash": cash,
                "holdings": (self.holdings > 0).sum(1),
                "signal_date": market.signal_days.astype("M8[ns]"),
            }
        )

    @cached_property
    def trades(self) -> pd.DataFrame:
        """Every order, filled or not, in quoted shares and prices. `reason` says why it was cut or skipped."""
        day, stock, side, _, _, _, reason = self.orders.T.astype(int)
        units, price, fee = self.orders[:, 3:6].T
        factor = _carried(np.where(np.isnan(self.market.close), np.nan, self.market.factor))[day, stock]
        return pd.DataFrame(
            {
                "signal_date": self.market.signal_days[day].astype("M8[ns]"),
                "trade_date": self.market.days[day].astype("M8[ns]"),
                "symbol": pd.array(self.market.symbols[stock], dtype="str"),
                "side": np.where(side == exchange.BUY, "buy", "sell"),
                "shares": np.nan_to_num(units * factor).round(4),
                "price": price / factor,
                "value": units * price,
                "cost": fee,
                "status": np.where(units == 0, "skipped", np.where(reason == exchange.CAPPED, "partial", "filled")),
                "reason": np.array(exchange.REASONS)[reason],
            }
        )

    @cached_property
    def summary(self) -> dict[str, Any]:
        """Figures for the whole period, under "all", and for each year."""
        daily, days_a_year = self.daily, self.market.days_a_year
        periods = {"all": daily} | {str(year): part for year, part in daily.groupby(daily["date"].dt.year)}
        return {name: return_figures(part, days_a_year) for name, part in periods.items()}

    def tilts(self, sectors: list[str | None] | None = None) -> dict[str, Any]:
        """Mean weights by sector, and mean trailing volatility, of the portfolio beside the universe's."""
        market = self.market
        invested = self.holdings.sum(1) > 0
        volatility = pd.DataFrame(market.history).rolling(VOLATILITY_DAYS, min_periods=10).std()
        volatility = volatility.to_numpy()[market.lead - 1 : -1][invested] * np.sqrt(market.days_a_year)
        tilts: dict[str, Any] = {"volatility": {}, "sectors": {}}
        for name, amounts in (("portfolio", self.holdings[invested]), ("universe", market.universe[invested])):
            weights = amounts / amounts.sum(1, keepdims=True).clip(min=1e-12) / max(invested.sum(), 1)
            known = weights[~np.isnan(volatility)].sum()
            tilts["volatility"][name] = float(np.nansum(weights * volatility) / known) if known else None
            if sectors and any(sectors):
                by_sector = pd.Series(weights.sum(0)).groupby(np.array([s or "unknown" for s in sectors])).sum()
                for sector, weight in by_sector.items():
                    tilts["sectors"].setdefault(sector, {})[name] = weight
        return tilts
