import io

import numpy as np
import pandas as pd
import pytest
from helpers import read
from sklearn.metrics import roc_auc_score

from mdc_lightning import audit

pytestmark = pytest.mark.slow


def plain_table(rows=240):
    """Three well-parted clusters. ``kind`` names them, and ``tags`` has several values for each."""
    rng = np.random.default_rng(0)
    cluster = rng.integers(3, size=rows)
    table = pd.DataFrame((rng.normal(size=(rows, 3)) + 8 * np.eye(3)[cluster]).round(4)).add_prefix("f")
    return table.assign(kind=np.array(["boot", "sandal", "=cap"])[cluster], tags=np.array(["a,b", "b", "c,a"])[cluster])


def test_planted_mistakes_come_first_with_their_true_labels_even_when_copied(mdc):
    clean = plain_table()
    table = clean.copy()
    table.loc[[3, 50], "kind"] = [{"boot": "sandal"}.get(label, "boot") for label in clean.loc[[3, 50], "kind"]]
    table.loc[7, "kind"] = "bot"
    table.loc[clean.index[clean.tags == "b"][0], "tags"] = "b,c"
    table.loc[100:119, "kind"] = ""
    # A model that had trained on any of these would agree with the others.
    table = pd.concat([table, *[table.loc[[3]]] * 5], ignore_index=True)
    table.to_csv("table.csv", index=False)
    command = "audit", "table.csv", "--labels", "kind", "tags", "--data.multi_valued=[tags]", "--folds=2"
    cells = read(io.StringIO(mdc(*command)))

    assert list(cells)[:5] == ["row", "dimension", "label", "suggestion", "confidence"]
    assert len(cells) == 2 * len(table) - 20
    assert not cells.duplicated(["row", "dimension"]).any()
    assert cells["label_probability"].astype(float).is_monotonic_increasing
    worst = cells.head(9).set_index(["dimension", "row"])["suggestion"].str.lstrip("'")
    truth = {("kind", str(row)): clean.kind[row if row < 240 else 3] for row in (3, 7, 50, *range(240, 245))}
    assert worst.to_dict() == truth | {("tags", str(clean.index[clean.tags == "b"][0])): "b"}
    assert (cells["label"] == cells["suggestion"])[9:].all()


def test_no_cell_is_judged_by_a_model_that_knows_it():
    table = plain_table(200).assign(kind=np.random.default_rng(1).choice(["a", "b"], 200))
    cells = audit(table.drop(columns="tags"), labels=["kind"], folds=2)
    chance_of_a = cells["label_probability"].where(cells["label"] == "a", 1 - cells["label_probability"])
    assert roc_auc_score(cells["label"] == "a", chance_of_a) < 0.7


def test_photos_are_audited_into_a_workbook_that_keeps_every_label(photos, tiny, mdc):
    table = read(photos)
    table["image"] = [str(photos.parent / name) for name in table["image"]]
    wrong = table.index[table.colour == "red"][0]
    table.loc[wrong, "colour"] = "green"
    cells = audit(table, "audit.xlsx", folds=2, settings=tiny)
    assert cells.iloc[0, :4].tolist() == [table.image[wrong], "colour", "green", "red"]
    table.to_csv("table.csv", index=False)
    described = [mdc("inspect", name).partition("\n\n")[2].partition("\n\n")[2] for name in ("table.csv", "audit.xlsx")]
    assert described[0] == described[1]


def test_mistakes_in_the_command_are_told_before_any_training(features, mdc):
    assert "end it in" in mdc("audit", features, "--labels", "big", "--out=audit.pdf", status=2)
    assert "at least 2" in mdc("audit", features, "--labels", "big", "--folds=1", status=2)
    assert "would overwrite the input" in mdc("audit", features, "--labels", "big", "--out", features, status=2)
