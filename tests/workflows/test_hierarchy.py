"""Answers that agree with each other."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import read

from mdc_lightning import load, run
from mdc_lightning.hierarchy import Hierarchy
from mdc_lightning.labels import LabelSpace

LABELS = ["department", "kind", "product"]
FEATURES = ["f0", "f1", "f2"]


def catalogue(rows, seed=0):
    """Twelve products, of six kinds, in three departments. The features leave much doubt."""
    rng = np.random.default_rng(seed)
    product = rng.integers(12, size=rows)
    centres = np.random.default_rng(99).normal(size=(12, 3))
    table = pd.DataFrame((centres[product] + rng.normal(size=(rows, 3))).round(3), columns=FEATURES)
    names = {"department": product // 4, "kind": product // 2, "product": product}
    return table.assign(**{name: [f"{name} {k}" for k in codes] for name, codes in names.items()})


def rules_of(cells):
    labels = LabelSpace.fit(cells)
    return {(rule.child, rule.parent) for rule in Hierarchy.find(labels.encode(cells), labels).rules}


def impossible(answers):
    possible = catalogue(500)[LABELS].drop_duplicates()
    return 1 - len(answers[LABELS].merge(possible)) / len(answers)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("shop"), catalogue(600)
    table.loc[7, "department"] = "department 0" if table.loc[7, "department"] != "department 0" else "department 1"
    table.to_csv(folder / "t.csv", index=False)
    run(folder / "t.csv", folder / "run", labels=LABELS, settings={"choose": ["mlp"], "trainer.max_epochs": 10})
    return folder


def test_a_rule_needs_evidence_and_survives_a_few_wrong_labels():
    cells, rng = catalogue(600)[LABELS], np.random.default_rng(5)
    cells.loc[:5, "department"] = "department 0"
    cells["nearly constant"] = np.where(np.arange(600) % 100, "no", "yes")
    cells["nearly unique"] = rng.integers(5000, size=600).astype(str)
    cells["related"] = cells["kind"].where(rng.random(600) < 0.8, rng.permutation(cells["kind"]))
    assert rules_of(cells) == {("product", "kind"), ("product", "department"), ("kind", "department")}
    assert not rules_of(cells[:15])


def test_pairs_that_are_merely_unseen_make_no_rule():
    pairs = [(str(a), str(b)) for a in range(10) for b in range(9) if a + b < 12]
    assert not rules_of(pd.DataFrame(pairs * 20, columns=["colour", "background"]))


def test_a_class_with_two_parents_keeps_both_and_one_with_none_may_have_any():
    cells = catalogue(900)[["kind", "product"]]
    cells.loc[cells.index[cells["product"] == "product 0"][::3], "kind"] = "kind 5"
    cells.loc[cells["product"] == "product 2", "kind"] = ""
    labels = LabelSpace.fit(cells)
    (family,) = Hierarchy.find(labels.encode(cells), labels).families
    kinds = pd.DataFrame(family.combinations, columns=family.dimensions).groupby(1)[0].agg(set)
    found = [kinds[labels.classes[1].index(f"product {k}")] for k in (0, 1, 2)]
    assert found == [{0, 5}, {0}, set(range(6))]


def test_a_misspelt_parent_breaks_the_rule_but_a_rare_one_goes_with_any_child():
    cells = catalogue(900)[["kind", "product"]]
    cells.loc[0, "kind"] = "knid"
    cells.loc[cells[1:].drop_duplicates("product").index[:6], "kind"] = "damaged"
    labels = LabelSpace.fit(cells)
    (rule,) = Hierarchy.find(labels.encode(cells), labels).rules
    assert np.flatnonzero(rule.broken_by(labels.encode(cells), labels)).tolist() == [0]


def test_fine_tuning_on_a_few_rows_keeps_the_rules(shop):
    catalogue(20, seed=3).assign(split="train").to_csv("few.csv", index=False)
    run("few.csv", "child", init_from=shop / "run", settings={"data.forget_classes": True, "trainer.max_epochs": 2})
    assert impossible(load("child").classify(catalogue(500, seed=1)[FEATURES])) == 0


def test_no_answer_is_impossible_in_torch_or_onnx(shop, mdc):
    fresh = catalogue(500, seed=1)
    answers = load(shop / "run").classify(fresh[FEATURES])
    settings = {"choose": ["mlp"], "trainer.max_epochs": 10, "data.hierarchy": False}
    run(shop / "t.csv", "free", labels=LABELS, settings=settings)
    assert impossible(answers) == 0 and impossible(load("free").classify(fresh[FEATURES])) > 0.05
    mdc("export", shop / "run", "--out=m.onnx")
    (exported,) = onnxruntime.InferenceSession("m.onnx").run(["labels"], {"features": fresh[FEATURES].to_numpy("f4")})
    assert (exported == load(shop / "run").labels.encode(answers)).all()


def test_the_cells_that_a_row_has_inform_the_others(shop):
    fresh, model = catalogue(300, seed=1), load(shop / "run")
    upwards = model.classify(fresh.assign(department="", kind="", product=fresh["product"].str.upper()), fill=True)
    assert upwards[["department", "kind"]].equals(fresh[["department", "kind"]].astype("str"))
    assert upwards["department_confidence"].between(0.99, 0.99999).all()  # One training row broke the rule.
    downwards = model.classify(fresh.assign(department="", product=""), fill=True)
    right = downwards["product"] == fresh["product"]
    assert impossible(downwards) == 0 and right.mean() == pytest.approx(
        downwards["product_confidence"].mean(), abs=0.08
    )
    assert right.mean() > 0.2 + (model.classify(fresh[FEATURES])["product"] == fresh["product"]).mean()


def test_an_earlier_guess_informs_nothing(shop):
    fresh, model = catalogue(100, seed=1), load(shop / "run")
    once = model.classify(fresh[FEATURES], fill=True)
    corrected = model.classify(once.assign(product=fresh["product"], product_confidence=""), fill=True)
    assert corrected["kind"].tolist() == fresh["kind"].tolist() != once["kind"].tolist()
    again = model.classify(once.assign(kind=""), fill=True)
    assert again["kind_confidence"].astype(float).tolist() == once["kind_confidence"].tolist()


def test_inspect_shows_the_hierarchy_and_the_row_that_breaks_it(shop, mdc):
    out = mdc("inspect", shop / "t.csv", "--labels", *LABELS)
    assert "product determines kind" in out and "Labels that break it: 2" in out
    assert f"row 9: the kind {read(shop / 't.csv')['kind'][7]!r}" in out
