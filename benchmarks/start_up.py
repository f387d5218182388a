"""The whole command for one photo: an ONNX file in this checkout, against a checkpoint in the first release.

python benchmarks/start_up.py TABLE [MODEL.onnx ...]

The first release trains its default on the table for one epoch. That model is exported and timed, as are any others.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import pandas as pd

FIRST_RELEASE, REPEATS = "6917f80", 5


def mdc(*words, source=None):
    environment, start = os.environ | ({"PYTHONPATH": str(source)} if source else {}), time.perf_counter()
    command = [sys.executable, "-m", "mdc_lightning", *map(str, words)]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    table = Path(sys.argv[1]).absolute()
    photo = table.parent / pd.read_csv(table)["image"][0]
    with TemporaryDirectory() as name:
        folder, root = Path(name), Path(__file__).parents[1]
        archive = subprocess.check_output(["git", "-C", root, "archive", FIRST_RELEASE, "src"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        mdc("run", table, "--out", folder / "run", "--trainer.max_epochs", 1, source=folder / "src")
        mdc("export", folder / "run", "--out", folder / "scratch.onnx")
        before = median(mdc("classify", folder / "run", photo, source=folder / "src") for _ in range(REPEATS))
        print("| Model | First release | Now | Share |\n|---|---:|---:|---:|")
        for model in (folder / "scratch.onnx", *map(Path, sys.argv[2:])):
            now = median(mdc("classify", model, photo) for _ in range(REPEATS))
            print(f"| {model.name} | {before:.2f} s | {now:.2f} s | {now / before:.0%} |")
