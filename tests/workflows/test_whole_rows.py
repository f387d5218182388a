"""Photos, text and numbers together, any of which a row may lack."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import TINY, assert_same_tables, h_acc, make_photos, make_scenes, noisy_table, read

from mdc_lightning import InputError, load, run
from mdc_lightning.data import ImageTableDataModule
from mdc_lightning.inputs import images
from mdc_lightning.inputs.paths import listed_photos
from mdc_lightning.inputs.rows import InputRows
from mdc_lightning.tables.table import Table
from mdc_lightning.workflows.compare import compare
from mdc_lightning.workflows.score import score

pytestmark = pytest.mark.slow

INPUTS, LABELS = ["image", "features", "weight"], ["colour", "maker", "heavy"]
WORDS = [a + b + "o" for a in "bdfgklmnp" for b in "aeiu"]


def catalogue(folder, rows, seed):
    """The photo shows the colour, the text the maker and mostly the colour, and the number whether it is heavy."""
    rng, table = np.random.default_rng(seed), read(make_photos(folder, rows, seed))
    table = table.assign(image=f"{folder}/" + table["image"], maker=rng.choice(["Ärla", "東京", "Nord"], rows))
    said = table["colour"].where(rng.random(rows) < 0.8, "")
    table["features"] = [" ".join([*pair, *rng.choice(WORDS, 3)]) for pair in zip(table["maker"], said, strict=True)]
    table["weight"] = rng.normal(size=rows).round(3)
    table["heavy"] = np.where(table["weight"] > 0, "yes", "no")
    return table[INPUTS + LABELS].astype(str)


@pytest.fixture(scope="module")
def home(tmp_path_factory, tiny):
    """Holds a table in which a tenth of each input is empty, and its run."""
    folder = tmp_path_factory.mktemp("catalogue")
    table = catalogue(folder, 400, seed=1)
    table[INPUTS] = table[INPUTS].mask(np.random.default_rng(0).random((400, 3)) < 0.1, "")
    table.to_csv(folder / "t.csv", index=False)
    run(folder / "t.csv", folder / "run", inputs=INPUTS, labels=LABELS, settings=tiny)
    return folder


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return catalogue(tmp_path_factory.mktemp("fresh"), 150, seed=2)


def test_every_input_counts_and_an_empty_one_lowers_only_the_confidence_that_rested_on_it(home, fresh):
    model = load(home / "run")
    assert h_acc(model, fresh) > 0.97
    for emptied, lost, kept in (("features", "maker", "colour"), ("weight", "heavy", "maker")):
        answers = model.classify(fresh[INPUTS].assign(**{emptied: ""}), min_accuracy=0.9)
        assert answers[f"{lost}_confidence"].mean() < 0.62 and answers[f"{lost}_review"].all()
        assert (answers[kept] == fresh[kept]).mean() > 0.95
    nothing = model.classify(fresh[INPUTS].assign(image="", features="", weight=""))
    assert nothing["colour_confidence"].to_numpy() == pytest.approx(0.55, abs=0.12)


def test_a_column_of_text_or_photos_may_be_absent_but_not_every_input(home, fresh, caplog):
    model = load(home / "run")
    expected = model.classify(fresh[INPUTS].assign(features=""))
    pd.testing.assert_frame_equal(model.classify(fresh[["image", "weight"]]), expected)
    assert "has no 'features'" in caplog.text
    with pytest.raises(InputError, match="no column"):
        model.classify(fresh[LABELS])


def test_answers_are_scored_though_rows_lack_their_photos(home, mdc):
    mdc("classify", home / "run", home / "t.csv", "--out=o.csv")
    reported = json.loads((home / "run/metrics.json").read_text())["test"]["h_acc"]
    assert list(read("o.csv"))[:2] == ["row", "image"]
    assert score("o.csv", home / "run")["test"]["h_acc"] == pytest.approx(reported)


def test_onnx_gives_the_same_answers_with_gaps_too(home, mdc):
    model, table = load(home / "run"), read(home / "t.csv")[:60]
    model.module.network.exact = True
    mdc("export", home / "run", "--out=m.onnx")
    encoded = InputRows.read(Table(table), model.schema.inputs).encoded
    feed = {"images": encoded["image"][:], "terms.features": encoded["terms.features"]}
    feed["features"] = table[["weight"]].replace("", "nan").to_numpy("f4")
    (confidence,) = onnxruntime.InferenceSession("m.onnx").run(["confidence"], feed)
    expected = model.classify(table)[[f"{name}_confidence" for name in LABELS]]
    assert confidence == pytest.approx(expected.to_numpy(), abs=2e-3)
    table.loc[:5, "features"], options = "", {"min_accuracy": 0.9, "embeddings": True}
    assert_same_tables(load("m.onnx").classify(table, **options), model.classify(table, **options), tolerance=2e-3)


def test_fine_tuning_learns_new_words_and_keeps_the_old(home, fresh, tmp_path):
    new = catalogue(tmp_path, 200, seed=3).replace("Nord", "Zuid", regex=True)
    new.to_csv("new.csv", index=False)
    run("new.csv", "child", init_from=home / "run", settings={"data.forget_classes": True})
    assert h_acc(load("child"), pd.concat([fresh, fresh.replace("Nord", "Zuid", regex=True)])) > 0.96


def test_methods_are_compared_on_whole_rows(home, tiny):
    settings = {"data.encoder": "test_vit", "data.encoder_weights": tiny["model.weights"]}
    compare(home / "t.csv", "study", ["BR"], [0], labels=LABELS, inputs=INPUTS, settings=settings)
    assert float(read("study/runs.csv")["h_acc"][0]) > 0.85


def test_mcc_opens_only_the_photos_of_rows_that_the_text_leaves_in_doubt(home, fresh, tiny, monkeypatch):
    results = run(home / "t.csv", "mcc", "mcc", inputs=INPUTS, labels=LABELS, settings=tiny)
    opened, load_image, model = [], images.load_image, load("mcc")
    monkeypatch.setattr(images, "load_image", lambda photo, *rest: opened.append(photo) or load_image(photo, *rest))
    answers = model.classify(fresh[INPUTS])
    assert sorted(opened) == sorted(fresh["image"][answers["modalities"].str.contains("image")])
    assert 0.1 < len(opened) / len(fresh) < 0.35 and 0.1 < results["test"]["paid_cost"] < 0.5
    assert (answers[LABELS] == fresh[LABELS]).to_numpy().mean() > 0.97
    assert model.classify(fresh[INPUTS], budget=0.5)["cost"].max() < 0.5
    lazily = model.classify_lazily({name: lambda rows, n=name: fresh[[n]].iloc[rows] for name in INPUTS}, len(fresh))
    assert lazily[LABELS].equals(answers[LABELS])
    unreadable = model.classify(fresh[INPUTS].assign(image="gone.png"))
    assert unreadable["error"].notna().sum() == answers["modalities"].str.contains("image").sum()
    run(home / "t.csv", "child", init_from="mcc")
    assert load("child").classify(fresh[INPUTS])["cost"].mean() < 0.4


def test_a_text_that_a_series_shares_is_not_judged_by_the_series_other_rows():
    rng, texts = np.random.default_rng(0), np.arange(900) % 300
    series = {"text": [" ".join(rng.choice(WORDS, 6)) for _ in range(300)], "coin": rng.choice(["a", "b"], 300)}
    pd.DataFrame(series).loc[texts].assign(size=rng.normal(size=900).round(3)).to_csv("t.csv", index=False)
    results = run("t.csv", "run", labels=["coin"], settings={"data.val_fraction": 0.3})
    new = pd.DataFrame({"text": [" ".join(rng.choice(WORDS, 6)) for _ in range(100)], "size": 0})
    assert results["val"]["h_acc"] < 0.65 and load("run").classify(new)["coin_confidence"].mean() < 0.6


@pytest.mark.parametrize("recipe", ["fast", "scratch"])
@pytest.mark.parametrize("layout", ["columns", "list"])
def test_several_photos_of_a_row_all_count(layout, recipe, tiny, tmp_path, mdc):
    """One of a row's two photos shows its colour, and the other is noise or is missing."""
    table, rng = read(make_photos(tmp_path / "bars", 240)), np.random.default_rng(0)
    noise = make_scenes(tmp_path, 240)["image"].where(rng.random(240) < 0.5, "")
    pairs = np.column_stack(["bars/" + table["image"], noise])
    pairs[::2] = pairs[::2, ::-1].copy()
    cells = {"front": pairs[:, 0], "back": pairs[:, 1]}
    cells = cells if layout == "columns" else {"photos": ["; ".join(filter(None, own)) for own in pairs]}
    pd.DataFrame(cells).assign(colour=table["colour"]).to_csv("t.csv", index=False)
    flags = (
        [f"--{key}={value}" for key, value in tiny.items()] if recipe == "fast" else [*TINY, "--trainer.max_epochs=10"]
    )
    mdc("run", "t.csv", "--out=run", f"--recipe={recipe}", "--inputs", *cells, *flags)
    assert json.loads(Path("run/metrics.json").read_text())["test"]["h_acc"] > 0.85
    model, rows = load("run"), read("t.csv")[:20]
    mdc("export", "run", "--out=m.onnx")
    exported, original = (own.classify(rows)["colour_confidence"].to_numpy() for own in (load("m.onnx"), model))
    assert exported == pytest.approx(original, abs=0.05)


def test_rows_that_share_a_photo_in_any_column_or_place_stay_on_one_side(tmp_path):
    names = make_scenes(tmp_path, 120)["image"].to_numpy()
    shutil.copy(names[1], "copy.jpg")
    table = pd.DataFrame({"front": names[:40], "more": names[40:80] + "|" + names[80:], "y": list("ab") * 20})
    table.loc[2, "more"], table.loc[3, "more"], table.loc[10:20, "more"] = names[0], f"{names[43]}|copy.jpg", ""
    table.to_csv("t.csv", index=False)
    groups = ImageTableDataModule("t.csv", "front", features=["front", "more"]).prepared.groups
    assert groups[0] == groups[2] != groups[1] == groups[3] and len(set(groups)) == 38
    table.assign(more=table["more"].replace(names[0], "gone.jpg")).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match=r"row 4: .*gone.jpg: no such file"):
        _ = ImageTableDataModule("t.csv", "front", features=["front", "more"]).spec


@pytest.mark.parametrize(
    "cell", ["a, 1.jpg;b.PNG", "a, 1.jpg | b.PNG", "a, 1.jpg,b.PNG,", "['a, 1.jpg', 'b.PNG']", "a, 1.jpg\r\nb.PNG"]
)
def test_a_list_of_photos_is_parted_only_after_a_suffix(cell):
    assert listed_photos(cell) == ["a, 1.jpg", "b.PNG"]


def test_a_gap_that_training_never_had_costs_as_much_confidence_as_the_number_was_worth(mdc):
    def table(rows, seed):
        own = noisy_table(rows, seed)[["f0", "f1", "f2"]]
        return own.assign(
            twin=2 * own["f1"], skewed=np.where(own["f0"] > -0.4, "a", "b"), sign=(own["f1"] > 0).astype(str)
        )

    table(600, 0).to_csv("t.csv", index=False)
    run("t.csv", "run", labels=["skewed", "sign"])
    new = table(300, 1).assign(f0=np.nan, f1=np.nan)
    answers = load("run").classify(new.iloc[:, :4])
    assert answers["skewed_confidence"].mean() == pytest.approx((answers["skewed"] == new["skewed"]).mean(), abs=0.08)
    assert answers["sign_confidence"].mean() > 0.9
    mdc("export", "run", "--out=m.onnx")
    for rows in (new, table(5, 2)):
        (confidence,) = onnxruntime.InferenceSession("m.onnx").run(
            ["confidence"], {"features": rows.iloc[:, :4].to_numpy("f4")}
        )
        assert confidence[:, 0] == pytest.approx(load("run").classify(rows)["skewed_confidence"], abs=0.01)


def test_rows_with_nothing_ticked_are_learned_where_they_are_common():
    rng = np.random.default_rng(0)
    ticks = pd.DataFrame(np.where(rng.random((400, 3)) < 0.35, "x", ""), columns=["cough", "fever", "rash"])
    ticks.assign(state=np.where((ticks == "").all(axis=1), "well", "ill")).to_csv("t.csv", index=False)
    assert run("t.csv", "run", labels=["state"])["test"]["h_acc"] == 1


def test_a_placeholder_does_not_make_one_group_of_its_rows(fresh):
    table = fresh.assign(image=fresh["image"].where(fresh.index >= 60, fresh["image"][0]))
    assert len(set(ImageTableDataModule(table, features=INPUTS).prepared.groups)) == len(table)


def test_fine_tuning_on_a_coarse_table_keeps_the_parents_rows():
    def table(rows, seed):
        rng = np.random.default_rng(seed)
        own = pd.DataFrame(rng.choice(list("abcde"), (rows, 2)), columns=["p", "q"])
        return own.assign(y=np.where((own["p"] < own["q"]) ^ (rng.random(rows) < 0.3), "u", "v"))

    run(table(1500, 0), "parent", labels=["y"])
    run(table(150, 1).assign(split=np.resize(["train", "train", "test"], 150)), "child", init_from="parent")
    assert len(load("child").module.memory.target) > 900
