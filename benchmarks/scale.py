"""Time and peak memory of whole commands, on a small and a tenfold input.

python benchmarks/scale.py footwear/labels.csv [photos pretrained features growth extremes kram]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

MOBILENET = "mobilenetv4_conv_small.e2400_r224_in1k"
MOST_BYTES, MOST_CPU_SECONDS = 6 << 30, 1200
# By what grows: the rest of the table, and the two sizes.
GROWTH = {
    "rows": ({"labels": 2, "classes": 100}, (2_000, 20_000)),
    "classes": ({"rows": 10_000}, (100, 1_000)),
    "labels": ({"rows": 500, "classes": 2}, (10, 100)),
    "numbers": ({"rows": 2_000}, (500, 5_000)),
    "categories": ({"rows": 20_000, "numbers": 0}, (10, 100)),
}
KRAM = """
import resource, numpy as np
from sklearn.dummy import DummyClassifier
from mdc_lightning.classical import KRAM
rng = np.random.default_rng(0)
X, y = rng.random((100_000, 512), dtype=np.float32), rng.integers(10, size=(100_000, 3))
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
KRAM(DummyClassifier()).fit(X, y)
print(f"KRAM beyond its data: {(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3:.0f} MB")
"""
API = """
import sys, pandas, mdc_lightning
mdc_lightning.load(sys.argv[1]).classify(pandas.read_parquet(sys.argv[2]))
"""


def cap():
    """A command that outgrows its input fails, rather than taking the computer with it."""
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_CPU_SECONDS, MOST_CPU_SECONDS))


def measure(title, *words, program=("-m", "mdc_lightning"), expected=0):
    start = time.perf_counter()
    command = [sys.executable, *program, *map(str, words)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, preexec_fn=cap)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) == expected, title
    print(f"| {title} | {time.perf_counter() - start:.1f} | {usage.ru_maxrss / 1e3:.0f} |", flush=True)


def photos(table, scratch):
    """Links to the same photos under new names."""
    source = pd.read_csv(table, dtype=str, keep_default_na=False).drop(columns="split")
    for rows in (10_000, 100_000):
        folder, made = scratch / f"photos-{rows}", source.iloc[np.arange(rows) % len(source)]
        names = [f"{row // 1000}/{row}.jpg" for row in range(rows)]
        for name, original in zip(names, made["image"], strict=True):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(table.absolute().parent / original)
        made.assign(image=names).to_csv(folder / "labels.csv", index=False)
        brief = ["--recipe=scratch", "--trainer.max_epochs=1", "--data.image_size=16"]
        measure(
            f"run, one epoch at 16 pixels, {rows:,} photos",
            "run",
            folder / "labels.csv",
            "--out",
            folder / "run",
            *brief,
        )
        measure(f"classify, {rows:,} photos", "classify", folder / "run", folder, "--out", folder / "answers.csv")
        measure(f"score, {rows:,} photos", "score", folder / "answers.csv", folder / "labels.csv")
        measure(f"inspect, {rows:,} photos", "inspect", folder / "labels.csv")
    measure("export", "export", folder / "run", "--out", folder / "model.onnx")


def pretrained(table, scratch):
    """The default recipe encodes a photo only once, so each is made different: a shoe, with a small other one on it.

    The encoder is MobileNetV4, whose features are as wide as DINOv2's, and come ten times as fast.
    """
    source, rows = pd.read_csv(table, dtype=str, keep_default_na=False).drop(columns="split"), 100_000
    shoes = [Image.open(table.parent / name).convert("RGB") for name in source["image"]]
    names, rng = [f"made/{row // 1000}/{row}.jpg" for row in range(rows)], np.random.default_rng(0)
    for row, name in enumerate(names):
        photo = shoes[row % len(shoes)].copy()
        photo.paste(shoes[rng.integers(len(shoes))].reduce(3), rng.integers(40, size=2).tolist())
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        photo.save(scratch / name)
    del shoes
    source.iloc[np.arange(rows) % len(source)].assign(image=names).to_csv(scratch / "made.csv", index=False)
    words = ["run", scratch / "made.csv", "--out", scratch / "pretrained", f"--model.encoder={MOBILENET}"]
    measure(f"run, the default recipe, {rows:,} photos", *words)


def features(table, scratch):
    for rows in (100_000, 1_000_000):
        values = np.random.default_rng(0).normal(size=(rows, 20)).round(4)
        made = pd.DataFrame(values).add_prefix("x").assign(a=values[:, :5].argmax(1), b=values[:, 5:7].prod(1) > 1)
        path, out = scratch / f"features-{rows}.csv", scratch / f"run-{rows}"
        made.to_csv(path, index=False)
        measure(f"run, {rows:,} rows of 20 features", "run", path, "--out", out, "--labels", "a", "b")
        measure(f"classify, {rows:,} rows", "classify", out, path, "--out", scratch / "answers.csv")
        measure(f"score, {rows:,} rows", "score", scratch / "answers.csv", out)
        measure(f"inspect, {rows:,} rows", "inspect", path, "--labels", "a", "b")
        two = ["--methods", "BR", "M-Head", "--seeds=0", "--trainer.max_epochs=1", "--labels", "a", "b"]
        measure(f"compare BR and one epoch of M-Head, {rows:,} rows", "compare", path, f"--out={out}-compared", *two)
        measure(f"a misspelt label column, {rows:,} rows", "run", path, "--labels", "c", expected=2)
        made.to_parquet(frame := path.with_suffix(".parquet"))
        measure(f"Python: classify a DataFrame of {rows:,} rows", out, frame, program=("-c", API))


def random_table(rows, numbers=10, categories=0, labels=1, classes=5):
    """Each label follows the first ten numbers, or else one column of 250 categories."""
    rng = np.random.default_rng(0)
    values, codes = rng.normal(size=(rows, numbers)).round(3), rng.integers(250, size=(rows, categories))
    columns = {f"x{j}": own for j, own in enumerate(values.T)}
    columns |= {f"c{j}": [f"v{code}" for code in own] for j, own in enumerate(codes.T)}
    for j in range(labels):
        found = (values[:, :10] @ rng.normal(size=(10, classes))).argmax(1) if numbers else codes[:, j] % classes
        columns[f"y{j}"] = [f"k{k}" for k in found]
    return pd.DataFrame(columns)


def run_on(made, scratch, title, *words, expected=0):
    path = Path(tempfile.mkdtemp(dir=scratch), "table.csv")
    made.to_csv(path, index=False)
    labels = [column for column in made if column.startswith("y")]
    measure(
        f"run, {title}", "run", path, "--out", path.with_name("run"), "--labels", *labels, *words, expected=expected
    )


def growth(table, scratch):
    for name, (rest, sizes) in GROWTH.items():
        for size in sizes:
            run_on(random_table(**rest, **{name: size}), scratch, f"{size:,} {name}, {rest}")


def extremes(table, scratch):
    many_classes = random_table(20_000).assign(y0=[f"k{row // 2}" for row in range(20_000)])
    run_on(many_classes, scratch, "20,000 rows, 10,000 classes")
    rng = np.random.default_rng(0)
    labels = rng.integers(5, size=(20_000, 1))
    codes = np.where(rng.random((20_000, 100)) < 0.2, labels, rng.integers(5, size=(20_000, 100)))
    telling = "v" + pd.DataFrame(codes + 5 * rng.integers(50, size=codes.shape)).add_prefix("c").astype("str")
    run_on(telling.assign(y0=labels), scratch, "20,000 rows, 100 telling columns of 250 categories", expected=2)
    run_on(random_table(500, labels=500, classes=2), scratch, "500 rows, 500 labels")
    run_on(random_table(20_000, labels=2, classes=100), scratch, "scratch, 2 labels of 100 classes", "--recipe=scratch")
    run_on(random_table(10_000, classes=1_000), scratch, "scratch, 1,000 classes", "--recipe=scratch")


def kram(table, scratch):
    subprocess.run([sys.executable, "-c", KRAM], check=True)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (photos, pretrained, features, growth, extremes, kram)}
    print("| Command | Seconds | Peak MB |\n|---|---:|---:|")
    measure("--help", "--help")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MDC_CACHE_DIR"] = folder
        for name in sys.argv[2:] or jobs:
            jobs[name](Path(sys.argv[1]), Path(folder))
