"""Each kind of input, and the roles of columns."""

import struct
import zlib
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import TINY, h_acc, noisy_table, read
from PIL import Image
from torch import nn

from mdc_lightning import InputError, load, run
from mdc_lightning.data import FeatureTableDataModule, ImageTableDataModule
from mdc_lightning.inputs import cache
from mdc_lightning.inputs.base import Input
from mdc_lightning.inputs.kinds import KINDS
from mdc_lightning.networks.backbones import BUILT_IN
from mdc_lightning.recipes.resolving import read_recipe, resolve

LOGISTIC = {"choose": ["logistic"]}


def features(table, **settings):
    table.to_csv("t.csv", index=False)
    return FeatureTableDataModule("t.csv", **{"labels": ["kind", "grade"]} | settings)


@pytest.mark.parametrize(("value", "cells"), [(2147483647, 1), (-9999, 1), (1e30, 3), (999999, 120)])
def test_a_stray_number_leaves_the_scaling_alone_and_is_named(value, cells, caplog):
    table = noisy_table(400).assign(split=["train"] * 300 + ["val", "test"] * 50)
    table.loc[: cells - 1, "f0"] = table.loc[399, "f0"] = value
    data = features(table)
    usual = table["f0"][cells:300]
    assert data.inputs[cells:300, 0] == pytest.approx((usual - usual.mean()) / usual.std(ddof=0), abs=1e-5)
    assert np.abs(data.inputs).max() < 5 and f"row 2: {value:.12g} in 'f0'" in caplog.text


@pytest.mark.parametrize("seed", range(10))
def test_a_long_tail_or_a_second_population_is_no_stray(seed, caplog):
    rng = np.random.default_rng(seed)
    table = noisy_table(500).assign(f0=rng.lognormal(0, 1.5, 500), f1=rng.random(500) + 1000 * (rng.random(500) < 0.2))
    assert features(table).inputs.shape == (500, 6) and "far outside" not in caplog.text


def test_a_marker_that_could_be_a_real_number_is_asked_about():
    table = noisy_table(200).assign(f0=np.resize([-3, -1, 0, 2, 5], 200), f1=np.resize([-1, 30, 40, 55, 70], 200))
    table.loc[:9, "grade"] = "-1"
    table.loc[10, "grade"] = "-1.0"
    with pytest.raises(InputError, match=r"row 3: -1 could be a real value of 'f0'.*--data.missing_labels"):
        _ = features(table, missing="-1").spec
    data = features(table, missing_labels="-1")
    assert (data.target[:, 1] < 0).sum() == 11 and data.inputs.shape[1] == 6
    assert features(table, missing="-1", features=["f1"]).inputs[:, 1].sum() == 40
    assert features(table, missing_inputs="-1").inputs.shape[1] == 8


@pytest.mark.parametrize(("phrase", "other"), [("a {} shoe, model {}", ["red", "blue"]), ("这是{}色的鞋{}", "红蓝")])
def test_free_text_is_an_input_in_any_language_and_idle_text_adds_nothing(phrase, other):
    rng = np.random.default_rng(0)
    colours, words = rng.integers(2, size=400), [f"w{'abcdefghij'[k % 10]}{'klmnopqrst'[k // 10]}" for k in range(100)]
    table = pd.DataFrame({"y": colours, "idle": [" ".join(rng.choice(words, 6)) for _ in colours]})
    table["title"] = [phrase.format(other[k], rng.choice(words) + rng.choice(words)) for k in colours]
    table.to_csv("t.csv", index=False)
    assert run("t.csv", "run", labels=["y"], settings=LOGISTIC)["test"]["h_acc"] == 1
    inputs = load("run").schema.inputs
    assert set(inputs["title"].vocabulary) == set(other) and "idle" not in inputs


def test_beside_a_photo_only_columns_of_classes_are_labels_and_the_roles_are_told(photos, mdc, caplog, monkeypatch):
    table = read(photos).assign(
        age=[20 + row * 7 % 19 for row in range(121)], stars=np.resize([1, 2, 3], 121), id=range(121)
    )
    table.assign(image=f"{photos.parent}/" + table["image"]).to_csv("t.csv", index=False)
    told = mdc("inspect", "t.csv")
    assert "input (photo): 'image'" in told and "label: 'colour', 'type', 'stars'" in told
    assert (
        "could help: name them beside the photo in --inputs, or in --labels: 'age'" in told and "not used: 'id'" in told
    )
    assert list(ImageTableDataModule("t.csv", labels=["age"]).cells) == ["age"]
    mdc("run", "t.csv", "--out=run", "--labels=colour", "--data.features=age", "--choose=logistic")
    assert "input (number): 'age'" in caplog.text and "not used: 'image'" in caplog.text

    monkeypatch.setattr(cache, "load_images", None)
    recipe, _ = resolve("t.csv", read_recipe("paper"), {"data": {"image_size": 9}})
    assert "teacher-stars" in recipe.stages


@pytest.mark.slow
def test_a_photo_and_other_columns_train_label_and_export_together(photos, mdc):
    table = read(photos).assign(weight=np.random.default_rng(0).normal(size=121).round(3))
    table = table.assign(image=f"{photos.parent}/" + table["image"], heavy=np.where(table["weight"] > 0, "yes", "no"))
    table.to_csv("t.csv", index=False)
    mdc(
        "run",
        "t.csv",
        "--out=run",
        "--inputs",
        "image",
        "weight",
        "--labels",
        "colour",
        "heavy",
        "--trainer.max_epochs=15",
        *TINY,
    )
    model = load("run")
    assert h_acc(model, table) > 0.9
    mdc("export", "run", "--out=m.onnx")
    feed = {
        "images": np.array(ImageTableDataModule(photos, image_size=8).inputs),
        "features": table[["weight"]].to_numpy("f4"),
    }
    (confidence,) = onnxruntime.InferenceSession("m.onnx").run(["confidence"], feed)
    assert confidence[:, 1] == pytest.approx(model.classify(table)["heavy_confidence"].to_numpy(), abs=1e-4)


@dataclass(frozen=True)
class CurveInput(Input):
    """Eight readings in one cell, as in ``0.1~0.5~...``."""

    kind: ClassVar = "curve"
    backbone: ClassVar = "curve"
    shape = (1, 8)

    @classmethod
    def claims(cls, column, table):
        return column.str.contains("~").all()

    def read(self, table):
        return table.column(self.name)

    def encode(self, values, table):
        return values.str.split("~", expand=True).to_numpy(np.float32)[:, None].copy()


def test_a_new_kind_of_input_takes_one_class_and_one_network(monkeypatch, mdc):
    monkeypatch.setitem(BUILT_IN, "curve", (2, lambda _, dropout: nn.Sequential(nn.Conv1d(1, 4, 3), nn.Flatten())))
    curves = np.random.default_rng(0).normal(size=(300, 8)).round(2)
    table = pd.DataFrame({"curve": ["~".join(map(str, row)) for row in curves], "y": curves[:, 0] < curves[:, 7]})
    table.to_csv("t.csv", index=False)
    KINDS.insert(0, CurveInput)
    try:
        assert "input (curve): 'curve'" in mdc("inspect", "t.csv", "--labels=y")
        mdc("run", "t.csv", "--labels=y", "--out=run", "--choose=mlp", "--model.lr=0.05", "--trainer.max_epochs=20")
        mdc("classify", "run", "t.csv", "--out=o.csv")
        assert float(mdc("score", "o.csv", "run").split()[-6]) > 90
    finally:
        KINDS.remove(CurveInput)


@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(0, 4095, "u2"), (29_000, 30_000, "u2"), (0, 1, "f4"), (-900, 900, "f4")]
)
def test_deep_photos_use_their_sets_range_which_the_model_keeps(low, high, dtype):
    ramp = np.linspace(0, 1, 32 * 32).reshape(32, 32)
    for row in range(12):
        values = (low + (high - low) * ramp * (1 if row % 2 else 0.5 + row / 100)).astype(dtype)
        values[3, row] = high * 2
        Image.fromarray(values).save(f"{row}.tif")
    pd.DataFrame({"image": [f"{row}.tif" for row in range(12)], "y": list("ab") * 6}).to_csv("t.csv", index=False)
    data = ImageTableDataModule("t.csv")
    assert len(np.unique(data.inputs[1])) > 200 and data.inputs[0].mean() < 0.6 * data.inputs[1].mean()
    from_checkpoint = type(data.schema).from_dict(data.spec).inputs["image"]
    (alone,) = from_checkpoint.tabulate("0.tif", 1)
    assert (from_checkpoint.read(alone).pixels[0] == data.inputs[0]).all()


def test_colour_photos_that_use_few_of_their_16_bits_are_refused():

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    lines = b"".join(b"\0" + np.full(24, 500 * line, ">u2").tobytes() for line in range(8))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0))
    with open("a.png", "wb") as file:  # noqa: PTH123
        file.write(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b""))
    pd.DataFrame({"image": "a.png", "y": list("abab")}).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match="16-bit colour photos"):
        _ = ImageTableDataModule("t.csv").spec
