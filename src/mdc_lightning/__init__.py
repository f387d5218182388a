"""Multi-dimensional classification: one photo or feature row, several long-tailed label columns."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mdc_lightning.errors import InputError

if TYPE_CHECKING:
    from mdc_lightning.workflows.classify import load
    from mdc_lightning.workflows.run import run

__all__ = ["InputError", "load", "run"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `mdc --help` does not wait for torch.
    workflow = {"load": "classify", "run": "run"}.get(name)
    if workflow is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.workflows.{workflow}"), name)
