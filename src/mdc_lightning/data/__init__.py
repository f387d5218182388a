"""Table readers, image decoding, the cache, splits, augmentation, and the DataModules made of them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mdc_lightning.data.public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a table can be read, and refused, without waiting for torch.
    if name != "__all__" and not name[0].isupper():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.public"), name)
