import numpy as np
import pandas as pd
import pytest
import torch
from helpers import fit, read

from mdc_lightning import InputError, load
from mdc_lightning.data import FeatureTableDataModule
from mdc_lightning.modules import MultimodalChain

GROUPS = {"signpost": ["sign"], "left": ["a"], "right": ["b"]}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The signpost says which of two other modalities holds a row's label, and tells a little itself."""
    rng = np.random.default_rng(0)
    label, left = rng.integers(3, size=900), rng.random(900) < 0.5
    hint = np.where(rng.random(900) < 0.3, label, rng.integers(3, size=900))
    noise, signal = rng.uniform(-0.3, 2.3, 900), label + rng.normal(0, 0.05, 900)
    sign = np.char.add(np.where(left, "L", "R"), hint.astype(str))
    table = pd.DataFrame({"sign": sign, "a": np.where(left, signal, noise), "b": np.where(left, noise, signal)})
    path = tmp_path_factory.mktemp("signposts") / "t.csv"
    table.round(4).assign(y=label, z=label == 0).to_csv(path, index=False)
    return FeatureTableDataModule(path, labels=["y", "z"], batch_size=64)


@pytest.fixture(scope="module", params=["per_label", "pay_once"])
def model(request, data):
    path = data.path.with_name(f"{request.param}.ckpt")
    settings = {"modalities": GROUPS, "costs": [0.2, 1, 1], "noise": 0.05, "penalty": 0.001, "hidden": 48}
    fit(MultimodalChain, data, 60, path, mode=request.param, **settings)
    return load(path)


def test_the_learned_choice_beats_every_fixed_order(model, data):
    """Within this budget a fixed order sees one of a and b, so at best it knows half the labels and has the hint
    for the rest: 0.5 + 0.5 * (0.3 + 0.7 / 3) = 0.77."""
    test = read(data.path).iloc[data.rows("test")]
    answers = model.classify(test, budget=1.2, confidence=1.0)
    assert (answers["y"] == test["y"].to_numpy()).mean() > 0.87


@pytest.mark.parametrize("budget", [0.2, 1, 1.25, 2.2])
def test_no_budget_is_exceeded_and_unread_garbage_changes_nothing(model, data, budget):
    module, inputs = model.module, torch.from_numpy(data.inputs)
    clean = module.predict(inputs, budget, 0.9)
    assert clean.extras["mean_cost"].max() <= budget + 1e-5 and clean.extras["read"].any(1).all()
    unread = (~clean.extras["read"]).float() @ module.modalities.members.float() > 0
    dirty = module.predict(inputs.masked_fill(unread, torch.nan), budget, 0.9)
    assert unread.any() and all(map(torch.equal, clean.logits, dirty.logits))


def test_extractors_are_called_only_for_the_rows_that_need_them_and_once(model, data):
    table, asked = read(data.path), {name: [] for name in GROUPS}

    def extractor(name):
        return lambda rows: asked[name].extend(rows) or table.loc[rows, GROUPS[name]].to_numpy()

    lazy = model.classify_lazily({name: extractor(name) for name in GROUPS}, len(table), confidence=0.8)
    pd.testing.assert_frame_equal(lazy, model.classify(data.path, confidence=0.8), atol=1e-5)
    for name, rows in asked.items():
        assert sorted(rows) == list(lazy.index[lazy["modalities"].str.contains(name)])
    assert lazy["cost"].sum() == pytest.approx(0.2 * len(asked["signpost"]) + len(asked["left"]) + len(asked["right"]))
    assert lazy["cost"].mean() < model.classify(data.path, confidence=1.0)["cost"].mean()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "Say how the 3 feature columns"),
        ({"modalities": [1, 1]}, "add up to the 3"),
        ({"modalities": [3, 0]}, "over 0"),
        ({"modalities": {"one": ["a", "b"]}}, "See 'sign'"),
        ({"modalities": [1, 2], "costs": [1, -1]}, "one finite cost"),
        ({"modalities": [1, 2], "budget": 0.5}, "cheapest"),
        ({"modalities": [1, 2], "confidence": 80}, "from 0 to 1"),
    ],
)
def test_bad_settings_are_named(data, settings, message):
    with pytest.raises(InputError, match=message):
        MultimodalChain(data.spec, **settings)
