"""The commands and file names that a report shows. A report gets passed around, so none is an absolute path."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, Self

from mdc_lightning.addresses import without_secrets
from mdc_lightning.inputs.paths import listed_photos
from mdc_lightning.reporting.usability import WANTED_ACCURACY

_SOME_TABLE, _SOME_FOLDER = "TABLE", "RUN"
# A model remembers the others, such as its markers.
_READING = ("encoding", "separator", "header_row", "download")


def without_folders(name: str) -> str:
    """A relative path as it is, and of any other only the last part, whichever system it was written on."""
    path = PureWindowsPath(name)  # It takes both kinds of slash.
    leaves_folder = path.anchor or name.startswith("~") or ".." in path.parts or ":" in name
    return path.name if leaves_folder else name


def photo_names(cell: str) -> str:
    """The photo or photos in a cell, :func:`without_folders`."""
    return ", ".join(without_folders(without_secrets(name)) for name in listed_photos(cell))


@dataclass(frozen=True)
class Commands:
    """What to run next, in the folder where the run was started, quoted for a POSIX shell.

    Attributes:
        classify: Fills in the table.
        audit: Looks for wrong labels.
        to_replace: By each word that stands in for a path, what it means.
    """

    classify: str
    audit: str
    to_replace: dict[str, str]

    @classmethod
    def of(cls, model: Path, table: Path | None, data: Path, settings: Mapping[str, Any] | None = None) -> Self:
        """Name each file from the working folder, or by a word in capitals if it lies outside.

        Args:
            model: The checkpoint, in the run's folder.
            table: The user's table, if the data is one.
            data: What gives ``audit`` the run's rows and roles: that table, or a file in the run's folder.
            settings: The run's data settings. Those that say how the table is read are repeated for ``classify``.
        """
        to_replace = {}
        folder, shown_table = _from_here(model.parent), table and _from_here(table)
        if not folder:
            to_replace[_SOME_FOLDER] = "the run's folder, which holds this report"
        if not shown_table:
            to_replace[_SOME_TABLE] = f"the path of {table.name}" if table else "a table of the rows to label"
        folder, shown_table = folder or _SOME_FOLDER, shown_table or _SOME_TABLE
        shown_data = shown_table if data == table else f"{folder}/{data.name}"
        options = ["--fill", "--min-accuracy", str(WANTED_ACCURACY), "--out", "review.xlsx"]
        for name in _READING if table else ():
            if settings and (value := settings.get(name)) is not None and value is not False:
                options += [f"--data.{name}", "true" if value is True else str(value)]
        return cls(
            classify=shlex.join(["mdc", "classify", f"{folder}/{model.name}", shown_table, *options]),
            audit=shlex.join(["mdc", "audit", shown_data, "--out", "audit.xlsx"]),
            to_replace=to_replace,
        )


def _from_here(path: Path) -> str | None:
    """A path from the working folder, in a form that cannot be taken for an option; None if it lies outside."""
    whole, here = Path(os.path.normpath(path.absolute())), Path.cwd()
    # From the root, a relative path would tell as much as the absolute one.
    if not whole.is_relative_to(here) or here == here.parent:
        return None
    relative = whole.relative_to(here).as_posix()
    return f"./{relative}" if relative.startswith(("-", "~")) else relative
