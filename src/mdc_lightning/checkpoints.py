"""The checkpoint format: a Lightning checkpoint of tensors and built-in types, with an ``mdc`` entry."""

import io
import json
from pathlib import Path
from typing import Any

import torch

from mdc_lightning.errors import InputError, check
from mdc_lightning.files import atomic

FORMAT = 1


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load a checkpoint onto the CPU without running any code from it. A run folder gives its model."""
    path = Path(path).expanduser()
    if path.is_dir():
        path /= "model.ckpt"
    check(path.is_file(), f"There is no checkpoint {path}.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = int(checkpoint["mdc"]["format"])
    except Exception as error:  # A damaged archive can raise nearly anything.
        raise InputError(f"{path} is not a whole mdc-lightning checkpoint, so it was not loaded.") from error
    check(version <= FORMAT, f"{path} has format {version}, newer than {FORMAT}. Upgrade mdc-lightning.")
    return checkpoint


def read_spec(path: str | Path) -> dict[str, Any]:
    """What a checkpoint knows about its data."""
    return read_checkpoint(path)["hyper_parameters"]["spec"]


def write_checkpoint(checkpoint: dict[str, Any], path: str | Path) -> None:
    """Save atomically."""
    buffer = io.BytesIO()  # torch.save would hide a full disk behind an obscure RuntimeError.
    torch.save(checkpoint, buffer)
    with atomic(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def plain(value: Any) -> Any:
    """Turn paths, tuples and NumPy values into the built-in types that safe loading admits."""
    return json.loads(json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x)))
