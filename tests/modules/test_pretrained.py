"""The `best` and `compact` recipes, on tiny networks whose random weights stand in for pretrained ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import timm
import torch
import yaml
from helpers import finish, h_acc, make_photos, read, start
from PIL import Image
from torch.testing import assert_close

from mdc_lightning import InputError, load, run
from mdc_lightning.data import ImageTableDataModule
from mdc_lightning.data.augment import random_crop
from mdc_lightning.data.framing import _keeps_labels, choose_framing
from mdc_lightning.modules import CompactStudent
from mdc_lightning.networks.cpu_training import adapt_to_cpu_training
from mdc_lightning.networks.encoder import find_weights
from mdc_lightning.networks.views import Normalise, View, split_view


def onnx_confidences(model, table, mdc):
    mdc("export", model, "--out=m.onnx")
    feed = {"images": np.array(ImageTableDataModule(table, image_size=32).inputs[:8])}
    return onnxruntime.InferenceSession("m.onnx").run(["confidence"], feed)[0][:, 0]


@pytest.mark.parametrize("notation", ["64", "48x80", "112/0.65", "56x224/0.5"])
def test_a_view_is_written_as_it_is_read(notation):
    assert str(split_view(f"small@{notation}", 224)[1]) == notation


@pytest.mark.parametrize("notation", ["4", "64/1.5", "64/0.0", "x64", "big"])
def test_a_bad_view_is_refused(notation):
    with pytest.raises(InputError, match="small@64"):
        split_view(f"small@{notation}", 224)


def test_a_view_is_the_middle_of_the_photo_as_pillow_resizes_it():
    coarse = np.random.default_rng(0).integers(256, size=(6, 6, 3), dtype=np.uint8)
    photo = Image.fromarray(coarse).resize((128, 128), Image.Resampling.BICUBIC)
    view = View(32, 32).framed(0.5, 4)
    seen = Normalise(torch.nn.Identity(), view)(torch.from_numpy(np.array(photo))[None])[0].permute(1, 2, 0)
    expected = np.array(photo.crop((32, 32, 96, 96)).resize((64, 16), Image.Resampling.BOX))
    assert (seen * 63.75 + 127.5).numpy() == pytest.approx(expected, abs=1)


def test_a_random_crop_keeps_most_of_each_side_and_differs_by_photo():
    ramp = torch.arange(200, dtype=torch.uint8)[None, None, :, None].expand(64, 200, 200, 3)
    torch.manual_seed(0)
    slopes = (random_crop(ramp)[:, 0, [60, 140], 0].float().diff() / 80).flatten()
    assert 0.68 < slopes.min() < 0.75 and 0.95 < slopes.max() < 1.02


@pytest.mark.parametrize("name", ["test_vit", "test_efficientnet"])
def test_the_rewrites_for_a_cpu_give_stock_timms_gradients(name):
    torch.manual_seed(0)
    stock, ours, photos = timm.create_model(name), timm.create_model(name), torch.randn(4, 3, 160, 160)
    adapt_to_cpu_training(ours)
    ours.load_state_dict(stock.state_dict())
    for network in (stock, ours):
        network(photos).square().sum().backward()
    assert_close(
        [own.grad for own in ours.parameters()], [own.grad for own in stock.parameters()], atol=1e-3, rtol=1e-3
    )


def dots(folder, rows, at, size=(64, 64)):
    """The label is the colour of a patch, among blotches of other colours."""
    rng, records = np.random.default_rng(0), []
    for row in range(rows):
        pixels, colour = rng.integers(256, size=(8, 8, 3), dtype=np.uint8), rng.integers(3)
        pixels[at] = 255 * np.eye(3)[colour]
        Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST).save(folder / f"{row}.png")
        records.append({"image": f"{row}.png", "colour": "rgb"[colour]})
    pd.DataFrame(records).to_csv(folder / "dots.csv", index=False)
    return ImageTableDataModule(folder / "dots.csv", image_size=64, val_fraction=0.5)


@pytest.mark.parametrize(("at", "crops"), [(np.s_[3:5, 3:5], (0.5, 0.65)), (np.s_[0], (0.8, 1))])
def test_the_crop_is_narrow_only_where_the_labels_lie_in_the_middle(at, crops, tiny, tmp_path):
    weights = find_weights("test_vit", tiny["model.weights"])
    assert choose_framing(dots(tmp_path, 400, at).prepared, "test_vit@64", weights, 1, "cpu").crop in crops


def test_a_change_that_swaps_two_classes_is_told_from_one_that_only_adds_noise():
    labels = torch.arange(300) % 60
    noisy = [torch.eye(60)[labels] + 0.28 * torch.randn(300, 60) for _ in range(21)]
    assert sum(_keeps_labels(noisy[0], changed, labels) for changed in noisy[1:]) >= 18
    swapped = noisy[0][:, [1, 0, *range(2, 60)]]
    assert not _keeps_labels(noisy[0], swapped, labels)


def test_the_photos_shape_is_taken_as_they_are_shown(tmp_path):
    data = dots(tmp_path, 9, 0, size=(120, 40))
    assert data.photo_aspect() == 3
    exif = Image.Exif()
    exif[0x0112] = 6
    for path in tmp_path.glob("*.png"):
        Image.open(path).save(path, exif=exif)
    Path("0.png").write_bytes(b"".join(Path("1.png").read_bytes().partition(b"IDAT")[:2]))
    assert data.photo_aspect() == 0.33


@pytest.mark.slow
def test_best_finds_the_flips_that_keep_the_labels_and_ends_in_one_model(best, tmp_path, mdc):
    """The place of the bar is a label, so a photo may be mirrored, but not turned over."""
    table = make_photos(tmp_path, 200)
    assert run(table, "run", "best", settings=best | {"model.exact": True})["test"]["h_acc"] > 0.9
    augment = yaml.safe_load(Path("run/pretrained/config.yaml").read_text())["model"]["init_args"]["augment"]
    assert "mirror" in augment and "upside_down" not in augment
    tuned, frozen = load("run/pretrained").module.network.backbone, load("run/merged").module.network.encoder.backbone
    moved = [
        (new.mlp.fc1.weight - old.mlp.fc1.weight).norm() for new, old in zip(tuned.blocks, frozen.blocks, strict=True)
    ]
    assert moved[0] < moved[-1] < 0.5 * frozen.blocks[-1].mlp.fc1.weight.norm()
    for stage in ("frozen", "pretrained", "merged"):
        shutil.rmtree(f"run/{stage}")
    expected = load("run").classify(read(table)[:8])["colour_confidence"].to_numpy()
    assert onnx_confidences("run", table, mdc) == pytest.approx(expected, abs=1e-3)
    assert run(table, "child", init_from="run")["test"]["h_acc"] > 0.9


@pytest.mark.slow
def test_compact_learns_from_rows_with_no_label_and_is_one_small_network(compact, tmp_path, mdc, monkeypatch):
    table = read(make_photos(tmp_path, 400))
    table.assign(**{name: table[name].mask(table.index >= 150, "") for name in ("colour", "type")}).to_csv(
        "few.csv", index=False
    )
    terms, seen = CompactStudent.terms, set()
    monkeypatch.setattr(CompactStudent, "terms", lambda *own: seen.update(own[2].row.tolist()) or terms(*own))
    # A teacher with random first weights knows too little of distorted photos to label most of a batch.
    run("few.csv", "run", "compact", settings=compact | {"model.mixed_share": 0.5})
    data = ImageTableDataModule("few.csv", val_fraction=0.3)
    assert seen == set(data.rows("train")) and max(seen) >= 150
    steps = pd.read_csv("run/teacher/logs/version_0/metrics.csv")["step"].max() + 1
    assert steps == 6 * -(-(data.rows("train") < 150).sum() // 16)  # The teacher spends no time on them.
    shutil.rmtree("run/teacher")
    fresh = table.iloc[[row for row in data.rows("test") if row >= 150]]
    assert h_acc(load("run"), fresh[fresh["type"] != ""]) > 0.9
    assert {key.split(".")[0] for key in torch.load("run/model.ckpt")["state_dict"]} == {"network", "rule"}
    expected = load("run").classify(table[:8])["colour_confidence"].to_numpy()
    assert onnx_confidences("run", "labels.csv", mdc) == pytest.approx(expected, abs=1e-3)
    assert run("labels.csv", "child", init_from="run", settings={"trainer.max_epochs": 1})["test"]["h_acc"] > 0.9


@pytest.mark.slow
def test_an_interrupted_student_ends_with_the_weights_of_an_unbroken_one(compact, photos, monkeypatch):
    settings, start_epoch = compact | {"trainer.max_epochs": 2}, CompactStudent.on_train_epoch_start
    run(photos, "whole", "compact", settings=settings)

    def crash(module):
        if module.current_epoch:
            raise MemoryError
        start_epoch(module)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(CompactStudent, "on_train_epoch_start", crash)
        run(photos, "broken", "compact", settings=settings)
    assert len(load("broken/student/last.ckpt").classify(photos)) == 121
    monkeypatch.setattr("mdc_lightning.training.framing.choose_framing", None)
    run(photos, "broken", "compact", settings=settings)
    assert_close(*(load(name).module.state_dict() for name in ("whole", "broken")), atol=0, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["best", "compact"])
def test_two_processes_give_one_model(recipe, photos, request):
    flags = [f"--{key}={value}" for key, value in request.getfixturevalue(recipe).items()]
    flags += ["--trainer.devices=2", "--trainer.accelerator=cpu", "--data.batch_size=8"]
    out, _ = finish(start("-m", "mdc_lightning", "run", photos, "--out=run", f"--recipe={recipe}", *flags))
    assert out.count("H-Acc") == 1 and json.loads(Path("run/metrics.json").read_text())["test"]["h_acc"] > 0.75


def test_another_networks_weights_are_refused_at_once(photos, compact):
    with pytest.raises(InputError, match="no weights of 'test_efficientnet'"):
        run(photos, "run", "compact", settings=compact | {"model.weights": f"{compact['model.weights']}/test_vit"})
    assert not Path("run").exists()


def test_gradients_are_clipped_in_mixed_precision(photos):
    settings = {"model.optimizer": "sgd", "model.weight_decay": 0, "trainer.precision": "bf16-mixed"}
    for limit in (1e-9, 1e9):
        run(
            photos,
            str(limit),
            "scratch",
            settings=settings | {"trainer.gradient_clip_val": limit, "trainer.max_epochs": 2},
        )
    clipped, free = (load(str(limit)).module.network.heads[0].weight.abs().max() for limit in (1e-9, 1e9))
    assert clipped <= 256**-0.5 + 1e-6 < free  # The first is within the bounds of its random start.


def test_weights_that_cannot_be_had_stop_the_run_before_a_photo_is_decoded(photos, monkeypatch):
    monkeypatch.setattr("mdc_lightning.inputs.photo.cached", None)
    with pytest.raises(InputError, match="hf download timm/"):
        run(photos, "run", "compact")
