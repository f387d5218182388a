"""Any table and any method: the checkpoint alone gives the trained module's answers, in the table's own words."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import fit

from mdc_lightning import load
from mdc_lightning.data import FeatureTableDataModule
from mdc_lightning.modules import ClassicalBaseline, DimensionTeacher, MultiEmbedding, MultiHead, MultimodalChain

NAMES = ["type", "a.b", "training", "0", "鞋 size", "null", "x/y"]
CLASSES = ["NA", "None", "01", "1", "1.0", "no", "1e3", "é", "a,b", "=1+1", "~"]


def random_table(rng):
    rows = rng.integers(40, 200)
    numbers = rng.normal(size=(rows, 3)) * 10.0 ** rng.integers(-3, 6, 3)
    table = pd.DataFrame(numbers).add_prefix("f").mask(rng.random((rows, 3)) < 0.1)
    table["shop"] = rng.choice(["north", "south", "no", ""], rows)
    labels = rng.choice(NAMES, rng.integers(1, 5), replace=False).tolist()
    for name in labels:
        table[name] = rng.choice(["", *rng.choice(CLASSES, rng.integers(2, 7), replace=False)], rows)
    return table, labels


def random_method(seed, rng, labels):
    def pick(*values):
        return values[rng.integers(len(values))]

    deep = {"imbalance": pick("none", "cdt", "ldam", "logit_adjustment"), "favour": pick("none", "rare")}
    return [
        (MultiHead, deep),
        (MultiEmbedding, deep),
        (DimensionTeacher, deep | {"dimension": pick(*labels)}),
        (ClassicalBaseline, {"method": pick("br", "ecc", "kram"), "base": pick("logistic", "svm")}),
        (MultimodalChain, {"modalities": [2, 2], "mode": pick("per_label", "pay_once")}),
    ][seed % 5]


@pytest.mark.parametrize("seed", range(15))
def test_a_checkpoint_alone_gives_the_trained_answers(seed):
    rng = np.random.default_rng(seed)
    table, labels = random_table(rng)
    table.to_csv("t.csv", index=False)
    data = FeatureTableDataModule("t.csv", labels=labels, val_fraction=0.6, exact_labels=True)
    kind, settings = random_method(seed, rng, labels)
    module = fit(kind, data, 1, "model.ckpt", **settings)
    expected = module.predict_all(data.batches(np.arange(len(table))))
    Path("t.csv").unlink()

    torch.load("model.ckpt", weights_only=True)
    answers = load("model.ckpt").classify(table[rng.permutation(["f0", "f1", "f2", "shop"])])
    for j, (name, classes) in enumerate(zip(module.labels.names, module.labels.classes, strict=True)):
        assert set(classes) <= set(table[name])
        assert answers[name].tolist() == [classes[k] for k in expected.answers[:, j]]
        np.testing.assert_allclose(answers[f"{name}_confidence"], expected.confidence[:, j], atol=1e-4)
