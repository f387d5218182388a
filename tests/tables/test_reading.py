import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import start
from openpyxl import Workbook

from mdc_lightning import InputError
from mdc_lightning.tables.cells import as_text
from mdc_lightning.tables.dialect import Dialect
from mdc_lightning.tables.reading import read_table
from mdc_lightning.tables.table import Table
from mdc_lightning.tables.writers import write_table

WORDS = [
    "NA",
    "None",
    "01",
    "1",
    "1.0",
    "no",
    "",
    "a,b",
    "a;b",
    'say "x"',
    "é",
    "鞋",
    "two\r\nlines",
    "=1+1",
    "-3",
    "'@x",
]


def random_table(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(3, 30)
    columns = {name: rng.choice(WORDS[:-1], rows) for name in ["type", "a.b", "size, cm"][: rng.integers(1, 4)]}
    return pd.DataFrame({"image": [f"{row}.jpg" for row in range(rows)], **columns}, dtype="str"), rng


@pytest.mark.parametrize("seed", range(60))
def test_however_a_table_is_saved_it_reads_the_same(seed):
    table, rng = random_table(seed)
    rows = [list(table), *table.to_numpy().tolist()]
    rows = [[f" {cell} " for cell in row] for row in rows] if rng.random() < 0.3 else rows
    rows.insert(rng.integers(len(rows)), [""] * rng.integers(4))
    if rng.random() < 0.5:
        rows = [["Spring catalogue"] + [""] * rng.choice([0, table.shape[1] - 1]), [], *rows]
    with Path("t.csv").open("w", newline="", encoding=rng.choice(["utf-8", "utf-8-sig"])) as file:
        dialect = {"delimiter": rng.choice(list(",;\t")), "lineterminator": rng.choice(["\n", "\r\n", "\r"])}
        csv.writer(file, **dialect).writerows(rows)
    assert Table(read_table("t.csv")).without_empty_rows().cells.to_dict("list") == table.to_dict("list")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "jsonl"])
def test_what_we_write_reads_back_and_is_no_formula(suffix):
    table = pd.DataFrame({"=name": WORDS if suffix != "jsonl" else WORDS[:-1], "n": "x"}, dtype="str")
    write_table([table[:4], table[4:]], f"t.{suffix}")
    assert read_table(f"t.{suffix}").to_dict("list") == table.to_dict("list")
    if suffix == "csv":
        with Path("t.csv").open() as file:
            assert [row[0] for row in csv.reader(file) if row[0].startswith(tuple("=+-@"))] == ["-3"]


def test_typed_formats_spell_whole_numbers_whole():
    table = pd.DataFrame({"size": [3, None, 4], "x": [0.5, 1e-7, 2], "ok": [True, False, True]})
    table.to_parquet("t.parquet")
    table.to_excel("t.xlsx", index=False, startrow=2)
    for name in ("t.parquet", "t.xlsx"):
        found = read_table(name)
        assert found["size"].tolist() == ["3", "", "4"] and found["ok"].tolist() == ["True", "False", "True"]
        assert found["x"].astype(float).tolist() == [0.5, 1e-7, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"a,b\n", "no rows"),
        (b"a,a\n1,2\n", "repeats 'a'"),
        (b"a,b\n1,2\n1,2\n1,2,3\n1,2\n", "row 4: 3 cells"),
        (b'a,b\n1,2\n3,"x\n4,5\n', "row 3: a quotation mark"),
        (b"image,type,colour\n1,shoe,red\n2,red\n", "row 3: 2 cells .* 'red' could be its 'type' or its 'colour'"),
        (b"y,x1,x2\na,0.5,1.5\nb,2.25\na,0.1,0.2\n", "row 3: 2 cells"),
        (b"a,,b\n1,2,3\n", "column 2 has values but no name"),
        ("a,b\né,1\n".encode("cp1252"), "--data.encoding"),
        ("a,b\n1,1\n".encode("utf-16"), "--data.encoding"),
    ],
)
def test_a_broken_table_names_the_cause(content, message):
    Path("t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table("t.csv")


def test_a_row_may_leave_off_its_empty_cells_at_the_end():
    Path("t.csv").write_text("image,type,colour\n1.jpg,shoe,red\n2.jpg,boot\n3.jpg\n4.jpg,shoe,blue\n")
    assert read_table("t.csv")["colour"].tolist() == ["red", "", "", "blue"]
    pd.DataFrame({"a": ["yes", "yes", "no"], "b": ["yes", None, "no"]}).to_excel("t.xlsx", index=False)
    assert read_table("t.xlsx")["b"].tolist() == ["yes", "", "no"]


@pytest.mark.parametrize(
    ("words", "message"),
    [(["run", "t.csv", "--labels", "colur"], "Did you mean 'colour'"), (["classify", "m.ckpt", "u.csv"], "repeats")],
)
def test_a_mistake_at_the_top_of_a_table_is_told_before_torch_is_imported(words, message):
    Path("t.csv").write_text("image,colour\n1.jpg,red\n")
    Path("u.csv").write_text("a,a\n1,2\n")
    process = start("-X", "importtime", "-m", "mdc_lightning", *words)
    _, err = process.communicate()
    assert process.returncode == 2 and message in err and "| pandas" in re.sub(" +", " ", err) and "torch" not in err


def test_a_named_encoding_and_an_unnamed_index_column():
    Path("t.csv").write_bytes(",a,b\n0,é,1\n".encode("cp1252"))
    assert read_table("t.csv", Dialect("cp1252")).to_dict("list") == {"a": ["é"], "b": ["1"]}


def test_dates_long_ids_and_odd_cells_read_as_their_csv_would():
    table = pd.DataFrame({"day": pd.to_datetime(["2024-02-01", None]), "id": [4006381333931, None], "n": [1, 2]})
    table.to_parquet("t.parquet")
    table.to_excel("t.xlsx", index=False)
    expected = {"day": ["2024-02-01", ""], "id": ["4006381333931", ""], "n": ["1", "2"]}
    for found in (read_table("t.parquet"), read_table("t.xlsx"), as_text(table)):
        assert found.to_dict("list") == expected
    assert as_text(pd.DataFrame({"v": [np.arange(2), np.nan, "x"]}))["v"].tolist() == ["[0, 1]", "", "x"]


def test_a_sheet_reads_as_its_author_sees_it():
    book = Workbook()
    sheet = book.active
    for row in (["Shoes", None, "2024"], ["Image", "colour", "id"], ["1.jpg", "red", 7], ["2.jpg"], ["3.jpg", None, 9]):
        sheet.append(row)
    sheet.merge_cells("A1:B1")
    sheet.merge_cells("B3:B4")
    sheet["C3"].number_format = "000"
    book.save("t.xlsx")
    assert read_table("t.xlsx").to_numpy().tolist() == [
        ["1.jpg", "red", "007"],
        ["2.jpg", "red", ""],
        ["3.jpg", "", "9"],
    ]
    sheet["C4"] = "=C3*2"
    book.save("t.xlsx")
    with pytest.raises(InputError, match="formula in C4 has no stored result"):
        read_table("t.xlsx")
