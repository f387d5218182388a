import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import read
from sklearn.metrics import f1_score

from mdc_lightning import InputError, run
from mdc_lightning.workflows.score import score


def test_classify_and_score_reproduce_metrics_json(paper_run, photos, mdc):
    mdc("classify", paper_run, photos.parent / "images", "--out=answers.csv", "--probabilities")
    mdc("score", "answers.csv", paper_run / "config.yaml", "--out=scores.json")
    scored, expected = (
        json.loads(path.read_text())["test"] for path in (Path("scores.json"), paper_run / "metrics.json")
    )
    assert scored.pop("dimensions").keys() == expected.pop("dimensions").keys()
    assert scored.pop("intervals") == expected.pop("intervals")
    assert scored == pytest.approx(expected)


def test_the_interval_of_an_accuracy_is_the_binomial_one(mdc, caplog):
    truth = "image,c\n" + "".join(f"{row}.jpg,{'xy'[row % 2]}\n" for row in range(400))
    Path("truth.csv").write_text(truth)
    Path("theirs.csv").write_text(truth.replace("0.jpg,x", "0.jpg,y").replace("5.jpg,y", "5.jpg,x"))
    mdc("score", "theirs.csv", "truth.csv", "--out=s.json")
    interval = json.loads(Path("s.json").read_text())["all"]["intervals"]["h_acc"]
    assert interval == pytest.approx([0.8 - 1.96 * 0.02, 0.8 + 1.96 * 0.02], abs=0.01)
    assert "95% intervals (all): H-Acc 7" in caplog.text


def test_score_matches_any_order_and_counts_an_empty_answer_as_wrong(mdc):
    Path("truth.csv").write_text("image,c\na/1.jpg,x\nb/1.jpg,y\n3.jpg,y\n4.jpg,\n5.jpg,z\n")
    Path("theirs.csv").write_text("Image;C\n5.jpg;\n/data/b/1.jpg;y\n4.jpg;x\n/data/a/1.jpg;x\n3.jpg;w\n")
    mdc("score", "theirs.csv", "truth.csv", "--out=s.json")
    scored = json.loads(Path("s.json").read_text())["all"]
    expected = f1_score(list("xyyz"), list("xyw-"), labels=list("xyz"), average="macro")
    assert (scored["h_acc"], scored["mean_class_f1"], scored["mean_macro_auc"]) == (
        0.5,
        pytest.approx(expected),
        None,
    )
    for rows, message in (
        ("3.jpg,y", "lacks 4 of the 5"),
        ("1.jpg,y", "could be"),
        ("3.jpg,y\n3.jpg,x", "differing rows"),
    ):
        Path("theirs.csv").write_text(f"image,c\n{rows}\n")
        assert message in mdc("score", "theirs.csv", "truth.csv", status=2)


def test_a_runs_test_rows_stay_its_own_after_the_table_is_edited(mdc):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 3))).add_prefix("x").assign(y=rng.choice(list("abc"), 300))
    table.to_csv("t.csv", index=False)
    expected = run("t.csv", "run", labels=["y"], settings={"choose": ["forest"]})["test"]
    table.loc[:4, "y"] = "a"
    table.sample(frac=1, random_state=0).to_csv("t.csv", index=False)
    mdc("classify", "run", "t.csv", "--out=o.csv")
    scored = score("o.csv", "run")["test"]
    assert scored["rows"] == expected["rows"] and scored["h_acc"] == pytest.approx(expected["h_acc"], abs=0.09)
    assert score("o.csv", "run", split="all")["all"]["h_acc"] > 0.75


def test_only_columns_that_are_predictions_are_scored(features):
    wrong = read(features).assign(big="no", kind="01")
    wrong.to_csv("o.csv", index=False)
    with pytest.raises(InputError, match=r"'x1', 'x2', 'x3', 'shop'.*--labels"):
        score("o.csv", features)
    wrong.assign(big_confidence=1).to_csv("o.csv", index=False)
    assert list(score("o.csv", features)["all"]["dimensions"]) == ["big", "kind"]


@pytest.mark.parametrize("key", ["id", "row"])
def test_rows_are_matched_by_an_identifier_that_both_tables_have(key, features):
    truth = read(features).assign(**{key: range(1, 301)})
    truth.to_csv("t.csv", index=False)
    truth[[key, "big"]].sample(frac=1, random_state=0).to_csv("o.csv", index=False)
    assert score("o.csv", "t.csv", ["big"])["all"]["h_acc"] == 1


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        ("row,y\n1,red\n2,blue\n3,red\n", "from 0 to 2"),
        ("y\nred.\nblue\nred.\n", "'red.' in 'y', where the truth has 'red'"),
    ],
)
def test_predictions_that_would_be_misread_are_refused(theirs, message):
    Path("t.csv").write_text("x,y\n1,red\n2,blue\n3,red\n")
    Path("o.csv").write_text(theirs)
    with pytest.raises(InputError, match=message):
        score("o.csv", "t.csv", ["y"])
