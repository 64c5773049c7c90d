"""Whether the last day's data has all arrived. A half-delivered day must not pass for a market that shrank."""

import numpy as np

from stockloom.errors import InputError, listing, require_range
from stockloom.factors.recent import FactorSource
from stockloom.forecasters.selection import Selection
from stockloom.prices.dated import DatedTable

EXPECTED_FOR_DAYS = 90  # a stock is missed for so long after its last bar, and then counts as delisted
EARLIER_BARS = (5, 20, 60)  # where the usual coverage of a factor is read
LONGEST_HOLIDAY_DAYS = 20
BAR_FIELDS = ("open", "high", "low", "close", "volume")


def _is_copy(bars: DatedTable, rows: np.ndarray) -> np.ndarray:
    """Whether each bar repeats the one before, as a feed's do when it has stopped."""
    is_copy = rows > bars.bounds[bars.stock[rows]]
    for name in (name for name in BAR_FIELDS if name in bars.values):
        is_copy &= bars[name][rows] == bars[name][rows - 1]
    # A close alone is often unchanged, so then only a whole market of them is suspect.
    return is_copy if "volume" in bars.values or (len(rows) > 2 and is_copy.mean() > 0.9) else np.zeros_like(is_copy)


def _is_incomplete(bars: DatedTable, rows: np.ndarray) -> np.ndarray:
    """A price that moved with no volume lacks its volume too."""
    return ~np.all([bars[name][rows] > 0 for name in BAR_FIELDS if name in bars.values], 0)


def _require_whole_calendar(selection: Selection, lookback: int) -> None:
    days = selection.calendar.days[selection.calendar.days <= selection.day][-lookback - 1 :]
    for hole in np.flatnonzero(np.diff(days).astype(int) > LONGEST_HOLIDAY_DAYS):
        raise InputError(
            f"No stock has a bar between {days[hole]} and {days[hole + 1]}, which the factors look back over. Get "
            "those days' prices. If the market really was closed, pass `--min-coverage 0`."
        )


def _require_whole_universe(selection: Selection, members: int, least: float) -> None:
    """A list of members that is cut short would sell the others as having left."""
    days = selection.calendar.days[selection.calendar.days <= selection.day]
    earlier = days[-EARLIER_BARS[0] - 1 :][0]
    usual = int(selection.is_member[selection.bars.date == earlier].sum())
    if members < least * usual:
        problem = f"universe '{selection.universe}' has {members:,} members, and had {usual:,} on {earlier}"
        raise _refusal(selection, problem, selection.day)


def _refusal(selection: Selection, problem: str, day: np.datetime64) -> InputError:
    earlier = selection.calendar.days[selection.calendar.days < day][-1:]
    until = f"rank an earlier day with `--until {earlier[0]}`" if len(earlier) else "wait"
    return InputError(
        f"The last day, {day}, is incomplete: {problem}. Get the whole day's data, or {until}. If the market really "
        "was so, lower `--min-coverage`."
    )


def _require_own_factors(selection: Selection, source: FactorSource, rows: np.ndarray, least: float) -> np.ndarray:
    """Returns which of `rows` lack an own factor that nearly all stocks usually have."""
    bars = selection.bars
    present = source.has_own_values(rows)
    first_rows = bars.bounds[bars.stock[rows]]
    earlier = [source.has_own_values(np.maximum(rows - back, first_rows)) for back in EARLIER_BARS]
    in_training = [factor.coverage for factor in source.own_factors]
    usual = np.max([in_training, *(then.mean(0) for then in earlier)], 0)
    today = present.mean(0)
    for factor, usual_share, share in zip(source.own_factors, usual, today, strict=True):
        has_fallen = usual_share - share > 1 - least
        is_absent = share == 0 and least > 0
        if has_fallen or is_absent:
            problem = f"the factor {factor.name} is missing or stale for {1 - share:.0%} of the stocks"
            raise _refusal(selection, problem, selection.day)
    return (~present & (usual > 0.9)).any(1)


def check_last_day(selection: Selection, source: FactorSource, min_coverage: float, is_latest: bool) -> dict[int, str]:
    """Refuse a last day on which less than `min_coverage` of the universe has sound data.

    Args:
        is_latest: whether the user asked for the latest day, not for one of their choice.

    Returns:
        What is wrong with each stock that has a bar on that day, but not one to trade on.
    """
    require_range("`--min-coverage`", min_coverage, 0, 1)
    bars = selection.bars
    day = selection.day
    next_day = selection.calendar.next_day(day)
    has_one_calendar = len(selection.calendar.stocks) == len(bars.symbols)
    if is_latest and min_coverage and has_one_calendar and str(next_day) <= bars.findings.last_date:
        raise _refusal(selection, "its rows hold no close, or no trading", next_day)
    latest = selection.latest_rows(selection.calendar.stocks)
    expected = latest[(latest >= 0) & selection.is_member[latest] & (bars.date[latest] > day - EXPECTED_FOR_DAYS)]
    if min_coverage and has_one_calendar:
        _require_whole_calendar(selection, source.lookback + 1)
        _require_whole_universe(selection, len(expected), min_coverage)
    is_absent = bars.date[expected] < day
    rows = expected[~is_absent]
    faults = {"a copy of the bar before": _is_copy(bars, rows)}
    if source.with_alpha158 or (source.formulas and "high" in bars.values and "volume" in bars.values):
        faults["a bar with parts missing"] = _is_incomplete(bars, rows)
    unsound = np.union1d(expected[is_absent], rows[np.any(list(faults.values()), 0)])
    if len(expected) - len(unsound) < min_coverage * len(expected):
        counts = {"no bar": is_absent.sum()} | {fault: mask.sum() for fault, mask in faults.items()}
        causes = " and ".join(f"{count:,} have {fault}" for fault, count in counts.items() if count)
        names = listing(bars.symbols[bars.stock[unsound]], 5)
        raise _refusal(selection, f"of {len(expected):,} stocks, {causes} ({names})", day)
    if len(rows) and source.own_factors:
        faults["a missing or stale factor"] = _require_own_factors(selection, source, rows, min_coverage)
    if is_absent.any():
        absent = bars.symbols[bars.stock[expected[is_absent]]]
        bars.findings.notes.append(
            f"Not ranked on {day}, as they have no bar ({len(absent):,}): {listing(absent, 30)}."
        )
    return {int(stock): fault for fault, mask in faults.items() for stock in bars.stock[rows[mask]]}
