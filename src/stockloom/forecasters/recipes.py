"""A recipe: which backbones a forecaster is made of, with the settings of each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from stockloom import resources
from stockloom.errors import InputError, listing, require_choice
from stockloom.factors.training_data import DataSettings
from stockloom.forecasters import backbones, classical, relational  # noqa: F401  (they register their backbones)
from stockloom.forecasters.base import BACKBONES, Backbone, FitSettings, GradientSettings, Shape
from stockloom.forecasters.own_models import OwnModel
from stockloom.forecasters.wrappers import Ensemble, Relative, ShakeShake
from stockloom.migrations import CLASSICAL_NAMES
from stockloom.settings import Overrides, with_full_names

ENSEMBLE = "ensemble"
FAMILY = "forecaster"


@dataclass(frozen=True)
class Member:
    """One backbone with its settings. `own` is the user's model, where the backbone is not built in."""

    backbone: str
    settings: FitSettings
    own: OwnModel | None = field(default=None, repr=False)

    @property
    def is_network(self) -> bool:
        return isinstance(self.settings, GradientSettings)

    @property
    def title(self) -> str:
        return f"relative {self.backbone}" if self.settings.relative else self.backbone

    def takes(self, key: str) -> bool:
        return key in self.settings.key_names()

    def changed(self, values: Overrides) -> Self:
        return replace(self, settings=self.settings.checked(self.settings.flat() | dict(values), self.backbone))

    def build(self, shape: Shape) -> Backbone:
        def make() -> Backbone:
            return BACKBONES[self.backbone](shape, self.settings) if self.own is None else self.own.build(shape)

        network = make()
        if isinstance(self.settings, GradientSettings) and self.settings.shake_shake:
            network = ShakeShake(network, make())
        return Relative(network) if self.settings.relative else network


@dataclass(frozen=True)
class Recipe:
    """Any backbone but the ensemble has one member."""

    backbone: str
    data: DataSettings
    members: tuple[Member, ...]

    @property
    def own(self) -> OwnModel | None:
        return self.members[0].own

    def build(self, shape: Shape) -> Backbone:
        """An untrained network."""
        networks = [member.build(shape) for member in self.members]
        return Ensemble(networks) if self.backbone == ENSEMBLE else networks[0]

    def require_running_losses(self) -> None:
        """For `loss_guided` edits."""
        for member in (member for member in self.members if not member.is_network):
            raise InputError(
                f"loss_guided goes by the running loss of gradient steps, which {member.backbone} does not take."
            )

    def with_each(self, change: Callable[[Member], Member]) -> Self:
        return replace(self, members=tuple(map(change, self.members)))

    def to_json(self) -> dict[str, Any]:
        members = [{"backbone": member.backbone, "settings": member.settings.flat()} for member in self.members]
        return {"backbone": self.backbone, "data": self.data.flat(), "members": members, "is_own": self.own is not None}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], own: OwnModel | None) -> Self:
        """`own` must be given exactly where the recipe was saved with a user's own model."""
        if saved.get("is_own", False) and own is None:
            raise InputError(
                f"This forecaster is a model of your own ({saved['backbone']}), whose code is never saved. In Python, "
                "load it with Forecaster.from_pretrained(folder, backbone=your_model)."
            )
        if own is not None and not saved.get("is_own", False):
            raise InputError(f"This forecaster is the built-in {saved['backbone']}, so it takes no backbone.")
        members = []
        for entry in saved["members"]:
            kind = BACKBONES[entry["backbone"]].settings_class if own is None else own.settings_class
            settings = kind.checked(kind.own_part(entry["settings"]), entry["backbone"])
            members.append(Member(entry["backbone"], settings, own))
        return cls(
            saved["backbone"], DataSettings.checked(DataSettings.own_part(saved["data"]), FAMILY), tuple(members)
        )


def _built_in_member(entry: object) -> Member:
    values = with_full_names(entry) if isinstance(entry, Mapping) else {"backbone": entry}
    name = str(values.pop("backbone", None))
    require_choice("member", name, BACKBONES)
    member = Member(name, BACKBONES[name].settings_class.load(FAMILY, name, owner=name))
    for key in (key for key in values if not member.takes(key)):
        raise _unknown_setting(key, [member])
    return member.changed(values)


def _preset_members(name: str, own: OwnModel | None, listed: object) -> list[Member]:
    if own is not None:
        kind = own.settings_class
        return [Member(name, kind.checked(kind.own_part(resources.load_presets(FAMILY)["default"]), name), own)]
    require_choice("backbone", name, [*BACKBONES, ENSEMBLE])
    if name != ENSEMBLE:
        return [_built_in_member(name)]
    entries = resources.load_presets(FAMILY)[ENSEMBLE]["members"] if listed is None else listed
    if not isinstance(entries, list | tuple) or not entries:
        raise InputError(f'The setting members takes a list of one or more backbones, like ["gru"], not {entries!r}.')
    return [_built_in_member(entry) for entry in entries]


def _unknown_setting(key: str, members: list[Member]) -> InputError:
    name = key.rpartition(".")[2]
    for member in members:
        renamed = CLASSICAL_NAMES.get(member.backbone, {}).get(name)
        if renamed or (member.backbone, name) == ("lightgbm", "dropout"):
            new_name = renamed or "feature_fraction, which is 1 - dropout"
            return InputError(f"{name} is a setting of networks. That of {member.backbone} is {new_name}.")
    keys = dict.fromkeys(
        [*DataSettings.key_names(), *(key for member in members for key in member.settings.key_names())]
    )
    owners = listing(dict.fromkeys(member.backbone for member in members))
    return InputError(f"Unknown forecaster setting {key!r} for {owners}. Choose from: {listing(keys, 40)}.")


def _reached_by(key: str, members: list[Member], numbers: list[int]) -> list[int]:
    """The positions of the members that `key` changes. `numbers` has each member's place in its own recipe."""
    prefix, _, name = key.rpartition(".")
    named = [index for index, member in enumerate(members) if prefix in ("", member.backbone, str(numbers[index]))]
    if not named:
        raise InputError(f"The setting {key} is for {prefix}, which is none of {listing(m.backbone for m in members)}.")
    takers = [index for index in named if members[index].takes(name)]
    if not takers:
        raise _unknown_setting(key, [members[index] for index in named])
    if prefix or name in FitSettings.key_names():
        return takers
    # A network's learning rate would ruin the trees, which have one too.
    return [index for index in takers if members[index].is_network] or takers


def load_recipes(models: Mapping[str, OwnModel | None], *layers: Overrides | None) -> dict[str, Recipe]:
    """The recipe of each of `models`, which are built in where they are None. A later one of `layers` wins.

    A key changes every member that has it. With a prefix, as in `gru.layers` or `2.layers`, it changes only the
    members of that backbone, or the one at that place in the ensemble. A key that changes none is refused.
    """
    changes = [with_full_names(layer) for layer in layers]
    values = {key: value for layer in changes for key, value in layer.items()}
    data = DataSettings.load(FAMILY, "default", DataSettings.own_part(values))
    if "members" in values and ENSEMBLE not in models:
        raise InputError("The setting members lists those of the ensemble. Pass `--backbone ensemble` with it.")
    presets = {name: _preset_members(name, own, values.get("members")) for name, own in models.items()}
    owners = [name for name, own_members in presets.items() for _ in own_members]
    members = [member for own_members in presets.values() for member in own_members]
    numbers = [number for own_members in presets.values() for number in range(len(own_members))]
    for layer in changes:
        keys = [key for key in layer if key not in ("members", *DataSettings.key_names())]
        for key in sorted(keys, key=lambda key: "." in key):  # a key with a prefix has the last word
            for index in _reached_by(key, members, numbers):
                members[index] = members[index].changed({key.rpartition(".")[2]: layer[key]})
    return {
        name: Recipe(name, data, tuple(member for member, owner in zip(members, owners, strict=True) if owner == name))
        for name in models
    }


def load_recipe(backbone: str | OwnModel, overrides: Overrides | None = None) -> Recipe:
    own = backbone if isinstance(backbone, OwnModel) else None
    name = backbone.name if isinstance(backbone, OwnModel) else backbone
    return load_recipes({name: own}, overrides)[name]
