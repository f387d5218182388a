"""Numbered classes, columns that were empty, very many categories, and the reading options of each command."""

import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import fit, read

from mdc_lightning import InputError, load
from mdc_lightning.cli import main
from mdc_lightning.data import FeatureTableDataModule
from mdc_lightning.inputs import category
from mdc_lightning.inputs.number import NumberInput
from mdc_lightning.inputs.rows import InputRows
from mdc_lightning.labels import LabelSpace
from mdc_lightning.modules import MultiHead
from mdc_lightning.tables.table import Table


def numbered(classes, rows=60):
    x = np.random.default_rng(0).normal(size=rows).round(3)
    return pd.DataFrame({"x": x, "spare": "", "y": np.resize(classes, rows)})


@pytest.mark.parametrize(
    "classes",
    [
        ["-10", "-2", "0.25", "0.5", "1", "2", "10", "other"],
        ["size 2", "size 2.25", "size 2.5", "size 10", "size XL"],
        ["A2", "A2b", "A10", "B1", "Z", "a"],
    ],
)
def test_classes_are_in_the_order_of_their_numbers(classes):
    assert LabelSpace.fit(pd.DataFrame({"y": classes[::-1]})).classes == [classes]


def test_a_parents_classes_stay_first_and_in_its_order():
    fit(MultiHead, FeatureTableDataModule(numbered([1, 2, 10]), labels=["y"], class_order="text"), save="old.ckpt")
    child = FeatureTableDataModule(numbered([1, 2, 10, 20, 3]), init_from="old.ckpt")
    assert child.schema.labels.classes == [["1", "10", "2", "3", "20"]]


def test_a_column_that_was_empty_in_training_is_ignored():
    table = numbered([1, 2, 10])
    fit(MultiHead, FeatureTableDataModule(table, labels=["y"]), save="m.ckpt")
    model = load("m.ckpt")
    expected = model.classify(table, probabilities=True)
    assert [name for name in expected if "=" in name] == ["y=1", "y=2", "y=10"]
    for later in ("see notes", 1234):
        pd.testing.assert_frame_equal(model.classify(table.assign(spare=later), probabilities=True), expected)
    with pytest.raises(InputError, match="not a finite number"):
        model.classify(table.assign(x="see notes"))


def test_so_is_text_where_a_model_of_format_1_had_an_empty_column():
    table = Table(pd.DataFrame({"spare": ["", "see notes"]}, dtype="str"))
    encoded = InputRows.read(table, {"spare": NumberInput("spare", 0.0, 1.0, True)}).encoded
    assert encoded["features"].tolist() == [[0, 1], [0, 1]]


@pytest.mark.parametrize(("last", "rows"), [(["Total", 21.5, ""], 4), (["Total", 9, "a"], 5), (["west", 21.5, "a"], 5)])
def test_a_row_of_totals_is_left_out(last, rows):
    cells = [["north", 1.5, "a"], ["south", 8, "b"], ["north", 5, "a"], ["south", 7, "b"], last]
    assert len(FeatureTableDataModule(pd.DataFrame(cells, columns=["shop", "x", "y"])).open_table()) == rows


@pytest.mark.parametrize("several", [None, ["y"]])
def test_too_long_a_label_is_refused(several):
    table = numbered(["a", "b", "c" * 1_001])
    with pytest.raises(InputError, match=r"row 3: the label 'c{30}\.\.\.' in 'y' has 1,001 characters"):
        _ = FeatureTableDataModule(table, labels=["y"], multi_valued=several).spec


def test_too_many_categories_are_cut_only_where_they_tell_nothing(monkeypatch):
    monkeypatch.setattr(category, "_TOTAL_FLOATS", 0)
    monkeypatch.setattr(category, "_FREE_WIDTH", 40)
    codes = np.random.default_rng(0).integers(30, size=(900, 4))
    table = ("v" + pd.DataFrame(codes, columns=list("abcd")).astype("str")).assign(y=codes[:, 2] % 3)
    inputs = FeatureTableDataModule(table, labels=["y"]).schema.inputs
    assert [len(own.categories) for own in inputs.values()] == [10, 10, 30, 10]
    assert "most" not in inputs["c"].to_dict()
    monkeypatch.setattr(category, "_MOST_FLOATS", 0)
    monkeypatch.setattr(category, "_MOST_WIDTH", 100)
    with pytest.raises(InputError, match="categories that go with its labels, in 900 rows"):
        _ = FeatureTableDataModule(table.assign(a=table.c, b=table.c, d=table.c), labels=["y"]).schema


def test_the_reading_options_reach_every_command_and_answers_are_utf8(mdc, monkeypatch):
    numbered(["é", "鞋"]).to_csv("t.txt", sep="~", index=False, header=False)
    options = ["--data.separator", "~", "--data.header_row", "0"]
    assert "60 rows" in mdc("inspect", "t.txt", "--labels", "column_3", *options)
    fit(MultiHead, FeatureTableDataModule("t.txt", labels=["column_3"], separator="~", header_row=0), save="m.ckpt")
    mdc("classify", "m.ckpt", "t.txt", "--out", "o.csv", *options)
    assert len(read("o.csv")) == 60 and mdc("score", "o.csv", "t.txt", *options)

    pd.read_csv("t.txt", sep="~", header=None).to_excel("t.xlsx", index=False, header=False)
    mdc("classify", "m.ckpt", "t.xlsx", "--fill", "--out", "o.xlsx", *options)
    assert pd.read_excel("o.xlsx")["column_3"].tolist() == ["é", "鞋"] * 30

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", redirected := io.TextIOWrapper(io.BytesIO(), "cp1252"))
        main(["classify", "m.ckpt", "t.txt", *options])
    assert redirected.buffer.getvalue() == Path("o.csv").read_bytes()
