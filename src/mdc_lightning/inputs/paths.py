"""Finding photos: under a folder, or from a table's cells by a pattern such as ``images/{id}.jpg``."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from mdc_lightning.errors import InputError
from mdc_lightning.tables.table import Table

IMAGE_COLUMN = "{image}"
SUFFIXES: tuple[str, ...] = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif")
SUFFIXES += (".heic", ".heif")  # Pillow cannot read these, but they must get an error rather than be passed over.
_SUFFIX = "|".join(map(re.escape, SUFFIXES))
# Only what follows a suffix parts two names, so a name may hold a comma.
_LISTED_PHOTO = re.compile(rf"""\s*['"]?(.+?(?:{_SUFFIX}))['"]?[ \t]*(?:[,;|\r\n]+|$)""", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def find_images(folder: Path) -> Iterator[Path]:
    """Every photo under a folder, in the order of their names, without hidden files and folders."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list the folder {error.filename} ({error.strerror}).")

    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        # A link may lead back to a folder above it.
        if here != folder and here.is_symlink() and any(map(here.samefile, here.absolute().parents)):
            folders.clear()
            continue
        folders[:] = sorted(f for f in folders if not f.startswith((".", "__MACOSX", "@eaDir")))
        yield from (here / f for f in sorted(files) if f.lower().endswith(SUFFIXES) and f[0] != ".")


def given_pattern(image_column: str | None, image_pattern: str | None) -> str | None:
    """The pattern that a user's settings give, if they give one."""
    return image_pattern or (f"{{{image_column}}}" if image_column else None)


def choose_pattern(table: Table, usual: str = IMAGE_COLUMN) -> str:
    """The user's pattern; or else ``usual``, a model's, if the table has its columns; or else the ``image`` column."""
    if table.pattern:
        return table.pattern
    return usual if all(map(table.find, pattern_columns(usual))) else IMAGE_COLUMN


def pattern_columns(pattern: str) -> list[str]:
    """The columns that a pattern names."""
    if not (names := _PLACEHOLDER.findall(pattern)):
        raise InputError(f"image_pattern {pattern!r} must name a column in braces, as in 'images/{{id}}.jpg'.")
    return names


def image_names(table: Table, pattern: str) -> pd.Series:
    """Each row's image as the table gives it."""
    names = pd.Series("", index=table.cells.index, dtype="str")
    for position, part in enumerate(_PLACEHOLDER.split(pattern)):
        names += table.cells[table.need(part)] if position % 2 else part
    return names.rename("image")


def locate(names: Iterable[str], root: Path) -> list[str]:
    """Turn names, relative to ``root`` or absolute and with either kind of slash, into paths."""
    # Plain strings: a Path for each of a million rows costs seconds.
    return [os.path.join(root, name.replace("\\", "/")) for name in names]  # noqa: PTH118


def listed_photos(cell: str) -> list[str]:
    """The names in a cell, which are parted by ``,``, ``;``, ``|`` or line ends, or written as a list."""
    inside = cell[1:-1].strip() if cell.startswith("[") and cell.endswith("]") else cell
    names, end = [], 0
    while found := _LISTED_PHOTO.match(inside, end):
        names.append(found[1])
        end = found.end()
    rest = inside[end:].strip()
    return [*names, rest] if rest else names


def lists_photos(names: pd.Series) -> bool:
    """Whether any cell is a list of photos."""
    suspects = names[names.str.contains(r"[,;|\n\]]")]
    return any(listed_photos(cell) != [cell] for cell in suspects)


def holds_images(column: pd.Series) -> bool:
    """Whether most of a column's filled cells end like a photo's file name."""
    cells = column[column != ""].head(200).str.lower().str.rstrip("]'\",;| ")
    return bool(cells.str.endswith(SUFFIXES).mean() > 0.5)
