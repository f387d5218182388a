"""Reading a table as people save it. Every cell comes back as text, and an empty one as ``""``."""

import csv
import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mdc_lightning.data.layout import SAMPLE_ROWS, Line, find_separator, tidy, under_header
from mdc_lightning.errors import InputError, check, choices, listed, note

_CHUNK_CELLS = 1_000_000
_HEAD_CELLS = 50_000


def read_table(path: str | Path, encoding: str | None = None) -> pd.DataFrame:
    """Read CSV and its relatives, ``.xlsx``, Parquet or JSON Lines. The index holds each row's line number."""
    return pd.concat(read_chunks(path, encoding))


def read_head(path: str | Path, encoding: str | None = None) -> pd.DataFrame:
    """The first rows of a table, in a moment whatever its size."""
    return next(read_chunks(path, encoding, _HEAD_CELLS))


def is_delimited(path: str | Path) -> bool:
    """Whether a table is CSV or the like, whose numbers are spelled in its author's locale."""
    return Path(path).suffix.lower() not in (".parquet", ".xlsx", ".jsonl", ".mat", ".arff")


def read_chunks(path: str | Path, encoding: str | None = None, cells: int = _CHUNK_CELLS) -> Iterator[pd.DataFrame]:
    """Read a table of any size in pieces of about so many cells; see :func:`read_table`."""
    path = Path(path).expanduser().absolute()
    check(path.is_file(), f"There is no file {path}.")
    suffix = path.suffix.lower()
    check(suffix not in (".xls", ".ods", ".numbers"), f"{path}: save it as .xlsx or CSV.")
    if suffix == ".parquet":
        chunks = _parquet(path, cells)
    else:
        lines = {".xlsx": _sheet, ".jsonl": _json_lines}.get(suffix, _delimited)(
            path, "utf-8-sig" if (encoding or "utf8").lower() in ("utf-8", "utf8") else str(encoding)
        )
        chunks = under_header(path, lines, cells, is_delimited(path))
    rows = 0
    try:
        for chunk in chunks:
            rows += len(chunk)
            if len(chunk):
                yield chunk
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding, "
            "as in --data.encoding cp1252. Predictions must be UTF-8."
        ) from error
    except (OSError, BadZipFile, pa.ArrowException, LookupError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    check(rows, f"{path} has no rows under its header.")


def as_text(table: pd.DataFrame | pa.RecordBatch, first_row: int = 1) -> pd.DataFrame:
    """Spell a typed table as its CSV would, but with whole numbers whole even in a column with gaps."""

    def spell(column: Any) -> pd.Series:
        try:
            text = pc.cast(pa.array(column, from_pandas=True), pa.string())
        except pa.ArrowException:
            return pd.Series([_spell(None if cell is pd.NA else cell) for cell in column.tolist()], dtype="str")
        cells = pd.Series(text, dtype="str").fillna("").str.strip()
        kind = pa.array(column[:1]).type
        if pa.types.is_floating(kind):
            return cells.mask(cells == "nan", "")
        return cells.str.capitalize() if pa.types.is_boolean(kind) else cells

    names = list(table.columns) if isinstance(table, pd.DataFrame) else table.column_names
    check(len(set(names)) == len(names), f"Some columns have the same name: {listed(names)}.")
    frame = pd.DataFrame({tidy(str(name)): spell(table[name]) for name in names})
    return frame.set_axis(range(first_row, first_row + len(frame)))


def blanked(table: pd.DataFrame, markers: list[str]) -> pd.DataFrame:
    """Empty the cells that hold a marker for "no value"."""
    return table.mask(table.isin(markers), "") if markers else table


def find_column(columns: Iterable[str], name: str) -> str | None:
    """The column called ``name``, in that letter case or else in any."""
    columns, name = list(columns), tidy(name)
    matches = [name] if name in columns else [c for c in columns if c.casefold() == name.casefold()]
    check(len(matches) < 2, f"Both {listed(matches)} could be the column {name!r}. Rename one.")
    return matches[0] if matches else None


def need_column(columns: Iterable[str], name: str, source: object) -> str:
    """As :func:`find_column`, for a column that must be there."""
    columns = list(columns)
    found = find_column(columns, name)
    if found is None:
        raise InputError(f"{source} has no column {name!r}. {choices(name, columns)}")
    return found


def _spell(cell: object) -> str:
    if cell is None or cell != cell:
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _parquet(path: Path, cells: int) -> Iterator[pd.DataFrame]:
    with pq.ParquetFile(path) as file:
        columns = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        row = 1
        for batch in file.iter_batches(max(1, cells // max(1, len(columns))), columns=columns):
            yield as_text(batch, row)
            row += len(batch)


def _sheet(path: Path, encoding: str) -> Iterator[Line]:
    from openpyxl import load_workbook

    book = load_workbook(path, read_only=True, data_only=True)
    try:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        if len(sheets) > 1:
            note(f"{path}: reading the first of {len(sheets)} sheets, {sheets[0].title!r}.")
        sheets[0].reset_dimensions()  # Some writers state too small a range.
        for number, row in enumerate(sheets[0].iter_rows(values_only=True), 1):
            yield number, [_spell(cell) for cell in row]
    finally:
        book.close()


def _json_lines(path: Path, encoding: str) -> Iterator[Line]:
    header: list[str] = []
    with path.open(encoding=encoding) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                try:
                    record = dict(json.loads(line))
                except (ValueError, TypeError) as error:
                    raise InputError(f"{path}, row {number}: this is not a JSON object.") from error
                if not header:
                    header = list(record)
                    yield 0, header
                check(set(record) <= set(header), f"{path}, row {number}: it has keys that the first row lacks.")
                yield number, [_spell(record.get(name)) for name in header]


def _delimited(path: Path, encoding: str) -> Iterator[Line]:
    with path.open(encoding=encoding, newline="") as file:
        sample = list(islice(file, SAMPLE_ROWS))
        if any("\0" in line for line in sample):
            raise UnicodeError
        ended = False

        def lines() -> Iterator[str]:
            nonlocal ended
            yield from chain(sample, file)
            ended = True

        reader = csv.reader(lines(), delimiter=find_separator(sample), skipinitialspace=True)
        start = 1
        try:
            for row in reader:
                if ended:
                    raise csv.Error("it runs to the end of the file")
                yield start, row
                start = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{path}, row {start}: a quotation mark is never closed ({error}).") from error
