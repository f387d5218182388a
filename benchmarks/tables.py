"""The default recipe on feature tables, beside scikit-learn's random forest, as Markdown.

python benchmarks/tables.py FOLDER [--only official reported others growth]

FOLDER holds the benchmark tables.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold

from mdc_lightning import run
from mdc_lightning.data import FeatureTableDataModule
from mdc_lightning.metrics import Predictions, summarise
from mdc_lightning.reporting.comparison import aggregate, markdown

SETS = ("Edm", "Enb", "Song")
OTHERS = ("Adult.mat", "emotions.arff", "medical.arff", "solar_flare.arff", "thyroid-L7.arff")


def default(path, favour="balanced", **data):
    with tempfile.TemporaryDirectory() as out:
        settings = {"model.favour": favour} | {f"data.{key}": value for key, value in data.items()}
        return run(path, out, settings=settings)["test"]


def forest(path, **data):
    table = FeatureTableDataModule(path, val_fraction=0, **data)
    train, test, answers = table.rows("train"), table.rows("test"), []
    for labels in table.target.numpy().T:
        model = RandomForestClassifier(random_state=0, n_jobs=-1).fit(table.inputs[train], labels[train])
        answers.append(model.predict(table.inputs[test]))
    return summarise(Predictions(torch.tensor(np.column_stack(answers)), []), table.target[test], table.schema.labels)


def show(records):
    print(markdown(aggregate(pd.DataFrame(records))), flush=True)


def official(folder):
    """The ten folds that come with each table. Song's first seven also stand beside DCOM's figures."""
    records = []
    for name in SETS:
        for fold in range(10):
            path, split = folder / f"{name}.mat", [fold, 10]
            records.append({"method": f"{name}, default", **default(path, test_fold=split)})
            records.append({"method": f"{name}, random forest", **forest(path, test_fold=split)})
            if name == "Song" and fold < 7:
                records.append({"method": "Song, 7 folds, accuracy", **default(path, "accuracy", test_fold=split)})
    show(records)


def reported(folder):
    """Shuffled five-fold cross-validation with three seeds, under which the figures of TabPFN are reported."""
    records = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in SETS:
            described, path = FeatureTableDataModule(folder / f"{name}.mat").described, Path(scratch, "table.csv")
            for seed in (101, 202, 303):
                for _, test in KFold(5, shuffle=True, random_state=seed).split(described.table):
                    is_test = np.isin(np.arange(len(described.table)), test)
                    described.table.assign(split=np.where(is_test, "test", "train")).to_csv(path, index=False)
                    records.append({"method": name, **default(path, "accuracy", labels=list(described.labels))})
    show(records)


def others(folder):
    """One drawn split of each."""
    methods = {"default": default, "random forest": forest}
    show([{"method": f"{name}, {title}", **fit(folder / name)} for name in OTHERS for title, fit in methods.items()])


def growth(_):
    """Whole commands on random tables of 10 features. The peak is that of all so far, so the smallest come first."""
    print("| Rows | Labels | Classes | Seconds | Peak MB so far |\n|---:|---:|---:|---:|---:|")
    for rows, labels, classes in ((1000, 3, 5), (500, 100, 2), (20_000, 2, 100), (10_000, 1, 1000)):
        rng = np.random.default_rng(0)
        values = rng.normal(size=(rows, 10))
        table, names = pd.DataFrame(values.round(4)).add_prefix("x"), [f"y{j}" for j in range(labels)]
        truth = {name: (values @ rng.normal(size=(10, classes))).argmax(1) for name in names}
        with tempfile.TemporaryDirectory() as scratch:
            table.join(pd.DataFrame(truth)).to_csv(path := Path(scratch, "table.csv"), index=False)
            words, start = ["run", path, "--out", Path(scratch, "run"), "--labels", *names], time.perf_counter()
            subprocess.run([sys.executable, "-m", "mdc_lightning", *words], check=True, stdout=sys.stderr)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        print(f"| {rows:,} | {labels} | {classes:,} | {time.perf_counter() - start:.0f} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (official, reported, others, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    arguments = parser.parse_args()
    for job in arguments.only:
        jobs[job](arguments.folder)
