"""Folders that hold their own table, as Hugging Face lays them out."""

from pathlib import Path

import pandas as pd

from mdc_lightning.errors import InputError, check, listed, note
from mdc_lightning.inputs.paths import find_images, listed_photos
from mdc_lightning.inputs.search import find_files
from mdc_lightning.tables.dialect import DETECT, Dialect
from mdc_lightning.tables.reading import find_column, read_head, read_table
from mdc_lightning.tables.sides import SPELLINGS

_METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_FILE_COLUMN = "file_name"


def folder_tables(folder: Path, dialect: Dialect = DETECT) -> dict[Path, str]:
    """The tables that describe a folder's photos, each with its split or ``""``; none for a plain folder of photos.

    They are metadata files, in the folder or in those of its splits, or else Parquet files that hold the photos.
    """
    for places in ([folder], _split_folders(folder)):
        tables = [table for place in places for table in _metadata(place, dialect)]
        if tables:
            return {table: "" if table.parent == folder else table.parent.name for table in tables}
    shards = sorted(shard for pattern in ("*.parquet", "*/*.parquet") for shard in folder.glob(pattern))
    if not shards or next(find_images(folder), None):
        return {}
    return {shard: _split_of(shard.relative_to(folder)) for shard in shards if not shard.name.startswith(".")}


def read_folder(folder: Path, dialect: Dialect = DETECT, unlisted: bool = False) -> pd.DataFrame | None:
    """All the rows of :func:`folder_tables`, with paths that start from the folder; or None if there are none.

    Args:
        folder: The top one.
        dialect: How to read its tables.
        unlisted: Add a row for each photo that no table names, so that all of a folder's photos get answers.
    """
    tables = folder_tables(folder, dialect)
    if not tables:
        return None
    for place in _split_folders(folder) if any(tables.values()) and not unlisted else ():
        is_described = any(table.parent == place for table in tables)
        if not is_described and next(find_images(place), None):
            note(f"{place} has no metadata file, so its photos are left out.")
    parts = [_read_part(table, folder, split, dialect) for table, split in tables.items()]
    if unlisted and (others := _unlisted(parts, folder)):
        parts.append(pd.DataFrame({_file_columns(parts[0])[0]: others}, dtype="str"))
    if len(parts) == 1:
        return parts[0]
    cells = pd.concat(parts).fillna("")
    return cells.set_axis(range(1, len(cells) + 1))


def _file_columns(cells: pd.DataFrame) -> list[str]:
    """``file_name`` first, and then such as ``mask_file_name``."""
    return sorted((name for name in cells if name.lower().endswith(_FILE_COLUMN)), key=len)


def _unlisted(parts: list[pd.DataFrame], folder: Path) -> list[str]:
    if not _file_columns(parts[0]):
        return []
    names = [
        name for part in parts for own in _file_columns(part) for cell in part[own] for name in listed_photos(cell)
    ]
    named = {Path(file).absolute() for file in find_files(names, folder, folder) if isinstance(file, str)}
    others = (photo.relative_to(folder).as_posix() for photo in find_images(folder) if photo.absolute() not in named)
    return [name.encode(errors="backslashreplace").decode() for name in others]


def _read_part(table: Path, folder: Path, split: str, dialect: Dialect) -> pd.DataFrame:
    cells = read_table(table, dialect)
    if table.name in _METADATA and table.parent != folder:
        for column in _file_columns(cells):
            names = cells[column]
            stays = (names == "") | names.str.match(r"[/\\]|\w+:")  # Absolute, or an address.
            cells[column] = names.where(stays, f"{table.parent.name}/" + names)
    return cells.assign(split=split) if split and not find_column(cells.columns, "split") else cells


def _split_folders(folder: Path) -> list[Path]:
    names = [spell(name) for name in SPELLINGS if name for spell in (str.lower, str.title, str.upper)]
    found = {own.stat().st_ino or own: own for name in reversed(names) if (own := folder / name).is_dir()}
    return sorted(found.values())


def _metadata(place: Path, dialect: Dialect) -> list[Path]:
    tables = [place / name for name in _METADATA if (place / name).is_file()]
    tables = [table for table in tables if _names_files(table, dialect)]
    check(len(tables) < 2, f"{place} has {listed(table.name for table in tables)}. Give the one that is meant.")
    return tables


def _names_files(table: Path, dialect: Dialect) -> bool:
    """A file of that name may be about anything, in a folder that is a plain tree of photos."""
    try:
        return bool(_file_columns(read_head(table, dialect)))
    except InputError:
        with table.open("rb") as file:
            return _FILE_COLUMN.encode() in file.read(4096)  # Then reading it will name the fault.


def _split_of(shard: Path) -> str:
    """From ``data/train-00000-of-00002.parquet``, or ``train/0000.parquet``."""
    words = [shard.stem.partition("-")[0], shard.parent.name]
    return next((word for word in words if word and word.lower() in SPELLINGS), "")
