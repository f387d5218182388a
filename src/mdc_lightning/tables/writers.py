"""Writing a table a piece at a time, in the format that its file name asks for."""

from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mdc_lightning.errors import check
from mdc_lightning.files import atomic
from mdc_lightning.tables.layout import FORMULA

WRITTEN_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl")
_NUMBER = r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?"


def write_table(chunks: Iterable[pd.DataFrame], path: str | Path) -> None:
    """Write CSV, TSV, Parquet or JSON Lines. The file appears only when it is whole."""
    suffix = Path(path).suffix.lower()
    check(
        suffix in WRITTEN_SUFFIXES,
        f"{path}: end it in .csv, .tsv, .parquet or .jsonl. `mdc classify` and `mdc audit` also write .xlsx.",
    )
    with atomic(path) as scratch:
        if suffix == ".parquet":
            _write_parquet(chunks, scratch)
            return
        with scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            if suffix == ".jsonl":
                for chunk in chunks:
                    chunk.to_json(file, orient="records", lines=True, force_ascii=False)
            else:
                write_csv(chunks, file, "\t" if suffix == ".tsv" else ",")


def write_csv(chunks: Iterable[pd.DataFrame], file: TextIO, separator: str = ",") -> None:
    """Write delimited text in which no cell can run as a spreadsheet's formula."""
    for number, chunk in enumerate(chunks):
        safe = chunk.apply(_as_text).set_axis(_as_text(chunk.columns.to_series()), axis=1)
        safe.to_csv(file, sep=separator, index=False, header=number == 0, lineterminator="\n")


def spelled_vectors(column: pd.Series) -> pd.Series:
    """A column of vectors as numbers between spaces. Any other column stays as it is."""
    if column.dtype != object:
        return column
    return column.map(lambda vector: " ".join(f"{value:.6g}" for value in vector), na_action="ignore")


def _as_text(column: pd.Series) -> pd.Series:
    if column.dtype == "str":
        risky = column.str.match(rf"\s*{FORMULA}") & ~column.str.fullmatch(_NUMBER)
        column = column.mask(risky, "'" + column)
    return spelled_vectors(column)


def _write_parquet(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    tables = (pa.Table.from_pandas(chunk, preserve_index=False) for chunk in chunks)
    first = next(tables)
    # Only a column of vectors can have no type yet: when no photo of the first piece could be read.
    schema = pa.schema(f.with_type(pa.list_(pa.float32())) if f.type == pa.null() else f for f in first.schema)
    with pq.ParquetWriter(path, schema) as writer:
        writer.write_table(first.cast(schema))
        for table in tables:
            writer.write_table(table.cast(schema))
