"""A table past a limit is refused, and one within them is read in bounded pieces."""

import gzip
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook
from openpyxl.worksheet.cell_range import CellRange

from mdc_lightning import InputError
from mdc_lightning.tables import limits
from mdc_lightning.tables.benchmark_formats import read_described
from mdc_lightning.tables.reading import read_chunks, read_table


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.jsonl", "t.parquet"])
@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_CELLS"])
def test_too_long_a_table_is_not_held_whole_but_still_streams(name, limit, monkeypatch):
    table = pd.DataFrame({"x": range(101), "y": "a"})
    table.to_csv("t.csv", index=False)
    table.to_csv("t.csv.gz", index=False)
    table.to_json("t.jsonl", orient="records", lines=True)
    table.to_parquet("t.parquet")
    monkeypatch.setattr(limits, limit, 100)
    with pytest.raises(InputError, match="the limit is 100"):
        read_table(name)
    assert sum(map(len, read_chunks(name, cells=40))) == 101


def test_a_packed_file_is_refused_by_its_count_of_lines():
    Path("t.csv.gz").write_bytes(gzip.compress(b"x,y\n") + gzip.compress(b"1,a\n" * 1_000_000) * 30 + b"damaged")
    with pytest.raises(InputError, match="the limit is 20,000,000"):
        read_table("t.csv.gz")


def test_repeated_text_in_parquet_is_weighed_before_it_is_spelled_out():
    repeated = pa.DictionaryArray.from_arrays(np.zeros(20_000, dtype=np.int32), ["a" * 100_000])
    pq.write_table(pa.table({"y": repeated}), "t.parquet", store_schema=False)
    with pytest.raises(InputError, match=r"unpacks to over 1\.0 GB"):
        read_table("t.parquet")
    assert next(read_chunks("t.parquet")).memory_usage().sum() < 2 * limits.PIECE_BYTES


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "x,y\n1,a\n2," + "a" * 1_000_001, "row 3: a cell is over the limit of 1,000,000"),
        ("t.json", '[{"y": "' + "a" * 1_000_001 + '"}]', "row 1: the cell 'a+...' in 'y' has 1,000,001"),
        ("t.csv", "x," * 100_001, "the limit is 100,000"),
        ("t.arff", "".join(f"@attribute x{k} real\n" for k in range(9_000)) + "@data\n" + "{}\n" * 30_000, "cells"),
    ],
    ids=["cell", "json", "columns", "sparse"],
)
def test_other_limits(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_described(name)


def test_a_long_document_fits_in_a_cell():
    Path("t.csv").write_text("text,y\n" + "word " * 100_000 + ",a\n")
    assert len(read_table("t.csv")["text"].iloc[0]) == 499_999


def test_columns_that_are_merged_to_the_sheets_end_cost_nothing():
    book = Workbook()
    for row in (["x", "y"], [1, "a"], [2], [3]):
        book.active.append(row)
    for span in ("B2:B1048576", "T1:T1048576"):
        book.active.merged_cells.add(CellRange(span))
    book.save("t.xlsx")
    tracemalloc.start()
    table = read_table("t.xlsx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert table["y"].tolist() == ["a"] * 3 and peak < 20e6
