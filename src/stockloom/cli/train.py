"""`stockloom train`."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import stockloom as sl
from stockloom.cli import shared
from stockloom.cli.data import push_or_say_how
from stockloom.cli.reading import reads_prices
from stockloom.cli.shared import app
from stockloom.prices.options import INFER, ReadOptions

train = Typer(help="Train an editor, a forecaster or a generator. Run it again to resume.", no_args_is_help=True)
app.add_typer(train, name="train")

PushToHub = Annotated[str | None, Option(metavar="REPO", help="Upload the result to this private Hub repo.")]


def _finish(out: Path, last_day: str, repo: str | None) -> None:
    from stockloom.processes import is_main_process

    if is_main_process():
        print(f"Saved {out}. It has seen data until {last_day}.")
        if repo:
            push_or_say_how(out, repo, public=False)


@train.command()
def editor(
    panel: shared.Panel,
    out: shared.Out,
    until: shared.Until = None,
    preset: Annotated[str | None, Option(help="default, quick, thorough or paper.")] = None,
    universe: shared.Universe = None,
    teacher: Annotated[str | None, Option(metavar="MODEL", help="The forecaster whose scores it passes on.")] = None,
    parent: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Fine-tune this, such as editor-cn-2015.")
    ] = None,
    alpha158_only: Annotated[
        bool, Option("--alpha158-only", help="Edit Alpha158 alone, though the teacher has more factors.")
    ] = False,
    transfer: shared.Transfer = False,
    seed: shared.Seed = 0,
    settings: shared.Settings = None,
    push_to_hub: PushToHub = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Train a diffusion editor of factor windows."""
    trained = sl.train_editor(
        panel, out, until=until, preset=preset, universe=universe, teacher=teacher, parent=parent,
        alpha158_only=alpha158_only, transfer=transfer, seed=seed, settings=shared.settings(settings),
        overwrite=overwrite,
    )  # fmt: skip
    _finish(out, trained.last_day, push_to_hub)


@train.command()
def forecaster(
    panel: shared.Panel,
    out: shared.Out,
    until: shared.Until = None,
    since: shared.Since = None,
    universe: shared.Universe = None,
    backbone: Annotated[
        str | None, Option(help="Such as ridge, mlp, gru or lightgbm. Default: the best recipe.")
    ] = None,
    train_on: Annotated[str | None, Option(help="universe or all.")] = None,
    editor: shared.Editor = None,
    edit: shared.Edit = None,
    transfer: shared.Transfer = False,
    seed: shared.Seed = 0,
    settings: shared.Settings = None,
    push_to_hub: PushToHub = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Train a model that ranks stocks."""
    trained = sl.train_forecaster(
        panel, out, until=until, since=since, universe=universe, backbone=backbone, train_on=train_on, editor=editor,
        edit=shared.settings(edit), transfer=transfer, seed=seed, settings=shared.settings(settings),
        overwrite=overwrite,
    )  # fmt: skip
    _finish(out, trained.last_day, push_to_hub)


@train.command()
@reads_prices
def generator(
    prices: shared.Prices,
    out: shared.Out,
    until: shared.Until = None,
    preset: Annotated[str | None, Option(help="default, fine-tune, paper-small or paper-big.")] = None,
    parent: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Fine-tune this, such as generator-daily.")
    ] = None,
    seed: shared.Seed = 0,
    settings: shared.Settings = None,
    options: ReadOptions = INFER,
    push_to_hub: PushToHub = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Train or fine-tune a price generator."""
    trained = sl.train_generator(
        prices, out, until=until, preset=preset, parent=parent, seed=seed, settings=shared.settings(settings),
        options=options, overwrite=overwrite,
    )  # fmt: skip
    _finish(out, trained.model.config.last_day, push_to_hub)
