"""Round the loop of editing, filling, retraining, fine-tuning and scoring, a score is that of fresh rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit, h_acc, make_scenes, noisy_table, read, trainer
from PIL import Image

from mdc_lightning import InputError, load, run
from mdc_lightning.checkpoints import read_spec
from mdc_lightning.data import FeatureTableDataModule, ImageTableDataModule
from mdc_lightning.modules import MultiHead
from mdc_lightning.tables.sides import TEST
from mdc_lightning.workflows.score import score

LABELS = ["kind", "grade"]
FRESH = noisy_table(3000, seed=99)
FOREST = {"choose": ["forest"], "stages.forest.model.base_options": {"n_estimators": 30}}
MLP = {"choose": ["mlp"], "trainer.max_epochs": 1}
QUICK = {"trainer.max_epochs": 1, "data.image_size": 16}


def train(table, name="run", settings=FOREST, labels=LABELS, **options):
    table.to_csv(f"{name}.csv", index=False)
    return run(f"{name}.csv", name, labels=labels, settings=settings, **options)["test"]


def assert_true(reported, name="run", fresh=FRESH):
    """Within three standard errors."""
    assert reported["h_acc"] == pytest.approx(h_acc(load(name), fresh), abs=3 * 0.5 / reported["rows"] ** 0.5)


def sides(data):
    return {split: set(data.prepared.keys[data.rows(split)]) for split in ("train", "val", "test")}


def rows_tested(model, table, kind=FeatureTableDataModule):
    table.to_csv("tested.csv", index=False)
    return kind("tested.csv").prepared_for(*read_spec(model)).scored_rows("test")


@pytest.fixture
def filled(mdc):
    table = noisy_table(900)
    table.loc[300:, LABELS] = ""
    first = train(table, "first")
    mdc(
        "classify",
        "first",
        "first.csv",
        "--fill",
        "--out=filled.csv",
        "--min-accuracy=0.6",
        "--probabilities",
        "--top-k=2",
    )
    return first, read("filled.csv")


def test_a_models_untouched_guesses_are_no_labels_and_its_other_columns_no_inputs(filled):
    first, table = filled
    assert (table[LABELS] != "").all(axis=None)
    assert train(table) == first
    assert list(load("run").schema.inputs) == [f"f{j}" for j in range(6)]


def test_corrected_and_confirmed_cells_count_and_survive_a_refill(filled, mdc):
    _, table = filled
    table.loc[400, "kind"] = "k9"
    table.loc[401, "kind_confidence"] = ""
    table.loc[402, "kind"] = table["kind"][402].upper()
    table.to_csv("edited.csv", index=False)
    mdc("classify", "first", "edited.csv", "--fill", "--out=again.csv", "--probabilities")
    for path in ("edited.csv", "again.csv"):
        cells = FeatureTableDataModule(path, labels=LABELS).cells.iloc[300:]
        assert cells["kind"][cells["kind"] != ""].tolist() == ["k9", table["kind"][401]]
        assert (cells["grade"] == "").all()
    assert read("again.csv")["kind"][400] == "k9"


def test_renaming_classes_or_the_column_turns_no_guess_into_a_label(filled):
    first, table = filled
    assert train(table.assign(kind=table["kind"].str.replace("k", "kind "))) == first
    with pytest.raises(InputError, match="kind_model_guess"):
        train(table.rename(columns={"kind": "Kind"}), "renamed")
    with pytest.raises(InputError, match="its name was changed"):
        train(table.rename(columns=str.upper), "renamed")


def test_a_users_own_confidence_beside_an_input_erases_nothing():
    noisy_table(50).assign(f0_confidence=np.linspace(0, 1, 50)).to_csv("t.csv", index=False)
    data = FeatureTableDataModule("t.csv", labels=LABELS)
    assert data.inputs.shape == (50, 7) and data.inputs[:, 0].std() > 0.5


def test_rows_that_were_copied_many_times_stay_together():
    pd.concat([noisy_table(40)] * 12).to_csv("t.csv", index=False)
    split = FeatureTableDataModule("t.csv", labels=LABELS).prepared.split
    assert (split.reshape(12, 40) == split[:40]).all()


def test_new_rows_of_a_known_group_take_its_side():
    train(
        noisy_table(200).assign(patient=[f"p{row % 50}" for row in range(200)]),
        settings=MLP | {"data.group": "patient"},
    )
    before = read_spec("run")[1].own.split[:50]
    later = noisy_table(100, seed=1).assign(patient=[f"p{row}" for row in range(100)])
    later.to_csv("later.csv", index=False)
    assert (FeatureTableDataModule("later.csv", init_from="run").prepared.split[:50] == before).all()
    assert set(rows_tested("run", later)) == set(np.flatnonzero(before == TEST))


@pytest.mark.parametrize("edit", ["rounded", "one column, then sorted"])
def test_rows_are_known_after_edits_to_most_of_them(edit):
    table = noisy_table(400)
    train(table[:300], settings=MLP)
    edited = table.round(2) if edit == "rounded" else table.assign(f3=table["f3"] + 0.5).sort_values("f0")
    held_out = FeatureTableDataModule("run.csv", labels=LABELS).rows("test")
    assert set(edited.index[rows_tested("run", edited)]) == set(held_out)


def test_guesses_with_no_copy_to_compare_are_no_labels_either(filled):
    first, table = filled
    assert train(table[[name for name in table if "_model_guess" not in name]]) == first


def test_labels_that_fill_carried_along_are_not_scored_as_answers(filled):
    with pytest.raises(InputError, match="classify without --fill"):
        score("filled.csv", "first")
    noisy_table(900).to_csv("truth.csv", index=False)
    scored = score("filled.csv", "truth.csv", LABELS)["all"]
    assert scored["rows"] == 600
    assert scored["h_acc"] == pytest.approx(h_acc(load("first"), noisy_table(900)[300:]))


@pytest.mark.parametrize(
    "extra",
    [
        {"logged": pd.date_range("2024-01-01", periods=900, freq="h")},
        {"sku": [f"AB-{row}" for row in range(900)]},
        {"sku": np.random.default_rng(0).choice(10**8, 900, replace=False)},
        {"code": np.random.default_rng(0).choice(10**8, 900, replace=False)},
        {"remark": [f"Entry {row} by {'abcdef'[row % 6]}x" for row in range(900)]},
    ],
    ids=lambda extra: str(next(iter(extra.items()))[1][0]),
)
def test_copies_stay_on_one_side_whatever_else_tells_them_apart(extra):
    pd.concat([noisy_table(300)] * 3).assign(**extra).to_csv("t.csv", index=False)
    split = FeatureTableDataModule("t.csv", labels=LABELS).prepared.split
    assert (split.reshape(3, 300) == split[:300]).all() and len(set(split)) == 3


def test_copies_of_rows_with_only_coarse_columns_do_not_flatter():
    def coarse(table):
        extra = {f"g{j}": np.random.default_rng(j).integers(4, size=len(table)) for j in range(4)}
        return table.assign(**{f"f{j}": table[f"f{j}"].round() for j in range(6)}, **extra)

    assert_true(train(pd.concat([coarse(noisy_table(500))] * 3)), fresh=coarse(FRESH))


def test_a_split_that_the_table_gives_keeps_its_test_rows_and_does_not_train_on_their_copies():
    table = noisy_table(600).assign(split=["train", "test"] * 300)
    reported = train(pd.concat([table, table.assign(split="train")]))
    assert reported["rows"] == 300
    assert_true(reported)


@pytest.mark.parametrize(
    "edit", ["none", "deleted and shuffled", "pasted twice", "in tens", "two batches", "in pairs", "times"]
)
def test_a_running_number_is_no_input_unless_it_is_named(edit):
    table = noisy_table(600).sort_values("kind").assign(No=range(1, 601))
    table = {
        "none": table,
        "two batches": table.assign(No=[*range(300)] * 2),
        "in pairs": table.assign(No=table["No"] // 2),
        "times": table.assign(No=1.7e9 + table["No"] ** 2),
        "deleted and shuffled": table.sample(frac=0.7, random_state=0),
        "pasted twice": pd.concat([table, table]),
        "in tens": table.assign(No=table["No"] * 10 + 5000).drop(index=[3, 77]),
    }[edit]
    table.assign(price=np.random.default_rng(0).integers(10**6, size=600)[table.index]).to_csv("t.csv", index=False)
    roles = FeatureTableDataModule("t.csv", labels=LABELS).roles
    assert "No" not in roles.inputs and "price" in roles.inputs and "counts the rows" in roles.describe()
    assert "No" in FeatureTableDataModule("t.csv", labels=LABELS, features=["No", "f0"]).roles.inputs


def test_photos_saved_again_or_resized_stay_with_their_originals(tmp_path, mdc):
    table = make_scenes(tmp_path, 60)
    for row in range(60):
        side = (48, 24, 100)[row % 3]
        Image.open(f"images/{row}.jpg").resize((side, side)).save(f"images/again-{row}.jpg", quality=60)
    pd.concat([table, table.replace("images/", "images/again-", regex=True)]).to_csv("t.csv", index=False)
    split = ImageTableDataModule("t.csv").prepared.split
    assert (split[:60] == split[60:]).all() and len(set(split)) == 3
    text = mdc("inspect", "t.csv")
    assert "one side of a split: 60" in text and "'images/1.jpg', 'images/again-1.jpg'" in text


def test_lookalike_photos_are_not_chained_into_one_group(tmp_path, mdc):
    """A fixed camera: one scene, in which a small patch changes."""
    make_scenes(tmp_path, 1)
    for row in range(100):
        pixels = np.array(Image.open("images/0.jpg"))
        pixels[20:28, 20:28] = np.random.default_rng(row).integers(256, size=(8, 8, 3))
        Image.fromarray(pixels).save(f"{row}.png")
    pd.DataFrame({"image": [f"{row}.png" for row in range(100)], "y": list("ab") * 50}).to_csv("t.csv", index=False)
    assert 17 <= len(ImageTableDataModule("t.csv").rows("test")) <= 23


@pytest.mark.slow
def test_no_ancestors_training_row_is_ever_held_out(tmp_path):
    table = make_scenes(tmp_path, 150)
    table[:60].to_csv("a.csv", index=False)
    run("a.csv", "a", settings=QUICK)
    table[60:100].to_csv("b.csv", index=False)
    run("b.csv", "b", init_from="a", settings=QUICK | {"data.image_size": 24})
    for row in range(0, 60, 2):
        Image.open(f"images/{row}.jpg").resize((40, 40)).save(f"images/{row}.jpg", quality=70)
    table.sample(frac=1, random_state=0).to_csv("c.csv", index=False)
    first, second, third = (
        sides(ImageTableDataModule(f"{name}.csv", init_from=parent, image_size=size))
        for name, parent, size in (("a", None, 16), ("b", "a", 24), ("c", "b", None))
    )
    for split, rows in third.items():
        assert rows > first[split] | second[split]


def test_fine_tuning_on_an_edited_table_keeps_every_row_on_its_side():
    table = noisy_table(500)
    train(table[:400], settings=MLP)
    before = FeatureTableDataModule("run.csv", labels=LABELS).prepared.split
    table.loc[:399:7, "f2"] += 0.01
    table.loc[:50, "kind"] = "k1"
    table.to_csv("new.csv", index=False)
    after = FeatureTableDataModule("new.csv", init_from="run").prepared.split
    assert (after[:400] == before).all() and len(set(after[400:])) == 3


def test_rows_marked_test_that_the_parent_trained_on_are_not_scored():
    table = noisy_table(300)
    train(table, settings=MLP)
    trained = FeatureTableDataModule("run.csv", labels=LABELS).rows("train")
    marked = table.assign(split=["train", "test"] * 150)
    marked.to_csv("new.csv", index=False)
    expected = set(range(1, 300, 2)) - set(trained)
    assert set(FeatureTableDataModule("new.csv", init_from="run").rows("test")) == expected
    assert set(rows_tested("run", marked)) <= expected


def test_a_module_refuses_a_parent_that_its_data_does_not_know_of_and_the_command_links_them(tmp_path, mdc):
    make_scenes(tmp_path, 60).to_csv("t.csv", index=False)
    fit(MultiHead, ImageTableDataModule("t.csv", image_size=8), save="a.ckpt", backbone="small")
    other = ImageTableDataModule("t.csv", image_size=8, seed=1)
    with pytest.raises(InputError, match=r"has trained on .* data\.init_from"):
        fit(MultiHead, other, backbone="small", init_from="a.ckpt")
    data = ["--data=ImageTableDataModule", "--data.table=t.csv", "--data.image_size=8", "--data.seed=1"]
    mdc(
        "fit",
        "--model=MultiHead",
        "--model.backbone=small",
        "--model.init_from=a.ckpt",
        *data,
        "--trainer.max_steps=1",
        "--out=b",
    )
    assert (read_spec("b")[1].own.split == read_spec("a.ckpt")[1].own.split).all()


def test_rows_with_coarse_features_are_told_apart_by_their_order_or_not_at_all():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(3, size=(1001, 4))).add_prefix("x").assign(y=rng.choice(list("ab"), 1001))
    train(table[:1000], settings={"choose": ["logistic"]}, labels=["y"])
    held_out = FeatureTableDataModule("run.csv", labels=["y"]).rows("test")
    assert len(held_out) == 200 and (rows_tested("run", table) == held_out).all()
    shorter = table[:1000].drop(index=range(500, 505))
    assert set(shorter.index[rows_tested("run", shorter)]) == set(held_out) - set(range(500, 505))
    with pytest.raises(InputError, match="too coarse to tell"):
        rows_tested("run", table.sample(frac=1, random_state=0))
    assert len(rows_tested("run", table.sample(frac=1, random_state=0).assign(split="test"))) == 1001


@pytest.mark.parametrize("old_rows", [0, 3, 60, 300])
def test_whatever_the_overlap_no_training_row_is_tested(old_rows):
    table = noisy_table(300)
    table.to_csv("t.csv", index=False)
    data = FeatureTableDataModule("t.csv", labels=LABELS)
    module = fit(MultiHead, data, save="m.ckpt")
    mixed = pd.concat([table[:old_rows], FRESH[:100].set_axis(range(1000, 1100))]).sample(frac=1, random_state=0)
    tested = set(mixed.index[rows_tested("m.ckpt", mixed)])
    held_out = {row for row in data.rows("test") if row < old_rows}
    assert tested == (held_out if old_rows >= 60 else held_out | set(range(1000, 1100)))
    assert trainer().test(module, FeatureTableDataModule("tested.csv"), verbose=False)[0]["test/rows"] == len(tested)


def test_a_run_whose_rows_can_no_longer_be_recognised_is_not_scored_on_them(mdc):
    table = noisy_table(300)
    train(table)
    table.round(2).sort_values("f0").to_csv("run.csv", index=False)
    mdc("classify", "run", "run.csv", "--out=o.csv")
    assert "none of the run's rows" in mdc("score", "o.csv", "run", status=2)
