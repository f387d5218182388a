"""New rows to label, in any form, as a stream of tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import pandas as pd

from mdc_lightning.errors import check
from mdc_lightning.inputs.finding import locate_files
from mdc_lightning.inputs.paths import SUFFIXES
from mdc_lightning.inputs.rows import with_absent_columns
from mdc_lightning.schema import Schema
from mdc_lightning.tables.benchmark_formats import is_described, read_described
from mdc_lightning.tables.cells import as_text
from mdc_lightning.tables.dialect import DETECT, Dialect
from mdc_lightning.tables.markers import Markers
from mdc_lightning.tables.numbers import Decimal
from mdc_lightning.tables.reading import CHUNK_CELLS, read_chunks
from mdc_lightning.tables.sheets import photo_root
from mdc_lightning.tables.table import Table

_PIECE_VALUES = 6 << 20


@dataclass(frozen=True)
class Reading:
    """How to read new rows.

    Attributes:
        markers: What means "no value": the model's, and the user's.
        pattern: What makes a photo's path from a row's cells, where the user has said so.
        dialect: How a table's file is written.
        decimal: The decimal mark, where the user has said so.
        download: Whether photos may be fetched from web addresses.
    """

    markers: Markers
    pattern: str | None = None
    dialect: Dialect = DETECT
    decimal: Decimal | None = None
    download: bool = False

    def __post_init__(self) -> None:
        check(self.decimal in (None, ".", ","), f"decimal is {self.decimal!r}; give ',' or '.'.")
        check(isinstance(self.download, bool), f"download is {self.download!r}; give true or false.")


def pieces(inputs: Any, schema: Schema, reading: Reading) -> Iterator[Table]:
    """Some consecutive rows at a time, few enough that their encoded inputs take a few megabytes."""
    rows = max(32, _PIECE_VALUES // sum(map(prod, schema.shapes.values())))
    if isinstance(inputs, Table):  # Its maker has settled its size, its decimal mark and where its photos are.
        yield replace(inputs, markers=reading.markers)
        return
    if isinstance(inputs, str | Path):
        check(Path(inputs).expanduser().exists(), f"There is no file or folder {inputs}.")
    if not isinstance(inputs, pd.DataFrame) and (bare := schema.main.tabulate(inputs, rows)) is not None:
        for table in bare:
            table = replace(table, download=reading.download)
            if table.photos is None:  # The folder has a table of its own.
                table = replace(table, markers=reading.markers, pattern=reading.pattern, decimal=reading.decimal)
                yield from _sliced(schema.with_decimal(table), schema, rows)
            else:
                yield table
        return
    decimal = reading.decimal
    for chunk in _chunks(inputs, schema, reading.dialect):
        chunk = replace(chunk, download=reading.download)
        table = schema.with_decimal(replace(chunk, markers=reading.markers, pattern=reading.pattern, decimal=decimal))
        if table.decimal == ",":  # It holds for the rest of the file, whose later pieces might leave it open.
            decimal = table.decimal
        yield from _sliced(table, schema, rows)


def _sliced(table: Table, schema: Schema, rows: int) -> Iterator[Table]:
    """The photos are found first, since a few rows cannot show that a file is another row's."""
    if schema.photos and len(table):
        table = replace(table, pattern=schema.photos[0].pattern_for(table))
        whole = with_absent_columns(table, schema.inputs)
        table = replace(table, located=locate_files((own.names(whole) for own in schema.photos), whole))
    for start in range(0, len(table), rows):
        yield replace(table, cells=table.cells.iloc[start : start + rows])


def as_frame(rows: Any, names: Sequence[str], source: object) -> pd.DataFrame:
    """Pass a DataFrame through, or name an array's columns."""
    if isinstance(rows, pd.DataFrame):
        return rows
    check(not isinstance(rows, bytes | bytearray), "The model takes feature rows, so it cannot label a file's bytes.")
    frame = pd.DataFrame(rows)
    check(frame.shape[1] == len(names), f"{source} has {frame.shape[1]} columns, where {len(names)} are needed.")
    return frame.set_axis(names, axis=1)


def _chunks(inputs: Any, schema: Schema, dialect: Dialect) -> Iterator[Table]:
    if isinstance(inputs, str | Path):
        path = Path(inputs).expanduser()
        is_photo = path.is_dir() or path.suffix.lower() in SUFFIXES
        check(not is_photo, f"The model takes feature rows, so it cannot label {path}. Give it a table.")
        chunks = [read_described(path, dialect).table] if is_described(path) else read_chunks(path, dialect)
        yield from (Table(cells, path, photo_root(path)) for cells in chunks)
    else:
        frame = as_frame(inputs, list(schema.inputs), "The table")
        step = max(1, CHUNK_CELLS // max(1, frame.shape[1]))
        yield from (Table(as_text(frame.iloc[start : start + step], start + 1)) for start in range(0, len(frame), step))
