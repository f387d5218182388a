"""JSON, packed files, tables with no header, ARFF and MATLAB files, as people bring them."""

import gzip
import json
import runpy
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from scipy.io import savemat
from scipy.sparse import csc_matrix

from mdc_lightning import InputError
from mdc_lightning.tables.benchmark_formats import read_described
from mdc_lightning.tables.dialect import Dialect
from mdc_lightning.tables.limits import check_labels
from mdc_lightning.tables.reading import read_chunks, read_table

TABLE = pd.DataFrame({"image": ["a.jpg", "b.jpg", "c.jpg"], "size": [3, None, 4.5], "colour": ["é", "01", None]})
CELLS = {"image": ["a.jpg", "b.jpg", "c.jpg"], "size": ["3", "", "4.5"], "colour": ["é", "01", ""]}
ARFF = "@relation r\n@attribute x numeric\n@attribute y {no,'a, %b'} % {why}\n@data\n"


def cells(path, **dialect):
    return read_described(path, Dialect(**dialect)).table.to_dict("list")


@pytest.mark.parametrize("indent", [0, 2])
@pytest.mark.parametrize("orient", ["records", "split", "table", "columns", "index"])
def test_every_layout_of_pandas_json_reads_alike(orient, indent):
    TABLE.to_json("t.json", orient=orient, indent=indent)
    assert cells("t.json") == CELLS


@pytest.mark.parametrize(
    "content",
    [
        CELLS,
        {"version": 2, "items": pd.DataFrame(CELLS).to_dict("records")},
        [list(CELLS), *zip(*CELLS.values(), strict=True)],
        pd.DataFrame(CELLS).set_index("image").to_dict("index"),
        pd.DataFrame(CELLS).set_index("image").to_dict(),
    ],
)
def test_other_layouts_of_json(content):
    Path("t.json").write_text(json.dumps(content))
    assert cells("t.json") == CELLS


@pytest.mark.parametrize("name", ["t.json", "t.jsonl", "t.ndjson"])
def test_a_key_may_first_appear_in_the_last_record(name):
    records = [{"x": k} for k in range(40)] + [{"late": ["a", "b"]}]
    for text in (json.dumps(records), "\n".join(map(json.dumps, records))):
        Path(name).write_text(text)
        first, *_, last = read_chunks(name, cells=2)
        assert first.iloc[0].to_dict() == {"x": "0", "late": ""} and last.iloc[-1].tolist() == ["", "['a', 'b']"]


@pytest.mark.parametrize("packing", ["gz", "bz2", "xz", "zip"])
def test_every_text_format_may_be_packed(packing):
    pd.DataFrame(CELLS).to_csv(f"t.tsv.{packing}", index=False, sep="\t", encoding="cp1252")
    TABLE.to_json(f"t.json.{packing}", orient="records")
    TABLE.to_json(f"t.jsonl.{packing}", orient="records", lines=True)
    assert cells(f"t.tsv.{packing}", encoding="cp1252") == CELLS
    assert cells(f"t.json.{packing}") == cells(f"t.jsonl.{packing}") == CELLS
    Path(f"cut.json.{packing}").write_bytes(Path(f"t.json.{packing}").read_bytes()[:-20])
    with pytest.raises(InputError, match="Cannot read"):
        cells(f"cut.json.{packing}")


def test_an_archive_must_hold_one_table():
    Path("t.xml").write_text('<labels><label name="y"/></labels>')
    with ZipFile("t.zip", "w") as archive:
        for name, text in {"set/t.arff": ARFF + "1,no", "README.txt": "Hello", "__MACOSX/set/._t.arff": "?"}.items():
            archive.writestr(name, text)
    assert cells("t.zip") == {"x": ["1"], "y": ["no"]} and read_described("t.zip").labels == ["y"]
    for name, message in (("u.csv", "several tables"), ("a.JPG", "holds photos")):
        with ZipFile("t.zip", "a") as archive:
            archive.writestr(name, "")
        with pytest.raises(InputError, match=message):
            cells("t.zip")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", gzip.compress(b"a,b\n1,2\n", mtime=0), "end its name in .gz"),
        ("t.tar.gz", b"?", "unpack it"),
        ("t.xlsx", b"", "is empty"),
        ("t.csv", b"a,b\n1,x\0\n", "row 2: it holds a NUL"),
        ("t.json", b'[{"a": 1},\n{"a": 2', "not valid JSON.*line 2"),
        ("t.json", b'{"images": [{"id": 1}], "annotations": [{"id": 1}]}', "several tables"),
        ("t.json", b'{"a": {"b": 1}}', "could name rows or columns"),
        ("t.jsonl", b'{"a": 1}\n3\n', "row 2: this is not a JSON object"),
        ("t.arff", (ARFF + "1,no\n2\n").encode(), "row 6: 1 values for 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_table_names_the_cause(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        cells(name)


@pytest.mark.parametrize(
    "rows",
    [
        ["1.jpg,rare", "2.jpg,red", "3.jpg,red"],
        ["https://a.example/1,rare", "https://a.example/2,red"],
        ["5.1,3.5,a", "4.9,3.0,a", "6.2,2.9,b"],
        ["0,0,1", "1,0,0", "0,1,1"],
        ["low,big,yes", "low,small,no", "high,big,yes"],
        ["a fine pair of shoes,good", "they fell apart at once,bad", "would buy them again,good"],
    ],
)
def test_a_table_with_no_header_stops_and_reads_when_told(rows):
    Path("t.csv").write_text("\n".join(rows))
    with pytest.raises(InputError, match=r"no header.*--data.header_row 0"):
        read_table("t.csv")
    table = read_table("t.csv", Dialect(header_row=0))
    assert table.apply(",".join, axis=1).tolist() == rows and table.columns[1] == "column_2"


@pytest.mark.parametrize(
    "header_and_rows",
    [
        ["0,1,2", "5,3,1", "4,3,0"],
        ["2020,2021,kind", "5,3,a", "4,3,b"],
        ["sample,0.5,1.0,1.5,kind", *(f"s{row},{row},2,3,{'ab'[row % 2]}" for row in range(6))],
        ["patient,2021,2019,2020,kind", *(f"s{row},{row},2,3,{'ab'[row % 2]}" for row in range(6))],
        ["photo.path,y", "a.jpg,y", "b.jpg,n", "c.jpg,y"],
        ["review,y", "a fine pair of shoes,y", "they fell apart,n"],
        ["sale,new", "sale,", ",new", "sale,"],
        ["a,b", "p,q", "a,b", "r,s"],
    ],
)
def test_an_odd_header_is_still_a_header(header_and_rows):
    Path("t.csv").write_text("\n".join(header_and_rows))
    assert ",".join(read_table("t.csv")) == header_and_rows[0]


def test_a_cell_that_is_cut_short_shows_no_password():
    address = f"https://ann:{'SECRET' * 9}@127.0.0.1/"
    Path("t.csv").write_text(f"{address}1.jpg,a\n{address}2.jpg,b\n")
    with pytest.raises(InputError, match=r"holds 'https://127\.0\.0\.1/1\.jpg'"):
        read_table("t.csv")
    with pytest.raises(InputError, match=r"the label 'https://127\.0\.0\.1/x"):
        check_labels(pd.Series([address + "x" * 1000]), "t.csv")


def test_the_fence_round_a_table_from_markdown_is_no_row():
    Path("t.csv").write_text("```csv\nx,y\n1,a\n```\n")
    assert cells("t.csv") == {"x": ["1"], "y": ["a"]}


def test_the_header_row_and_the_separator_can_be_given():
    Path("t.txt").write_text('Report "May~2024\nshop~north\n\nx~y\n1,5~a\n2,5~b\n')
    assert cells("t.txt", separator="~", header_row=4) == {"x": ["1,5", "2,5"], "y": ["a", "b"]}
    with pytest.raises(InputError, match="header_row is 3, but that row has no names"):
        cells("t.txt", header_row=3)
    Path("t.txt").write_text("  x   y\n 1.5  a\n")
    pd.DataFrame([["shop", "north"], ["x", "y"], [1.5, "a"]]).to_excel("t.xlsx", index=False, header=False)
    Path("t.csv").write_text("sep=:\nx:y\n1.5:a\n")
    assert cells("t.txt", separator="space") == cells("t.xlsx", header_row=2) == cells("t.csv")
    assert cells("t.csv") == {"x": ["1.5"], "y": ["a"]}


@pytest.mark.parametrize(
    "row",
    [
        "1,'a, %b' % it's odd, this",
        "1,'a, %b'%odd",
        "1\t'a, %b'",
        "1  'a, %b'",
        "1, 'a, %b', {0.5}",
        "1\t'a, %b'\t{2} % heavy",
        "{0 1, 1 'a, %b'}, {3}",
        "{0\t1,1\t'a, %b'} % sparse",
    ],
)
def test_arff_with_comments_tabs_and_weights(row):
    Path("t.arff").write_text(f"{ARFF}{row}\n{{}}\n")
    assert cells("t.arff") == {"x": ["1", "0"], "y": ["a, %b", "no"]}
    assert read_described("t.arff").categorical == {"y": ["no", "a, %b"]}


def test_arff_keeps_unquoted_spaces_and_percentages():
    Path("t.arff").write_text("@attribute a string\n@attribute b {5%,9%}\n@data\n@ six o'clock,9% % late\n")
    assert cells("t.arff") == {"a": ["@ six o'clock"], "b": ["9%"]}


def test_matlab_matrices_may_be_sparse_bare_or_turned():
    features, target = np.array([[0, 1.5], [2, 0], [0, 0]]), np.array([[1, 2], [2, 1], [1, 1.0]])
    savemat("sparse.mat", {"data": {"norm": csc_matrix(features)}, "target": csc_matrix(target)})
    savemat("bare.mat", {"data": features, "target": target.T})
    expected = {"x1": ["0", "2", "0"], "x2": ["1.5", "0", "0"], "y1": ["1", "2", "1"], "y2": ["2", "1", "1"]}
    assert cells("sparse.mat") == cells("bare.mat") == expected


@pytest.mark.parametrize("reader", ["layout", "numbers", "arff", "json"])
def test_a_damaged_file_is_read_or_refused(reader):
    outcomes = runpy.run_path(str(ROOT / "benchmarks" / "fuzz.py"))["fuzz"](reader, 0, 60, np.inf)
    assert outcomes["read"] and not outcomes["faults"]
