"""Which stocks a forecaster ranks, and on which days."""

from dataclasses import dataclass

import numpy as np

from stockloom.dates import Day, as_day
from stockloom.errors import InputError, listing, require_choice
from stockloom.factors.provenance import WAY_ON, Provenance
from stockloom.factors.stocks import Stocks
from stockloom.factors.windows import sample_rows
from stockloom.prices.calendars import SharedCalendar, shared_calendar
from stockloom.prices.dated import DatedTable
from stockloom.prices.markets import leading_market, require_clear_markets
from stockloom.prices.options import ReadOptions
from stockloom.prices.side_tables import membership, read_members
from stockloom.prices.sources import Source


@dataclass
class Selection:
    """`is_member` says for each row of `bars` whether its stock is ranked on that day. `day` is the last to rank."""

    bars: DatedTable
    universe: str
    is_member: np.ndarray
    calendar: SharedCalendar
    day: np.datetime64

    def latest_rows(self, stocks: np.ndarray) -> np.ndarray:
        """Each stock's last row up to `day`, or -1."""
        return self.bars.latest_rows(stocks, np.full(len(stocks), self.day))

    def rows(self, window: int, since: Day | None) -> np.ndarray:
        """The rows to score: members from `since`, or on the last day, that end a whole window."""
        first = self.day if since is None else as_day(since)
        wanted = self.is_member & (self.bars.date >= first) & (self.bars.date <= self.day)
        if not wanted.any():
            raise InputError(
                f"No stock of universe '{self.universe}' has a bar from {first} on; the data ends on {self.day}."
            )
        usable = sample_rows(self.bars, window)
        if not (wanted & usable)[self.bars.date == self.bars.date[wanted].max()].any():
            raise InputError(f"Too short a history: a score needs {window} bars of a stock.")
        too_new = self.bars.stock[wanted & ~usable & (self.bars.date == self.day)]
        self.bars.findings.leave_out(self.bars.symbols[too_new], f"not ranked, as they have fewer than {window} bars")
        return np.flatnonzero(wanted & usable)

    def require_own_universe(self, provenance: Provenance) -> None:
        """For a universe that the user did not name."""
        if provenance.universe in ("all", self.universe) or provenance.is_a_trial(self.bars):
            return
        count = int(self.is_member[self.bars.date == self.day].sum())
        if not provenance.may_stand_in(count):
            raise InputError(
                f"The forecaster was made for the universe '{provenance.universe}', but nothing here says which of "
                f"these {count:,} stocks belong to it. Give its members with `--members`, or pass "
                f"`--universe {self.universe}` to rank them all."
            )
        self.bars.findings.notes.append(
            f"The forecaster was made for '{provenance.universe}', but learned from all stocks. It ranks {count:,}."
        )


def _universes(stocks: Stocks, members: Source, options: ReadOptions) -> dict[str, np.ndarray]:
    if members is not None:
        return membership(read_members(members, options), stocks.bars)
    panel = stocks.panel
    return {} if panel is None else {name: panel.members(name) for name in panel.universes[1:]}


def _universe_name(asked: str | None, provenance: Provenance, universes: list[str], members_given: bool) -> str:
    if asked is not None:
        require_choice("universe", asked.lower(), ["all", *universes])
        return asked.lower()
    if provenance.universe in universes:
        return provenance.universe
    if members_given and len(universes) > 1:
        raise InputError(f"The members hold several universes ({listing(universes)}). Pass `--universe`.")
    return universes[0] if members_given and universes else "all"


def select(
    stocks: Stocks,
    provenance: Provenance,
    *,
    universe: str | None,
    members: Source,
    until: Day | None,
    transfer: bool,
    options: ReadOptions,
) -> Selection:
    bars = stocks.bars
    universes = _universes(stocks, members, options)
    name = _universe_name(universe, provenance, list(universes), members is not None)
    is_member = universes.get(name, np.ones(len(bars), bool))
    if leading_market(bars.markets) in provenance.markets and not transfer:
        is_foreign = ~np.isin(bars.markets, provenance.markets)
        bars.findings.leave_out(bars.symbols[is_foreign], "not ranked, as they are of another market")
        is_member = is_member & ~is_foreign[bars.stock]
    ever_members = np.flatnonzero(np.bincount(bars.stock[is_member]))
    if not len(ever_members):
        raise InputError(
            f"No stock of universe '{name}' can be ranked: none has a bar, in the model's market. {WAY_ON}"
        )
    require_clear_markets(bars, ever_members)
    calendar = shared_calendar(bars, ever_members)
    days = calendar.days if until is None else calendar.days[calendar.days <= as_day(until)]
    if not len(days):
        raise InputError(f"The prices start on {calendar.days[0]}, so they have no day until {until}.")
    return Selection(bars, name, is_member, calendar, days[-1])
