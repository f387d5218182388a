"""Multi-dimensional classification: one photo or feature row, several long-tailed label columns."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mdc_lightning.errors import InputError

if TYPE_CHECKING:
    from mdc_lightning.workflows.audit import audit
    from mdc_lightning.workflows.load import load
    from mdc_lightning.workflows.run import run

__all__ = ["InputError", "audit", "load", "run"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `mdc --help` does not wait for torch.
    if name not in ("audit", "load", "run"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.workflows.{name}"), name)
