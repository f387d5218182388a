"""From a table's cells to its photos. The files here are empty: only their names matter."""

import os
import random
import unicodedata
from pathlib import Path

import pandas as pd
import pytest

from mdc_lightning.errors import InputError
from mdc_lightning.inputs import folders
from mdc_lightning.inputs.album import AlbumInput
from mdc_lightning.inputs.finding import find_photos
from mdc_lightning.inputs.paths import holds_images, listed_photos
from mdc_lightning.inputs.photo import PhotoInput
from mdc_lightning.tables.table import Table

MAC = unicodedata.normalize("NFD", "café")
TEN = [f"{number}.jpg" for number in range(10)]


def make(files, root="shop"):
    Path(root).mkdir(exist_ok=True)
    for file in files:
        Path(root, file).parent.mkdir(parents=True, exist_ok=True)
        Path(root, file).touch()


def found(names, root="shop"):
    """Each name's file, from the root, or None."""
    photos = find_photos(names, Table(pd.DataFrame(), root=Path(root).absolute()))
    files = [own if isinstance(own, str) and os.path.isfile(own) else None for own in photos]  # noqa: PTH113
    return [file and os.path.relpath(file, root) for file in files]


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("1.jpg", "images/1.jpg"),
        ("1", "export/cats/1.PNG"),
        ("7", "images/007.jpg"),
        ("1.0", "images/1.jpg"),
        ("images/1.0.jpg", "images/1.jpg"),
        ("shop/cats/1.jpg", "cats/1.jpg"),
        ("images/v1.2", "images/v1.2.jpg"),
        ("Images/a.JPEG", "images/A.jpg"),
        ("images/café.jpg", f"images/{MAC}.jpg"),
        (f"{MAC}/1.jpg", "café/1.jpg"),
        ("C:\\Shop\\catalogue\\images\\1.jpg", "images/1.jpg"),
        ("\\\\server\\share\\cats\\1.jpg", "images/cats/1.jpg"),
        ("/Users/ann/Desktop/new/1.jpg", "photos/1.jpg"),
        ("file:///C:/shop/images/a%20b.jpg", "images/a b.jpg"),
        ("/images/1.jpg", "images/1.jpg"),
        ("../input/shop/images/1.jpg", "images/1.jpg"),
        ("cats/1.jpg", "images/cats/1.jpg"),
        ("images/1.jpg", "1.jpg"),
        ("images/1.jpg", "../images/1.jpg"),
    ],
)
def test_a_photo_is_found_with_a_note(name, file, caplog):
    make([file, "other/2.jpg"])
    assert found([name]) == [file] and "were found" in caplog.text


def test_an_exact_match_wins_and_lists_no_folder(monkeypatch, caplog):
    make(["images/a.jpg", "images/A.jpg", "images/a.png", "old/images/a.jpg"])
    monkeypatch.setattr(os, "scandir", None)
    assert found(["images/a.jpg", "images\\A.jpg"]) == ["images/a.jpg", "images/A.jpg"] and not caplog.text


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("1.jpg", ["cats/1.jpg", "dogs/1.jpg"]),
        ("1.jpg", ["images/1.jpg", "old/2020/images/1.jpg"]),
        ("images/1", ["images/1.jpg", "images/1.png"]),
        ("cats/1.jpg", ["train/cats/1.jpg", "test/cats/1.jpg"]),
    ],
)
def test_two_files_that_could_be_meant_stop_it(name, files):
    make(files[:1])
    assert found([name]) == files[:1]
    make(files[1:])
    with pytest.raises(InputError, match="could be any of") as stop:
        found([name])
    assert all(file in str(stop.value) for file in files)


@pytest.mark.parametrize(
    ("lost", "others", "files"),
    [
        ("cats/1.jpg", [], ["cats/2.jpg", "dogs/1.jpg", "1.jpg"]),
        ("cats/1.jpg", [], ["dogs/1.jpg", "images/1.jpg", "1.jpg"]),
        ("C:/pets/cats/1.jpg", [], ["dogs/1.jpg"]),
        ("C:/pets/train/cats/1.jpg", [], ["test/cats/1.jpg"]),
        ("train/cats/1.jpg", [], ["train/dogs/1.jpg", "cats/1.jpg"]),
        ("old/images/1.jpg", ["images/2.jpg"], ["images/1.jpg", "images/2.jpg"]),
        ("C:/a/images/1.jpg", ["C:/b/images/1.jpg"], ["images/1.jpg"]),
        ("images/aB.jpg", ["images/Ab.jpg"], ["images/Ab.jpg"]),
        ("images/1.jpg", [], ["images/1.png"]),
        ("1.5", [], ["images/1.jpg"]),
        ("test/cats/1.jpg", [], ["cats/1.jpg"]),
        ("test2/images/1.jpg", [], ["images/1.jpg", "1.jpg"]),
        ("../test/images/1.jpg", [], ["images/1.jpg"]),
        ("0.jpg", TEN[1:], [*TEN[1:], "masks/0.jpg"]),
        ("0.jpg", TEN[1:], [*(f"images/{name}" for name in TEN[1:]), "old/0.jpg"]),
    ],
)
def test_a_lost_photo_is_not_replaced_by_another_items(lost, others, files):
    make(files)
    assert found([lost, *others])[0] is None


@pytest.mark.parametrize("folder", ["test", "Val2017", "test_set", "trainset"])
def test_a_splits_table_does_not_take_the_photos_next_door(folder):
    make(["images/1.jpg", f"{folder}/labels.csv", "latest/labels.csv"])
    for name in ("1.jpg", "images/1.jpg"):
        assert found([name], f"shop/{folder}") == [None] and found([name], "shop/latest") == ["../images/1.jpg"]


def test_the_last_piece_of_a_table_knows_what_the_others_showed():
    make([*TEN[1:], "masks/0.jpg"])
    assert found(TEN[1:]) == TEN[1:] and found(TEN[:1]) == [None]


def test_a_huge_folder_is_not_walked_to_its_end_nor_listed_for_each_piece(monkeypatch):
    make([*(f"{letter}/{number}/notes.txt" for letter in "abc" for number in range(30)), "photos/new/1.jpg"])
    listed, scandir = [], os.scandir
    monkeypatch.setattr(folders, "_MOST_WITHOUT_PHOTOS", 20)
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert found(["1.jpg"]) == found(["1"]) == ["photos/new/1.jpg"] and len(listed) == 21


FORMS = [
    lambda file: file,
    lambda file: file.upper(),
    lambda file: file.removesuffix(".jpg"),
    lambda file: unicodedata.normalize("NFD", file),
    lambda file: "D:\\backup\\" + file.replace("/", "\\"),
    lambda file: f"file:///home/ann/{file}",
]


def check_random_tree(seed):
    """Whatever the form, and whichever photos are deleted, each row gets its own or none."""
    rng, root = random.Random(seed), f"shop{seed}"
    tops = rng.choice([[""], ["images/"], ["train/", "test/"]])
    places = [top + name for top in tops for name in rng.sample(["cats", "dogs", "élans"], 2)]
    files = sorted({f"{rng.choice(places)}/{rng.choice(['1', '2', 'é', 'a b', 'v1.2'])}.jpg" for _ in range(12)})
    kept = [file for file in files if rng.random() < 0.7]
    make(kept, root)
    rows = rng.sample(files, rng.randint(1, len(files)))
    assert found(list(map(rng.choice(FORMS), rows)), root) == [file if file in kept else None for file in rows]
    pieces = [
        "/",
        "\\",
        "..",
        ".",
        "~",
        "\0",
        "%",
        "%2F",
        "file:",
        "C:",
        '"',
        " ",
        "0",
        "İ",
        "x" * 300,
        ".jpg",
        *places,
    ]
    noise = ["".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(8)]
    assert len(found(noise, root)) == len(noise)


def test_random_trees():
    for seed in range(150):
        check_random_tree(seed)


@pytest.mark.parametrize("column", ["Image", "filename", "photo_id"])
def test_a_model_finds_the_column_of_another_table(column):
    table = Table(pd.DataFrame({"type": "boot", column: ["7", "8"]}))
    assert PhotoInput("image", pattern="images/{id}.jpg").keys(table).tolist() == ["7", "8"]


def test_a_second_photo_does_not_stand_in_for_an_absent_first():
    table, main = Table(pd.DataFrame({"back": ["b.jpg"]})), AlbumInput("image", beside=["back"])
    assert main.columns(table) == ["image"]
    assert main.columns(Table(table.cells.assign(file="a.jpg"))) == ["file"]
    with pytest.raises(InputError, match="each of 'back', 'side'"):
        PhotoInput("image").keys(Table(table.cells.assign(side="c.jpg")))


def test_addresses_are_told_from_pages_and_from_one_another():
    first, second = "https://shop.example/w_1,h_2/a.jpg;v=1?size=1,2", "s3://bucket/b"
    assert listed_photos(first) == [first]
    assert listed_photos(f"{first}, {second}") == listed_photos(str([first, second])) == [first, second]
    assert holds_images(pd.Series(["https://shop.example/a.jpg?w=1"], name="url"))
    assert holds_images(pd.Series([second], name="image_url")) and not holds_images(pd.Series([second], name="url"))
