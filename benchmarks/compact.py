"""The compact recipe's student beside its teacher, the same network trained alone, and the short script's speed.

python benchmarks/compact.py OUT TABLE ...

Each table has `image`, `split` and label columns. Finished stages in OUT are not repeated.
"""

import sys
import time
from pathlib import Path

import pandas as pd
import timm
import torch
import yaml
from PIL import Image

from mdc_lightning import load, run
from mdc_lightning.metrics import summarise
from mdc_lightning.networks.encoder import DINOV2
from mdc_lightning.recipes.resolving import read_recipe
from mdc_lightning.recipes.sources import open_data

TIMED_PHOTOS = 320


def with_lone_network():
    """The recipe, with the student's network, framing and schedule once more, but no teacher."""
    recipe = read_recipe("compact")
    teacher, student = recipe["images"]["stages"].values()
    model = {key: value for key, value in student["model"].items() if key not in ("teachers", "mixed_share")}
    model["class_path"] = "FineTuned"
    recipe["images"]["stages"] = {"teacher": teacher, "alone": student | {"model": model}, "student": student}
    recipe["images"]["methods"] = {"Alone": "alone"}
    recipe["gpu"]["stages"]["alone"] = recipe["gpu"]["stages"]["student"]
    return recipe


def script_seconds(paths):
    """The short script's labelling, without its logistic regressions."""
    model = timm.create_model(DINOV2, pretrained=True, num_classes=0, img_size=224).eval()
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, 224, 224)}
    transform, start = timm.data.create_transform(**config), time.perf_counter()
    with torch.inference_mode():
        for first in range(0, len(paths), 32):
            model(torch.stack([transform(Image.open(path).convert("RGB")) for path in paths[first : first + 32]]))
    return time.perf_counter() - start


def measure(table, folder, recipe):
    if not (folder / "metrics.json").exists():
        run(table, folder, recipe)
    data = open_data(folder / "config.yaml", {})
    rows, cells = data.rows("test"), []
    for stage in ("alone", "student", "teacher"):
        module = load(folder / stage).module
        figures = summarise(module.predict_all(data.batches(rows)), data.target[rows], module.labels)
        cells.append(" / ".join(f"{100 * figures[key]:.1f}" for key in ("h_acc", "i_acc", "mean_macro_f1")))
    paths = [table.parent / name for name in pd.read_csv(table)["image"][:TIMED_PHOTOS]]
    student, start = load(folder), time.perf_counter()
    student.classify(paths)
    ours, theirs = time.perf_counter() - start, script_seconds(paths)
    megabytes = (folder / "model.ckpt").stat().st_size / 1e6
    print(f"| {table.parent.name} | {' | '.join(cells)} | {megabytes:.0f} MB | {theirs / ours:.0f}× |", flush=True)


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    (out / "compact.yaml").write_text(yaml.safe_dump(with_lone_network(), sort_keys=False))
    print("| Data | Alone | Student | Teacher | Size | Speed |\n|---|---:|---:|---:|---:|---:|")
    for name in sys.argv[2:]:
        measure(Path(name).absolute(), out / f"{Path(name).absolute().parent.name}-compact", out / "compact.yaml")
