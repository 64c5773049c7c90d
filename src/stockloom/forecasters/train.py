"""Training a forecaster, alone or as one run of a study."""

import copy
from typing import Any

import numpy as np

from stockloom.augmenters.base import AugmentFunction, OwnAugmenter
from stockloom.augmenters.edits import EditSettings, FreshEdits, require_fit, with_editors_window
from stockloom.dates import Day, as_day
from stockloom.editor.pipeline import FactorEditPipeline, load_editor
from stockloom.errors import InputError, require_choice
from stockloom.factors import alpha158
from stockloom.factors.panel import Panel, load_panel
from stockloom.factors.provenance import Provenance, describe_data
from stockloom.factors.training_data import TrainingData
from stockloom.factors.windows import Samples
from stockloom.forecasters.base import Shape
from stockloom.forecasters.fit import Lesson, fit_network
from stockloom.forecasters.forecaster import Forecaster, shape_of
from stockloom.forecasters.own_models import OwnModel
from stockloom.forecasters.recipes import ENSEMBLE, Recipe, load_recipe
from stockloom.forecasters.reliance import reliance
from stockloom.forecasters.scoring import score_samples
from stockloom.hardware import current_hardware, seeded
from stockloom.outputs import OutputFolder, PathLike, fingerprint
from stockloom.progress import log
from stockloom.settings import Overrides
from stockloom.training.loop import IN_MEMORY, Workspace
from stockloom.training.objective import require_seed
from stockloom.training.runs import Trained, run_identity, train_and_save, weights_digest

CARD_WINDOWS = 10_000
RELIANCE_WINDOWS = 2000


def fit_forecaster(
    data: TrainingData,
    recipe: Recipe,
    lesson: Lesson,
    seed: int,
    workspace: Workspace = IN_MEMORY,
    editor: FactorEditPipeline | None = None,
) -> Trained[Forecaster]:
    """The one way to fit a forecaster. It has seen what `data` and any `editor` have, and has no card yet."""
    if lesson.start is not None:
        network = copy.deepcopy(lesson.start)
    else:
        with seeded(seed):
            network = recipe.build(shape_of(data.normalizer, recipe.data.window_days, data.known_groups))
    losses = fit_network(network, recipe, lesson, seed, workspace)
    last_day = data.until if editor is None else max(data.until, as_day(editor.last_day))
    provenance = Provenance.of("forecaster", data.panel, lesson.samples.rows, last_day, data.universe)
    return Trained(Forecaster(network, data.normalizer, recipe, data.known_groups, provenance), losses)


def write_card_facts(forecaster: Forecaster, panel: Panel, samples: Samples, **how: object) -> None:
    """Give a forecaster its card, from the `samples` that it trained on. `how` joins the settings shown."""
    recipe = forecaster.recipe
    provenance = forecaster.provenance
    if recipe.backbone == ENSEMBLE:
        settings: dict[str, Any] = {"members": [member.title for member in recipe.members]}
    else:
        settings = recipe.data.flat() | recipe.members[0].settings.flat()
    some_days = samples.every_nth_day(1 + len(samples) // CARD_WINDOWS)
    labels = some_days.labels.cpu().numpy()
    errors = {
        "Squared error on training windows": score_samples(forecaster.network, some_days) - labels,
        "The same for a score of zero": labels,
    }
    needs = None
    if panel.own_factors or (panel.factor_names != alpha158.NAMES and not panel.formulas):
        needs = "your own factors"
    elif panel.formulas:
        needs = "the history and the columns of its formulas"
    elif forecaster.uses_sectors:
        needs = "sectors"
    forecaster.card = {
        "reliance": reliance(forecaster.network, samples.every_nth_day(1 + len(samples) // RELIANCE_WINDOWS)),
        "last_day": provenance.last_day,
        "label": provenance.label,
        "universe": provenance.universe,
        "data": describe_data(panel, samples.rows),
        "needs": needs,
        "is_own": recipe.own is not None,
        "results": {name: round(float(np.square(error).mean()), 4) for name, error in errors.items()},
        "settings": {"backbone": recipe.backbone} | settings | how,
    }


def editor_digest(editor: FactorEditPipeline | None) -> str | None:
    if editor is None:
        return None
    return fingerprint(weights_digest(editor.transformer, editor.student, editor.steering), editor.settings.edit)


def _checked_edit(
    data: TrainingData, editor: FactorEditPipeline | None, edit: Overrides | None, own: AugmentFunction | None
) -> EditSettings:
    settings = EditSettings.checked(edit or {}, "edit")
    if editor is None:
        if edit:
            raise InputError("`--edit` changes an editor's edits, but no `--editor` was given.")
        return settings
    if own is not None:
        raise InputError("Give an editor or an augmenter of your own, not both. Yours can call the editor.")
    settings.plan(editor)
    if as_day(editor.last_day) > data.until:
        log.warning("The editor saw data until %s, so this forecaster can be tested only after that.", editor.last_day)
    return settings


def _fresh_edits(data: TrainingData, editor: FactorEditPipeline, settings: EditSettings) -> FreshEdits:
    editor = editor.to(current_hardware().device)
    edits = FreshEdits.for_target(editor, data.panel, data.target, data.known_groups["sector"], settings)
    log.info(edits.describe_steering())
    return edits


def train_forecaster(
    panel: PathLike | Panel,
    out: PathLike | None = None,
    *,
    until: Day | None = None,
    since: Day | None = None,
    universe: str | None = None,
    backbone: Any = None,
    train_on: str | None = None,
    editor: PathLike | FactorEditPipeline | None = None,
    edit: Overrides | None = None,
    augmenter: AugmentFunction | None = None,
    seed: int = 0,
    settings: Overrides | None = None,
    transfer: bool = False,
    overwrite: bool = False,
) -> Forecaster:
    """Train a forecaster for `universe`. A run that was cut short resumes when it is started again.

    Args:
        panel: from `prepare`, or its folder or Hub id.
        out: the folder to save it in. Without one it is only returned, and cannot resume.
        until: the last day that it may see, labels included. `since` is the first day of its samples.
        backbone: a name, or your own: an `nn.Module` from (batch, days, factors) to (batch,), a function of
            (factors, days) that builds one, or an estimator with `fit` and `predict`, which gets each window's last
            day. A module's trainable weights are drawn afresh, so load pretrained ones in a function.
            By default it is the best known recipe, an ensemble.
        train_on: "universe" or "all". The default recipe trains on all stocks, and any other on the universe's own.
        editor: edits each batch afresh, as the fields of `EditSettings` in `edit` say.
        augmenter: your own function from windows and labels to new windows, or to new windows and labels.
        settings: changes to the recipe, such as `{"max_windows": 200_000, "gru.layers": 3}`.
        transfer: admit an editor of another market or label.
        overwrite: replace an earlier or unfinished forecaster in `out`.

    Returns:
        The forecaster.
    """
    require_seed(seed)
    panel = load_panel(panel)
    panel.members(universe)
    pipeline = None if editor is None else load_editor(editor)
    own = None if backbone is None or isinstance(backbone, str) else OwnModel(backbone)
    recipe = load_recipe(own or backbone or ENSEMBLE, with_editors_window(pipeline, settings))
    window_days = recipe.data.window_days
    if pipeline is not None:
        require_fit(pipeline, panel, window_days, transfer)
    if train_on is None:
        train_on = "all" if backbone is None and pipeline is None else "universe"
    require_choice("`--train-on`", train_on, ("universe", "all"))
    data = TrainingData(
        panel=panel,
        settings=recipe.data,
        until=panel.last_day(until),
        since=since,
        universe=universe,
        trains_on_all=train_on == "all",
        fixed_normalizer=None if pipeline is None else pipeline.normalizer,
    )
    edit_settings = _checked_edit(data, pipeline, edit, augmenter)
    own_augmenter = None if augmenter is None else OwnAugmenter(augmenter)
    if edit_settings.loss_guided:
        recipe.require_running_losses()
    own_signatures = [
        None if own is None else own.signature(Shape(len(panel.factor_names), window_days)),
        None if own_augmenter is None else own_augmenter.signature(window_days, len(panel.factor_names)),
    ]
    fitted: list[Forecaster] = []

    def fit(workspace: Workspace) -> Trained[Forecaster]:
        edits = None if pipeline is None else _fresh_edits(data, pipeline, edit_settings)
        lesson = Lesson(data.target, edits or own_augmenter)
        trained = fit_forecaster(data, recipe, lesson, seed=seed, workspace=workspace, editor=pipeline)
        write_card_facts(trained.model, panel, data.target, seed=seed, edited=lesson.augmenter is not None)
        if edits is not None:
            trained.model.card["steering"] = edits.describe_steering()
        fitted.append(trained.model)
        return trained

    if out is None:
        return fit(Workspace(is_shared=True)).model
    if own is not None and own.is_estimator:  # it is not in the folder, so no earlier run can stand in for this one
        log.warning("An estimator is never saved with its forecaster. Keep the forecaster's `estimator` yourself.")
        folder = OutputFolder(out, overwrite, kind="forecaster", inputs=[panel, editor])
        return train_and_save(folder, fit, load=lambda _: fitted[0])
    request = (data.until, since, universe, train_on, seed, dict(edit or {}))
    run = run_identity(panel.identity(), recipe, request, editor_digest(pipeline), own_signatures)
    folder = OutputFolder(out, overwrite, run, kind="forecaster", inputs=[panel, editor])
    given = None if own is None else own.given
    return train_and_save(folder, fit, load=lambda path: Forecaster.from_pretrained(path, backbone=given))
