"""Parquet, in pieces of a bounded size. A few kilobytes of it can stand for gigabytes of repeated text."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mdc_lightning.errors import check
from mdc_lightning.tables.cells import as_text
from mdc_lightning.tables.limits import PIECE_BYTES, check_columns, check_unpacked, check_whole

# Text that is stored in fewer bytes a row than this is mostly numbers that point into a dictionary.
_REPEATED_BYTES = 8
_ROWS_TO_WEIGH = 1 << 16


@dataclass(frozen=True)
class _Outline:
    """What a file's footer says.

    Attributes:
        rows: How many.
        columns: Their names, without pandas' row numbers.
        stored_bytes: Of all the columns, unpacked but still encoded.
        text_bytes: The same, by column of text.
    """

    rows: int
    columns: list[str]
    stored_bytes: int
    text_bytes: dict[str, int]

    @classmethod
    def of(cls, path: Path) -> Self:
        with pq.ParquetFile(path) as file:
            metadata, schema = file.metadata, file.schema_arrow
        check_columns(len(schema), path)
        columns = [name for name in schema.names if not name.startswith("__index_level_")]
        check(columns, f"{path} is empty.")
        groups = [metadata.row_group(k) for k in range(metadata.num_row_groups)]
        texts = {own.name for own in schema if _is_text(own.type)}.intersection(columns)
        places = {name: k for k in range(metadata.num_columns) if (name := metadata.schema.column(k).path) in texts}
        text_bytes = {name: sum(g.column(k).total_uncompressed_size for g in groups) for name, k in places.items()}
        return cls(metadata.num_rows, columns, sum(group.total_byte_size for group in groups), text_bytes)

    @property
    def repeated(self) -> list[str]:
        """The columns whose stored size says little of their true one."""
        return [name for name, size in self.text_bytes.items() if size < _REPEATED_BYTES * self.rows + (1 << 20)]


def _is_text(kind: pa.DataType) -> bool:
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in (pa.string(), pa.large_string())


def check_parquet_whole(path: Path) -> None:
    """Refuse a file that is too large to be held at once, without spelling out any of it."""
    outline = _Outline.of(path)
    check_whole(outline.rows, len(outline.columns), path)
    repeated = outline.repeated
    size = sum(outline.text_bytes.values()) - sum(outline.text_bytes[name] for name in repeated)
    check_unpacked(size, path)
    with pq.ParquetFile(path, read_dictionary=repeated) as file:
        for batch in file.iter_batches(_ROWS_TO_WEIGH, columns=repeated) if repeated else []:
            size += int(_repeated_bytes(batch).sum())
            check_unpacked(size, path)


def parquet_chunks(path: Path, cells: int) -> Iterator[pd.DataFrame]:
    """Pieces of at most about so many cells."""
    outline = _Outline.of(path)
    most_rows = min(cells // len(outline.columns), PIECE_BYTES * outline.rows // max(1, outline.stored_bytes))
    row = 1
    with pq.ParquetFile(path, read_dictionary=outline.repeated) as file:
        for batch in file.iter_batches(max(1, most_rows), columns=outline.columns):
            pieces = _repeated_bytes(batch).cumsum() // PIECE_BYTES
            for start, stop in pairwise([0, *(np.flatnonzero(np.diff(pieces)) + 1), len(batch)]):
                columns = [_decoded(column[start:stop]) for column in batch.columns]
                yield as_text(pa.record_batch(columns, names=batch.column_names), row + start)
            row += len(batch)


def _repeated_bytes(batch: pa.RecordBatch) -> np.ndarray:
    """``(rows,)``: how much text each row takes from dictionaries."""
    sizes = np.zeros(len(batch), dtype=np.int64)
    for column in batch.columns:
        if pa.types.is_dictionary(column.type) and _is_text(column.type):
            sizes += pc.binary_length(column.dictionary).take(column.indices).fill_null(0).to_numpy()
    return sizes


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
