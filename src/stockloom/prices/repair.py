"""Keep filler rows, wrong prices and unadjusted splits out of returns. Cleaning a bar never looks at a later bar.

Repaired bars have three more columns: `session` numbers each stock's trading days, `bridged` marks the bars from
which a split or a typo was taken out, and `undecided` those whose jump could not be judged.
"""

import math
from dataclasses import replace

import numpy as np

from stockloom.prices.adjustment import PRICES
from stockloom.prices.calendars import session_numbers
from stockloom.prices.dated import DatedTable
from stockloom.prices.findings import Jump, Verdict
from stockloom.prices.jump_choices import NO_CHOICES, Choice, JumpChoices
from stockloom.prices.jump_evidence import USUAL_DAYS, Evidence, gather_evidence
from stockloom.prices.jump_verdicts import SMALL_FALL, SMALL_RISE, Ruling, judge
from stockloom.prices.wrong_prices import blank_impossible, correct_wrong_prices

SETTLED = "settled by the user"


def _drop_filler(bars: DatedTable) -> DatedTable:
    """Vendors fill a suspension or a holiday with the last close and no volume."""
    if "volume" not in bars.values:
        return bars
    rows = np.flatnonzero(bars["volume"][1:] == 0) + 1
    rows = rows[bars.stock[rows] == bars.stock[rows - 1]]
    filler = np.zeros(len(bars), bool)
    filler[rows] = np.isclose(bars["close"][rows], bars["close"][rows - 1], rtol=1e-5, atol=0)
    return bars.drop(filler, "no trading")


def _undoes(evidence: Evidence, earlier: Jump) -> bool:
    left = abs(math.log(evidence.close * (1 + earlier.move)))
    return left < min(0.2, abs(math.log1p(earlier.move)) / 2)


def _ruling(evidence: Evidence, recent: dict[int, Jump]) -> Ruling:
    """`recent` holds the stock's jumps that were not real, by how many bars ago they were."""
    if 1 in recent and _undoes(evidence, recent[1]):  # the way back from a spike is as real as the way there
        return Ruling(recent[1].verdict, 1 / recent[1].ratio, "it undoes the jump of the day before")
    if any(jump.verdict is Verdict.SPLIT for jump in recent.values()):  # the usual volume was in other shares
        evidence = replace(evidence, volume=math.nan)
    return judge(evidence)


def _chosen(jump: Jump, choice: Choice | None, for_all: Verdict | None) -> Jump:
    if choice is None and for_all is not None and jump.verdict is Verdict.UNDECIDED:
        choice = Choice(for_all)
    if choice is None:
        return jump
    ratio = jump.ratio
    if not math.isnan(choice.ratio):  # people write a 2-for-1 as 2 or as 0.5, and the prices show which way it went
        ratio = min(choice.ratio, 1 / choice.ratio) if jump.move < 0 else max(choice.ratio, 1 / choice.ratio)
    return replace(jump, verdict=choice.verdict, ratio=ratio, evidence=f"{jump.evidence.partition(':')[0]}: {SETTLED}")


def _find_jumps(bars: DatedTable, choices: JumpChoices) -> dict[int, Jump]:
    """The jumps by row. Real ones are listed only where they are as large as a usual split."""
    by_row = choices.by_row(bars)
    jumps: dict[int, Jump] = {}
    for evidence in gather_evidence(bars, also=np.array(list(by_row), int)):
        row = evidence.row
        earlier = range(max(row - USUAL_DAYS, bars.bounds[bars.stock[row]]), row)
        recent = {row - own: jumps[own] for own in earlier if own in jumps and jumps[own].verdict is not Verdict.REAL}
        ruling = _ruling(evidence, recent)
        if ruling.verdict is Verdict.REAL and SMALL_FALL < evidence.gap < SMALL_RISE and row not in by_row:
            continue
        symbol = bars.symbols[bars.stock[row]]
        date = str(bars.date[row])
        reasons = f"{evidence.describe()}: {ruling.reason}"
        jump = Jump(symbol, date, ruling.verdict, evidence.close - 1, ruling.ratio, reasons)
        jumps[row] = _chosen(jump, by_row.get(row), choices.for_all)
    return jumps


def _take_out(bars: DatedTable, ratios: dict[int, float]) -> None:
    """Treat each ratio like a split that the vendor missed: later prices and `factor` are multiplied by `rescaled`."""
    if not ratios:
        return
    scale = np.ones(len(bars), bars["close"].dtype)
    for row, ratio in ratios.items():
        scale[row : bars.bounds[bars.stock[row] + 1]] /= ratio
    bars.values |= {name: bars[name] * scale for name in PRICES if name in bars.values}
    if "volume" in bars.values:
        bars.values["volume"] = bars["volume"] / scale
    factor = bars.values.get("factor", 1)
    bars.values["factor"] = np.where(np.isnan(factor), 1, factor).astype(scale.dtype) * scale
    bars.values["rescaled"] = bars.values.get("rescaled", 1) * scale


def _mark(bars: DatedTable, name: str, rows: list[int], value: bool = True) -> None:
    bars.values[name] = bars[name].copy() if name in bars.values else np.zeros(len(bars), bool)
    bars[name][rows] = value


def _rows_with(jumps: dict[int, Jump], verdict: Verdict) -> list[int]:
    return [row for row, jump in jumps.items() if jump.verdict is verdict]


def _own_copy(bars: DatedTable) -> DatedTable:
    return replace(bars, values=dict(bars.values), findings=bars.findings.copy())


def repair(bars: DatedTable, choices: JumpChoices = NO_CHOICES) -> DatedTable:
    """Bars fit for returns: traded days only, with splits taken out. An undecided jump stays as the file has it."""
    bars = _drop_filler(_own_copy(bars))
    blank_impossible(bars)
    guessed_closes = correct_wrong_prices(bars)
    jumps = _find_jumps(bars, choices)
    splits = _rows_with(jumps, Verdict.SPLIT)
    _take_out(bars, {row: jumps[row].ratio for row in splits})
    _mark(bars, "bridged", [*splits, *guessed_closes])
    _mark(bars, "undecided", _rows_with(jumps, Verdict.UNDECIDED))
    bars.values["session"] = session_numbers(bars)
    bars.findings.jumps = list(jumps.values())
    return bars


def jumps_by_row(bars: DatedTable) -> dict[int, Jump]:
    """The listed jumps of repaired `bars` that they still have a row for."""
    stock_of = {symbol: stock for stock, symbol in enumerate(bars.symbols)}
    jumps = bars.findings.jumps
    if not jumps:
        return {}
    dates = np.array([jump.date for jump in jumps], "M8[D]")
    rows = bars.latest_rows(np.array([stock_of.get(jump.symbol, -1) for jump in jumps]), dates)
    present = (rows >= 0) & (bars.date[rows] == dates)
    return {int(row): jump for row, jump, is_present in zip(rows, jumps, present, strict=True) if is_present}


def settle(bars: DatedTable, choices: JumpChoices) -> DatedTable:
    """Apply a user's choices to bars that were repaired without them, as a panel's were."""
    if choices is NO_CHOICES:
        return bars
    bars, by_row = _own_copy(bars), choices.by_row(bars)
    before = jumps_by_row(bars)
    for row in by_row.keys() - before.keys():
        move = float(bars["close"][row] / bars["close"][row - 1]) - 1
        before[row] = Jump(
            bars.symbols[bars.stock[row]], str(bars.date[row]), Verdict.REAL, move, 1 + move, f"{move:+.1%}"
        )
    after = {row: _chosen(jump, by_row.get(row), choices.for_all) for row, jump in sorted(before.items())}

    def removed(jump: Jump) -> float:
        return jump.ratio if jump.verdict is Verdict.SPLIT else 1.0

    changes = {row: removed(jump) / removed(before[row]) for row, jump in after.items()}
    _take_out(bars, {row: ratio for row, ratio in changes.items() if ratio != 1})
    for name, verdict in (("bridged", Verdict.SPLIT), ("undecided", Verdict.UNDECIDED)):
        _mark(bars, name, list(after), False)
        _mark(bars, name, _rows_with(after, verdict))
    bars.findings.jumps = list(after.values())
    return bars


def undecided_jumps(bars: DatedTable, rows: np.ndarray | None = None) -> dict[int, Jump]:
    """The undecided jumps by row: all of them, or those among `rows`."""
    if "undecided" not in bars.values or not bars["undecided"].any():
        return {}
    wanted = np.flatnonzero(bars["undecided"]) if rows is None else rows[bars["undecided"][rows]]
    listed = jumps_by_row(bars)
    return {row: listed[row] for row in wanted.tolist()}
