"""Reading a table as people save it. Every cell comes back as text, and an empty one as ``""``."""

import csv
import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mdc_lightning.errors import InputError, check, choices, listed
from mdc_lightning.tables.cells import as_text, spell
from mdc_lightning.tables.dialect import DETECT, Dialect
from mdc_lightning.tables.layout import SAMPLE_ROWS, Line, find_separator, refuse_stray_quotes, tidy, under_header
from mdc_lightning.tables.sheets import sheet_lines

_TYPED = (".parquet", ".xlsx", ".jsonl")
TABLE_SUFFIXES = (".csv", ".tsv", *_TYPED)
CHUNK_CELLS = 1_000_000
_HEAD_CELLS = 50_000


def read_table(path: str | Path, dialect: Dialect = DETECT) -> pd.DataFrame:
    """Read CSV and its relatives, ``.xlsx``, Parquet or JSON Lines. The index holds each row's line number."""
    return pd.concat(read_chunks(path, dialect))


def read_head(path: str | Path, dialect: Dialect = DETECT) -> pd.DataFrame:
    """The first rows of a table, in a moment whatever its size."""
    return next(read_chunks(path, dialect, _HEAD_CELLS))


def is_delimited(path: str | Path) -> bool:
    """Whether a table is CSV or the like, whose numbers are spelled in its author's locale."""
    return Path(path).suffix.lower() not in (*_TYPED, ".mat", ".arff")


def read_chunks(path: str | Path, dialect: Dialect = DETECT, cells: int = CHUNK_CELLS) -> Iterator[pd.DataFrame]:
    """Read a table of any size in pieces of about so many cells; see :func:`read_table`."""
    path = Path(path).expanduser().absolute()
    check(not path.is_dir(), f"{path} is a folder, where a table in one file is needed.")
    check(path.is_file(), f"There is no file {path}.")
    suffix, encoding = path.suffix.lower(), dialect.encoding
    check(suffix not in (".xls", ".ods", ".numbers"), f"{path}: save it as .xlsx or CSV.")
    if suffix == ".parquet":
        chunks = _parquet(path, cells)
    else:
        codec = "utf-8-sig" if (encoding or "utf8").lower() in ("utf-8", "utf8") else str(encoding)
        text_lines = _json_lines(path, codec) if suffix == ".jsonl" else _delimited(path, codec, dialect.delimiter)
        lines = sheet_lines(path) if suffix == ".xlsx" else text_lines
        chunks = under_header(
            path, lines, cells, is_delimited(path), None if suffix == ".jsonl" else dialect.header_row
        )
    rows = 0
    try:
        for chunk in chunks:
            rows += has_values(chunk).sum()
            if len(chunk):
                yield chunk
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding, "
            "as in --data.encoding cp1252. Predictions must be UTF-8."
        ) from error
    except (OSError, BadZipFile, pa.ArrowException, LookupError, SyntaxError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    check(rows, f"{path} has no rows under its header.")


def has_values(cells: pd.DataFrame) -> np.ndarray:
    """``(rows,)``: false for a row in which every cell is empty."""
    found = np.zeros(len(cells), dtype=bool)
    for _, column in cells.items():
        found |= (column != "").to_numpy()
        if found.all():
            break
    return found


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


def _parquet(path: Path, cells: int) -> Iterator[pd.DataFrame]:
    with pq.ParquetFile(path) as file:
        columns = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        row = 1
        for batch in file.iter_batches(max(1, cells // max(1, len(columns))), columns=columns):
            yield as_text(batch, row)
            row += len(batch)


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
                yield number, [spell(record.get(name)) for name in header]


def _delimited(path: Path, encoding: str, given: str | None) -> Iterator[Line]:
    with path.open(encoding=encoding, newline="") as file:
        sample = list(islice(file, SAMPLE_ROWS))
        if any("\0" in line for line in sample):
            raise UnicodeError
        separator = given or find_separator(sample)
        usual_width = mode([line.count(separator) + 1 for line in sample if line.strip()] or [1])
        consumed: list[str] = []
        ended = False

        def lines() -> Iterator[str]:
            nonlocal ended
            for line in chain(sample, file):
                consumed.append(line)
                yield line
            ended = True

        number = 1
        try:
            for row in csv.reader(lines(), delimiter=separator, skipinitialspace=True):
                if ended:
                    raise csv.Error("it runs to the end of the file")
                if len(consumed) > 1:
                    refuse_stray_quotes(path, number, consumed, separator, max(len(row), usual_width))
                yield number, row
                number += len(consumed)
                consumed.clear()
        except csv.Error as error:
            raise InputError(f"{path}, row {number}: a quotation mark is never closed ({error}).") from error
