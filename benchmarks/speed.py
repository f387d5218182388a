"""Time each job beside its plain version, in one run. On a machine with a GPU, training uses it.

python benchmarks/speed.py footwear/labels.csv [epoch modules dataset metrics prediction decoding]

The word `random` in the table's place makes as many thumbnails of noise.
"""

import argparse
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import plain
import torch
from PIL import Image
from pytorch_lightning import Callback, Trainer

from mdc_lightning import metrics as ours
from mdc_lightning.checkpoints import write_checkpoint
from mdc_lightning.data import DatasetDataModule, ImageTableDataModule
from mdc_lightning.inputs.images import load_image
from mdc_lightning.modules import MultiHead
from mdc_lightning.training.cli import MDCCLI
from mdc_lightning.training.stage import quiet_libraries
from mdc_lightning.workflows.classify import classify
from mdc_lightning.workflows.export import export

METHODS = Path(__file__).parents[1] / "configs" / "methods"


class Laps(Callback):
    """The clock at each epoch's start and at the end, so that a lap includes validation and checkpoints."""

    marks = []  # noqa: RUF012 (the command line builds its own instance)

    def on_train_epoch_start(self, *_):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.marks.append(time.perf_counter())

    on_train_end = on_train_epoch_start


def laps(fit):
    """Seconds from the call to the end of the first epoch, and of each epoch."""
    Laps.marks.clear()
    start = time.perf_counter()
    with quiet_libraries():
        fit()
    return Laps.marks[1] - start, [b - a for a, b in pairwise(Laps.marks)]


def paths(data):
    return (f"{data.root}/" + data.prepared.keys).to_numpy()


def timed(job, repeats=3):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    return median(seconds)


def show(job, theirs, mine):
    print(f"| {job} | {theirs:.4g} | {mine:.4g} | {theirs / mine:.2f}× |", flush=True)


def fit_both(data, scratch, method, model, epochs, flags=(), out=None):
    loaders = [
        plain.loader(paths(data)[data.rows(s)].tolist(), data.target[data.rows(s)], train=s == "train")
        for s in ("train", "val")
    ]
    settings = {
        "devices": 1,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "default_root_dir": scratch,
    }
    theirs = laps(lambda: Trainer(max_epochs=epochs, callbacks=[Laps()], **settings).fit(model, *loaders))
    words = [
        "fit",
        f"--config={METHODS / method}.yaml",
        "--data=ImageTableDataModule",
        f"--data.table={data.path}",
    ]
    words += [
        f"--trainer.max_epochs={epochs}",
        "--trainer.callbacks=__main__.Laps",
        "--trainer.enable_progress_bar=false",
    ]
    folder = scratch / (out or method)
    return theirs, laps(lambda: MDCCLI([*words, f"--out={folder}", *flags]))


def epoch(data, scratch):
    model = plain.Plain(list(map(len, data.spec["labels"]["classes"])))
    (their_cold, theirs), (my_cold, mine) = fit_both(data, scratch, "m_head", model, 3)
    show("M-Head: an epoch, median of 3", median(theirs), median(mine))
    show("M-Head: from the call to the end of the first epoch", their_cold, my_cold)


def dataset(data, scratch):
    """The same Dataset, workers, network and precision on both sides, without our rewrite of small convolutions."""
    rows, classes = (
        data.rows("train")[:2560],
        dict(zip(data.schema.labels.names, data.schema.labels.classes, strict=True)),
    )
    loader = plain.loader(paths(data)[rows].tolist(), data.target[rows], train=True)
    settings = {"devices": 1, "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    settings |= {"enable_model_summary": False, "max_epochs": 3}

    def seconds(module, source):
        return median(laps(lambda: Trainer(callbacks=[Laps()], **settings).fit(module, source))[1])

    theirs = seconds(plain.Plain(data.schema.labels.num_classes), loader)
    for title, train in (("DataLoader", loader), ("Dataset", loader.dataset)):
        own = DatasetDataModule(classes, train, num_workers=loader.num_workers)
        show(
            f"An epoch on a user's {title}",
            theirs,
            seconds(MultiHead(own.spec, backbone=plain.Plain([1]).backbone), own),
        )


def random_photos(folder, rows=9000):
    rng = np.random.default_rng(0)
    for row in range(rows):
        Image.fromarray(rng.integers(256, size=(80, 60, 3), dtype=np.uint8)).save(folder / f"{row}.jpg")
    labels = {f"label_{size}": [f"class {k}" for k in rng.integers(size, size=rows)] for size in (8, 23, 5)}
    pd.DataFrame({"image": [f"{row}.jpg" for row in range(rows)], **labels}).to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


def modules(data, scratch):
    sizes = list(map(len, data.spec["labels"]["classes"]))
    teachers = [plain.Plain(sizes, [j]) for j in range(len(sizes))]

    def one(title, *arguments, **options):
        (_, (theirs,)), (_, (mine,)) = fit_both(data, scratch, *arguments, **options)
        show(f"{title}: an epoch", theirs, mine)

    one("M-Emb", "m_emb", plain.Plain(sizes, project=True), 1)
    one("Teacher", "teacher", teachers[0], 1, out="teacher-0")
    for j in range(1, len(sizes)):
        words = [
            "fit",
            f"--config={METHODS}/teacher.yaml",
            "--data=ImageTableDataModule",
            f"--data.table={data.path}",
        ]
        MDCCLI([*words, f"--model.dimension={j}", "--trainer.max_steps=1", f"--out={scratch}/teacher-{j}"])
    flags = [f"--model.teachers={[f'{scratch}/teacher-{j}' for j in range(len(sizes))]}"]
    one(
        "Student, teachers run on every batch",
        "student_embedding",
        plain.Plain(sizes, None, True, teachers),
        1,
        flags,
    )


def metrics(data, scratch):
    generator = torch.Generator().manual_seed(0)
    logits = [torch.randn(200_000, k, generator=generator) for k in (26, 10, 9)]
    target = torch.stack([torch.randint(k, (200_000,), generator=generator) for k in (26, 10, 9)], dim=1)
    functions = ours.instance_accuracy, ours.hamming_accuracy, ours.mean_macro_f1, ours.mean_macro_auc
    mine = timed(lambda: [function(logits, target) for function in functions])
    show("Metrics of 200,000 rows", timed(lambda: plain.metrics(logits, target)), mine)


def prediction(data, scratch):
    import onnxruntime

    module = MultiHead(data.spec)
    write_checkpoint(module.checkpoint(), scratch / "model.ckpt")
    folder, out = Path(paths(data)[0]).parent, scratch / "answers.csv"
    theirs = timed(lambda: plain.classify(plain.Plain(module.labels.num_classes).eval(), folder, scratch / "plain.csv"))
    show("Label a folder", theirs, timed(lambda: classify(scratch / "model.ckpt", folder, out)))

    export(scratch / "model.ckpt", scratch / "model.onnx")
    stock, photo = plain.Plain(module.labels.num_classes).eval(), torch.zeros(1, 3, 32, 32)
    with torch.no_grad():
        theirs = timed(lambda: stock(photo), 500)
    session, feed = onnxruntime.InferenceSession(scratch / "model.onnx"), {"images": data.inputs[[0]]}
    show("One photo, exported", theirs, timed(lambda: session.run(None, feed), 500))


def decoding(data, scratch):
    path = scratch / "large.jpg"
    smooth = np.asarray(Image.open(paths(data)[0]).convert("RGB").resize((4000, 3000), Image.Resampling.BICUBIC))
    grain = np.random.default_rng(0).normal(0, 3, (3000, 4000, 1))
    Image.fromarray((0.9 * smooth + grain).clip(0, 255).astype(np.uint8)).save(path, quality=90)
    theirs = timed(lambda: Image.open(path).convert("RGB").resize((64, 64), Image.Resampling.BICUBIC), 9)
    show(
        f"Decode a 12-megapixel JPEG of {path.stat().st_size / 1e6:.1f} MB",
        theirs,
        timed(lambda: load_image(path, 64), 9),
    )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (epoch, modules, dataset, metrics, prediction, decoding)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("jobs", nargs="*", default=list(jobs))
    arguments = parser.parse_args()
    print("| Job | Plain, s | Ours, s | Ratio |\n|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        table = random_photos(Path(folder)) if arguments.table == "random" else arguments.table
        for name in arguments.jobs:
            jobs[name](ImageTableDataModule(table), Path(folder))
