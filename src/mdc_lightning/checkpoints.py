"""The checkpoint format: a Lightning checkpoint of tensors and built-in types, with an ``mdc`` entry."""

import atexit
import io
import json
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch

from mdc_lightning.errors import InputError, check, require
from mdc_lightning.files import atomic
from mdc_lightning.migrations import FORMAT, migrate_checkpoint
from mdc_lightning.schema import Provenance, Schema, unpack_spec

ARTIFACT = "wandb:"


class DamagedCheckpoint(InputError):
    """A file that is cut short, changed or no checkpoint at all."""


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load a checkpoint onto the CPU, in today's format, without running any code from it.

    Args:
        path: A file, or a run folder, which gives its model.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        path /= "model.ckpt"
    check(path.is_file(), f"There is no checkpoint {path}.")
    try:
        with ZipFile(path) as archive:  # torch.load skips the checksums.
            if damaged := archive.testzip():
                raise BadZipFile(damaged)
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = int(checkpoint["mdc"]["format"])
        checkpoint = migrate_checkpoint(checkpoint)
    except Exception as error:  # A damaged archive can raise nearly anything.
        raise DamagedCheckpoint(
            f"{path} is damaged, or no mdc-lightning checkpoint, so it was not loaded. Copy or train it again."
        ) from error
    check(version <= FORMAT, f"{path} has format {version}, newer than {FORMAT}. Upgrade mdc-lightning.")
    return checkpoint


def read_spec(reference: str | Path) -> tuple[Schema, Provenance]:
    """What a checkpoint knows about its data."""
    return unpack_spec(read_checkpoint(local_checkpoint(reference))["hyper_parameters"]["spec"])


def write_checkpoint(checkpoint: dict[str, Any], path: str | Path) -> None:
    """Save atomically."""
    buffer = io.BytesIO()  # torch.save would hide a full disk behind an obscure RuntimeError.
    torch.save(checkpoint, buffer)
    with atomic(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def local_checkpoint(reference: str | Path) -> str | Path:
    """Pass a path through, or download ``wandb:entity/project/name:alias`` until the process ends."""
    if str(reference).startswith(ARTIFACT):
        return _download(str(reference).removeprefix(ARTIFACT).lstrip("/"))
    return reference


@cache
def _download(name: str) -> str:
    wandb, folder = require("wandb", "wandb"), TemporaryDirectory()
    atexit.register(folder.cleanup)
    try:
        return wandb.Api().artifact(name, type="model").download(folder.name)
    except (wandb.Error, ValueError) as error:
        raise InputError(f"Cannot fetch the W&B artifact {name!r}: {error}") from error


def plain(value: Any) -> Any:
    """Turn paths, tuples and NumPy values into the built-in types that safe loading admits."""
    return json.loads(json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x)))
