"""Checkpoints that are named by a W&B artifact."""

import atexit
from pathlib import Path
from tempfile import TemporaryDirectory

from mdc_lightning.errors import InputError, require

SCHEME = "wandb:"


def local_checkpoint(reference: str | Path) -> str | Path:
    """Pass a path through, or download ``wandb:entity/project/name:alias`` until the process ends."""
    if not str(reference).startswith(SCHEME):
        return reference
    wandb, name = require("wandb", "wandb"), str(reference).removeprefix(SCHEME).lstrip("/")
    folder = TemporaryDirectory()
    atexit.register(folder.cleanup)
    try:
        return wandb.Api().artifact(name, type="model").download(folder.name)
    except (wandb.Error, ValueError) as error:
        raise InputError(f"Cannot fetch the W&B artifact {name!r}: {error}") from error
