"""The score that a run reports, beside that of the same model on fresh rows, in each way that a score could flatter.

python benchmarks/honesty.py footwear/labels.csv [tables photos chain]
"""

import os
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from mdc_lightning import load, run

SEEDS = range(3)
LABELS = ["kind", "grade"]
results = defaultdict(list)


def noisy_table(rows, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, 6)).round(4)
    table = pd.DataFrame(values).add_prefix("f")
    table["kind"] = [f"k{k}" for k in (values[:, :4] + rng.normal(size=(rows, 4))).argmax(1)]
    table["grade"] = np.digitize(values[:, 4] + rng.normal(size=rows), [-1, 0, 1]).astype(str)
    return table


def train(table, fresh, seed, title=None, **options):
    folder = Path(tempfile.mkdtemp(dir="."))
    table.to_csv(folder / "table.csv", index=False)
    reported = run(folder / "table.csv", folder / "run", seed=seed, **options)["test"]
    if title:
        model = load(folder / "run")
        names = model.labels.names
        right = model.classify(fresh.drop(columns=names))[names].to_numpy() == fresh[names].to_numpy()
        results[title].append((100 * reported["h_acc"], 100 * right.mean(), reported["rows"]))
    return folder / "run"


def tables(footwear, seed):
    fresh = noisy_table(5000, 100 + seed).assign(No=range(5000))
    partly = noisy_table(3000, seed)
    partly.loc[300:, LABELS] = ""
    filled = load(train(partly, fresh, seed, labels=LABELS)).classify(partly, fill=True)
    train(filled, fresh, seed, "300 of 3,000 rows labelled, filled and retrained", labels=LABELS)
    copies = pd.concat([noisy_table(300, seed)] * 3).assign(logged=pd.date_range("2024", periods=900, freq="h"))
    train(copies, fresh, seed, "300 rows, each three times, with a timestamp", labels=LABELS)
    counted = noisy_table(600, seed).sort_values("kind").assign(No=range(600)).drop(columns="grade")
    train(counted, fresh, seed, "600 rows sorted by class, with a running number", labels=["kind"])


def shoes(footwear, seed):
    """The training rows in a random order, and the test rows, which serve as fresh ones."""
    table = pd.read_csv(footwear, dtype=str, keep_default_na=False)
    table["image"] = f"{footwear.parent}/" + table["image"]
    split = table.pop("split")
    return table[split == "train"].sample(frac=1, random_state=seed).reset_index(drop=True), table[split == "test"]


def photos(footwear, seed):
    pool, fresh = shoes(footwear, seed)
    again = pool[:400].assign(image=[str(Path(f"again-{seed}-{row}.jpg").absolute()) for row in range(400)])
    for row, (original, copy) in enumerate(zip(pool["image"], again["image"], strict=False)):
        Image.open(original).convert("RGB").resize((60, 80) if row % 2 else (45, 60)).save(copy, quality=85)
    train(pd.concat([pool[:400], again]), fresh, seed, "400 photos, each also saved again or resized")


def chain(footwear, seed):
    pool, fresh = shoes(footwear, seed)
    first = train(pool[:1000], fresh, seed, "Chain: 1,000 labelled photos")
    tuned = train(pool[:1200], fresh, seed, "Chain: 200 more, fine-tuned", init_from=first)
    names, catalogue = list(pool.columns[1:]), pool[:3000].copy()
    catalogue.loc[1200:, names] = ""
    filled = load(tuned).classify(load(first).classify(catalogue, fill=True), fill=True)
    # Stand in for a person who corrects or confirms every cell of 300 rows.
    filled.loc[1200:1499, names] = pool.loc[1200:1499, names]
    filled.loc[1200:1499, [f"{name}_confidence" for name in names]] = ""
    train(filled, fresh, seed, "Chain: 1,800 more filled twice, 300 checked, retrained")
    train(filled, fresh, seed, "Chain: that table, fine-tuned again", init_from=tuned)


if __name__ == "__main__":
    jobs, footwear = {job.__name__: job for job in (tables, photos, chain)}, Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MDC_CACHE_DIR"] = scratch
        os.chdir(scratch)
        for name in sys.argv[2:] or jobs:
            for seed in SEEDS:
                jobs[name](footwear, seed)
    print("| Case | Reported H-Acc | On fresh rows | Test rows |\n|---|---:|---:|---:|")
    for title, runs in results.items():
        mean, spread = np.mean(runs, axis=0), np.std(runs, axis=0, ddof=1)
        print(f"| {title} | {mean[0]:.1f} ± {spread[0]:.1f} | {mean[1]:.1f} ± {spread[1]:.1f} | {mean[2]:.0f} |")
