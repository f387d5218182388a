"""A photo table in the forms that people bring gives the result of the clean one."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import openpyxl
import pandas as pd
import pytest
from helpers import TINY, read

import mdc_lightning
from mdc_lightning import InputError
from mdc_lightning.cli import main
from mdc_lightning.data import FeatureTableDataModule, ImageTableDataModule
from mdc_lightning.inference import sources
from mdc_lightning.recipes.sources import data_settings, open_data
from mdc_lightning.workflows.score import score

SPLIT = ["test"] * 21 + ["train"] * 100


def save(table, name="labels.csv"):
    table.to_csv(Path("shop", name), index=False)
    return Path("shop", name)


def bare(table):
    return table["image"].str.removeprefix("images/")


def inside(table):
    photos = [{"bytes": Path("shop", name).read_bytes(), "path": Path(name).name} for name in table["image"]]
    shutil.rmtree("shop/images")
    return table.assign(image=photos)


def parquet(table):
    inside(table).to_parquet("shop/labels.parquet")
    return Path("shop/labels.parquet")


def shards(table):
    Path("shop/data").mkdir()
    for split, rows in inside(table).groupby("split"):
        rows.drop(columns="split").to_parquet(f"shop/data/{split}-00000-of-00001.parquet")
    return Path("shop")


def image_folder(table):
    table.rename(columns={"image": "file_name"}).to_json("shop/metadata.jsonl", orient="records", lines=True)
    return Path("shop")


def split_folders(table):
    for split, rows in table.groupby("split"):
        Path("shop", split).mkdir()
        for name in bare(rows):
            Path("shop/images", name).rename(Path("shop", split, name))
        save(rows.assign(file_name=bare(rows)).drop(columns=["split", "image"]), f"{split}/metadata.csv")
    return Path("shop")


FORMS = {
    "another column": lambda table: save(table.rename(columns={"image": "filename"})),
    "ids": lambda table: save(table.assign(image=bare(table).str.removesuffix(".png")).rename(columns={"image": "id"})),
    "another computer": lambda table: save(table.assign(image="C:\\Shop\\images\\" + bare(table).str.upper())),
    "parquet": parquet,
    "shards": shards,
    "image folder": image_folder,
    "metadata file": lambda table: image_folder(table) / "metadata.jsonl",
    "split folders": split_folders,
}


@pytest.fixture(scope="module")
def clean_run(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    shutil.copytree(photos.parent / "images", folder / "images")
    read(photos).assign(split=SPLIT).to_csv(table := folder / "labels.csv", index=False)
    main(["run", str(table), "--out", str(folder / "run"), "--recipe=scratch", "--trainer.max_epochs=1", *TINY])
    return folder / "run"


@pytest.fixture(scope="module")
def clean(clean_run):
    """The clean table's data, a model of it, its answers and their scores."""
    model, table = mdc_lightning.load(clean_run), clean_run.with_name("labels.csv")
    answers = model.classify(table)
    return open_data(table, {}).prepared, model, answers, json.dumps(score(answers, table))


@pytest.fixture
def table(photos):
    shutil.copytree(photos.parent / "images", "shop/images")
    return read(photos).assign(split=SPLIT)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_a_form_trains_labels_and_scores_as_the_clean_table(form, table, clean):
    (expected, model, answers, scores), source = clean, FORMS[form](table)
    prepared = open_data(source, {}).prepared
    assert (prepared.inputs["image"] == expected.inputs["image"]).all()
    assert (prepared.target == expected.target).all() and (prepared.split == expected.split).all()
    own = model.classify(source)
    pd.testing.assert_frame_equal(own.drop(columns="image"), answers.drop(columns="image"))
    named = {"ids": "0", "another computer": "C:\\Shop\\images\\0.PNG", "split folders": "test/0.png"}
    assert own["image"][0] == (named | dict.fromkeys(["parquet", "shards"], "0.png")).get(form, "images/0.png")
    assert json.dumps(score(own, source)) == scores


@pytest.mark.slow
def test_a_folders_photos_get_answers_even_if_its_metadata_lacks_them(table, clean):
    assert sorted(clean[1].classify(image_folder(table[:3]))["image"]) == sorted(table["image"])


@pytest.mark.slow
@pytest.mark.parametrize("fill", [[], ["--fill"]])
@pytest.mark.parametrize("form", ["another computer", "parquet", "split folders"])
def test_a_workbook_shows_the_photos_and_finds_them_again(form, fill, table, clean, clean_run, mdc):
    source = FORMS[form](table.iloc[15:27] if form != "split folders" else table)
    Path("out").mkdir()
    mdc("classify", clean_run, source, "--out", "out/review.xlsx", *fill)
    answers = clean[1].classify("out/review.xlsx")
    assert (
        len(openpyxl.load_workbook("out/review.xlsx").worksheets[0]._images) == len(answers) and "error" not in answers
    )


def test_a_feature_table_stays_one(table):
    numbered = table.assign(size=range(121), id=range(121), weight=[row % 7 for row in range(121)])
    labels = {"labels": ["colour", "type"]}
    with_paths = save(numbered.rename(columns={"image": "filename"}))
    assert isinstance(open_data(with_paths, {"data": labels | {"features": ["weight"]}}), FeatureTableDataModule)
    assert isinstance(open_data(save(numbered.drop(columns="image")), {"data": labels}), FeatureTableDataModule)


@pytest.mark.parametrize("column", ["photos", "file"])
def test_numbers_that_match_photos_do_not_replace_the_features(column, table):
    rows, labels = table[["type"]].assign(area=1.5), {"labels": ["type"]}
    counts = save(rows.assign(**{column: [1 + row % 8 for row in range(121)]}))
    assert isinstance(open_data(counts, {"data": labels}), FeatureTableDataModule)
    ids = save(rows.assign(**{column: range(121)}))
    with pytest.raises(InputError, match=f"--data.image_column '{column}'.*--inputs"):
        open_data(ids, {"data": labels})
    assert open_data(ids, {"data": labels | {"features": ["image", "area"]}}).pattern == f"{{{column}}}"


@pytest.mark.slow
@pytest.mark.parametrize("form", [save, image_folder])
def test_rows_in_different_pieces_do_not_share_a_photo(form, table, clean, monkeypatch):
    monkeypatch.setattr(sources, "_PIECE_VALUES", 1)
    names = [f"C:/old/cats/images/{row}.png" for row in range(32)] + ["C:/old/dogs/images/0.png"]
    answers = clean[1].classify(form(pd.DataFrame({"image": names})))
    assert answers.index[answers["type"].isna()].tolist() == [0, 32]


def test_unused_photos_stop_neither_fine_tuning_nor_scoring(table, monkeypatch):
    truth = save(table.rename(columns={"image": "front"}).assign(back=table["image"], split="test"))
    assert score(table[["type"]].rename_axis("row").reset_index(), truth, ["type"])["test"]["h_acc"] == 1
    monkeypatch.setattr("mdc_lightning.recipes.sources.read_spec", lambda _: [SimpleNamespace(inputs={"area": None})])
    assert data_settings(truth, {"init_from": "parent"})["class_path"] == "FeatureTableDataModule"


@pytest.mark.parametrize(
    ("given", "label", "classes"),
    [
        ({}, "level_1", "ab"),
        ({"labels": ["type"]}, "type", "ab"),
        ({"labels": ["type"], "features": ["image"]}, "type", "ab"),
        ({"labels": ["camera"], "features": ["image"]}, "camera", "kl"),
    ],
)
def test_a_tree_of_classes_keeps_its_labels_beside_metadata(given, label, classes, caplog):
    names = [f"{folder}/{number}.png" for folder in "ab" for number in range(10)]
    for name in names:
        Path("shop", name).parent.mkdir(parents=True, exist_ok=True)
        Path("shop", name).touch()
    save(pd.DataFrame({"file_name": names, "camera": ["k", "l"] * 10}), "metadata.csv")
    roles = open_data("shop", {"data": given}).roles
    assert list(roles.labels) == [label] and set(roles.table.cells[label]) == set(classes)
    assert list(roles.inputs) == ["image"] and "the labels come from" in caplog.text


def test_addresses_with_no_extension_are_photos_if_nothing_else_could_be_meant(table):
    rows, labels = table.assign(image="http://127.0.0.1/" + table.index.astype("str")), {"labels": ["colour", "type"]}
    alone = save(rows.rename(columns={"image": "source"}))
    with pytest.raises(InputError, match=r"--data\.download true.*--inputs 'source'"):
        _ = open_data(alone, {"data": labels}).spec
    with_feature = save(rows.rename(columns={"image": "source"}).assign(weight=1))
    assert isinstance(open_data(with_feature, {"data": labels}), FeatureTableDataModule)
    assert isinstance(open_data(with_feature, {}), FeatureTableDataModule)
    assert isinstance(open_data(with_feature, {"data": labels | {"download": True}}), ImageTableDataModule)


def test_a_pattern_cannot_carry_a_secret_into_a_model():
    with pytest.raises(InputError, match="cannot have a password or a query") as stop:
        ImageTableDataModule("labels.csv", image_pattern="http://127.0.0.1/{id}.jpg?key=secret")
    assert "secret" not in str(stop.value)
