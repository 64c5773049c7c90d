"""`stockloom train editor`."""

from pathlib import Path

from stockloom.augmenters.edits import require_fit
from stockloom.dates import Day
from stockloom.editor.pipeline import FactorEditPipeline, load_editor
from stockloom.editor.settings import editor_settings, fine_tuning_settings
from stockloom.editor.teaching import Origin
from stockloom.editor.train import fit_editor
from stockloom.errors import InputError
from stockloom.factors import alpha158
from stockloom.factors.panel import Panel, load_panel
from stockloom.factors.training_data import TrainingData
from stockloom.forecasters.forecaster import Forecaster
from stockloom.forecasters.train import editor_digest
from stockloom.hardware import current_hardware
from stockloom.outputs import OutputFolder, PathLike
from stockloom.settings import Overrides
from stockloom.training.objective import require_seed
from stockloom.training.runs import run_identity, train_and_save


def _factor_names(panel: Panel, parent: FactorEditPipeline | None, alpha158_only: bool) -> list[str]:
    if parent is not None:
        if alpha158_only:
            raise InputError("A fine-tuned editor keeps its parent's factors, so leave out `--alpha158-only`.")
        return parent.factor_names
    if not alpha158_only:
        return panel.factor_names
    if not set(alpha158.NAMES) <= set(panel.factor_names):
        raise InputError("`--alpha158-only` needs a panel that has Alpha158.")
    return alpha158.NAMES


def train_editor(
    panel: PathLike | Panel,
    out: PathLike,
    *,
    until: Day | None = None,
    preset: str | None = None,
    universe: str | None = None,
    teacher: PathLike | Forecaster | None = None,
    parent: PathLike | FactorEditPipeline | None = None,
    alpha158_only: bool = False,
    transfer: bool = False,
    seed: int = 0,
    settings: Overrides | None = None,
    overwrite: bool = False,
) -> FactorEditPipeline:
    """Train an editor of factor windows. A run that was cut short resumes when it is started again.

    Args:
        panel: from `prepare`, or its folder or Hub id.
        out: the folder to save it in.
        until: the last day that it may see, labels included. By default that is the panel's last.
        preset: a table of `hub_configs/editor.toml`.
        universe: the stocks to learn from; by default all.
        teacher: the forecaster whose scores its steering passes on. By default it trains a small one of its own.
        parent: an editor to fine-tune, which may be of another market or label. Its factors and sizes are kept.
        alpha158_only: edit Alpha158 alone, though the panel and the teacher have more factors.
        transfer: admit a teacher of another market or label.
        settings: changes to the preset's keys, such as `{"window_days": 20}`.
        overwrite: replace an earlier or unfinished editor in `out`.

    Returns:
        The editor, as loaded from `out`. It has seen whatever its teacher and its parent have.
    """
    require_seed(seed)
    panel = load_panel(panel)
    start = None if parent is None else load_editor(parent).to(current_hardware().device)
    factor_names = _factor_names(panel, start, alpha158_only)
    if start is None:
        chosen = editor_settings(preset or "default", settings, len(factor_names))
    else:
        chosen = fine_tuning_settings(start.settings, preset, settings)
        require_fit(start, panel, chosen.data.window_days, transfer=True)
    if teacher is not None and not chosen.edit.steering_scale:
        raise InputError("`--teacher` is for the steering, but this editor would be trained without any.")
    forecaster = teacher if teacher is None or isinstance(teacher, Forecaster) else Forecaster.from_pretrained(teacher)
    if forecaster is not None:
        forecaster.require_panel(panel, transfer)
    elif transfer:
        raise InputError("`--transfer` admits a teacher of another market or label, but no `--teacher` was given.")

    data = TrainingData(
        panel=panel,
        settings=chosen.data,
        until=panel.last_day(until),
        universe=universe,
        factor_names=factor_names,
        fixed_normalizer=None if start is None else start.normalizer,
        fixed_sectors=None if start is None else start.sector_names,
    )
    parent_name = Path(parent).name if isinstance(parent, str | Path) else None
    origin = Origin(teacher=forecaster, parent=start, parent_name=parent_name)
    sources = [editor_digest(start), None if forecaster is None else forecaster.digest()]
    run = run_identity(panel.identity(), data.until, universe, factor_names, chosen, seed, sources)
    folder = OutputFolder(out, overwrite, run, kind="editor", inputs=[panel, teacher, parent])
    return train_and_save(
        folder,
        fit=lambda workspace: fit_editor(data, data.target, chosen, seed, workspace, origin),
        load=FactorEditPipeline.from_pretrained,
    )
