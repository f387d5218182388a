"""Naming a class in a config or a checkpoint, and finding it again without an import."""

from collections.abc import Iterator
from typing import Any

from mdc_lightning.errors import check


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


def stored_class(checkpoint: dict[str, Any], base: type) -> Any:
    """A checkpoint's class, from those already imported: a path in a file never causes an import."""
    path = checkpoint["mdc"]["class"]
    check(
        not any(name.startswith("_") for name in checkpoint["hyper_parameters"]),
        "The checkpoint's settings name code to run, so it was not loaded.",
    )
    known = {public_path(kind): kind for kind in subclasses(base)}
    check(
        path in known,
        f"The checkpoint holds a {path!r}, which is not one of this package's modules. If you trust that class, "
        "name it in your config, or import it before loading.",
    )
    return known[path]
