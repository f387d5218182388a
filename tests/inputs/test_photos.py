import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import make_photos, read
from PIL import Image, ImageOps

from mdc_lightning import InputError
from mdc_lightning.data import ImageTableDataModule
from mdc_lightning.data.augment import random_shift
from mdc_lightning.inputs import cache, images
from mdc_lightning.inputs.images import load_image, load_images


def test_exif_rotation_is_applied():
    upright = Image.fromarray(np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90).save("a.png", exif=exif)
    assert (load_image("a.png", 8) == np.asarray(upright)).all()


def exif_block(*tags):
    """From each tag's number, type, count and four bytes, which Pillow would not write wrongly."""
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    "tags",
    [
        [(0x0112, 3, 1, b"\6"), (0x011A, 2, 3, b"72")],  # The resolution as text.
        [(0x0112, 3, 1, b"\6"), (0x0128, 2, 4, b"cm"), (0x8769, 2, 2, b"x")],
        [(0x010F, 11, 1, b"\0\0\x80?"), (0x0112, 3, 1, b"\6")],  # The maker as a number.
        [(0x0112, 2, 2, b"6")],
        [(0x0112, 1, 1, b"\6")],
    ],
)
def test_a_jpeg_with_a_mistyped_tag_is_read_and_rotated(tags):
    on_its_side = Image.fromarray(np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8))
    on_its_side.save("plain.jpg")
    on_its_side.save("a.jpg", exif=exif_block(*tags))
    assert (load_image("a.jpg", 8) == np.rot90(load_image("plain.jpg", 8), -1)).all()


@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.webp"])
def test_every_orientation_is_applied_as_pillow_applies_it(name):
    for number in range(10):
        exif = Image.Exif()
        exif[0x0112] = number
        Image.fromarray(np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)).save(name, exif=exif)
        assert (load_image(name, 8) == np.asarray(ImageOps.exif_transpose(Image.open(name)))).all()


def test_a_phones_heic_is_read_upright():
    stored_on_its_side = Path(__file__).parents[1] / "fixtures" / "red-over-blue.heic"
    content = stored_on_its_side.read_bytes()
    pixels, errors = load_images([stored_on_its_side, content, content[:-40]], 8)
    assert np.abs(pixels[:2, [0, -1]].astype(int) - [[[255, 0, 0]], [[0, 0, 255]]]).max() < 12
    assert list(errors) == [2]


@pytest.mark.parametrize(
    ("image", "name", "expected"),
    [
        (Image.new("CMYK", (9, 9), (0, 255, 255, 0)), "a.jpg", (255, 0, 0)),
        (Image.new("RGBA", (9, 9), (255, 0, 0, 0)), "a.png", (255, 255, 255)),
        (Image.new("LA", (9, 9), (0, 0)), "a.png", (255, 255, 255)),
        (Image.new("RGB", (9, 9), (0, 0, 255)).quantize(), "a.gif", (0, 0, 255)),
        (Image.new("I;16", (9, 9), 128 * 257), "a.png", (128, 128, 128)),
        (Image.new("I;16", (9, 9), 128 * 257), "鞋.TIFF", (128, 128, 128)),
        (Image.new("F", (9, 9), 1.01), "a.tif", (255, 255, 255)),
        (Image.new("F", (9, 9), 128), "a.tif", (128, 128, 128)),
        (Image.new("RGBA", (9, 9), (255, 0, 0, 0)).quantize(), "a.png", (255, 255, 255)),
        (Image.new("RGB", (9, 9), (0, 200, 0)), "é.WEBP", (0, 200, 0)),
    ],
)
def test_every_mode_becomes_the_colour_that_people_see(image, name, expected):
    image.save(name)
    assert np.abs(load_image(name, 8).astype(int) - expected).max() <= 3


@pytest.mark.parametrize(("mode", "value"), [("I;16", 255), ("I", 100_000), ("F", 4000), ("F", float("nan"))])
def test_a_deep_photo_that_would_turn_black_or_white_is_refused(mode, value):
    Image.new(mode, (9, 9), value).save("a.tif")
    assert "rescale" in load_images(["a.tif"], 8)[1][0]


def test_a_photo_past_the_pixel_limit_is_refused(monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 80)
    Image.new("RGB", (9, 9)).save("a.png")
    assert load_images(["a.png"], 8)[1] == {0: "over the limit of 80 pixels"}


def test_unreadable_photos_are_named_or_on_request_skipped(tmp_path, caplog):
    table = make_photos(tmp_path, 30)
    Path("images/3.png").write_bytes(Path("images/3.png").read_bytes()[:300])
    Path("images/7.png").unlink()
    with pytest.raises(InputError, match=r"(?s)2 of 30.*row 5: 'images/3.png'.*truncated.*row 9.*no such file"):
        _ = ImageTableDataModule(table).spec
    data = ImageTableDataModule(table, skip_unreadable=True)
    assert {row for split in ("train", "val", "test") for row in data.rows(split)} == set(range(30)) - {3, 7}
    assert "skipping 2 of 30" in caplog.text


def test_the_cache_is_reused_until_a_photo_or_the_size_changes(tmp_path, monkeypatch):
    table = make_photos(tmp_path, 12)
    first = ImageTableDataModule(table).inputs.copy()
    with monkeypatch.context() as patch:
        patch.setattr(cache, "load_images", None)
        assert (ImageTableDataModule(table).inputs == first).all()
    assert ImageTableDataModule(table, image_size=16).inputs.shape == (12, 16, 16, 3)
    shutil.copy("images/1.png", "images/0.png")
    changed = ImageTableDataModule(table)
    assert (changed.inputs[0] == first[1]).all()
    streamed = ImageTableDataModule(table, max_cache_gb=0)
    assert streamed.inputs.pixels is None and streamed.spec == changed.spec
    assert (streamed.inputs[np.array([5, 2])] == first[[5, 2]]).all()


def test_identical_photos_and_groups_stay_on_one_side(tmp_path):
    table = read(make_photos(tmp_path, 60)).assign(product=[f"p{row // 2}" for row in range(60)])
    for row in range(30):
        Image.open(f"images/{row}.png").save(f"images/{row + 30}.png", format="BMP")
    table.to_csv("labels.csv", index=False)
    data = ImageTableDataModule("labels.csv", group="product")
    assert (data.prepared.split.reshape(2, 15, 2) == data.prepared.split[:30:2, None]).all() and len(data.rows("test"))
    assert data.spec["labels"]["names"] == ["colour", "type"] and len(data.target) == 60


def test_a_table_from_windows_gives_the_same_data(photos):
    table = read(photos).assign(split=["train", "test"] * 60 + [""])
    table["image"] = f"{photos.parent}/" + table["image"]
    table.to_csv("clean.csv", index=False)
    table = table.assign(image=table["image"].str.replace("/", "\\"), split=table["split"].str.upper())
    table.rename(columns={"image": "Image", "split": "SPLIT"}).to_csv("saved.csv", index=False, sep=";")
    clean, saved = ImageTableDataModule("clean.csv"), ImageTableDataModule("saved.csv")
    assert clean.spec == saved.spec and (clean.prepared.split == saved.prepared.split).all()
    assert clean.spec["labels"]["classes"][0] == ["NA", "green", "red"]


def test_a_published_table_needs_options_only(photos):
    table = read(photos).drop(columns="image").assign(id=range(121), shop="same", text=[f"no. {i}" for i in range(121)])
    table.loc[0, "colour"] = "mauve"
    table.to_csv("styles.csv", index=False)
    pattern = f"{photos.parent}/images/{{id}}.png"
    labels = ImageTableDataModule("styles.csv", image_pattern=pattern, min_class_rows=2).spec["labels"]
    assert labels["names"] == ["colour", "type"] and labels["classes"][0] == ["NA", "green", "other", "red"]


def test_a_folder_tree_needs_no_table(photos):
    for row, folder in enumerate(["boot/red", "boot/blue", "shoe/red", ".hidden/x"]):
        Path("tree", folder).mkdir(parents=True)
        shutil.copy(photos.parent / f"images/{row}.png", f"tree/{folder}/a.PNG")
        Path("tree", folder, ".DS_Store").write_text("stray")
    labels = ImageTableDataModule("tree", labels=["type", "colour"]).cells
    assert labels.to_dict("list") == {"type": ["boot", "boot", "shoe"], "colour": ["blue", "red", "red"]}


def make_tree(photos, folders):
    for row, folder in enumerate(folders):
        Path("tree", folder).mkdir(parents=True, exist_ok=True)
        shutil.copy(photos.parent / f"images/{row}.png", f"tree/{folder}/{row}.png")


def test_a_tree_may_give_its_split_and_hold_links(photos):
    make_tree(photos, ["Train/bus", "Train/train", "test/bus", "test/bus/@eaDir/x"])
    Path("tree/Train/coach").symlink_to("bus")
    Path("tree/Train/bus/up").symlink_to("..")
    table = ImageTableDataModule("tree", labels=["type"]).open_table().cells
    assert table["split"].tolist() == ["Train"] * 3 + ["test"]
    assert table["type"].tolist() == ["bus", "coach", "train", "bus"]


@pytest.mark.parametrize(
    ("folders", "labels", "message"),
    [
        (["train/a", "test/a", "new/a"], None, "'new' beside its splits"),
        (["boot/red", "shoe/red", "red"], None, "'red/2.png' lies at depth 1"),
        (["boot/red", "shoe/red"], ["type", "type"], "2 different names"),
    ],
)
def test_a_tree_that_would_be_misread_is_refused(folders, labels, message, photos):
    make_tree(photos, folders)
    with pytest.raises(InputError, match=message):
        _ = ImageTableDataModule("tree", labels=labels).cells


def test_a_shift_is_a_crop_of_the_edge_padded_photo():
    photo = torch.randint(256, (1, 6, 6, 3)).byte()
    padded = np.pad(photo[0], ((1, 1), (1, 1), (0, 0)), mode="edge")
    crops = {padded[y : y + 6, x : x + 6].tobytes() for y in range(3) for x in range(3)}
    torch.manual_seed(0)
    assert {one.numpy().tobytes() for one in random_shift(photo.expand(200, -1, -1, -1), 1)} == crops
