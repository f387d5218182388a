"""Photos that lie inside a table: as Hugging Face's struct of ``bytes`` and ``path``, or as plain binary."""

import hashlib
from io import BytesIO
from pathlib import PurePath
from typing import Any

import pandas as pd
import pyarrow as pa
from PIL import Image

from mdc_lightning.files import atomic, cache_home

_SAMPLE = 8


def holds_photos(column: pd.Series | pa.Array) -> bool:
    """Whether a typed column's cells are photos' files, rather than their names."""
    if isinstance(column, pd.Series):
        may_hold = column.dtype == object or isinstance(column.dtype, pd.ArrowDtype)
        sample = column.dropna().iloc[:_SAMPLE].tolist() if may_hold else []
    else:
        kinds = (pa.types.is_struct, pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view)
        sample = column.drop_null()[:_SAMPLE].tolist() if any(is_kind(column.type) for is_kind in kinds) else []
    return any(_is_struct(cell) or (isinstance(cell, bytes) and _format(cell)) for cell in sample)


def photo_cells(column: pd.Series | pa.Array) -> pd.Series:
    """Write each photo into the cache, once, and give the paths. An empty cell stays empty."""
    cells = column if isinstance(column, pd.Series) else (cell.as_py() for cell in column)
    return pd.Series([_path_of(cell) for cell in cells], dtype="str")


def _is_struct(cell: Any) -> bool:
    return isinstance(cell, dict) and {"bytes", "path"} <= set(cell)


def _format(content: bytes) -> str | None:
    try:
        with Image.open(BytesIO(content)) as image:
            return image.format
    except (OSError, ValueError, Image.DecompressionBombError):
        return None


def _path_of(cell: Any) -> str:
    content, name = (cell["bytes"], cell["path"] or "") if _is_struct(cell) else (cell, "")
    if not isinstance(content, bytes) or not content:  # A struct may only name its file.
        return name
    kind = _format(content)
    suffix = f".{kind.lower()}" if kind else PurePath(name).suffix or ".jpg"
    path = cache_home() / "embedded" / f"{hashlib.sha256(content).hexdigest()[:32]}{suffix}"
    if not path.exists():
        with atomic(path) as scratch:
            path.parent.chmod(0o700)
            scratch.write_bytes(content)
    return str(path)
