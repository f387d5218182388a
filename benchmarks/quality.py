"""The recipes' figures on real data, as Markdown. Finished runs in OUT are not repeated.

python benchmarks/quality.py OUT --footwear labels.csv --tables FOLDER [--only photos ingredients confidence mcc]
"""

import argparse
import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pandas as pd
import torch

from mdc_lightning import load, run
from mdc_lightning.data import FeatureTableDataModule
from mdc_lightning.decisions.spending import threshold_for_cost
from mdc_lightning.metrics import summarise
from mdc_lightning.recipes.sources import open_data
from mdc_lightning.reporting.comparison import aggregate, markdown
from mdc_lightning.reporting.findings import calibration_error
from mdc_lightning.workflows.compare import compare


def photos(options):
    """Whole commands, so that the time includes starting, decoding and the report."""
    records = []
    sets = [(options.footwear, ("paper", "scratch", "fast", "best")), ("letter", ("paper", "scratch", "fast"))]
    for data, recipes in sets + [(table, ("fast", "best")) for table in options.photos]:
        for recipe in recipes:
            for seed in options.seeds:
                name = f"{'footwear' if data == options.footwear else Path(data).parent.name or data}-{recipe}"
                folder, start = options.out / f"{name}-{seed}", time.perf_counter()
                if not (timing := folder / "seconds.txt").exists():
                    words = ["run", data, f"--out={folder}", f"--recipe={recipe}", f"--seed={seed}"]
                    subprocess.run([sys.executable, "-m", "mdc_lightning", *words], check=True, stdout=sys.stderr)
                    timing.write_text(f"{time.perf_counter() - start:.1f}")
                figures = json.loads((folder / "metrics.json").read_text())["test"]
                megabytes = (folder / "model.ckpt").stat().st_size / 1e6
                records.append(
                    {"method": name, **figures, "seconds": float(timing.read_text()), "megabytes": megabytes}
                )
    print(markdown(aggregate(pd.DataFrame(records))))


def ingredients(options):
    """The scratch recipe without one thing at a time, scored on validation rows."""
    changes = {
        "footwear": {
            "AdamW for Muon": {"model.optimizer": "adamw", "model.lr": 0.004, "model.weight_decay": 0.05},
            "32 pixels for 64": {"data.image_size": 32},
            "no dropout": {"model.dropout": 0},
        },
        # Footwear's validation rows have the training mix, so there the adjustment is zero already.
        "letter": {"no adjustment in the loss": {"model.strength": 0}},
    }
    records = []
    for name, data in (("footwear", options.footwear), ("letter", "letter")):
        for change, settings in ({"whole": {}} | changes[name]).items():
            folder = options.out / f"{name}-{change.replace(' ', '-') if settings else 'scratch-0'}"
            if not (folder / "metrics.json").exists():
                run(data, folder, "scratch", settings=settings)
            records.append({"method": f"{name}, {change}", **json.loads((folder / "metrics.json").read_text())["val"]})
        module = load(options.out / f"{name}-scratch-0").module
        module.rule.strength.zero_()
        rows = open_data(data, {"data": {"image_size": module.schema.photo_size}})
        val = rows.rows("val")
        unbiased = summarise(module.predict_all(rows.batches(val)), rows.target[val], module.labels)
        records.append({"method": f"{name}, no bias after training", **unbiased})
    print(markdown(aggregate(pd.DataFrame(records))))


def confidence(options):
    truth = pd.read_csv(options.footwear, dtype=str, keep_default_na=False)
    records = []
    for seed in options.seeds:
        model = load(options.out / f"footwear-fast-{seed}")
        answers = model.classify(options.footwear, min_accuracy=0.95)
        for name in model.labels.names:
            scored = (truth["split"] == "test") & (truth[name] != "")
            right, kept = (answers[name] == truth[name])[scored], ~answers[f"{name}_review"][scored]
            error = calibration_error(
                torch.tensor(answers[f"{name}_confidence"][scored].to_numpy()), torch.tensor(right.to_numpy())
            )
            records.append(
                {
                    "dimension": name,
                    "seed": seed,
                    "error": error,
                    "kept": kept.mean(),
                    "right": right[kept].mean(),
                }
            )
    print(pd.DataFrame(records).to_string(index=False))


def mcc(options):
    halves = [FeatureTableDataModule(options.tables / f"scene-{half}.arff") for half in ("train", "test")]
    options.out.mkdir(parents=True, exist_ok=True)
    pd.concat(half.described.table for half in halves).to_csv(options.out / "scene.csv", index=False)
    sets = [
        (options.tables / "emotions.arff", None, [32, 32, 8]),
        (options.out / "scene.csv", list(halves[0].cells), [49] * 6),
    ]
    for path, labels, widths in sets:
        folder, records = options.out / f"mcc-{path.stem}", []
        settings = {"data.batch_size": 64}
        table = compare(path, folder, options.methods, folds=10, labels=labels, modalities=widths, settings=settings)
        print(path.stem, markdown(table), sep="\n\n")
        for fold in range(10):
            own = options.out / f"mcc-{path.stem}-{fold}"
            results = run(path, own, "mcc", labels, widths, settings={"data.test_fold": [fold, 10]})
            records.append({"method": "the recipe", **results["test"]})
            records += _at_fixed_costs(load(own).module, open_data(own / "config.yaml", {}), len(widths))
        print(markdown(aggregate(pd.DataFrame(records))), flush=True)


@torch.no_grad()
def _at_fixed_costs(module, data, full_cost):
    """The same model, with the threshold that `--model.spend` would choose on its validation rows."""
    val, test = ({"features": torch.from_numpy(data.inputs[data.rows(split)])} for split in ("val", "test"))
    for share in (0.4, 0.5, 0.55, 1):
        threshold = threshold_for_cost(partial(module.predict, val, None), share * full_cost)
        figures = summarise(module.predict(test, None, threshold), data.target[data.rows("test")], module.labels)
        yield {"method": f"spend {share}", **figures}


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (photos, ingredients, confidence, mcc)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--footwear")
    parser.add_argument("--photos", type=Path, nargs="*", default=[], help="the tables of further photo sets")
    parser.add_argument("--tables", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--methods", nargs="+", default=["BR", "ECC", "MCC"], help="to set beside the mcc recipe")
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    arguments = parser.parse_args()
    for job in arguments.only:
        jobs[job](arguments)
