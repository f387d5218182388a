import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK, make_photos, noisy_table, read
from PIL import Image
from scipy.spatial.distance import mahalanobis
from scipy.stats import spearmanr

from mdc_lightning import load, run
from mdc_lightning.decisions.familiarity import Aspect, Distance, Familiarity, contrasts

LABELS = ["kind", "grade"]


def test_thresholds_flag_about_one_fresh_row_in_fifty():
    rows, fresh = torch.randn(1500, 20), torch.randn(5000, 20)
    folds = torch.arange(1500) % 3
    familiarity = Familiarity.fit({"x": Aspect.of_vectors(rows)}, folds, folds >= 0)
    assert 0.005 < familiarity.flag({"x": Aspect.of_vectors(fresh)}).float().mean() < 0.04
    assert familiarity.flag({"x": Aspect.of_vectors(fresh + 3)}).float().mean() > 0.99


def test_a_small_step_counts_in_a_direction_that_no_training_row_takes():
    rows = torch.randn(1000, 6) * torch.tensor([5.0, 5, 3, 2, 1, 1])
    probes = torch.randn(300, 6) * 15
    inverse = np.linalg.inv(np.cov(rows.T.numpy()))
    reference = [mahalanobis(own, rows.mean(0).numpy(), inverse) for own in probes.numpy()]
    assert spearmanr(Distance.fit(rows).strangeness(probes), reference).statistic > 0.98


def test_a_blank_photo_has_no_contrast_beside_the_empty_slots_of_its_cell():
    albums = torch.zeros(2, 3, 8, 8, 3, dtype=torch.uint8)
    albums[:, 0], albums[1, 1, :4] = 255, 100
    assert contrasts(albums).tolist() == [0, 100]


def test_with_too_few_held_out_rows_a_model_does_not_claim_to_know():
    folds = torch.tensor([-1] * 50 + [0] * 5)
    aspects = {"x": Aspect.of_vectors(torch.randn(55, 3))}
    assert Familiarity.fit(aspects, folds, folds >= 0).flag(aspects) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"settings": {"choose": ["logistic"]}},
        {"settings": {"choose": ["mlp"], "trainer.max_epochs": 2}},
        {"modalities": [3, 3], "settings": {"choose": ["mcc"], "trainer.max_epochs": 2}},
    ],
    ids=["heads", "classical", "network", "mcc"],
)
def test_far_feature_rows_are_flagged_and_reviewed_however_sure_the_model_is(options):
    run(noisy_table(400), "run", labels=LABELS, **options)
    model, fresh = load("run"), noisy_table(400, seed=1).drop(columns=LABELS)
    usual, far = (model.classify(rows, min_accuracy=0.5) for rows in (fresh, fresh + 8))
    assert usual["unfamiliar"].mean() < 0.06
    assert not usual["kind_review"].all()
    assert far[["unfamiliar", "kind_review", "grade_review"]].all().all()
    if "modalities" not in options:  # Such a value is read as the end of the usual range.
        assert model.classify(fresh.head(5).assign(f0=2147483647))["unfamiliar"].all()


@pytest.mark.slow
def test_a_text_in_another_language_is_flagged_and_a_missing_one_is_not():
    rng = np.random.default_rng(0)
    kinds = rng.choice(["boot", "sandal"], 300)
    words = ["red", "blue", "leather", "summer", "winter", "wide", "soft", "classic", "light", "sport"]
    titles = [" ".join([*rng.choice(words, 4), kind]) for kind in kinds]
    table = pd.DataFrame({"title": titles, "weight": rng.normal(size=300).round(3), "kind": kinds})
    run(table[:200], "run", labels=["kind"])
    model = load("run")
    assert model.classify(table[200:])["unfamiliar"].mean() < 0.08
    others = pd.DataFrame({"title": ["Kühlschrank mit Gefrierfach", ""], "weight": 0.1})
    assert model.classify(others)["unfamiliar"].tolist() == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["fast", "scratch"])
def test_foreign_and_blank_photos_are_flagged(recipe, photos, tiny, tmp_path):
    settings = tiny if recipe == "fast" else {"trainer.max_epochs": 3, "data.image_size": 16, "data.shift": 1}
    run(photos, "run", recipe, settings=QUICK | settings)
    model = load("run")
    assert model.classify(make_photos(tmp_path / "fresh", 60, seed=1))["unfamiliar"].mean() < 0.1
    stripes = np.zeros((16, 16, 3), dtype=np.uint8)
    stripes[:, ::4] = 255, 255, 0
    assert model.classify([stripes, Image.new("RGB", (16, 16), (125, 125, 125))])["unfamiliar"].all()


@pytest.mark.slow
def test_a_filled_table_trains_again_without_the_flag_as_a_label_or_an_input(mdc):
    table = noisy_table(200)
    table.loc[150:, "kind"] = ""
    table.to_csv("table.csv", index=False)
    mdc("run", "table.csv", "--out=run", "--labels", *LABELS, "--choose=[logistic]")
    mdc("classify", "run", "table.csv", "--fill", "--out=filled.csv")
    mdc("classify", "run", "filled.csv", "--fill", "--out=again.csv")
    assert list(read("again.csv")) == list(read("filled.csv"))
    assert "unfamiliar" in read("filled.csv")
    mdc("run", "filled.csv", "--out=second", "--labels", *LABELS, "--choose=[logistic]")
    assert load("second").schema.inputs.keys() == load("run").schema.inputs.keys()
