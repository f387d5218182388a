"""The checkpoints that a module learns from, named by path or by W&B artifact."""

import atexit
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mdc_lightning.errors import InputError, require

SCHEME = "wandb:"


def sources(settings: Mapping[str, Any]) -> list[str]:
    """The other models that a module's settings name."""
    several = [name for key in ("teachers", "members") for name in settings.get(key) or []]
    return [str(name) for name in (*several, settings.get("init_from"), settings.get("features_from")) if name]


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
