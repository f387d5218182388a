"""Photos, text and numbers together, beside each kind alone; and MCC over them. Finished runs in OUT are not repeated.

python benchmarks/whole_rows.py OUT TABLE --kinds image title --labels type colour [--seeds 0 1 2] [--mcc]

A kind is one column, or several between commas.
"""

import argparse
import json
import time
from pathlib import Path

import pandas as pd

from mdc_lightning import load, run
from mdc_lightning.reporting.comparison import aggregate, markdown
from mdc_lightning.workflows.score import score


def trained(options, inputs, seed, recipe="fast"):
    folder = options.out / f"{options.table.stem}-{'-'.join(inputs)}-{recipe}-{seed}"
    if not (folder / "metrics.json").exists():
        run(options.table, folder, recipe, labels=options.labels, inputs=inputs, seed=seed)
    return folder, json.loads((folder / "metrics.json").read_text())["test"]


def labelled(options, folder, emptied=()):
    """The figures of `classify` on the test rows, with some columns emptied, and its seconds without start-up."""
    table = pd.read_csv(options.table, dtype=str, keep_default_na=False)
    rows = table[table["split"] == "test"].reset_index(drop=True)
    truth, edited = folder / "truth.csv", options.table.with_name(".benchmark.csv")
    rows[options.labels].to_csv(truth, index=False)
    rows.assign(**dict.fromkeys(emptied, "")).to_csv(edited, index=False)
    model, start = load(folder), time.perf_counter()
    answers = model.classify(edited)
    seconds = time.perf_counter() - start
    edited.unlink()
    answers[options.labels].to_csv(folder / "answers.csv", index=False)
    return score(folder / "answers.csv", truth, labels=options.labels)["all"] | {"seconds": seconds}


def measure(options):
    kinds, records = [kind.split(",") for kind in options.kinds], []
    everything = [name for kind in kinds for name in kind]
    for seed in options.seeds:
        records += [{"method": f"{', '.join(kind)} alone", **trained(options, kind, seed)[1]} for kind in kinds]
        folder, _ = trained(options, everything, seed)
        records.append({"method": "all", **labelled(options, folder)})
        records.append({"method": f"all, with {', '.join(kinds[-1])} emptied", **labelled(options, folder, kinds[-1])})
        if options.mcc:
            folder, figures = trained(options, everything, seed, "mcc")
            records.append({"method": "MCC", "paid_cost": figures["paid_cost"], **labelled(options, folder)})
    print(markdown(aggregate(pd.DataFrame(records))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("--kinds", nargs="+", required=True)
    parser.add_argument("--labels", nargs="+", required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--mcc", action="store_true")
    measure(parser.parse_args())
