"""Commands that fetch, prepare and share data."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import stockloom as sl
from stockloom.cli import shared
from stockloom.cli.reading import reads_prices
from stockloom.cli.shared import app
from stockloom.errors import InputError
from stockloom.prices.options import INFER, ReadOptions
from stockloom.resources import preset_names


@app.command()
def demo(out: shared.Out = Path("demo"), overwrite: shared.Overwrite = False) -> None:
    """Run both jobs on built-in data."""
    sl.demo(out, overwrite, show=True)


@app.command()
@reads_prices
def prepare(
    prices: shared.Prices,
    out: shared.Out,
    members: shared.Members = None,
    sectors: shared.Sectors = None,
    benchmark: shared.Benchmark = None,
    factors: shared.Factors = None,
    factor_age: Annotated[
        int | None, Option(metavar="DAYS", help="Carry your factors forward for so long. Default: by their spacing.")
    ] = None,
    formulas: Annotated[
        list[str] | None,
        Option(metavar="FILE|SET", help=f"More factors: a file, or {', '.join(preset_names('formulas'))}."),
    ] = None,
    alpha158: Annotated[bool, Option(help="Compute Alpha158 beside your own factors.")] = True,
    label: Annotated[
        str, Option(help="tradable: from the next close. paper: from today's. Or a formula.")
    ] = "tradable",
    horizon: Annotated[int | None, Option(help="Days in the label. Default: 5.")] = None,
    options: ReadOptions = INFER,
    overwrite: shared.Overwrite = False,
) -> None:
    """Turn prices into a panel of factors and labels."""
    sl.prepare(
        prices, out, members=members, sectors=sectors, benchmark=benchmark, factors=factors, formulas=formulas,
        factor_age=factor_age, alpha158=alpha158, label=label, horizon=horizon, options=options, overwrite=overwrite,
    )  # fmt: skip


@app.command()
def screen(
    panel: shared.Panel,
    out: shared.Out,
    universe: shared.Universe = None,
    since: shared.Since = None,
    until: Annotated[
        str | None, Option(metavar="DATE", help="The last day to look at. Keep your test days out.")
    ] = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Find out which factors predict the label, and which repeat each other."""
    sl.screen(panel, out, universe=universe, since=since, until=until, overwrite=overwrite, show=True)
    print(f"Report: {out / 'report.html'}")


@app.command()
def augment(
    panel: shared.Panel,
    editor: Annotated[str, Option(metavar="MODEL", help="A folder, a Hub id or editor-cn-2015.")],
    out: shared.Out,
    universe: shared.Universe = None,
    copies: Annotated[int, Option(help="Edits of each window.")] = 1,
    until: shared.Until = None,
    since: shared.Since = None,
    seed: shared.Seed = 0,
    edit: shared.Edit = None,
    transfer: shared.Transfer = False,
    overwrite: shared.Overwrite = False,
) -> None:
    """Save edited windows as a Dataset for your own trainer."""
    sl.augment(
        panel, editor, out, universe=universe, copies=copies, until=until, since=since, seed=seed,
        edit=shared.settings(edit), transfer=transfer, overwrite=overwrite,
    )  # fmt: skip


@app.command()
def download(
    symbols: Annotated[list[str], Argument(help="Yahoo symbols, such as AAPL or 600519.SS.")],
    out: shared.Out,
    since: shared.Since = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Fetch daily bars through yfinance."""
    sl.download(symbols, out, since, overwrite)


@app.command()
def push(
    folder: Annotated[Path, Argument(help="A saved model or panel.")],
    repo: Annotated[str, Argument(help="The Hub repo, as owner/name.")],
    public: Annotated[bool, Option("--public", help="Let everyone see it.")] = False,
) -> None:
    """Upload a model or a panel to the Hugging Face Hub, privately."""
    push_or_say_how(folder, repo, public)


def push_or_say_how(folder: Path, repo: str, public: bool) -> None:
    try:
        sl.push(folder, repo, public)
    except InputError as error:
        if error.__cause__ is None:  # a refusal, which another try would meet again
            raise
        command = f"stockloom push {folder} {repo}" + (" --public" if public else "")
        raise InputError(f"{error.wording} Retry with: {command}") from error
