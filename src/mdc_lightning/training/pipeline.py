"""A recipe's stages in one folder, each trained when it is first needed, by the CLI that ``mdc fit`` uses."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from shutil import copyfile, copytree, ignore_patterns
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mdc_lightning.data import TableDataModule
from mdc_lightning.files import atomic
from mdc_lightning.labels import LabelSpace
from mdc_lightning.metrics import Predictions, summarise
from mdc_lightning.modules import MDCModule
from mdc_lightning.recipes.hardware import first_device, one_process
from mdc_lightning.recipes.recipe import REFERENCE, Recipe, Stage
from mdc_lightning.recipes.settings import Settings, arguments, merged
from mdc_lightning.recipes.sources import create_data
from mdc_lightning.training.cli import StageCLI
from mdc_lightning.training.folders import LAST, MODEL, claim, is_finished, read_record
from mdc_lightning.training.processes import join, on_rank_zero
from mdc_lightning.training.stage import quiet_libraries
from mdc_lightning.training.tracking import unique_name


@dataclass(frozen=True)
class Pipeline:
    """Under DDP every process calls :meth:`train`; the other methods are for rank 0.

    Attributes:
        recipe: What to train.
        data: The DataModule that the recipe's ``data`` names.
        folder: Holds a folder for each stage.
    """

    recipe: Recipe
    data: TableDataModule
    folder: Path

    def variant(self, name: str, seed: int | None = None, **data: Any) -> Self:
        """The same stages in a subfolder, with another seed or other data settings."""
        recipe = replace(self.recipe, seed=self.recipe.seed if seed is None else seed, data=self.recipe.data | data)
        module = create_data(recipe.data) if data else self.data
        module.device = self.data.device
        return type(self)(recipe, module, self.folder / name)

    def with_stage(self, name: str, stage: Stage) -> Self:
        """The same pipeline with a stage added or replaced."""
        return replace(self, recipe=self.recipe.with_stage(name, stage))

    def checkpoint(self, name: str) -> Path:
        """Where a stage's model is, once it has been trained."""
        return self.folder / name / MODEL

    def train(self, name: str) -> None:
        """Train a stage, and those that it needs, unless that has been done."""
        if on_rank_zero(lambda: is_finished(self.folder / name, self.data.schema)):
            return
        stage = self.recipe.stages[name]
        for needed in stage.needs:
            self.train(needed)
        config = self._config(name)
        if stage.module.by_gradient:
            StageCLI(config, self.data, self.recipe.data).fit()
        else:
            config["trainer"] |= one_process(stage.trainer)
            on_rank_zero(lambda: StageCLI(config, self.data, self.recipe.data).fit())
        on_rank_zero(lambda: (self.folder / name / LAST).unlink(missing_ok=True))

    def copy_stage(self, twin: str, name: str) -> None:
        """Finish the stage ``name`` by copying a finished one with the same settings."""
        if not self.checkpoint(name).exists():
            with atomic(self.checkpoint(name)) as scratch:
                copytree(self.folder / twin, self.folder / name, ignore=ignore_patterns(MODEL), dirs_exist_ok=True)
                copyfile(self.checkpoint(twin), scratch)

    def _config(self, name: str) -> Settings:
        stage = self.recipe.stages[name]
        paths = {REFERENCE + needed: str(self.checkpoint(needed).absolute()) for needed in stage.needs}

        def linked(value: Any) -> Any:
            if isinstance(value, list):
                return [linked(item) for item in value]
            return paths.get(value, value) if isinstance(value, str) else value

        model = {key: linked(value) for key, value in arguments(merged(stage.model)).items()}
        return {
            "seed_everything": self.recipe.seed,
            "model": {"class_path": stage.model["class_path"], "init_args": model},
            "schedule": asdict(stage.schedule),
            "trainer": merged(stage.trainer),
            "wandb": asdict(self.recipe.wandb),
            "out": str(self.folder / name),
        }

    def load(self, name: str) -> MDCModule:
        """A finished stage's model, on a GPU if it was trained on one."""
        return MDCModule.load_from_checkpoint(self.checkpoint(name), first_device(self.recipe.stages[name].trainer))

    def predict(self, names: list[str], rows: np.ndarray) -> tuple[Predictions, Tensor, LabelSpace]:
        """What one stage says of some rows, or several that each answer some dimensions; with those rows' targets."""
        parts, columns = [], []
        for module in map(self.load, names):
            parts.append(module.predict_all(self.data.batches(rows)))
            columns += module.columns
        answers = torch.cat([part.answers for part in parts], dim=1)
        joined = Predictions(answers, [z for part in parts for z in part.logits], parts[0].extras)
        return joined, self.data.target[rows][:, columns], self.data.schema.labels.select(columns)

    def evaluate(self, names: list[str], rows: np.ndarray) -> dict[str, Any]:
        """The metrics of :meth:`predict`."""
        return summarise(*self.predict(names, rows))

    def needed(self, names: list[str]) -> list[str]:
        """Some stages and all that they need, each once."""
        found = list(names)
        for name in found:
            found += self.recipe.stages[name].needs
        return list(dict.fromkeys(found))

    def seconds(self, names: list[str]) -> float:
        """The training time of some stages and of all that they needed."""
        return sum(read_record(self.folder / name)["seconds"] for name in self.needed(names))


@contextmanager
def opened(recipe: Recipe, data: TableDataModule, folder: Path, growing: bool = False) -> Iterator[Pipeline]:
    """Fix the split, join the other processes, and hold the run's folder. See :func:`claim` for ``growing``."""
    folder, prepared = folder.expanduser(), data.prepared
    with quiet_libraries():
        join(next(iter(recipe.stages.values())).trainer)
    with claim(folder, recipe.to_dict(), prepared, growing):
        wandb = replace(recipe.wandb, group=recipe.wandb.group or unique_name(folder))
        yield Pipeline(replace(recipe.for_table(prepared), wandb=wandb), data, folder)
