"""The share of rows that a model flags as unfamiliar: its own test photos, a blank photo, and other folders' photos.

python benchmarks/unfamiliar.py RUN TABLE FOLDER ... [--most 1000]

The table is the one that the run was trained on, with `image` and `split` columns.
"""

import argparse
from pathlib import Path

import pandas as pd
from PIL import Image

from mdc_lightning import load
from mdc_lightning.inputs.paths import find_images

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("run")
    parser.add_argument("table", type=Path)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--most", type=int, default=1000, help="photos of each kind, drawn at random")
    options = parser.parse_args()
    model, table = load(options.run), pd.read_csv(options.table)
    photos = {"test": [options.table.parent / name for name in table["image"][table["split"] == "test"]]}
    photos |= {folder.name: list(find_images(folder)) for folder in options.folders}
    for name, paths in photos.items():
        drawn = pd.Series(paths).sample(min(options.most, len(paths)), random_state=0).tolist()
        print(f"{name}: {model.classify(drawn)['unfamiliar'].mean():.1%} of {len(drawn):,}", flush=True)
    blanks = [Image.new("RGB", (300, 300), colour) for colour in ("white", "grey", "black")]
    print(f"blank: {model.classify(blanks)['unfamiliar'].sum()} of {len(blanks)}")
