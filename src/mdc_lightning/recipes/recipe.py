"""A recipe with every setting resolved: what a run's ``config.yaml`` holds."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from mdc_lightning.data.prepared import PreparedTable
from mdc_lightning.modules import MDCModule
from mdc_lightning.modules.peers import sources
from mdc_lightning.recipes.schedule import Schedule
from mdc_lightning.recipes.settings import Settings, find_class, merged

REFERENCE = "$"


@dataclass(frozen=True)
class Tuning:
    """The budget for choosing the values under each stage's ``search``.

    Args:
        trials: The most settings to try per stage. 0 keeps the recipe's values.
        folds: Judge a trial by this many folds of the training rows. 1 uses the validation rows.
    """

    trials: int = 0
    folds: int = 1


@dataclass(frozen=True)
class Tracking:
    """Where a fit is logged on Weights & Biases.

    Args:
        project: Naming one turns W&B on.
        entity: The team or user; by default, the API key's own.
        group: Ties the stages of one run together.
        photos: Also upload the validation photos that the model most confidently disagrees with.
    """

    project: str | None = None
    entity: str | None = None
    group: str | None = None
    photos: bool = False


@dataclass(frozen=True)
class Stage:
    """One fit.

    Attributes:
        model: A module's ``class_path`` and settings. A value ``$name`` is the checkpoint of the stage ``name``.
        schedule: How long it trains.
        trainer: Lightning's Trainer settings.
        search: By a setting of the model, the values that tuning tries.
        max_rows: With more training rows than this, the stage is no candidate under ``choose``.
        min_val_rows: With fewer labelled validation rows than this, or without its model's ``entries``, the stage is
            left out of the lists that name it.
        framed: Its network gets the crop, the shape and the augmentations that the validation rows show to be best.
    """

    model: Settings
    schedule: Schedule
    trainer: Settings
    search: dict[str, list[Any]] | None = None
    max_rows: int | None = None
    min_val_rows: int | None = None
    framed: bool | None = None

    @property
    def module(self) -> type[MDCModule]:
        return find_class(self.model["class_path"], MDCModule)

    @property
    def needs(self) -> list[str]:
        """The stages whose checkpoints this one learns from."""
        return [name.removeprefix(REFERENCE) for name in sources(self.model) if name.startswith(REFERENCE)]

    def with_model(self, settings: Settings) -> Self:
        """The same stage with some of its model's settings changed."""
        return replace(self, model=merged(self.model, settings))


@dataclass(frozen=True)
class Recipe:
    """Every setting of a run.

    Attributes:
        seed: Of training.
        data: A DataModule's ``class_path`` and settings.
        stages: By name, in order. The last is the run's model.
        choose: Stages of which, instead, the best in cross-validation is the model.
        methods: By name, the stages whose answers together are a method to show beside the model or compare.
        tune: The budget of tuning.
        wandb: Where the run is logged.
        fell_back: Why these are not the stages of the recipe that was asked for, if they are not.
    """

    seed: int
    data: Settings
    stages: dict[str, Stage]
    choose: list[str] = field(default_factory=list)
    methods: dict[str, list[str]] = field(default_factory=dict)
    tune: Tuning = field(default_factory=Tuning)
    wandb: Tracking = field(default_factory=Tracking)
    fell_back: str | None = None

    def with_stage(self, name: str, stage: Stage) -> Self:
        """The same recipe with a stage added or replaced."""
        return replace(self, stages=self.stages | {name: stage})

    def for_table(self, table: PreparedTable) -> Self:
        """The same recipe without the optional stages that need more validation rows, or other inputs, than it has."""
        count, dropped = len(table.labelled_rows("val")), []
        for name, stage in self.stages.items():
            has_inputs = set(stage.model.get("entries") or ()) <= set(table.schema.shapes)
            if stage.min_val_rows and (count < stage.min_val_rows or not has_inputs):
                dropped.append(REFERENCE + name)
        stages = {}
        for name, stage in self.stages.items():
            lists = {key: value for key, value in stage.model.items() if isinstance(value, list)}
            if REFERENCE + name not in dropped:
                stages[name] = stage.with_model(
                    {key: [x for x in own if x not in dropped] for key, own in lists.items()}
                )
        return replace(self, stages=stages)

    def to_dict(self) -> Settings:
        """Built-in types, without the sections that a stage does not use."""
        settings = asdict(self)
        for name, stage in settings["stages"].items():
            settings["stages"][name] = {key: value for key, value in stage.items() if value is not None}
        return settings
