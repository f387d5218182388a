"""A recipe is a list of stages. This resolves one, for some data and the user's overrides, into plain settings."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mdc_lightning.checkpoints import plain
from mdc_lightning.data import ImageDataModule, TableDataModule
from mdc_lightning.errors import check, choices
from mdc_lightning.files import slug
from mdc_lightning.modules import MDCModule
from mdc_lightning.modules.artifacts import sources
from mdc_lightning.training.processes import HARDWARE, on_gpu
from mdc_lightning.training.schedule import Schedule
from mdc_lightning.training.settings import (
    Settings,
    accepted,
    checked,
    completed,
    find_class,
    merged,
    nested,
    read_yaml,
)
from mdc_lightning.training.sources import complete_data, create_data, data_settings, is_yaml
from mdc_lightning.training.tracking import Tracking

_SHIPPED = Path(__file__).with_name("recipes")
_SHARED = ("model", "schedule", "trainer")
_STAGE_KEYS = (*_SHARED, "each_dimension", "search", "max_rows")


@dataclass
class Tuning:
    """The budget for choosing the values under each stage's ``search``.

    Args:
        trials: The most settings to try per stage. 0 keeps the recipe's values.
        folds: Judge a trial by this many folds of the training rows. 1 uses the validation rows.
    """

    trials: int = 0
    folds: int = 1


@dataclass
class Recipe:
    """Every resolved setting of a run; it is what ``config.yaml`` holds.

    Attributes:
        stages: By name, a stage's ``model``, ``schedule`` and ``trainer``. A value ``$name`` is that stage's
            checkpoint. The last stage is the run's model.
        choose: Stages of which, instead, the best in cross-validation is the model.
        methods: By name, the stages whose answers together are a method to show beside the model or compare.
    """

    seed: int
    data: Settings
    stages: dict[str, Settings]
    choose: list[str] = field(default_factory=list)
    methods: dict[str, list[str]] = field(default_factory=dict)
    tune: Settings = field(default_factory=dict)
    wandb: Settings = field(default_factory=dict)

    def to_dict(self) -> Settings:
        return asdict(self)


def read_recipe(name: str | Path) -> Settings:
    """A shipped recipe by name, or a file."""
    shipped = {path.stem: path for path in sorted(_SHIPPED.glob("*.yaml"))}
    check(name in shipped or is_yaml(name), f"There is no recipe {str(name)!r}. {choices(str(name), shipped)}")
    return read_yaml(shipped.get(str(name), name))


def choose_recipe(name: str | Path | None, source: str | Path, default: str) -> Settings:
    """The recipe that the user names; or else that of a run's ``config.yaml`` given as the data; or the default."""
    if name is None and is_yaml(source) and "stages" in (settings := read_yaml(source)):
        return settings
    return read_recipe(name or default)


def user_overrides(
    settings: Mapping[str, Any] | None,
    labels: Sequence[str] | None = None,
    modalities: Sequence[int] | None = None,
    seed: int | None = None,
) -> Settings:
    """Gather a command's dotted settings, and the options that are short for some of them."""
    short = {"data.labels": labels, "model.modalities": modalities, "seed": seed, "data.seed": seed}
    return nested(plain({key: value for key, value in short.items() if value is not None} | dict(settings or {})))


def resolve(source: str | Path, recipe: Settings, overrides: Settings) -> tuple[Recipe, TableDataModule]:
    """Lay the recipe, the data's own settings and the overrides over one another, and read the data."""
    known = [*Recipe.__dataclass_fields__, *_SHARED]
    for key in overrides:
        check(key in known, f"There is no setting --{key}. {choices(key, known)}")
    own = data_settings(source, overrides.get("data", {}))
    photos = issubclass(find_class(own["class_path"], TableDataModule), ImageDataModule)
    for_gpu = recipe.get("gpu") if photos and on_gpu(overrides.get("trainer", {})) else None
    recipe = merged(recipe, recipe.get("images" if photos else "features"), for_gpu)
    for key in recipe:
        check(
            key in (*known, "images", "features", "gpu"),
            f"A recipe has no section {key!r}. {choices(key, known)}",
        )
    check(recipe.get("stages"), f"This recipe has no stages for {'photos' if photos else 'feature tables'}.")
    settings = merged(recipe, {key: value for key, value in overrides.items() if key not in (*_SHARED, "stages")})
    seed = int(settings.get("seed", 0))
    data = complete_data(merged(_without_source(recipe.get("data", {}), own), own))
    for name in overrides.get("stages", {}):
        check(name in recipe["stages"], f"The recipe has no stage {name!r}. {choices(name, recipe['stages'])}")
    stages = {name: _stage(name, recipe, overrides) for name in recipe["stages"]}
    for key in overrides.get("model", {}):
        taken = dict.fromkeys(name for stage in stages.values() for name in stage["model"])
        check(
            key in taken,
            f"No stage has the setting model.{key}. {choices(key, taken)}",
        )
    hardware = {repr([stage["trainer"].get(key) for key in HARDWARE]) for stage in stages.values()}
    check(len(hardware) == 1, "All stages use the same devices. Set them with --trainer.*, not for one stage.")
    tune = checked(Tuning, settings.get("tune", {}), "tune")
    wandb = checked(Tracking, settings.get("wandb", {}), "wandb")
    module = create_data(data)
    stages, groups = _expand(stages, module.spec["labels"]["names"])
    methods = {
        title: [stage for name in ([names] if isinstance(names, str) else names) for stage in groups.get(name, [name])]
        for title, names in settings.get("methods", {}).items()
    }
    resolved = Recipe(seed, data, stages, settings.get("choose") or [], methods, tune, wandb)
    named = [*resolved.choose, *(name for names in methods.values() for name in names)]
    for name in (*named, *(name for stage in stages.values() for name in references(stage))):
        check(name in stages, f"The recipe has no stage {name!r}. {choices(name, stages)}")
    return resolved, module


def _without_source(preferred: Settings, own: Settings) -> Settings:
    """A recipe's data settings that apply to this DataModule, for a recipe that was saved with another."""
    takes = accepted(find_class(own["class_path"], TableDataModule))
    return {key: value for key, value in preferred.items() if key in takes or "class_path" not in preferred}


def _stage(name: str, recipe: Settings, overrides: Settings) -> Settings:
    """The recipe's shared settings, then the stage's; the user's shared ones, then theirs for the stage."""
    shared, users = ({key: layer.get(key) or {} for key in _SHARED} for layer in (recipe, overrides))
    own, special = recipe["stages"][name], overrides.get("stages", {}).get(name)
    kind = find_class(merged(shared, own, users, special)["model"].get("class_path"), MDCModule)
    for layer in (shared, users):
        layer["model"] = {k: v for k, v in layer["model"].items() if k in ("class_path", *accepted(kind))}
    stage = merged(shared, own, users, special)
    for key in stage:
        check(key in _STAGE_KEYS, f"The stage {name!r} has no section {key!r}. {choices(key, _STAGE_KEYS)}")
    if stage.get("each_dimension"):
        stage["model"]["dimension"] = 0
    if isinstance(stage["model"].get("teachers"), str) and stage["model"]["teachers"].startswith("$"):
        stage["model"]["teachers"] = [stage["model"]["teachers"]]
    stage["model"] = completed(stage["model"], MDCModule, "model")
    stage["schedule"] = checked(Schedule, stage["schedule"], "schedule")
    return stage


def _expand(stages: dict[str, Settings], dimensions: list[str]) -> tuple[dict[str, Settings], dict[str, list[str]]]:
    """Turn each ``each_dimension`` stage into one per dimension, and say which stages each name now means."""
    words = list(map(slug, dimensions))
    folded = [word.casefold() for word in words]
    words = [f"{word}-{j}" if folded.count(folded[j]) > 1 else word for j, word in enumerate(words)]
    expanded, groups = {}, dict[str, list[str]]()
    for name, stage in stages.items():
        if stage["model"].get("teachers"):
            given = stage["model"]["teachers"]
            stage["model"]["teachers"] = [
                each for one in given for each in ([f"${n}" for n in groups[one[1:]]] if one[1:] in groups else [one])
            ]
        if stage.pop("each_dimension", False):
            groups[name] = [f"{name}-{word}" for word in words]
            for own, dimension in zip(groups[name], dimensions, strict=True):
                expanded[own] = merged(stage, {"model": {"dimension": dimension}})
        else:
            expanded[name] = stage
    return expanded, groups


def references(stage: Settings) -> list[str]:
    """The stages whose checkpoints this one needs."""
    return [name[1:] for name in sources(stage["model"]) if name.startswith("$")]
