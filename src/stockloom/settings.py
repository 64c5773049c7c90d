"""Typed settings: loaded from the presets in `hub_configs`, changed by the user, and checked before any work starts."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from stockloom import resources
from stockloom.errors import InputError, listing, require_choice

Overrides: TypeAlias = Mapping[str, Any]  # what a user passes as `settings=` or `--set`
Count: TypeAlias = Annotated[int, Field(ge=1)]
Positive: TypeAlias = Annotated[float, Field(gt=0)]
NonNegative: TypeAlias = Annotated[float, Field(ge=0)]
Dropout: TypeAlias = Annotated[float, Field(ge=0, lt=1)]
Share: TypeAlias = Annotated[float, Field(gt=0, le=1)]
BatchSize: TypeAlias = Annotated[int, Field(ge=2)]

SHORT_NAMES = {"window": "window_days", "windows": "max_windows"}
LONGEST_USUAL_WINDOW = 60


class Settings(BaseModel):
    """A field that is itself `Settings` is a stage. Presets and users name its keys directly, with no prefix."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    @classmethod
    def stages(cls) -> dict[str, type["Settings"]]:
        kinds = {name: field.annotation for name, field in cls.model_fields.items()}
        return {name: kind for name, kind in kinds.items() if isinstance(kind, type) and issubclass(kind, Settings)}

    @classmethod
    def key_names(cls) -> list[str]:
        stages = cls.stages()
        return [key for name in cls.model_fields for key in (stages[name].key_names() if name in stages else [name])]

    @classmethod
    def own_part(cls, values: Overrides) -> dict[str, Any]:
        """Those of `values` that these settings have a use for."""
        return {key: values[key] for key in cls.key_names() if key in values}

    @classmethod
    def checked(cls, values: Overrides, owner: str) -> Self:
        """Settings from keys and values, or one message for what is wrong with them. `owner` names them in it."""
        if unknown := [key for key in values if key not in cls.key_names()]:
            choices = f"Choose from: {listing(cls.key_names(), 40)}." if cls.key_names() else "It has none."
            raise InputError(f"Unknown {owner} setting {unknown[0]!r}. {choices}")
        stages = {name: kind.checked(kind.own_part(values), owner) for name, kind in cls.stages().items()}
        own = {key: value for key, value in values.items() if key in cls.model_fields}
        try:
            return cls.model_validate(own | stages)
        except ValidationError as error:
            raise InputError(_message(error, owner)) from error

    @classmethod
    def load(cls, family: str, preset: str, overrides: Overrides | None = None, owner: str | None = None) -> Self:
        """The family's `default` table, with the table `preset` and then `overrides` on top."""
        presets = resources.load_presets(family)
        require_choice(f"{family} preset", preset, presets)
        changes = {} if preset == "default" else presets[preset]
        values = cls.own_part(presets["default"]) | changes | with_full_names(overrides)
        return cls.checked(values, owner or family)

    def flat(self) -> dict[str, Any]:
        """Every key and its value, as `checked` takes them."""
        values: dict[str, Any] = {}
        for name, value in self:
            values |= value.flat() if isinstance(value, Settings) else {name: value}
        return values


def _message(error: ValidationError, owner: str) -> str:
    problem = error.errors()[0]
    if problem["type"] == "value_error":  # one of our own rules, which words its message itself
        return str(problem["ctx"]["error"])
    key = problem["loc"][0]
    rule = problem["msg"].replace("Input should", "it must")
    if problem["type"] == "missing":
        return f"The {owner} setting {key} has no value in its preset."
    return f"The {owner} setting {key} cannot be {problem['input']!r}: {rule}."


def with_full_names(overrides: Overrides | None) -> dict[str, Any]:
    """`window` and `windows` are short for two different settings. A slip from one to the other is refused."""
    values: dict[str, Any] = {}
    for key, value in (overrides or {}).items():
        prefix, point, name = key.rpartition(".")
        if name == "windows" and isinstance(value, int) and 0 < value <= LONGEST_USUAL_WINDOW:
            raise InputError(
                f"windows={value} would train on {value} windows in all. Set window_days for the days in a window, "
                "or max_windows for so small a budget."
            )
        full_name = prefix + point + SHORT_NAMES.get(name, name)
        if full_name in values:
            raise InputError(f"The setting {full_name} is given twice, once by its short name.")
        values[full_name] = value
    return values
