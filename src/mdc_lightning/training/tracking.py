"""Weights & Biases: one run per stage. Nothing is sent unless a project is named."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from mdc_lightning.checkpoints import ARTIFACT
from mdc_lightning.errors import note, require
from mdc_lightning.files import digest, write_text
from mdc_lightning.modules import MDCModule
from mdc_lightning.modules.peers import sources
from mdc_lightning.recipes.recipe import Recipe, Tracking
from mdc_lightning.reporting.findings import class_table, confusions, disagreements
from mdc_lightning.training.folders import read_record

_RUN_ID = "wandb-id.txt"
_STEP = "trainer/global_step"


def start_run(tracking: Tracking, folder: Path, config: dict[str, Any], is_stage: bool = False) -> Any:
    """Begin a folder's run, or go on with it. With no API key it is offline, rather than waiting for a login.

    An id that the environment gives, as a sweep does, is for the command as a whole, and never for one of its stages.
    """
    wandb = require("wandb", "wandb")
    settings = wandb.setup().settings
    unattended = settings.mode == "online" and not wandb.run and not wandb.login(prompt=False, verify=False)
    if unattended:
        note(f"W&B has no API key, so it logs offline. Upload later with: wandb sync {folder}/wandb/offline-*")
    team, _, project = str(tracking.project).rpartition("/")
    given, saved = (settings.run_id, settings.sweep_id), folder / _RUN_ID
    if is_stage:
        settings.run_id = settings.sweep_id = None
    try:
        run = wandb.init(
            project=project,
            entity=tracking.entity or team or None,
            group=tracking.group,
            name=folder.name,
            id=saved.read_text(encoding="utf-8") if saved.exists() and not settings.run_id else None,
            resume="allow" if settings.mode == "online" and not unattended else None,
            dir=folder.absolute(),
            config=config,
            mode="offline" if unattended else None,
            reinit="create_new",
            settings=wandb.Settings(quiet=True, console="off"),
        )
    finally:
        settings.run_id, settings.sweep_id = given
    write_text(saved, run.id)
    run.define_metric(_STEP)
    run.define_metric("*", step_metric=_STEP, step_sync=True)
    return run


def log_stage(run: Any, module: MDCModule, checkpoint: Path, photos: bool) -> None:
    """Log the validation rows' tables, and the model as an artifact with those that it learned from."""
    wandb = require("wandb", "wandb")
    if len(module.prepared.rows("val")):
        _log_validation(run, module, photos)
    parents = [name for name in map(_artifact_of, sources(module.hparams)) if name]
    for parent in [] if run.offline else parents:  # An offline run cannot look an artifact up.
        with suppress(wandb.Error, ValueError):  # That stage may have run with W&B off.
            run.use_artifact(parent)
    artifact = wandb.Artifact(unique_name(checkpoint.parent), type="model", metadata={"parents": parents})
    artifact.add_file(str(checkpoint))
    run.log_artifact(artifact)


def _log_validation(run: Any, module: MDCModule, photos: bool) -> None:
    wandb, table = require("wandb", "wandb"), module.prepared
    rows = table.rows("val")
    scored = module.predict_all(table.batches(rows)), table.target[rows][:, module.columns], module.labels
    fields = {"Actual": "actual", "Predicted": "predicted", "nPredictions": "rows"}
    for column in module.labels.columns:
        name = column.name
        classes, cells = (wandb.Table(dataframe=find(*scored, column)) for find in (class_table, confusions))
        matrix = wandb.plot_table("wandb/confusion_matrix/v1", cells, fields, {"title": name})
        run.log({f"val/{_safe(name)}/classes": classes, f"val/{_safe(name)}/confusion": matrix})
    images = []
    for wrong in disagreements(*scored).itertuples() if photos else ():
        if (pixels := table.picture(rows[wrong.position])) is not None:
            images.append(wandb.Image(pixels, caption=f"{wrong.dimension}: {wrong.label}, answered {wrong.answer}"))
    if images:
        run.log({"val/disagreements": images})


def log_results(recipe: Recipe, folder: Path, results: dict[str, Any] | pd.DataFrame) -> None:
    """Log a whole run's figures, or a comparison's table, as one more run of its group."""
    if recipe.wandb.project:
        with start_run(recipe.wandb, folder, recipe.to_dict()) as run:
            is_table = isinstance(results, pd.DataFrame)
            run.log({"comparison": require("wandb", "wandb").Table(dataframe=results)} if is_table else results)


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]", "-", name, flags=re.ASCII)[:80]


def unique_name(folder: Path) -> str:
    """Unique to the folder and its data, so that ``latest`` never means another run's stage."""
    folder = folder.resolve()
    return f"{_safe(folder.name)}-{digest(repr((str(folder), read_record(folder)['data'])).encode()) >> 32:08x}"


def _artifact_of(source: str) -> str | None:
    if source.startswith(ARTIFACT):
        return source.removeprefix(ARTIFACT).lstrip("/")
    with suppress(OSError):
        return f"{unique_name(Path(source) if Path(source).is_dir() else Path(source).parent)}:latest"
    return None
