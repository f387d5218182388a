"""Reading a table as people save it. Every cell comes back as text, and an empty one as ``""``."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from mdc_lightning.errors import InputError, check, choices, listed
from mdc_lightning.tables.cells import tidy
from mdc_lightning.tables.delimited import delimited_lines
from mdc_lightning.tables.dialect import DETECT, Dialect
from mdc_lightning.tables.formats import Format, count_lines, explained, format_of, is_packed, readable_format
from mdc_lightning.tables.headers import find_header
from mdc_lightning.tables.layout import under_header
from mdc_lightning.tables.limits import MAX_CELLS, MAX_ROWS, check_cells, check_unpacked, check_whole
from mdc_lightning.tables.parquet import check_parquet_whole, parquet_chunks
from mdc_lightning.tables.records import is_line_by_line, json_lines
from mdc_lightning.tables.sheets import sheet_lines

# The formats that are written, as well as read.
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".jsonl")
CHUNK_CELLS = 1_000_000
_HEAD_CELLS = 50_000


def read_table(path: str | Path, dialect: Dialect = DETECT) -> pd.DataFrame:
    """Read CSV and its relatives, ``.xlsx``, Parquet or JSON. The index holds each row's line number."""
    path = Path(path).expanduser().absolute()
    kind = readable_format(path)
    with explained(path, dialect.encoding):
        _check_ahead(path, kind, dialect)
    chunks, rows, size = [], 0, 0
    for chunk in read_chunks(path, dialect):
        chunks.append(chunk)
        rows += len(chunk)
        check_whole(rows, chunk.shape[1], path)
        if kind is Format.WORKBOOK:  # It stores a text once, however many cells show it.
            size += chunk.memory_usage().sum()
            check_unpacked(size, path)
    return pd.concat(chunks) if len(chunks) > 1 else chunks[0]


def _check_ahead(path: Path, kind: Format, dialect: Dialect) -> None:
    """Tell in seconds that a file is too large to hold, which reading its cells would take minutes to show."""
    if kind is Format.PARQUET:
        check_parquet_whole(path)
    may_be_large = is_packed(path) or path.stat().st_size > MAX_ROWS
    if may_be_large and (kind is Format.DELIMITED or (kind.is_json and is_line_by_line(path, kind, dialect.encoding))):
        head = read_head(path, dialect)
        rows_per_line = len(head) / (head.index[-1] + 1)  # A cell may run over several lines.
        most_rows = min(MAX_ROWS, MAX_CELLS / head.shape[1])
        lines = count_lines(path, enough=(most_rows + 1) / rows_per_line)
        check_whole(int(lines * rows_per_line), head.shape[1], path)


def read_head(path: str | Path, dialect: Dialect = DETECT) -> pd.DataFrame:
    """The first rows of a table, in a moment whatever its size. The later rows of JSON may bring more columns."""
    return next(read_chunks(path, dialect, _HEAD_CELLS, json_rows=_HEAD_CELLS))


def is_delimited(path: str | Path) -> bool:
    """Whether a table is CSV or the like, whose numbers are spelled in its author's locale."""
    return format_of(path) is Format.DELIMITED


def read_chunks(
    path: str | Path, dialect: Dialect = DETECT, cells: int = CHUNK_CELLS, json_rows: int | None = None
) -> Iterator[pd.DataFrame]:
    """Read a table of any length in pieces; see :func:`read_table`.

    Args:
        path: The file.
        dialect: How it is written.
        cells: About how many a piece has.
        json_rows: Take the columns of JSON Lines from so many rows, rather than from all.
    """
    path = Path(path).expanduser().absolute()
    kind, any_values = readable_format(path), False
    check(not kind.is_described, f"{path} can only be a feature table. Save it as CSV.")
    with explained(path, dialect.encoding):
        for chunk in _chunks(path, kind, dialect, cells, json_rows):
            if kind is not Format.DELIMITED:  # There, the parser has seen to it.
                check_cells(chunk, path)
            any_values = any_values or bool(has_values(chunk).any())
            if len(chunk):
                yield chunk
    check(any_values, f"{path} has no rows under its header.")


def _chunks(path: Path, kind: Format, dialect: Dialect, cells: int, json_rows: int | None) -> Iterator[pd.DataFrame]:
    if kind is Format.PARQUET:
        return parquet_chunks(path, cells)
    if kind.is_json:
        header, lines = json_lines(path, kind, dialect, json_rows)
    else:
        every_line = sheet_lines(path) if kind is Format.WORKBOOK else delimited_lines(path, dialect)
        header, lines = find_header(path, every_line, dialect.header_row)
    return under_header(path, header, lines, cells, kind is Format.DELIMITED)


def has_values(cells: pd.DataFrame) -> np.ndarray:
    """``(rows,)``: false for a row in which every cell is empty."""
    found = np.zeros(len(cells), dtype=bool)
    for _, column in cells.items():
        found |= (column != "").to_numpy()
        if found.all():
            break
    return found


class ColumnFinder:
    """Finds columns by name, in that letter case or else in any, and as fast in a wide table as in a narrow one."""

    def __init__(self, columns: Iterable[str]) -> None:
        self._alike: dict[str, list[str]] = {}
        for column in columns:
            self._alike.setdefault(column.casefold(), []).append(column)

    def find(self, name: str) -> str | None:
        """The column called ``name``."""
        name = tidy(name)
        matches = self._alike.get(name.casefold(), [])
        if name in matches:
            return name
        check(len(matches) < 2, f"Both {listed(matches)} could be the column {name!r}. Rename one.")
        return matches[0] if matches else None


def find_column(columns: Iterable[str], name: str) -> str | None:
    """The column called ``name``, in that letter case or else in any. For many names, keep a :class:`ColumnFinder`."""
    return ColumnFinder(columns).find(name)


def need_column(columns: Iterable[str], name: str, source: object) -> str:
    """As :func:`find_column`, for a column that must be there."""
    columns = list(columns)
    found = name if name in columns else find_column(columns, name)
    if found is None:
        raise InputError(f"{source} has no column {name!r}. {choices(name, columns)}")
    return found
