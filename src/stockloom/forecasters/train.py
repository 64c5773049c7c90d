"""Training a forecaster."""

from typing import Any

import numpy as np

from stockloom.augmenters.edits import FreshEdits, require_fit
from stockloom.dates import Day, as_day
from stockloom.editor.pipeline import FactorEditPipeline, load_editor
from stockloom.errors import require_choice
from stockloom.factors import alpha158
from stockloom.factors.normalizer import RobustNormalizer
from stockloom.factors.panel import Panel, load_panel
from stockloom.factors.scope import panel_facts, universe_facts
from stockloom.factors.windows import Samples, WindowStore, group_names, training_rows
from stockloom.forecasters.backbones import Backbone
from stockloom.forecasters.fit import fit_network, score_samples
from stockloom.forecasters.forecaster import Forecaster, sizes_of
from stockloom.forecasters.networks import BACKBONES, build_network, recipe, uses_sectors
from stockloom.outputs import SCRATCH, OutputFolder, PathLike, fingerprint
from stockloom.processes import process_rank
from stockloom.progress import log
from stockloom.training import get_accelerator, seeded, weights_digest, write_loss_log

BEST_BACKBONE = "ensemble"
CARD_WINDOWS = 10_000


def describe_training(
    panel: Panel,
    network: Backbone,
    samples: Samples,
    last_day: np.datetime64,
    universe: str | None,
    settings: dict[str, Any],
    **more: Any,
) -> dict[str, Any]:
    """The facts that a forecaster stores, for its card and its guards."""
    stocks = np.count_nonzero(np.bincount(panel.bars.stock[samples.rows]))
    names = ["relative " * member["relative"] + member["backbone"] for member in settings["members"]]
    shown = settings | {"members": names} | more
    shown_days = samples.every_nth_day(1 + len(samples) // CARD_WINDOWS)
    labels = shown_days.labels.cpu().numpy()
    losses = {
        "Squared error on training windows": score_samples(network, shown_days) - labels,
        "The same for a score of zero": labels,
    }
    needs = "your own factors" if panel.factor_names != alpha158.NAMES else "sectors" if uses_sectors(network) else None
    return {
        "results": {name: round(float(np.square(errors).mean()), 4) for name, errors in losses.items()},
        "needs": needs,
        "last_day": str(last_day),
        **panel_facts(panel),
        **universe_facts(panel, universe, samples.rows),
        "data": f"{len(samples):,} windows of {stocks:,} stocks (market: {panel.market})",
        "settings": {"backbone": shown["backbone"], "members": shown["members"], **more} if shown["members"] else shown,
    }


def open_editor(
    editor: PathLike | FactorEditPipeline | None, settings: dict[str, Any] | None
) -> tuple[FactorEditPipeline | None, dict[str, Any]]:
    """The editor, and a forecaster's settings with the editor's window as their default."""
    pipeline = None if editor is None else load_editor(editor)
    return pipeline, ({} if pipeline is None else {"window": pipeline.window}) | (settings or {})


def train_forecaster(
    panel: PathLike | Panel,
    out: PathLike,
    *,
    until: Day | None = None,
    since: Day | None = None,
    universe: str | None = None,
    backbone: str | None = None,
    train_on: str | None = None,
    editor: PathLike | FactorEditPipeline | None = None,
    edit: dict[str, Any] | None = None,
    seed: int = 0,
    settings: dict[str, Any] | None = None,
    transfer: bool = False,
    overwrite: bool = False,
) -> Forecaster:
    """Train a forecaster for `universe` and save it to `out`.

    A named `backbone` trains on the universe's own stocks, or on every stock with `train_on="all"`. With no backbone,
    the best known recipe is used: an ensemble trained on every stock. With `editor`, each batch is edited afresh;
    `transfer` admits an editor of another market or label.
    """
    panel = load_panel(panel)
    require_choice("backbone", backbone or BEST_BACKBONE, BACKBONES)
    train_on = train_on or ("universe" if backbone or editor is not None else "all")
    require_choice("train_on", train_on, ("universe", "all"))
    panel.members(universe)
    pipeline, overrides = open_editor(editor, settings)
    chosen, last_day = recipe(backbone or BEST_BACKBONE, overrides), panel.last_day(until)
    rows = training_rows(panel, chosen, last_day, since, universe if train_on == "universe" else None)
    known, device, edits, seen = group_names(panel, rows), get_accelerator().device, None, last_day
    if pipeline is not None:
        require_fit(pipeline, panel, chosen["window"], transfer)
        edits = FreshEdits(pipeline.to(device), known["sector"], len(rows), **edit or {})
        if (seen := max(last_day, as_day(pipeline.last_day))) > last_day:
            log.warning("The editor saw data until %s, so this forecaster can be tested only after that.", seen)
    run = fingerprint(
        panel.identity(),
        last_day,
        since,
        universe,
        train_on,
        chosen,
        seed,
        edit or {},
        editor_digest(pipeline),
        process_rank()[1],
    )
    folder = OutputFolder(out, overwrite, run, kind="forecaster", inputs=[panel, editor])
    if not folder.finished:
        with folder.writing() as partial:
            normalizer = RobustNormalizer.fit_panel(panel, last_day) if pipeline is None else pipeline.normalizer
            store = WindowStore.of_panel(panel, normalizer, chosen["window"], rows).to(device)
            samples = Samples.of_rows(store, panel.bars, rows, panel.groups, known, panel.labels)
            with seeded(seed):
                network = build_network(chosen, sizes_of(normalizer, chosen["window"], known))
            losses = fit_network(network, chosen, samples, seed, edits, scratch=partial / SCRATCH)
            facts = describe_training(
                panel, network, samples, seen, universe, chosen, seed=seed, edited=edits is not None
            )
            if process_rank()[0] == 0:
                Forecaster(network, normalizer, chosen, known, facts).save_pretrained(partial)
                write_loss_log(partial, losses)
    return Forecaster.from_pretrained(out)


def editor_digest(editor: FactorEditPipeline | None) -> str | None:
    if editor is None:
        return None
    return fingerprint(weights_digest(editor.transformer, editor.student, editor.steering), editor.config.defaults)
