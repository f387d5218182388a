"""Typed values as text, so that a spreadsheet, a Parquet file and a DataFrame read as their CSV would."""

from contextlib import suppress
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mdc_lightning.errors import check, listed
from mdc_lightning.tables.embedded import holds_photos, photo_cells
from mdc_lightning.tables.layout import tidy


def spell(cell: object) -> str:
    """One cell. A whole number has no decimals, and a date no midnight."""
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, np.ndarray | tuple):  # The values of a list, as pandas reads them from Parquet.
        return str(np.asarray(cell).tolist())
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def as_text(table: pd.DataFrame | pa.RecordBatch, first_row: int = 1) -> pd.DataFrame:
    """A whole table, with its rows numbered."""
    names = list(table.columns) if isinstance(table, pd.DataFrame) else table.column_names
    check(len(set(names)) == len(names), f"Some columns have the same name: {listed(names)}.")
    frame = pd.DataFrame({tidy(str(name)): _column(table[name]) for name in names})
    return frame.set_axis(range(first_row, first_row + len(frame)))


def _column(column: pd.Series | pa.Array) -> pd.Series:
    """As :func:`spell`, but at Arrow's speed for text and numbers. A column of photos becomes their paths."""
    if holds_photos(column):
        return photo_cells(column)
    with suppress(pa.ArrowException, OverflowError):
        values = pa.array(column, from_pandas=True)
        floating = pa.types.is_floating(values.type)
        if floating or pa.types.is_integer(values.type) or values.type in (pa.string(), pa.large_string()):
            text = pd.Series(pc.cast(values, pa.string()), dtype="str").fillna("").str.strip()
            if floating:
                unlike = text.str.contains(r"nan|e\+")
                text[unlike] = list(map(spell, values.filter(pa.array(unlike)).to_pylist()))
            return text
    return pd.Series(map(spell, column.tolist()), dtype="str")
