"""Whether a jump is real, a split or typo, or cannot be told. No rule here looks at a later bar.

`scripts/studies/jumps.py` measures these rules on real prices.
"""

import math
from dataclasses import dataclass

from stockloom.prices.findings import Verdict
from stockloom.prices.jump_evidence import LEAST_FALL, LEAST_RISE, LONG_ABSENCE_DAYS, PAUSE_DAYS, Evidence

_WHOLE = (2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 20, 25, 30, 35, 40, 50, 60, 75, 80, 100, 200, 1000, 10_000)
THREE_FOR_TWO = 2 / 3
SPLITS = (THREE_FOR_TWO, 2 / 5, *_WHOLE, *(1 / shares for shares in _WHOLE))  # the price after over the price before
SMALL_SPLITS = (4 / 5, 3 / 4, 3 / 2)  # rare, and no larger than many a real move
BONUS_ISSUES = tuple(10 / shares for shares in (*range(11, 21), 22, 25, 28, 30, 35, 40))
# A gap within these bounds is too small for any of `SPLITS`, whatever the stock did besides.
SMALL_FALL = 0.78
SMALL_RISE = 1.7
BEYOND_BELIEF = 20

# The `news_points` that make a jump real. The nearer it is to a usual split, the more it needs.
NEWS_IN_SMALL_JUMP = 2.0
NEWS_SHORT_OF_3_FOR_2 = 4.0
NEWS = 4.9
NEWS_AT_WHOLE_RATIO = 7.0
# Below these points a bar is an ordinary one. Between the two bounds a jump is undecided.
ORDINARY_WHOLE_BAR = 2.0
ORDINARY_PART_OF_BAR = -0.25
LEAST_DEVIATIONS = 7  # a split is at least so many times the usual move


@dataclass(frozen=True)
class Ruling:
    """`ratio` is what to take out of the move if it is a split."""

    verdict: Verdict
    ratio: float
    reason: str


def _miss(gap: float, ratio: float) -> float:
    return abs(math.log(gap / ratio))


def _nearest(gap: float, ratios: tuple[float, ...]) -> float:
    return min(ratios, key=lambda ratio: _miss(gap, ratio))


def _tolerance(jump: Evidence) -> float:
    """How far an ordinary night, or an ordinary day if the open is not known, takes a price from an exact ratio."""
    return min(max(0.04, 2 * jump.volatility), 0.06) * (1.5 if math.isnan(jump.open) else 1)


def _best_ratio(jump: Evidence) -> float:
    ratios = BONUS_ISSUES + SPLITS if jump.is_chinese_stock else SPLITS + SMALL_SPLITS
    ratio = _nearest(jump.gap, ratios)
    return ratio if _miss(jump.gap, ratio) < _tolerance(jump) else jump.gap


def _size_points(ratio: float) -> float:
    """The larger a move, the rarer it is in truth. This is zero at 3-for-2."""
    return 0.8 * math.log2(abs(math.log(ratio)) / 0.4)


def news_points(jump: Evidence, ratio: float) -> float:
    """How unusual the bar would still be with a split of `ratio` taken out. A point is about a doubling of the odds.

    A split leaves the money traded and the day's range as they were, and the open at the exact ratio. News does not.
    """
    points = 0.6 * math.log2(1 + _miss(jump.gap, ratio) / jump.volatility)
    points += 1.2 * math.log2(jump.volatility / 0.02)  # in turmoil, a large move needs less explaining
    points -= _size_points(ratio)
    if not math.isnan(jump.volume):
        # A typo leaves the shares traded as they were, so a rise gets only part of the credit for its money.
        money = jump.volume * min(ratio, math.sqrt(ratio))
        points += math.log2(min(max(money, 0.7), 32))
    if not math.isnan(jump.spread + jump.usual_spread):
        points += math.log2(max((jump.spread + 0.005) / (jump.usual_spread + 0.005), 0.7))
    return points


def _lowest_after_missing_rows(jump: Evidence) -> float:
    """How far the price may well have fallen if the days without a bar were traded, and not a suspension."""
    one_limit = 1 - jump.limit
    by_limits = one_limit ** min(jump.missed_days + 1, 3)
    by_drift = one_limit * math.exp(-2 * jump.volatility * math.sqrt(jump.missed_days))
    return min(by_limits, by_drift)


def _beyond_limit(jump: Evidence) -> tuple[Verdict, str] | None:
    """A fall past the price limit is a bonus issue, unless the limit was lifted, as it may be after a suspension."""
    if not jump.is_chinese_stock or jump.limit >= 1 or jump.gap >= 1 - jump.limit:
        return None
    was_lifted = jump.spread > math.log((1 + jump.limit) / (1 - jump.limit))
    if jump.days > PAUSE_DAYS and jump.is_adjusted:
        return Verdict.REAL, "the vendor's adjusted prices keep it"
    if jump.days > PAUSE_DAYS and (was_lifted or not jump.volume * jump.gap < 12):
        return Verdict.UNDECIDED, "beyond the price limit, which a suspension may have lifted"
    if was_lifted:
        return None
    if jump.is_adjusted:
        return (Verdict.UNDECIDED, "beyond the price limit in adjusted prices") if jump.gap < SMALL_FALL else None
    if jump.missed_days and jump.gap > _lowest_after_missing_rows(jump):
        return Verdict.UNDECIDED, "beyond one day's price limit, but the rows of the days before may be missing"
    return Verdict.SPLIT, "beyond the price limit"


def _is_ordinary(jump: Evidence, ratio: float) -> bool:
    """Whether trading shows that nothing happened, beside a move far beyond the stock's usual ones."""
    bound = ORDINARY_WHOLE_BAR if jump.is_whole_bar else ORDINARY_PART_OF_BAR
    stands_out = abs(math.log(jump.gap)) > LEAST_DEVIATIONS * jump.volatility
    stands_out &= not jump.usual_spread > 0.25  # as in the first days of a listing
    return jump.shows_trading and stands_out and news_points(jump, ratio) < bound


def _small_jump(jump: Evidence) -> tuple[Verdict, str]:
    ratio = _nearest(jump.gap, SMALL_SPLITS)
    is_exact = _miss(jump.gap, ratio) < _tolerance(jump)
    if jump.is_adjusted or not is_exact or abs(math.log(jump.gap)) < 3 * jump.volatility:
        return Verdict.REAL, "too small for a split"
    points = news_points(jump, ratio) + _size_points(ratio)
    if jump.shows_trading and points > NEWS_IN_SMALL_JUMP:
        return Verdict.REAL, "trading shows news"
    if jump.is_whole_bar and points < ORDINARY_PART_OF_BAR:
        return Verdict.SPLIT, "an exact ratio on an ordinary day"
    return Verdict.UNDECIDED, "near an exact ratio, with little sign of news"


def _points_needed(jump: Evidence, ratio: float, is_exact: bool) -> float:
    if ratio != THREE_FOR_TWO:
        return NEWS_AT_WHOLE_RATIO if is_exact else NEWS
    return NEWS_SHORT_OF_3_FOR_2 if jump.gap > 1.08 * ratio else NEWS


def _large_jump(jump: Evidence) -> tuple[Verdict, str]:
    ratio = _nearest(jump.gap, SPLITS)
    is_exact = _miss(jump.gap, ratio) < _tolerance(jump)
    if not 1 / BEYOND_BELIEF < jump.gap < BEYOND_BELIEF:
        if is_exact and not jump.spread > 0.25:
            return Verdict.SPLIT, "an exact ratio, and too large to be real"
        return Verdict.UNDECIDED, "too large to believe"
    if jump.spread > 1.1 * abs(math.log(jump.gap)) and 1 / 4 < jump.close < 4:
        return Verdict.REAL, "the day's range is wider than the gap"
    is_ordinary = _is_ordinary(jump, ratio)
    if is_exact and is_ordinary and not jump.is_adjusted:
        return Verdict.SPLIT, "an exact ratio on an ordinary day"
    if jump.shows_trading and news_points(jump, ratio) > _points_needed(jump, ratio, is_exact):
        return Verdict.REAL, "trading shows news"
    if jump.is_adjusted and not is_ordinary and (jump.shows_trading or 0.11 < jump.gap < 9):
        return Verdict.REAL, "the vendor's adjusted prices keep it"
    if not jump.shows_trading:
        return Verdict.UNDECIDED, "closes alone cannot tell a split from a real move"
    if not is_exact and is_ordinary:
        return Verdict.UNDECIDED, "no usual split, but no sign of news either"
    return Verdict.UNDECIDED, "it could be news, or a split on a busy day"


def _verdict(jump: Evidence) -> tuple[Verdict, str]:
    if jump.days >= LONG_ABSENCE_DAYS and not jump.is_chinese_stock:
        return Verdict.UNDECIDED, "after so long an absence, the symbol may be another company's"
    if found := _beyond_limit(jump):
        return found
    if jump.is_chinese_stock and jump.days > PAUSE_DAYS and jump.gap >= 1 - jump.limit and jump.gap < BEYOND_BELIEF:
        return Verdict.REAL, "trading resumed after a suspension"
    if not SMALL_FALL < jump.gap < SMALL_RISE:
        return _large_jump(jump)
    if not LEAST_FALL < jump.gap < LEAST_RISE:
        return _small_jump(jump)
    if not 1 / 4 < jump.close < 4 or (not 1 / 2 < jump.close < 2 and not jump.volume > 1.2 and jump.volatility < 0.05):
        return Verdict.UNDECIDED, "a great move within the day, on ordinary volume"
    return Verdict.REAL, "the price moved there within the day"


def judge(jump: Evidence) -> Ruling:
    verdict, reason = _verdict(jump)
    is_overnight = not max(LEAST_FALL, 1 - jump.limit) < jump.gap < LEAST_RISE
    may_be_another_company = jump.days >= LONG_ABSENCE_DAYS and not jump.is_chinese_stock
    return Ruling(verdict, _best_ratio(jump) if is_overnight and not may_be_another_company else jump.close, reason)
