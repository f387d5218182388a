"""Naming photos: those under a folder, or by a table's cells and a pattern such as ``images/{id}.jpg``."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import pandas as pd

from mdc_lightning.addresses import is_address
from mdc_lightning.errors import InputError, check, listed, note
from mdc_lightning.tables.embedded import EMBEDDED, REFERENCE
from mdc_lightning.tables.table import Table

IMAGE_COLUMN = "{image}"
SUFFIXES: tuple[str, ...] = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif")
SUFFIXES += (".heic", ".heif")
_SUFFIX = "|".join(map(re.escape, SUFFIXES))
# Only what follows a suffix parts two names, so a name may hold a comma.
_LISTED_PHOTO = re.compile(rf"""\s*['"]?(.+?(?:{_SUFFIX}))['"]?[ \t]*(?:[,;|\r\n]+|$)""", re.IGNORECASE)
_BETWEEN_ADDRESSES = re.compile(r"""['"]?\s*[,;|\s]\s*['"]?(?=(?:https?|s3)://)""", re.IGNORECASE)
_PHOTO_WORD = r"(main|primary|product)?(image|img|photo|picture|pic|foto)s?"
_PHOTO_COLUMN = re.compile(rf"{_PHOTO_WORD}(file|filename|filepath|path|name|id|url|uri|link|src)?")
_FILE_COLUMN = re.compile(r"file|filename|fname|filepath|path")
_SAMPLE = 200
_DISTINCT_SHARE = 0.9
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


def choose_pattern(table: Table, usual: str = IMAGE_COLUMN, beside: Collection[str] | None = None) -> str:
    """The user's pattern; or else ``usual``, a model's, if the table has its columns; or else the photos' column.

    Args:
        table: The rows.
        usual: The pattern of the training table.
        beside: The model's other inputs, if it has any. They are not the main photo, which a table may then lack.
    """
    if table.pattern:
        return table.pattern
    if all(map(table.find, pattern_columns(usual))):
        return usual
    if table.find("image"):
        return IMAGE_COLUMN
    others = set(map(table.find, beside or ()))
    free = [name for name in table.cells if name not in others and not {"{", "}"} & set(name)]
    column = photo_column(table.cells[free], table.source)
    if column is None and not beside:
        column = likeliest_column(table.cells[free])
    if column is None:
        return IMAGE_COLUMN
    note(f"{table.source} has no column 'image', so its photos are taken from {column!r}.")
    return f"{{{column}}}"


def photo_column(cells: pd.DataFrame, source: object) -> str | None:
    """The column whose cells are plainly photos, if there is one."""
    found = [name for name in cells if holds_images(cells[name])]
    if len(found) > 1 and "file_name" in found:  # Hugging Face's name for the main one.
        return "file_name"
    check(
        len(found) < 2,
        f"{source}: each of {listed(found)} holds image paths. Name the columns to use in --inputs, or give one in "
        "--data.image_column.",
    )
    return found[0] if found else None


def is_named_for_photos(column: str) -> bool:
    """Whether a column is called something like ``filename``, ``photo`` or ``image_id``."""
    return any(names.fullmatch(_letters(column)) for names in (_PHOTO_COLUMN, _FILE_COLUMN))


def holds_addresses(column: pd.Series) -> bool:
    """Whether most of a column's filled cells are addresses, of photos or of anything else."""
    cells = column[column != ""].head(_SAMPLE).tolist()
    return 2 * sum(map(is_address, cells)) > len(cells)


def names_rows(column: pd.Series) -> bool:
    """Whether nearly every filled cell is different, as ids are and a count of photos is not."""
    cells = column[column != ""]
    return cells.nunique() >= max(1, _DISTINCT_SHARE * len(cells))


def likeliest_column(cells: pd.DataFrame) -> str | None:
    """For rows that must have photos, though no cell looks like one."""
    named = [name for name in cells if is_named_for_photos(name) and names_rows(cells[name])]
    named = named or [name for name in cells if holds_addresses(cells[name])]
    named = named or [name for name in cells if _letters(name) == "id" and names_rows(cells[name])]
    return named[0] if len(named) == 1 else None


def _letters(column: object) -> str:
    return re.sub(r"[\W_]", "", str(column).lower())


def pattern_columns(pattern: str) -> list[str]:
    """The columns that a pattern names."""
    if not (names := _PLACEHOLDER.findall(pattern)):
        raise InputError(f"image_pattern {pattern!r} must name a column in braces, as in 'images/{{id}}.jpg'.")
    return names


def image_names(table: Table, pattern: str) -> pd.Series:
    """Each row's image as the table gives it."""
    return shown_names(written_names(table, pattern))


def shown_names(names: pd.Series) -> pd.Series:
    """Call a photo that lies inside its table by its own name."""
    return names.str.replace(REFERENCE, "", regex=True)


def written_names(table: Table, pattern: str) -> pd.Series:
    """What finds each row's image."""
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
    if inside.startswith(EMBEDDED):
        return [inside]
    if is_address(inside.lstrip("'\"")):  # An address may hold any separator, and end in anything.
        return _BETWEEN_ADDRESSES.split(inside.strip("'\",;| "))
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
    """Whether most of a column's filled cells end like a photo's file name, or are photos in another plain way."""
    cells = column[column != ""].head(_SAMPLE).str.lower().str.rstrip("]'\",;| ")
    is_photo = cells.str.endswith(SUFFIXES) | cells.str.startswith(EMBEDDED)
    # Other addresses may be of web pages, which a feature table can be about.
    ending = "" if _PHOTO_COLUMN.fullmatch(_letters(column.name)) else rf"[^?#]*({_SUFFIX})[?#]"
    return bool((is_photo | cells.str.match(rf"""[\['" ]*(https?|s3)://{ending}""")).mean() > 0.5)
