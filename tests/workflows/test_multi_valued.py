"""Several values in a cell."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import read
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.preprocessing import MultiLabelBinarizer

from mdc_lightning import InputError, load, run
from mdc_lightning.data import FeatureTableDataModule
from mdc_lightning.multi_valued import MultiValued
from mdc_lightning.tables.several import sign_of_several
from mdc_lightning.workflows.score import score

VALUES = ["White", "pine", "Dark red"]
FEATURES = ["f0", "f1", "f2", "f3"]
SETTINGS = {"data.multi_valued": ["colour"], "choose": ["mlp"], "trainer.max_epochs": 30}
NOTATIONS = {
    "comma": ",".join,
    "semicolon and space": "; ".join,
    "bar": " | ".join,
    "python": str,
    "json": json.dumps,
    "bare list": lambda values: f"[{', '.join(values)}]",
}


def furniture(rows, seed=0, write="; ".join):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 4)).round(3), columns=FEATURES)
    scores = table.to_numpy()[:, :3] + [0, -0.4, -0.8] + rng.normal(0, 0.25, (rows, 3))
    held = (scores > 0.4) | (scores == scores.max(1, keepdims=True))
    cells = [write(rng.permutation(np.array(VALUES)[row]).tolist()) for row in held]
    return table.assign(colour=cells, size=np.where(table["f3"] > 0, "big", "small"))


def sets(column):
    return [frozenset(cell.split("; ")) for cell in column]


def text(*cells):
    return pd.Series(cells, dtype="str", name="colour")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    furniture(1500).to_csv(folder / "t.csv", index=False)
    run(folder / "t.csv", folder / "run", labels=["colour", "size"], settings=SETTINGS)
    return folder


@pytest.mark.parametrize("write", NOTATIONS.values(), ids=NOTATIONS)
def test_each_notation_is_asked_about_read_alike_and_written_back(write):
    furniture(200, write=write).to_csv("t.csv", index=False)
    furniture(200).to_csv("plain.csv", index=False)
    with pytest.raises(InputError, match=r"hold several values.*--data.multi_valued 'colour'"):
        FeatureTableDataModule("t.csv", labels=["colour"]).rows("train")
    data, plain = (FeatureTableDataModule(name, multi_valued=["Colour"]) for name in ("t.csv", "plain.csv"))
    assert data.cells.equals(plain.cells) and list(data.cells) == [f"colour={value}" for value in VALUES]
    assert data.schema.labels.columns[0].write(np.array([[1, 0, 1]]))[0] == write(["White", "Dark red"])
    assert FeatureTableDataModule("t.csv", labels=["colour"], exact_labels=True).schema.labels.num_classes[0] > 7


def test_naming_one_column_answers_the_question_for_the_others(caplog):
    furniture(200).assign(size=["Desk", "Table", "Table,desk", "Desk"] * 50).to_csv("t.csv", index=False)
    data = FeatureTableDataModule("t.csv", labels=["size"], multi_valued=["colour"])
    assert data.schema.labels.classes[0] == ["Desk", "Table", "Table,desk"]
    assert "'Table,desk' is one class" in caplog.text


def test_lists_in_parquet_and_as_numpy_prints_them_are_read():
    furniture(50, write=list).to_parquet("t.parquet")
    furniture(50).to_csv("plain.csv", index=False)
    furniture(50, write=np.array).to_csv("numpy.csv", index=False)
    first, *others = (FeatureTableDataModule(name, multi_valued=["colour"]) for name in Path().iterdir())
    assert all(first.cells.to_numpy().tolist() == own.cells.to_numpy().tolist() for own in others)


@pytest.mark.parametrize(
    "cells",
    [
        ("Shoes, men", "Shoes, women", "Bags, women", "Shoes"),
        ("Basket", "Basket, set of 2", "Box, lidded, set of 2"),
        ("5", "5,5", "6", "6,5"),
        ("Paris, France", "Lyon, France", "Rome, Italy"),
        ("(0, 10]", "(10, 20]", "(20, 30]"),
    ],
)
def test_commas_in_names_raise_no_question(cells):
    assert sign_of_several(text(*cells)) is None


def test_spellings_repeats_rare_values_and_commas_inside_names():
    column = text("Red, dark|White", "white|WHITE|", "White", "", "Red, dark", "Teal")
    several = MultiValued("colour").extended(column, False, "t", least_rows=2)
    assert several.values == ["White", "Red, dark", "other"]
    assert ["".join(row) for row in several.expand(column, False, "t").to_numpy()] == [
        "110",
        "100",
        "100",
        "",
        "010",
        "001",
    ]
    assert several.expand(text("Red, dark"), False, "t").to_numpy().tolist() == [["0", "1", "0"]]


def test_one_cell_with_another_separator_changes_no_other():
    column = text("White,pine", "White", "pine,oak", "oak", "White,pine;oak")
    assert MultiValued("colour").extended(column, False, "t").values == ["White", "oak", "pine"]


def test_the_scores_are_scikit_learns_and_a_cell_is_right_only_as_a_whole(shop, mdc):
    mdc("classify", shop / "run", shop / "t.csv", "--out=a.csv", "--probabilities")
    rows = FeatureTableDataModule(shop / "t.csv", labels=["colour", "size"], multi_valued=["colour"]).rows("test")
    truth, answers = read(shop / "t.csv").iloc[rows], read("a.csv").iloc[rows]
    true, said = (MultiLabelBinarizer(classes=VALUES).fit_transform(sets(own["colour"])) for own in (truth, answers))
    whole = (true == said).all(1)
    expected = {
        "accuracy": whole.mean(),
        "class_f1": f1_score(true, said, average="macro"),
        "macro_auc": roc_auc_score(true, answers[[f"colour={value}" for value in VALUES]].astype(float)),
    }
    for figures in (json.loads((shop / "run/metrics.json").read_text())["test"], score("a.csv", shop / "run")["test"]):
        assert {key: figures["dimensions"]["colour"][key] for key in expected} == pytest.approx(expected, abs=1e-4)
        assert figures["h_acc"] == pytest.approx((whole.mean() + (truth["size"] == answers["size"]).mean()) / 2)
        assert figures["values"]["colour"]["pine"]["f1"] == pytest.approx(f1_score(true[:, 1], said[:, 1]))
    assert whole.mean() > 0.7 and said.any(1).all()
    assert "holds several values" in (shop / "run/report.html").read_text()


def test_a_value_that_the_model_never_saw_makes_its_cell_wrong(shop, mdc):
    fresh = furniture(100, seed=1).assign(split="test")
    fresh.assign(colour=fresh["colour"] + "; Teal").to_csv("teal.csv", index=False)
    model = load(shop / "run").module
    table = FeatureTableDataModule("teal.csv").prepared_for(model.schema, model.provenance)
    assert not (model.predict_all(table.batches(range(100))).answers == table.target)[:, :3].all(1).any()
    mdc("classify", shop / "run", "teal.csv", "--out=a.csv")
    fresh.to_csv("fresh.csv", index=False)
    assert "several values" in mdc("score", "a.csv", "fresh.csv", status=2)
    figures = score("a.csv", "teal.csv", settings={"data.multi_valued": ["colour"]})["test"]
    assert figures["dimensions"]["colour"]["accuracy"] == 0 == figures["values"]["colour"]["Teal"]["recall"]


def test_the_review_threshold_holds_for_whole_cells(shop):
    fresh = furniture(3000, seed=1)
    answers = load(shop / "run").classify(fresh[FEATURES], min_accuracy=0.9)
    right, kept = np.equal(sets(answers["colour"]), sets(fresh["colour"])), ~answers["colour_review"].to_numpy(bool)
    assert right.mean() < 0.85 and kept.mean() > 0.2 and right[kept].mean() > 0.88


def test_fill_writes_the_tables_own_notation_and_its_guesses_are_no_labels(shop):
    fresh = furniture(200, seed=1, write="|".join)
    filled = load(shop / "run").classify(fresh.assign(colour=fresh["colour"].mask(fresh.index >= 100, "")), fill=True)
    assert filled["colour"][:100].tolist() == fresh["colour"][:100].tolist()
    assert filled["colour"][100:].str.contains("|", regex=False).any() and not filled["colour"].str.contains(";").any()
    filled.to_csv("filled.csv", index=False)
    assert (FeatureTableDataModule("filled.csv", multi_valued=["colour"]).cells["colour=pine"] != "").sum() == 100


def test_export_fine_tuning_and_inspect(shop, mdc):
    fresh = furniture(400, seed=2)
    mdc("export", shop / "run", "--out=m.onnx")
    session, model = onnxruntime.InferenceSession("m.onnx"), load(shop / "run")
    (exported,) = session.run(["labels"], {"features": fresh[FEATURES].to_numpy("f4")})
    assert list(model.labels.columns[0].write(exported)) == model.classify(fresh)["colour"].tolist()
    assert json.loads(session.get_modelmeta().custom_metadata_map["multi_valued"]) == {"colour": VALUES}
    fresh.assign(colour=fresh["colour"].mask(fresh["f3"] > 1, fresh["colour"] + "; Teal")).to_csv(
        "new.csv", index=False
    )
    run("new.csv", "child", init_from=shop / "run")
    assert load("child").labels.multi_valued[0].values == [*VALUES, "Teal"]
    assert "4 values" in mdc("inspect", "new.csv", "--labels", "size", "--data.multi_valued", "colour", "--out=figures")
