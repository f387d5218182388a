"""Naming a class in a config or a checkpoint, and finding it again without an import."""

from collections.abc import Iterator
from typing import Any, get_args

from mdc_lightning.errors import check
from mdc_lightning.modules.optimizers import OptimizerName
from mdc_lightning.networks.hub import is_published


def public_path(kind: type) -> str:
    """A class's import path, which for our own does not depend on the file that defines it."""
    ours = kind.__module__.startswith("mdc_lightning.")
    package = ".".join(kind.__module__.split(".")[:2]) if ours else kind.__module__
    return f"{package}.{kind.__qualname__}"


def subclasses(kind: type[Any]) -> Iterator[Any]:
    """All the subclasses that have been imported."""
    for child in kind.__subclasses__():
        yield child
        yield from subclasses(child)


def _reaches_outside(setting: str, value: Any) -> bool:
    """Whether the parser or a constructor would import or download something for a stored setting."""
    if setting == "optimizer":
        return value not in get_args(OptimizerName)
    if setting in ("backbone", "branches"):
        return not isinstance(value, str) or is_published(value)
    return setting.startswith("_") or not setting.isidentifier() or (setting == "lr_scheduler" and value is not None)


def stored_class(checkpoint: dict[str, Any], base: type) -> Any:
    """A checkpoint's class, from those already imported: a path in a file never causes an import."""
    path = checkpoint["mdc"]["class"]
    check(
        not any(map(_reaches_outside, *zip(*checkpoint["hyper_parameters"].items(), strict=True))),
        "The checkpoint's settings name code to run or an address to fetch, so it was not loaded.",
    )
    known = {public_path(kind): kind for kind in subclasses(base)}
    check(
        path in known,
        f"The checkpoint holds a {path!r}, which is not one of this package's modules. If you trust that class, "
        "name it in your config, give its module as --import, or import it before loading.",
    )
    return known[path]
