"""Typed values as text, so that a spreadsheet, a Parquet file and a DataFrame read as their CSV would."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mdc_lightning.errors import check, listed
from mdc_lightning.tables.embedded import holds_photos, photo_cells

_TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
_EMPTY = pa.scalar("", pa.large_string())


def tidy(name: str) -> str:
    """One spelling for names that look alike: composed accents, and no spaces round them."""
    return unicodedata.normalize("NFC", name).strip()


def spell(cell: object) -> str:
    """One cell. A whole number has no decimals, and a date no midnight."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, list):
        return str(cell)
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, np.ndarray | tuple):  # The values of a list, as pandas reads them from Parquet.
        return str(np.asarray(cell).tolist())
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, bytes):  # Some writers of Parquet do not mark their text as such.
        return cell.decode(errors="backslashreplace").strip()
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def text_frame(values: pa.Array, names: Sequence[str], numbers: Sequence[int]) -> pd.DataFrame:
    """A table from all its cells, row after row, and each row's number."""
    rows, width = len(numbers), len(names)
    by_column = values.take(np.arange(rows * width).reshape(rows, width).T.ravel())
    return _frame([by_column.slice(k * rows, rows) for k in range(width)], names, pd.Index(numbers))


def as_text(table: pd.DataFrame | pa.RecordBatch, first_row: int = 1) -> pd.DataFrame:
    """A whole table, with its rows numbered."""
    is_frame = isinstance(table, pd.DataFrame)
    names = [tidy(str(name)) for name in (table.columns if is_frame else table.column_names)]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    check(not repeated, f"Some columns have the same name: {listed(repeated)}.")
    columns = (column for _, column in table.items()) if is_frame else table.columns
    return _frame([_column(column) for column in columns], names, pd.RangeIndex(first_row, first_row + len(table)))


def _frame(columns: Sequence[pa.Array], names: Sequence[str], index: pd.Index) -> pd.DataFrame:
    """Each step of pandas costs time for every column, so a table stays in Arrow until this one."""
    arrays = {k: pd.arrays.ArrowStringArray(column, dtype=_TEXT) for k, column in enumerate(columns)}
    frame = pd.DataFrame(arrays, index, copy=False)
    frame.columns = pd.Index(names, dtype="str")
    return frame


def _column(column: pd.Series | pa.Array) -> pa.Array:
    """As :func:`spell`, but at Arrow's speed for text and numbers. A column of photos becomes their paths."""
    if holds_photos(column):
        return pa.array(photo_cells(column), pa.large_string())
    with suppress(pa.ArrowException, OverflowError):
        values = pa.array(column, from_pandas=True)
        values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        if pa.types.is_floating(values.type):
            return _floats(values)
        if pa.types.is_integer(values.type) or values.type in (pa.string(), pa.large_string()):
            return pc.utf8_trim_whitespace(pc.coalesce(values.cast(pa.large_string()), _EMPTY))
    return pa.array(map(spell, column.tolist()), pa.large_string())


def _floats(values: pa.Array) -> pa.Array:
    text = pc.coalesce(values.cast(pa.large_string()), _EMPTY)
    unlike = pc.or_(pc.match_substring(text, "nan"), pc.match_substring(text, "e+"))
    if not unlike.true_count:
        return text
    respelled = pa.array(map(spell, values.filter(unlike).to_pylist()), pa.large_string())
    return pc.replace_with_mask(text, unlike, respelled)
