"""Ludwig's defaults on a table of photos with a split column, at 32 pixels and in batches of 128.

Run it in an environment of its own (Python 3.12, `pip install ludwig`), then score it in ours:

    python benchmarks/ludwig_defaults.py footwear/labels.csv ludwig.csv
    mdc score ludwig.csv footwear/labels.csv
"""

import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

if __name__ == "__main__":
    start = time.perf_counter()
    from ludwig.api import LudwigModel

    path = Path(sys.argv[1]).absolute()
    table = pd.read_csv(path, dtype=str, keep_default_na=False, na_values=[""])
    labels = [name for name in table if name not in ("image", "split")]
    located = table.assign(image=f"{path.parent}/" + table["image"]).drop(columns="split").astype(object)
    train, test = (located[table["split"] == split] for split in ("train", "test"))
    validation = train.sample(frac=0.1, random_state=0)
    size = {"height": 32, "width": 32, "num_channels": 3}
    model = LudwigModel(
        {
            "input_features": [{"name": "image", "type": "image", "preprocessing": size}],
            "output_features": [{"name": name, "type": "category"} for name in labels],
            "trainer": {"batch_size": 128},
            "backend": {"type": "local"},
        }
    )
    with tempfile.TemporaryDirectory() as scratch:
        model.train(training_set=train.drop(validation.index), validation_set=validation, output_directory=scratch)
        predicted, _ = model.predict(test[["image"]].reset_index(drop=True), output_directory=scratch)
    answers = {name: predicted[f"{name}_predictions"].to_numpy() for name in labels}
    pd.DataFrame({"image": test["image"].to_numpy(), **answers}).to_csv(sys.argv[2], index=False)
    print(f"{time.perf_counter() - start:.0f} s")
