"""What a user says about jumps, and the refusal that asks them to."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from stockloom.errors import InputError
from stockloom.prices.dated import DatedTable
from stockloom.prices.findings import Jump, Verdict
from stockloom.prices.lists import read_by_symbol
from stockloom.prices.options import ReadOptions
from stockloom.prices.symbols import match_symbols

WORDS = {"real": Verdict.REAL, "split": Verdict.SPLIT, "splits": Verdict.SPLIT, "typo": Verdict.SPLIT}
JUMPS_LISTED = 20


@dataclass(frozen=True)
class Choice:
    """`ratio` is NaN where the user leaves it to the prices."""

    verdict: Verdict
    ratio: float = np.nan


@dataclass(frozen=True)
class JumpChoices:
    """`for_all` settles every undecided jump. A row of `table` overrules any verdict."""

    for_all: Verdict | None = None
    table: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["symbol", "date", "verdict", "ratio"]))

    def by_row(self, bars: DatedTable) -> dict[int, Choice]:
        """The table's choices. Those for other stocks or years are passed over, so one table serves every run."""
        if self.table.empty:
            return {}
        stocks = match_symbols(self.table["symbol"].to_numpy(), bars.symbols)
        dates = self.table["date"].to_numpy().astype("M8[D]")
        rows = bars.latest_rows(stocks, dates)
        own = bars.stock[rows]
        within = (rows >= 0) & (dates > bars.date[bars.bounds[own]]) & (dates <= bars.date[bars.bounds[own + 1] - 1])
        if (no_bar := within & (bars.date[rows] != dates)).any():
            raise InputError(
                f"The table of jumps names {self.table['symbol'][no_bar].iloc[0]} on {dates[no_bar][0]}, when it has "
                "no bar. Give the first day at the new price."
            )
        chosen = self.table[within]
        return dict(
            zip(
                rows[within].tolist(),
                map(Choice, map(WORDS.__getitem__, chosen["verdict"]), chosen["ratio"]),
                strict=True,
            )
        )


NO_CHOICES = JumpChoices()


def read_jump_choices(options: ReadOptions) -> JumpChoices:
    if options.jumps is None:
        return NO_CHOICES
    if isinstance(options.jumps, str) and options.jumps in WORDS:
        return JumpChoices(for_all=WORDS[options.jumps])
    table, _ = read_by_symbol(options.jumps, ["date", "verdict"], ["ratio"], options)
    words = table["verdict"].astype("str").str.lower()
    if not (known := words.isin(list(WORDS))).all():
        raise InputError(
            f"In the table of jumps, a verdict is real or split, not {table['verdict'][~known].iloc[0]!r}."
        )
    table = table.reindex(columns=["symbol", "date", "ratio"]).assign(verdict=words)
    if (table["ratio"] <= 0).any() or table["date"].isna().any():
        raise InputError("In the table of jumps, each row needs a date, and a ratio must be positive.")
    if (twice := table.drop_duplicates().duplicated(["symbol", "date"])).any():
        raise InputError(f"The table of jumps has two verdicts for one day of {table['symbol'][twice.idxmax()]}.")
    return JumpChoices(table=table)


class UndecidedJumps(InputError):
    """A result rests on jumps that the prices cannot settle. `jumps` has them all, ready to edit and pass back."""

    def __init__(self, jumps: Sequence[Jump], what: str) -> None:
        self.undecided = list(jumps)
        self.jumps = pd.DataFrame(map(vars, jumps)).astype({"verdict": "str"})
        lines = [f"  {jump}: {jump.evidence}" for jump in jumps[:JUMPS_LISTED]]
        if len(jumps) > JUMPS_LISTED:
            lines.append(f"  and {len(jumps) - JUMPS_LISTED:,} more")
        super().__init__(
            f"{what} depends on whether these jumps are real moves or splits, and the prices cannot tell:\n"
            + "\n".join(lines)
            + "\nPass `--jumps real` or `--jumps splits` to settle them all, or `--jumps FILE` with a table that gives "
            "each the verdict real or split, like:\n"
            f"  symbol,date,verdict\n  {jumps[0].symbol},{jumps[0].date},real"
        )

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return InputError, (str(self),)
