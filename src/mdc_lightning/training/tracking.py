"""Weights & Biases: one run per stage. Nothing is sent unless a project is named."""

import netrc
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import numpy as np
import pandas as pd

from mdc_lightning.data.cache import digest
from mdc_lightning.errors import note, require
from mdc_lightning.modules import MDCModule
from mdc_lightning.modules.artifacts import SCHEME, sources
from mdc_lightning.reporting.findings import class_table, confusions, disagreements
from mdc_lightning.training.folders import read_record


@dataclass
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

    def start(self, folder: Path, config: dict[str, Any]) -> Any:
        """Begin a run of its own for a folder. With no API key it is offline, rather than waiting for a login."""
        wandb = require("wandb", "wandb")
        settings = wandb.setup().settings
        unattended = settings.mode == "online" and not _has_key(settings)
        if unattended:
            note(f"W&B has no API key, so it logs offline. Upload later with: wandb sync {folder}/wandb/offline-*")
        return wandb.init(
            project=self.project,
            entity=self.entity,
            group=self.group,
            name=folder.name,
            dir=folder.absolute(),
            config=config,
            mode="offline" if unattended else None,
            reinit="create_new",
            settings=wandb.Settings(quiet=True, console="off"),
        )

    def log_stage(self, run: Any, module: MDCModule, checkpoint: Path) -> None:
        """Log the validation rows' tables, and the model as an artifact with those that it learned from."""
        wandb, data = require("wandb", "wandb"), module.data
        if len(rows := data.rows("val")):
            predictions, target = module.predict_all(data.batches(rows)), data.target[rows][:, module.columns]
            for j, name in enumerate(module.labels.names):
                cells = wandb.Table(dataframe=confusions(predictions, target, module.labels, j))
                fields = {"Actual": "actual", "Predicted": "predicted", "nPredictions": "rows"}
                key = f"val/{_safe(name)}"
                run.log(
                    {
                        f"{key}/classes": wandb.Table(dataframe=class_table(predictions, target, module.labels, j)),
                        f"{key}/confusion": wandb.plot_table(
                            "wandb/confusion_matrix/v1", cells, fields, {"title": name}
                        ),
                    }
                )
            if self.photos and module.spec["inputs"]["kind"] == "image":
                worst = disagreements(predictions, target, module.labels)
                pixels = data.inputs[rows[worst["position"].to_numpy(np.int64)]]
                captions = worst["dimension"] + ": " + worst["label"] + ", answered " + worst["answer"]
                run.log(
                    {"val/disagreements": [wandb.Image(p, caption=c) for p, c in zip(pixels, captions, strict=True)]}
                )
        parents = [name for name in map(_artifact_of, sources(module.hparams)) if name]
        for parent in [] if run.offline else parents:  # An offline run cannot look an artifact up.
            with suppress(wandb.Error, ValueError):  # That stage may have run with W&B off.
                run.use_artifact(parent)
        artifact = wandb.Artifact(unique_name(checkpoint.parent), type="model", metadata={"parents": parents})
        artifact.add_file(str(checkpoint))
        run.log_artifact(artifact)

    def log_results(self, folder: Path, config: dict[str, Any], results: dict[str, Any] | pd.DataFrame) -> None:
        """Log a whole run's figures, or a comparison's table, as one more run of its group."""
        if self.project:
            with self.start(folder, config) as run:
                table = isinstance(results, pd.DataFrame)
                run.log({"comparison": require("wandb", "wandb").Table(dataframe=results)} if table else results)


def _has_key(settings: Any) -> bool:
    if settings.api_key or settings.identity_token_file:
        return True
    with suppress(OSError, netrc.NetrcParseError):
        return netrc.netrc(os.environ.get("NETRC")).authenticators(urlparse(settings.base_url).netloc) is not None
    return False


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]", "-", name, flags=re.ASCII)[:80]


def unique_name(folder: Path) -> str:
    """Unique to the folder and its data, so that ``latest`` never means another run's stage."""
    folder = folder.resolve()
    return f"{_safe(folder.name)}-{digest(repr((str(folder), read_record(folder)['data'])).encode()) >> 32:08x}"


def _artifact_of(source: str) -> str | None:
    if source.startswith(SCHEME):
        return source.removeprefix(SCHEME).lstrip("/")
    with suppress(OSError):
        return f"{unique_name(Path(source) if Path(source).is_dir() else Path(source).parent)}:latest"
    return None
