"""Small data that the tests make for themselves."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from pytorch_lightning import Trainer, seed_everything
from safetensors.torch import save_file

from mdc_lightning.checkpoints import write_checkpoint

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the benchmark data is not beside the repository")

COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "NA": (30, 30, 200)}
TINY = ["--model.backbone=small", "--data.image_size=8", "--data.shift=1", "--data.batch_size=16"]
QUICK = {"data.val_fraction": 0.3, "data.batch_size": 16, "data.min_image_size": 32, "data.shift": 1}


def make_photos(folder, rows=121, seed=0):
    """A noisy bar whose colour and place are the labels. A few cells are empty."""
    rng = np.random.default_rng(seed)
    (folder / "images").mkdir(parents=True)
    records = []
    for row in range(rows):
        colour, place = (
            rng.choice(list(COLOURS), p=[0.55, 0.3, 0.15]),
            rng.choice(["top", "<b>x</b>"], p=[0.7, 0.3]),
        )
        pixels = rng.integers(90, 160, (16, 16, 3))
        pixels[slice(1, 7) if place == "top" else slice(9, 15)] += np.array(COLOURS[colour]) - 110
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / "images" / f"{row}.png")
        records.append({"image": f"images/{row}.png", "colour": colour, "type": "" if row % 17 == 5 else place})
    pd.DataFrame(records).to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


def make_features(path, rows=300, seed=0):
    """``big`` follows x1, and ``kind`` follows x2 and a category. x3 has gaps."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)).round(4) * [1, 10, 1] + [0, 500, 0], columns=["x1", "x2", "x3"])
    table = table.round(4).assign(shop=rng.choice(["north", "south"], rows))
    table.loc[::9, "x3"] = np.nan
    table["big"] = np.where(table.x1 > 0.3, "yes", "no")
    table["kind"] = np.where(table.shop == "north", "01", np.where(table.x2 > 500, "2", "3.0"))
    table.to_csv(path, index=False)
    return path


def weights_for(name, folder):
    """Save a timm model's random weights, to stand in for pretrained ones."""
    torch.manual_seed(0)
    stock = timm.create_model(name).eval()
    folder.mkdir(exist_ok=True)
    save_file(stock.state_dict(), folder / "model.safetensors")
    return stock


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def assert_same_tables(ours, theirs, tolerance=1e-4):
    """Of answers, which may hold vectors."""
    vectors = [name for name in theirs if name.endswith("_embedding")]
    assert list(ours) == list(theirs)
    pd.testing.assert_frame_equal(ours.drop(columns=vectors), theirs.drop(columns=vectors), atol=tolerance)
    for name in vectors:
        assert np.stack(ours[name]) == pytest.approx(np.stack(theirs[name]), abs=tolerance)


def trainer(**settings):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return Trainer(**{"accelerator": "cpu", "num_sanity_val_steps": 0} | quiet | settings)


def fit(kind, data, epochs=1, save=None, **settings):
    seed_everything(0, verbose=False)
    module = kind(data.spec, **settings)
    trainer(max_epochs=epochs, check_val_every_n_epoch=epochs).fit(module, data)
    if save:
        write_checkpoint(module.checkpoint(), save)
    return module


def accuracy(module, data):
    return trainer().test(module, data, verbose=False)[0]["test/h_acc"]


def start(*words, **options):
    """A real Python process."""
    environment = os.environ | options.pop("env", {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, words)], env=environment, **pipes | options)


def finish(process):
    out, err = process.communicate(timeout=280)
    assert process.returncode == 0, err
    return out, err


def noisy_table(rows, seed=0):
    """Six features, and two labels that they only partly explain, so that a model gains much from having seen a row."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, 6)).round(4)
    table = pd.DataFrame(values).add_prefix("f")
    table["kind"] = [f"k{k}" for k in (values[:, :4] + rng.normal(size=(rows, 4))).argmax(1)]
    table["grade"] = (np.digitize(values[:, 4] + rng.normal(size=rows), [-1, 0, 1]) + 1).astype(str)
    return table


def h_acc(model, table):
    """Counted here, from the answers alone."""
    answers, names = model.classify(table.drop(columns=model.labels.names)), model.labels.names
    return (answers[names].to_numpy() == table[names].to_numpy()).mean()


def make_scenes(folder, rows, first=0):
    """Smooth, distinct JPEG photos of 48 pixels. The label is only partly in the photo."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    records = []
    for row in range(first, first + rows):
        rng = np.random.default_rng(row)
        coarse = rng.integers(256, size=(5, 5, 3), dtype=np.uint8)
        Image.fromarray(coarse).resize((48, 48), Image.Resampling.BICUBIC).save(
            folder / f"images/{row}.jpg", quality=95
        )
        records.append({"image": f"images/{row}.jpg", "tone": "abc"[(coarse[2, 2] + rng.normal(0, 80, 3)).argmax()]})
    return pd.DataFrame(records)
