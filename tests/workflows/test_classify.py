import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import read
from PIL import Image

from mdc_lightning import load
from mdc_lightning.data import ImageTableDataModule
from mdc_lightning.inference import sources
from mdc_lightning.inputs import images
from mdc_lightning.tables.reading import read_table

COLUMNS = ["image", "colour", "colour_confidence", "type", "type_confidence", "unfamiliar"]


def test_every_form_of_input_gives_the_same_answers(paper_run, photos, mdc):
    model, paths = load(paper_run / "model.ckpt"), [photos.parent / f"images/{row}.png" for row in range(3)]
    table = model.classify(photos)
    assert list(table) == COLUMNS and table["image"].tolist() == read(photos)["image"].tolist()
    pictures = [Image.open(path).convert("RGB") for path in paths]
    for inputs in (
        paths,
        pictures,
        np.stack(pictures),
        pd.DataFrame({"Image": paths}),
        paths[0],
        pictures[0],
    ):
        answers = model.classify(inputs).drop(columns="image")
        pd.testing.assert_frame_equal(answers, table.drop(columns="image")[: len(answers)], atol=1e-5)
    assert mdc("classify", paper_run, paths[0]).startswith(",".join(COLUMNS))


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_an_unreadable_photo_gets_its_row_and_the_others_their_labels(suffix, paper_run, photos, mdc, monkeypatch):
    monkeypatch.setattr(sources, "_PIECE_VALUES", 1)
    shutil.copytree(photos.parent / "images", "shoot/day 1")
    Path("shoot/day 1/6.png").write_text("not a photo")
    mdc("classify", paper_run, "shoot", f"--out=o.{suffix}", "--embeddings", "--min-accuracy=0.6", status=1)
    table = read_table(f"o.{suffix}").set_index("image")
    assert len(table) == 121 and (table["colour"] == "").tolist() == (table["error"] != "").tolist()
    assert table["error"][table["error"] != ""].to_dict() == {"shoot/day 1/6.png": "not an image in a known format"}


def test_top_k_embeddings_and_an_accuracy_that_validation_cannot_support(paper_run, photos, caplog):
    table = load(paper_run).classify(photos, top_k=3, embeddings=True, min_accuracy=0.999)
    assert (table[["colour", "colour_2", "colour_3"]].nunique(axis=1) == 3).all() and "type_3" not in table
    assert (table["type_confidence"] + table["type_2_confidence"]).to_numpy() == pytest.approx(1, abs=1e-5)
    vectors = np.stack(table["colour_embedding"])
    nearest = (vectors @ vectors.T - 2 * np.eye(121)).argmax(1)
    assert (table["colour"].to_numpy()[nearest] == table["colour"]).mean() > 0.95
    assert table["colour_review"].all() and "cannot support an accuracy of 0.999" in caplog.text


def test_fill_answers_only_the_empty_cells_and_never_overwrites_its_input(paper_run, photos, mdc):
    table = read(photos).assign(note="007")
    table["image"] = f"{photos.parent}/" + table["image"]
    table.loc[0, "colour"] = "my own"
    table.to_csv("mine.csv", index=False)
    assert "overwrite" in mdc("classify", paper_run, "mine.csv", "--fill", "--out=./mine.csv", status=2)
    assert "overwrite" in mdc("classify", paper_run, photos.parent / "images", "--out=mine.csv", status=2)
    for _ in range(2):
        mdc("classify", paper_run, "mine.csv", "--fill", "--out=filled.csv")
    assert ImageTableDataModule("filled.csv").spec["labels"]["names"] == ["colour", "type"]
    filled, empty = read("filled.csv"), table["type"] == ""
    assert filled[list(table)].mask(table == "", "").equals(table)
    assert filled["type"][empty].equals(load(paper_run).classify("mine.csv")["type"][empty])
    assert ((filled["type_confidence"] != "") == empty).all()


def test_formulas_stay_text_and_round_trip_through_score(features, mdc):
    read(features).replace({"yes": "=1+1", "no": "@no"}).to_csv("t.csv", index=False)
    mdc("run", "t.csv", "--out=run", "--labels", "big", "kind", "--choose=[logistic]")
    mdc("classify", "run", "t.csv", "--out=o.csv")
    assert set(read("o.csv")["big"]) == {"'=1+1", "'@no"} and read("o.csv")["row"][0] == "0"
    assert float(mdc("score", "o.csv", "t.csv").split()[-6]) > 90


def test_a_model_trained_on_decimal_commas_does_not_guess_at_thousands(features, mdc):
    pd.read_csv(features)[["x1", "x2", "big"]].to_csv("t.csv", sep=";", decimal=",", index=False)
    mdc("run", "t.csv", "--out=run", "--labels=big", "--choose=[logistic]")
    Path("new.csv").write_text("x1;x2\n1.400;500\n")
    assert "decimals or thousands" in mdc("classify", "run", "new.csv", status=2)
    assert load("run").classify(pd.DataFrame({"x1": [1.405], "x2": [500]}))["big"][0] == "yes"


def test_a_dataframe_gives_the_same_answers_in_pieces(features, mdc, monkeypatch):
    mdc("run", features, "--out=run", "--labels=big", "--choose=logistic")
    model, frame = load("run"), read(features)
    monkeypatch.setattr(sources, "CHUNK_CELLS", 600)
    assert len(list(model.stream(frame))) == 3
    pd.testing.assert_frame_equal(model.classify(frame), model.classify(features), atol=1e-5)


def test_answers_reach_standard_output_before_the_last_photos_are_opened(paper_run, photos, mdc, capsys, monkeypatch):
    table = read(photos)[:100]
    table["image"] = [str(photos.parent / name) for name in table["image"][:99]] + ["gone.png"]
    table.to_csv("table.csv", index=False)
    monkeypatch.setattr(sources, "_PIECE_VALUES", 1)
    printed, load_image = [], images.load_image

    def watched(photo, *rest):
        if str(photo).endswith("gone.png"):
            printed.append(capsys.readouterr().out)
        return load_image(photo, *rest)

    monkeypatch.setattr(images, "load_image", watched)
    mdc("classify", paper_run, "table.csv", status=1)
    header, *rows = printed[0].splitlines()
    assert header.endswith(",error") and len(rows) == 96
