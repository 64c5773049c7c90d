"""One training cut-off and the test days after it, with everything that its runs can share."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from stockloom.claims import in_turn
from stockloom.editor.pipeline import FactorEditPipeline
from stockloom.editor.settings import EditorSettings
from stockloom.editor.train import fit_editor
from stockloom.factors.training_data import TrainingData, training_rows
from stockloom.forecasters.fit import Lesson
from stockloom.forecasters.forecaster import Forecaster
from stockloom.forecasters.recipes import Recipe
from stockloom.forecasters.train import fit_forecaster
from stockloom.hardware import current_hardware
from stockloom.outputs import MANIFEST, SCRATCH, fingerprint
from stockloom.training.loop import IN_MEMORY, Workspace

Shared = TypeVar("Shared")


@dataclass(frozen=True)
class EditorRequest:
    """An editor for a fold to train. A `placebo` learns from labels that are shuffled within each day."""

    settings: EditorSettings
    factor_names: list[str]
    universe: str | None = None
    placebo: bool = False


@dataclass
class Fold:
    """`given_editor` is the user's. `folder` is the study's, where the editors that it trains itself are saved."""

    data: TrainingData
    given_editor: FactorEditPipeline | None
    folder: Path
    _shared: dict[Hashable, Any] = field(default_factory=dict)

    def once(self, key: Hashable, make: Callable[[], Shared]) -> Shared:
        """What `make` gives, made only the first time that `key` is asked for."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def fit(self, recipe: Recipe, lesson: Lesson, seed: int, workspace: Workspace = IN_MEMORY) -> Forecaster:
        return fit_forecaster(self.data, recipe, lesson, seed, workspace, self.given_editor).model

    def fitted_on_source(self, recipe: Recipe, seed: int, workspace: Workspace = IN_MEMORY) -> Forecaster:
        """The forecaster of every stock over the whole past, which several arms start from."""
        return self.once(fingerprint(recipe, seed), lambda: self.fit(recipe, Lesson(self.data.source), seed, workspace))

    def editor(self, request: EditorRequest | None, name: str) -> FactorEditPipeline:
        """The given editor where `request` is None, and else one that is trained here and saved under `name`."""
        if request is None:
            assert self.given_editor is not None
            return self.given_editor.to(current_hardware().device)
        return self.once(name, lambda: self._trained_editor(request, f"{self.data.until}-{name}"))

    def _trained_editor(self, request: EditorRequest, name: str) -> FactorEditPipeline:
        """The first process that needs it trains it, and any other waits for that one."""
        data = self.data
        if request.factor_names != data.normalizer.factor_names:
            data = replace(data, factor_names=request.factor_names)
        scratch = self.folder / SCRATCH / name
        saved = self.folder / "models" / name
        with in_turn(scratch):
            if not (saved / MANIFEST).is_file():
                samples = data.source
                if request.universe is not None:
                    samples = data.labelled(
                        training_rows(data.panel, data.settings, data.until, None, request.universe)
                    )
                if request.placebo:
                    samples = samples.with_shuffled_labels(0)
                fit_editor(data, samples, request.settings, 0, Workspace(scratch)).model.save_pretrained(saved)
        return FactorEditPipeline.from_pretrained(saved, device=current_hardware().device)
