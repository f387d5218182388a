"""The `fast` recipe. A tiny ViT with random weights stands in for the pretrained one, except where marked."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import timm
import torch
import yaml
from helpers import finish, make_photos, make_scenes, read, start, trainer, weights_for
from PIL import Image
from safetensors.torch import save_file
from torch.testing import assert_close

from mdc_lightning import InputError, load, run
from mdc_lightning.data import ImageTableDataModule
from mdc_lightning.data.encoded import _main_axes
from mdc_lightning.data.series import with_series
from mdc_lightning.experts import KernelRidge
from mdc_lightning.networks.encoder import Encoder
from mdc_lightning.workflows.compare import compare
from mdc_lightning.workflows.score import score


@pytest.fixture
def encoded(monkeypatch):
    """Counts the photos that go through an encoder."""
    forward, counts = Encoder.forward, []
    monkeypatch.setattr(Encoder, "forward", lambda self, x, *rest: counts.append(len(x)) or forward(self, x, *rest))
    return counts


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_efficientnet"])
def test_an_encoder_starts_with_stock_timms_features(name, tmp_path):
    stock, encoder = weights_for(name, tmp_path), Encoder(name, 112, tmp_path / "model.safetensors")
    photos = torch.randint(256, (2, 112, 112, 3), dtype=torch.uint8)
    mean, std = (torch.tensor(stock.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    expected = stock.forward_head(stock.forward_features((photos.permute(0, 3, 1, 2) / 255 - mean) / std), True)
    assert_close(encoder(photos)[:, : encoder.widths[0]], expected, atol=1e-4, rtol=1e-3)
    assert len(encoder.widths) == 5


def test_each_photo_is_encoded_once_and_the_model_opens_alone(tiny, encoded, tmp_path, mdc):
    table = read(make_photos(tmp_path, 100, seed=5))
    table[:80].to_csv("t.csv", index=False)
    shutil.copytree(tiny["model.weights"], "weights")
    first = run("t.csv", "a", settings=tiny | {"model.weights": "weights"})
    assert first["test"]["h_acc"] > 0.9 and sum(encoded) == 80
    encoded.clear()
    table.assign(type=table["type"].str.upper())[::-1].to_csv("u.csv", index=False)
    run("u.csv", "b", settings=tiny)
    assert sum(encoded) == 20
    shutil.rmtree("weights")
    mdc("classify", "a", "t.csv", "--out=o.csv")
    assert score("o.csv", "a")["test"]["h_acc"] == first["test"]["h_acc"]
    with pytest.raises(InputError, match="learned from its validation rows"):
        score("o.csv", "a", split="val")


def test_validation_rows_and_confidences_come_from_heads_that_lacked_those_rows(tiny, tmp_path):
    table = read(make_photos(tmp_path, 300))[["image"]].assign(coin=np.random.default_rng(1).choice(list("ab"), 300))
    table.to_csv("t.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(KernelRidge, "penalties", (1e-4,))
        results = run("t.csv", "run", settings=tiny | {"data.val_fraction": 0.4})
    model, data = load("run"), ImageTableDataModule("t.csv", val_fraction=0.4)
    answers = model.classify("t.csv")
    assert (answers["coin"] == table["coin"])[data.rows("val")].mean() > 0.9
    assert results["val"]["h_acc"] < 0.65 and answers["coin_confidence"][data.rows("test")].mean() < 0.6
    assert trainer().validate(model.module, data, verbose=False)[0]["val/h_acc"] == pytest.approx(
        results["val"]["h_acc"]
    )


@pytest.mark.slow
def test_a_member_that_helps_joins_the_model_and_survives_export_and_fine_tuning(tmp_path, mdc):
    blind = weights_for("test_vit", tmp_path).state_dict()
    save_file({key: value * ("patch_embed" not in key) for key, value in blind.items()}, "model.safetensors")
    table = read(make_photos(tmp_path, 200))
    settings = {"model.encoder": "test_vit", "model.weights": ".", "model.exact": True, "data.val_fraction": 0.3}
    settings |= {"stages.m-head.min_val_rows": 10, "trainer.max_epochs": 8, "data.batch_size": 16}
    assert run("labels.csv", "run", settings=settings)["test"]["h_acc"] > 0.9
    shutil.rmtree("run/m-head")
    mdc("export", "run", "--out=m.onnx")
    feed = {"images": np.array(ImageTableDataModule("labels.csv").inputs[:5])}
    (confidence,) = onnxruntime.InferenceSession("m.onnx").run(["confidence"], feed)
    assert confidence[:, 0] == pytest.approx(load("run").classify(table[:5])["colour_confidence"].to_numpy(), abs=1e-3)
    assert run("labels.csv", "child", init_from="run")["test"]["h_acc"] > 0.9


def test_fine_tuning_keeps_the_rows_that_the_parent_remembers(tiny, photos, tmp_path):
    run(photos, "parent", settings=tiny)
    table = read(make_photos(tmp_path, 90, seed=3))
    for row in range(20):
        Image.fromarray(np.array(Image.open(f"images/{row}.png")) // 4).save(f"images/{row}.png")
    table.loc[:19, "colour"] = "dark"
    table[table["colour"] != "green"].to_csv("new.csv", index=False)
    run("new.csv", "child", init_from="parent", settings={"data.forget_classes": True})
    answers = load("child").classify(table)
    assert (answers["colour"] == table["colour"]).groupby(table["colour"]).mean().min() > 0.85


def test_with_no_weights_the_default_becomes_scratch_says_so_and_stays_so(photos, tiny, mdc, caplog, monkeypatch):
    words = ["run", photos, "--out=run", "--trainer.max_epochs=1"]
    mdc(*words)
    assert "Using the recipe 'scratch'" in caplog.text and "--model.weights FOLDER" in caplog.text
    assert "cannot be downloaded" in yaml.safe_load(Path("run/config.yaml").read_text())["fell_back"]
    assert "cannot be downloaded" in mdc("run", photos, "--model.encoder=resnet18", status=2)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: tiny["model.weights"])
    mdc(*words)
    assert load("run").module.backbone_name == "small"


@pytest.mark.slow
def test_two_processes_give_one_model(photos, tiny):
    flags = [f"--{key}={value}" for key, value in tiny.items()] + ["--stages.m-head.min_val_rows=1"]
    flags += ["--trainer.devices=2", "--trainer.accelerator=cpu", "--trainer.max_epochs=1"]
    out, _ = finish(start("-m", "mdc_lightning", "run", photos, "--out=run", *flags))
    assert out.count("H-Acc") == 1 and float(out.splitlines()[1].split()[1]) > 90


def test_second_shots_do_not_flatter_the_confidences(tiny, tmp_path):
    """Each scene is shot three times, and its label is a coin's. So only a series that was trained on is known."""
    scenes, rng, records = make_scenes(tmp_path, 80), np.random.default_rng(0), []
    for name in scenes["image"]:
        coin = rng.choice(["heads", "tails"])
        for shot in range(3):
            Image.open(name).crop((shot, 0, 46 + shot, 48)).save(f"{name}.{shot}.png")
            records.append({"image": f"{name}.{shot}.png", "coin": coin})
    pd.DataFrame(records).to_csv("t.csv", index=False)
    assert len(np.unique(ImageTableDataModule("t.csv").prepared.groups)) > 200  # They are no copies.
    run("t.csv", "run", settings=tiny)
    fresh = load("run").classify(make_scenes(tmp_path, 50, first=100)[["image"]], min_accuracy=0.8)
    assert fresh["coin_review"].all() and fresh["coin_confidence"].mean() < 0.65


def test_rounding_errors_do_not_turn_the_features_of_a_comparison():
    torch.manual_seed(0)
    rows = torch.randn(600, 256) @ torch.linalg.qr(torch.randn(400, 256))[0].T
    first, second = (rows @ _main_axes(rows + 0.01 * torch.randn_like(rows)) for _ in range(2))
    assert (first - second).std() < 0.1 and first.std() == pytest.approx(1, abs=0.02)


def test_a_series_is_one_group_unless_it_is_all_of_a_class():
    shots, labels = (np.array([0, 2, 4]), np.array([1, 3, 5])), np.array([[0], [0], [0], [0], [1], [1]])
    assert with_series(np.arange(6), shots, labels).tolist() == [0, 0, 1, 1, 2, 3]


@pytest.mark.slow
def test_the_twelve_methods_are_compared_on_features_that_are_encoded_once(tiny, photos, encoded):
    run(photos, "run", settings=tiny)
    encoded.clear()
    settings = {"data.encoder": "test_vit", "data.encoder_weights": tiny["model.weights"], "trainer.max_epochs": 5}
    table = compare(photos, "study", seeds=[0], frozen=True, settings=settings | {"data.batch_size": 16})
    assert len(table) == 12 and read("study/runs.csv")["h_acc"].astype(float).min() > 0.8 and not encoded
    with pytest.raises(InputError, match="cannot label photos"):
        run(photos, "other", settings=settings)


@pytest.mark.download
def test_the_real_encoder_is_stock_dinov2_and_its_model_opens_offline(photos):
    assert run(photos, "run")["test"]["h_acc"] > 0.95
    encoder = load("run").module.network.encoder
    stock = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=112).eval()
    pixels = torch.randint(256, (2, 112, 112, 3), dtype=torch.uint8)
    mean, std = (torch.tensor(stock.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    assert_close(encoder(pixels)[:, :384], stock((pixels.permute(0, 3, 1, 2) / 255 - mean) / std), atol=1e-3, rtol=1e-3)
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": "nowhere"}
    out, _ = finish(start("-m", "mdc_lightning", "classify", "run", photos, env=offline))
    assert len(out.splitlines()) == 122
