import numpy as np
import pandas as pd
import pytest
import torch
from helpers import fit, read
from sklearn.ensemble import RandomForestClassifier

from mdc_lightning import InputError, load
from mdc_lightning.data import FeatureTableDataModule
from mdc_lightning.modules import MultimodalChain

pytestmark = pytest.mark.slow

GROUPS = {"signpost": ["side", "key", "hint"], "left": ["a"], "right": ["b"]}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A signpost hints at the label, says which other modality holds it, and gives the key to reading that."""
    rng = np.random.default_rng(0)
    label, side, key, decoy = rng.integers(2, size=(4, 900))
    coded = label ^ key
    columns = {
        "side": side,
        "key": key,
        "hint": label,
        "a": np.where(side, coded, decoy),
        "b": np.where(side, decoy, coded),
    }
    table = pd.DataFrame(columns) + rng.normal(size=(900, 5)) * [0.05, 0.05, 0.7, 0.05, 0.05]
    path = tmp_path_factory.mktemp("signposts") / "t.csv"
    table.round(4).assign(y=label, z=key & side).to_csv(path, index=False)
    return FeatureTableDataModule(path, labels=["y", "z"], batch_size=64)


@pytest.fixture(scope="module", params=["per_label", "pay_once"])
def model(request, data):
    path = data.path.with_name(f"{request.param}.ckpt")
    settings = {"modalities": GROUPS, "costs": [0.2, 1, 1], "noise": 0.05, "penalty": 0.01, "hidden": 48}
    fit(MultimodalChain, data, 60, path, mode=request.param, **settings)
    return load(path)


def test_the_learned_choice_beats_every_fixed_order(model, data):
    """Within this budget, a fixed order reads the signpost and at most one of the others."""
    table = pd.read_csv(data.path)
    train, test = (table.iloc[data.rows(split)] for split in ("train", "test"))
    fixed = [
        RandomForestClassifier(30, random_state=0).fit(train[seen], train["y"]).score(test[seen], test["y"])
        for seen in ([*GROUPS["signpost"], other] for other in "ab")
    ]
    answers = model.classify(test, budget=1.5, confidence=1.0)
    assert (answers["y"].astype(int) == test["y"].to_numpy()).mean() > max(fixed) + 0.05


@pytest.mark.parametrize("budget", [0.2, 1, 1.25, 2.2])
def test_no_budget_is_exceeded_and_unread_garbage_changes_nothing(model, data, budget):
    module, inputs = model.module, torch.from_numpy(data.inputs)
    clean = module.predict({"features": inputs}, budget, 0.9)
    assert clean.extras["mean_cost"].max() <= budget + 1e-5 and clean.extras["read"].any(1).all()
    unread = (~clean.extras["read"]).float() @ module.modalities.members.float() > 0
    dirty = module.predict({"features": inputs.masked_fill(unread, torch.nan)}, budget, 0.9)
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
        ({}, "Say how the 5 feature columns"),
        ({"modalities": [1, 1]}, "add up to the 5"),
        ({"modalities": [5, 0]}, "over 0"),
        ({"modalities": {"one": ["a", "b"]}}, "See 'side'"),
        ({"modalities": [3, 2], "costs": [1, -1]}, "one finite cost"),
        ({"modalities": [3, 2], "budget": 0.5}, "cheapest"),
        ({"modalities": [3, 2], "confidence": 80}, "from 0 to 1"),
    ],
)
def test_bad_settings_are_named(data, settings, message):
    with pytest.raises(InputError, match=message):
        MultimodalChain(data.spec, **settings)
