"""How many planted mistakes `mdc audit` finds: 2% of a column's labels are changed at random, for each in turn.

python benchmarks/audit.py TABLE ... [--seeds 0 1 2] [--recipe fast]

Each table has `image` and label columns. The figures are the shares of the mistakes that are among the worst 4% of
that column's cells, and of all the table's cells.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from mdc_lightning import audit

CHANGED, WORST = 0.02, 0.04


def with_mistakes(table, name, seed):
    rng, table = np.random.default_rng(seed), table.copy()
    labelled = table.index[table[name] != ""]
    classes, rows = table.loc[labelled, name].unique(), rng.choice(labelled, round(CHANGED * len(labelled)), False)
    table.loc[rows, name] = [rng.choice(classes[classes != label]) for label in table.loc[rows, name]]
    return table, set(table.loc[rows, "image"])


def found_share(cells, name, mistakes):
    worst = cells.head(round(WORST * len(cells)))
    return len(mistakes & set(worst.loc[worst["dimension"] == name, "image"])) / len(mistakes)


def measure(path, name, seed, recipe):
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    table["image"] = [str(path.parent / image) for image in table["image"]]
    table, mistakes = with_mistakes(table, name, seed)
    start = time.perf_counter()
    cells = audit(table, seed=seed, recipe=recipe)
    shares = [found_share(own, name, mistakes) for own in (cells[cells["dimension"] == name], cells)]
    figures = " | ".join(f"{100 * share:.1f}" for share in shares)
    print(f"| {path.parent.name} | {name} | {seed} | {figures} | {time.perf_counter() - start:.0f} s |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("tables", nargs="+", type=lambda name: Path(name).absolute())
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--columns", nargs="+")
    parser.add_argument("--recipe")
    options = parser.parse_args()
    print("| Data | Column | Seed | Of its column | Of all cells | Time |\n|---|---|---:|---:|---:|---:|")
    for path in options.tables:
        for name in options.columns or pd.read_csv(path, nrows=0).columns.drop(["image", "split"], errors="ignore"):
            for seed in options.seeds:
                measure(path, name, seed, options.recipe)
