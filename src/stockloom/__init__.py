"""Generative models for stock data. Names load on first use, because torch takes seconds to import."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_MODULE_OF = {
    "InputError": "errors",
    "read_prices": "prices.read",
    "download": "prices.download",
    "simulate_market": "prices.simulate",
    "alpha158": "factors.alpha158",
    "formulas": "factors.formulas",
    "screen": "commands.screen",
    "prepare": "factors.prepare",
    "load_panel": "factors.panel",
    "FactorEditPipeline": "editor.pipeline",
    "train_editor": "commands.train_editor",
    "augment": "augmenters.export",
    "EditedWindows": "augmenters.export",
    "Forecaster": "forecasters.forecaster",
    "train_forecaster": "forecasters.train",
    "rank": "forecasters.ranking",
    "PriceGenerationPipeline": "generator.pipeline",
    "train_generator": "generator.train",
    "backtest": "commands.backtest",
    "analyze_scores": "commands.backtest",
    "compare": "commands.compare",
    "generate": "commands.generate",
    "assess": "commands.generate",
    "risk": "commands.risk",
    "demo": "commands.demo",
    "Arm": "studies.arms",
    "ReadOptions": "prices.options",
    "push": "hub",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'stockloom' has no attribute {name!r}")
    return getattr(import_module(f"stockloom.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
