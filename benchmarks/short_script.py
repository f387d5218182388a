"""The default recipe beside what a practitioner would write instead: stock DINOv2 and logistic regression.

python benchmarks/short_script.py TABLE ...

Each table has `image`, `split` and label columns. Both sides are whole processes, and ours starts from a cold cache.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

SCRIPT = """
import sys
from pathlib import Path
import pandas as pd, timm, torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

path = Path(sys.argv[1])
table = pd.read_csv(path, dtype=str, keep_default_na=False)
model = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, num_classes=0, img_size=224).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | {"input_size": (3, 224, 224)})
features = []
with torch.inference_mode():
    for start in range(0, len(table), 32):
        photos = [transform(Image.open(path.parent / name).convert("RGB")) for name in table.image[start : start + 32]]
        features.append(model(torch.stack(photos)))
features, train, answers = torch.cat(features).numpy(), (table.split != "test").to_numpy(), table[["image"]].copy()
for name in table.columns.drop(["image", "split"]):
    head = make_pipeline(StandardScaler(), LogisticRegression(C=0.03, max_iter=1000))
    answers[name] = head.fit(features[train], table[name][train]).predict(features)
answers.to_csv(sys.argv[2], index=False)
"""


def timed(*words):
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, words)], check=True, stdout=sys.stderr)
    return time.perf_counter() - start


def figures(path):
    test = json.loads(path.read_text())["test"]
    return " / ".join(f"{100 * test[key]:.1f}" for key in ("h_acc", "i_acc", "mean_macro_f1"))


def compare(table, scratch):
    os.environ["MDC_CACHE_DIR"] = str(scratch / "cache")
    theirs = timed("-c", SCRIPT, table, scratch / "answers.csv")
    timed("-m", "mdc_lightning", "score", scratch / "answers.csv", table, "--out", scratch / "script.json")
    ours = timed("-m", "mdc_lightning", "run", table, "--out", scratch / "run")
    edited = pd.read_csv(table, dtype=str, keep_default_na=False)
    edited["image"] = f"{table.parent}/" + edited["image"]
    edited.iloc[::50, 1] = edited.iloc[0, 1]
    edited.to_csv(scratch / "edited.csv", index=False)
    again = timed("-m", "mdc_lightning", "run", scratch / "edited.csv", "--out", scratch / "again")
    scores = figures(scratch / "script.json"), figures(scratch / "run" / "metrics.json")
    print(
        f"| {table.parent.name} | {scores[0]} | {theirs:.0f} s | {scores[1]} | {ours:.0f} s | {again:.0f} s |",
        flush=True,
    )


if __name__ == "__main__":
    print("| Data | The short script | Time | `fast` | Time | With edited labels |\n|---|---:|---:|---:|---:|---:|")
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            compare(Path(name).absolute(), Path(folder))
