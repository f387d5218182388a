"""Photos that lie inside a table: as Hugging Face's struct of ``bytes`` and ``path``, or as plain binary.

Each is written to the cache once, and its cell becomes ``embedded:<fingerprint>/<its name>``.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any
from uuid import uuid4

import pandas as pd
import pyarrow as pa

from mdc_lightning.errors import InputError
from mdc_lightning.files import PARTIAL, cache_home
from mdc_lightning.store import PHOTO_SUFFIX, HeldFile, Lease, grew_by, held_photos, private_folder

EMBEDDED = "embedded:"
REFERENCE = rf"{EMBEDDED}([0-9a-f]{{32}})/"
_FOLDER = "embedded"
_SAMPLE, _BATCH = 8, 256
_SIGNATURES = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0\0\0\0|....ftyp(avi|hei|mif)", re.DOTALL
)

# Cells are plain text and cannot say when they are done with, so a process holds all that it has unpacked.
_leases: dict[tuple[object, int], Lease] = {}


def holds_photos(column: pd.Series | pa.Array) -> bool:
    """Whether a typed column's cells are photos' files, rather than their names."""
    if isinstance(column, pd.Series):
        may_hold = column.dtype == object or isinstance(column.dtype, pd.ArrowDtype)
        sample = column.dropna().iloc[:_SAMPLE].tolist() if may_hold else []
    else:
        kinds = (pa.types.is_struct, pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view)
        may_hold = any(is_kind(column.type) for is_kind in kinds)
        sample = [cell.as_py() for cell in islice((cell for cell in column if cell.is_valid), _SAMPLE * may_hold)]
    return any(_is_struct(cell) or (isinstance(cell, bytes) and _SIGNATURES.match(cell)) for cell in sample)


def photo_cells(column: pd.Series | pa.Array) -> pd.Series:
    """Unpack a column's photos, and give the cells that stand for them. An empty cell stays empty."""
    cells = iter(column) if isinstance(column, pd.Series) else (cell.as_py() for cell in column)
    photos: list[tuple[str, str]] = []
    while some := list(islice(cells, _BATCH)):
        photos += _unpack(some)
    # Answers tell photos apart by their names, so names that do not are replaced.
    distinct = {(key, name) for key, name in photos if key and name}
    are_telling = len({name for _, name in distinct}) == len(distinct)
    texts = [f"{EMBEDDED}{key}/{name if name and are_telling else key[:16]}" if key else name for key, name in photos]
    return pd.Series(texts, dtype="str")


def shown_name(cell: str) -> str:
    """What the table itself calls a photo."""
    return re.sub(REFERENCE, "", cell)


def embedded_files(cells: list[str]) -> dict[str, HeldFile]:
    """The file that each cell stands for, if it is still in the cache."""
    keys = {cell: found[1] for cell in cells if (found := re.match(REFERENCE, cell))}
    files = held_photos(_FOLDER, keys.values(), Lease()) if keys else []
    return {cell: file for cell, file in zip(keys, files, strict=True) if os.path.isfile(file)}  # noqa: PTH113


def _is_struct(cell: Any) -> bool:
    return isinstance(cell, dict) and "bytes" in cell and set(cell) <= {"bytes", "path"}


def _unpack(cells: list[Any]) -> Iterator[tuple[str, str]]:
    """Each photo's fingerprint and name. A struct that only names its file has no fingerprint."""
    pairs = [(cell["bytes"], cell.get("path")) if _is_struct(cell) else (cell, "") for cell in cells]
    keys = [hashlib.sha256(own).hexdigest()[:32] if isinstance(own, bytes) and own else "" for own, _ in pairs]
    contents = {key: content for key, (content, _) in zip(keys, pairs, strict=True) if key}
    for file, content in zip(_hold(list(contents)), contents.values(), strict=True):
        if not os.path.isfile(file) or os.path.getsize(file) != len(content):  # noqa: PTH113, PTH202
            _write(file, content)
    return ((key, name.strip() if isinstance(name, str) else "") for key, (_, name) in zip(keys, pairs, strict=True))


def _hold(keys: list[str]) -> list[HeldFile]:
    return held_photos(_FOLDER, keys, _leases.setdefault((cache_home(), os.getpid()), Lease()))


def _write(file: str, content: bytes) -> None:
    """Without waiting for the disk, which takes milliseconds a photo: a file cut short is written again."""
    try:
        scratch = private_folder(_FOLDER) / f"{PARTIAL}{uuid4().hex}{PHOTO_SUFFIX}"
        scratch.write_bytes(content)
        scratch.replace(file)
    except OSError as error:
        raise InputError(
            f"The table's photos must be unpacked, but the cache {cache_home()} cannot be written "
            f"({error.strerror}). Set MDC_CACHE_DIR to a folder with room."
        ) from error
    grew_by(len(content))
