"""From the files of format 1 to today's. This is the only place that knows how they differed."""

import re
from typing import Any

from stockloom.settings import SHORT_NAMES

Json = dict[str, Any]
# Format 1 gave the trees and the ridge their settings under the names of a network's.
CLASSICAL_NAMES = {
    "lightgbm": {"width": "num_leaves", "layers": "num_iterations", "weight_decay": "lambda_l2"},
    "ridge": {"weight_decay": "penalty"},
}


def _renamed(settings: Json, names: dict[str, str]) -> Json:
    return {names.get(key, key): value for key, value in settings.items()}


def _provenance(kind: str, card: Json) -> Json:
    """Format 1 had only the words of a model's card to say what it was trained on."""
    samples, market = re.fullmatch(r"([\d,]+) windows of .* \(market: (\w+)\)", card["data"]).groups()  # type: ignore[union-attr]
    universe = card.get("universe", "all")
    return {
        "kind": kind,
        "last_day": card["last_day"],
        "label": card["label"],
        "markets": [market],
        "simulated": market == "other",
        "samples": int(samples.replace(",", "")),
        "own_factors": [],
        "universe": universe,
        "universe_size": int(re.sub(r"\D", "", universe) or 0),
        "trained_on_all": card["settings"].get("backbone") == "ensemble",
    }


def _member(settings: Json) -> Json:
    """A member keeps keys that it has no use for; the recipe's loader takes only its own."""
    backbone = settings["backbone"]
    values = _renamed({"relative": False} | settings, SHORT_NAMES | CLASSICAL_NAMES.get(backbone, {}))
    if backbone == "lightgbm":
        values |= {"feature_fraction": 1 - settings["dropout"], "max_bin": 31, "min_data_in_leaf": 20}
    return {"backbone": backbone, "settings": values}


def forecaster_config(config: Json, manifest: Json) -> Json:
    """The content of a forecaster's `config.json`, as today's code writes it."""
    if manifest["format"] > 1:
        return config
    settings = config["settings"]
    recipe = {
        "backbone": "ensemble" if settings["members"] else settings["backbone"],
        "data": _renamed(settings, SHORT_NAMES),
        "members": [_member(member) for member in settings["members"] or [settings]],
    }
    return config | {"settings": recipe, "provenance": _provenance("forecaster", manifest["facts"])}


def editor_record(manifest: Json) -> Json:
    """What the config of an editor's transformer lacks. Format 1 kept it in the pipeline's config and the card."""
    if manifest["format"] > 1:
        return {}
    card = manifest["facts"]
    settings = {key: value for key, value in card["settings"].items() if key != "seed"}
    return {"settings": _renamed(settings, SHORT_NAMES), "provenance": _provenance("editor", card), "card": card}
