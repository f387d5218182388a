"""From a recipe's file, some data and the user's overrides to a :class:`Recipe`. No photo is opened."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from mdc_lightning.checkpoints import plain
from mdc_lightning.data import ImageDataModule, TableDataModule
from mdc_lightning.errors import check, choices, note
from mdc_lightning.files import slug
from mdc_lightning.modules import MDCModule
from mdc_lightning.networks.encoder import WeightsUnavailable
from mdc_lightning.networks.hub import suited_size
from mdc_lightning.recipes.hardware import HARDWARE, first_device, on_gpu
from mdc_lightning.recipes.recipe import REFERENCE, Recipe, Stage, Tracking, Tuning
from mdc_lightning.recipes.schedule import Schedule
from mdc_lightning.recipes.settings import (
    Settings,
    accepted,
    checked,
    completed,
    find_class,
    lend_backbone,
    merged,
    nested,
    read_yaml,
)
from mdc_lightning.recipes.sources import complete_data, create_data, data_settings, is_yaml

_SHIPPED = Path(__file__).parent
# Sections that a recipe or the user can give once, for every stage.
_SHARED = ("model", "schedule", "trainer")
_SECTIONS = (*(field.name for field in fields(Recipe)), *_SHARED)
_VARIANTS = ("images", "encoded", "features", "gpu", "fallback")
_STAGE_SECTIONS = (*(field.name for field in fields(Stage)), "each_dimension")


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
    inputs: Sequence[str] | None = None,
    modalities: Sequence[int] | None = None,
    seed: int | None = None,
) -> Settings:
    """Gather a command's dotted settings, and the options that are short for some of them."""
    short = {
        "data.labels": labels,
        "data.features": inputs,
        "model.modalities": modalities,
        "seed": seed,
        "data.seed": seed,
    }
    given = {key: value for key, value in short.items() if value is not None}
    return nested(plain(given | dict(settings or {})))


def resolve(
    source: str | Path, template: Settings, overrides: Settings, fell_back: str | None = None
) -> tuple[Recipe, TableDataModule]:
    """Lay the recipe, the data's own settings and the overrides over one another, and tell the columns' roles.

    Args:
        source: The command's ``DATA``.
        template: A recipe's file.
        overrides: The user's settings.
        fell_back: Why an earlier attempt at this run took the recipe's ``fallback``, if it did.
    """
    note.cache_clear()  # Each run tells its own notes, whatever this process has said before.
    for key in overrides:
        check(key in _SECTIONS, f"There is no setting --{key}. {choices(key, _SECTIONS)}")
    own_data = data_settings(source, overrides.get("data", {}))
    if fallback := template.get("fallback"):
        fell_back = fell_back or _obstacle(_variant_for(template, own_data, overrides), own_data, overrides)
    if fallback and fell_back:
        note(f"Using the recipe {fallback!r}. {fell_back}")
        template = read_recipe(fallback) | {"fell_back": fell_back}
    template = _variant_for(template, own_data, overrides)
    data = complete_data(merged(_applicable(template.get("data", {}), own_data), own_data))
    stages = _stage_settings(template, overrides)
    for stage in stages.values():
        if isinstance(backbone := stage["model"].get("backbone"), dict):  # A finished stage is only loaded.
            lend_backbone(backbone)
    is_size_given = "image_size" in own_data or template.get("data", {}).get("image_size") or data.get("init_from")
    sizes = {suited_size(stage["model"]) for stage in stages.values() if "backbone" in stage["model"]}
    if _has_photos(data) and not is_size_given and len(sizes) == 1:  # Methods that are compared share their photos.
        data["image_size"] = sizes.pop() or data["image_size"]
    general = merged(template, {key: value for key, value in overrides.items() if key not in (*_SHARED, "stages")})
    tune = Tuning(**checked(Tuning, general.get("tune", {}), "tune"))
    wandb = Tracking(**checked(Tracking, general.get("wandb", {}), "wandb"))

    if _has_photos(data) and not data.get("init_from"):  # A parent brings its weights.
        _fetch_weights(stages)
    module = create_data(data)
    module.device = first_device(next(iter(stages.values()))["trainer"])
    note(module.roles.describe())
    expanded, groups = _expand(stages, list(module.cells))
    methods = {title: _members(names, groups) for title, names in general.get("methods", {}).items()}
    seed, choose = int(general.get("seed", 0)), general.get("choose") or []
    recipe = Recipe(seed, data, expanded, choose, methods, tune, wandb, general.get("fell_back"))
    for names in (recipe.choose, *methods.values(), *(stage.needs for stage in expanded.values())):
        for name in names:
            check(name in expanded, f"The recipe has no stage {name!r}. {choices(name, expanded)}")
    return recipe, module


def starting_from(recipe: Recipe, parent: MDCModule, checkpoint: str, given: Settings) -> Recipe:
    """Give every stage that would start afresh a parent's network and weights. ``given`` is the user's ``model``."""
    inherited = parent.child_settings()
    for key, value in inherited.items():
        check(
            not isinstance(value, str) or given.get(key, value) == value,
            f"{checkpoint} has the {key} {value!r}. Leave out model.{key}.",
        )
    stages = {}
    for name, stage in recipe.stages.items():
        check(
            {"init_from", *inherited} <= set(stage.model),
            f"The stage {name!r} cannot start from this model. Leave out --recipe.",
        )
        continues_a_stage = str(stage.model["init_from"]).startswith(REFERENCE)
        stages[name] = stage.with_model(inherited if continues_a_stage else inherited | {"init_from": checkpoint})
    return replace(recipe, stages=stages)


def _has_photos(data: Settings) -> bool:
    return issubclass(find_class(data["class_path"], TableDataModule), ImageDataModule)


def _obstacle(template: Settings, data: Settings, overrides: Settings) -> str | None:
    """What keeps a recipe from being used as it is, if anything does."""
    model = overrides.get("model", {})
    names_encoder = bool(model.get("encoder") or model.get("weights"))
    if {"backbone", "pretrained"} & set(model) and not names_encoder:
        return "It trains the network that your settings name."
    if not _has_photos(data):
        takes = {key for name in template["stages"] for key in _layered_stage(name, template, {})["model"]}
        others = set(model) - takes or set(overrides.get("stages", {})) - set(template["stages"])
        return "It trains the models that your settings name." if others or overrides.get("choose") else None
    try:
        _fetch_weights(_stage_settings(template, overrides))
    except WeightsUnavailable as error:
        if names_encoder:
            raise
        return str(error)
    return None


def _fetch_weights(stages: dict[str, Settings]) -> None:
    for stage in stages.values():
        find_class(stage["model"]["class_path"], MDCModule).fetch_weights(stage["model"])


def _variant_for(template: Settings, data: Settings, overrides: Settings) -> Settings:
    """Lay a recipe's sections for this sort of data, and for a GPU, over its general ones."""
    photos = _has_photos(data) and not data.get("encoder")
    section = "images" if photos else "encoded" if data.get("encoder") else "features"
    for_gpu = template.get("gpu") if photos and on_gpu(overrides.get("trainer", {})) else None
    template = merged(template, template.get(section), for_gpu)
    for key in template:
        check(key in (*_SECTIONS, *_VARIANTS), f"A recipe has no section {key!r}. {choices(key, _SECTIONS)}")
    sorts = {"images": "photos", "encoded": "a frozen encoder's features", "features": "feature tables"}
    check(template.get("stages"), f"This recipe has no stages for {sorts[section]}.")
    return template


def _applicable(preferred: Settings, own: Settings) -> Settings:
    """A recipe's data settings that apply to this DataModule, for a recipe that was saved with another."""
    takes = accepted(find_class(own["class_path"], TableDataModule))
    return {key: value for key, value in preferred.items() if key in takes or "class_path" not in preferred}


def _stage_settings(template: Settings, overrides: Settings) -> dict[str, Settings]:
    for name in overrides.get("stages", {}):
        check(name in template["stages"], f"The recipe has no stage {name!r}. {choices(name, template['stages'])}")
    stages = {name: _layered_stage(name, template, overrides) for name in template["stages"]}
    taken = dict.fromkeys(key for stage in stages.values() for key in stage["model"])
    for key in overrides.get("model", {}):
        check(key in taken, f"No stage has the setting model.{key}. {choices(key, taken)}")
    hardware = {repr([stage["trainer"].get(key) for key in HARDWARE]) for stage in stages.values()}
    check(len(hardware) == 1, "All stages use the same devices. Set them with --trainer.*, not for one stage.")
    return stages


def _layered_stage(name: str, template: Settings, overrides: Settings) -> Settings:
    """The recipe's shared settings, then the stage's; the user's shared ones, then theirs for the stage."""
    recipes_shared = {key: template.get(key) or {} for key in _SHARED}
    users_shared = {key: overrides.get(key) or {} for key in _SHARED}
    layers = recipes_shared, template["stages"][name], users_shared, overrides.get("stages", {}).get(name)
    # A shared setting reaches only the models that have it.
    takes = ("class_path", *accepted(find_class(merged(*layers)["model"].get("class_path"), MDCModule)))
    for shared in (recipes_shared, users_shared):
        shared["model"] = {key: value for key, value in shared["model"].items() if key in takes}
    stage = merged(*layers)
    for key in stage:
        check(key in _STAGE_SECTIONS, f"The stage {name!r} has no section {key!r}. {choices(key, _STAGE_SECTIONS)}")
    model = stage["model"]
    if stage.get("each_dimension"):
        model["dimension"] = 0  # Until the dimensions are known.
    if isinstance(model.get("teachers"), str) and model["teachers"].startswith(REFERENCE):
        model["teachers"] = [model["teachers"]]
    schedule = Schedule(**checked(Schedule, stage["schedule"], "schedule"))
    return stage | {"model": completed(model, MDCModule, "model"), "schedule": schedule}


def _expand(stages: dict[str, Settings], dimensions: list[str]) -> tuple[dict[str, Stage], dict[str, list[str]]]:
    """Turn each ``each_dimension`` stage into one per dimension, and say which stages each name now means."""
    expanded, groups = {}, dict[str, list[str]]()
    for name, settings in stages.items():
        each_dimension = settings.pop("each_dimension", False)
        stage = Stage(**settings)
        if teachers := stage.model.get("teachers"):
            references = {REFERENCE + group: [REFERENCE + own for own in names] for group, names in groups.items()}
            stage = stage.with_model({"teachers": _members(teachers, references)})
        if each_dimension:
            groups[name] = [f"{name}-{word}" for word in _folder_names(dimensions)]
            for own, dimension in zip(groups[name], dimensions, strict=True):
                expanded[own] = stage.with_model({"dimension": dimension})
        else:
            expanded[name] = stage
    return expanded, groups


def _members(names: str | list[str], groups: dict[str, list[str]]) -> list[str]:
    """Put each group's members in place of its name."""
    names = [names] if isinstance(names, str) else names
    return [member for name in names for member in groups.get(name, [name])]


def _folder_names(dimensions: list[str]) -> list[str]:
    """A word for each dimension, which differs from the others even where file names have no letter case."""
    words = [slug(name) for name in dimensions]
    folded = [word.casefold() for word in words]
    return [f"{word}-{j}" if folded.count(folded[j]) > 1 else word for j, word in enumerate(words)]
