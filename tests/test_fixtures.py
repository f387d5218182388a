"""Checkpoints and run folders in each released format, which every later release must open. Never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import read

from mdc_lightning import InputError, load, run
from mdc_lightning.tables.sides import TEST
from mdc_lightning.workflows.score import score

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format-*/*.ckpt")), ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_a_released_checkpoint_gives_the_answers_that_it_gave(path):
    recorded = json.loads(path.with_name("answers.json").read_text())
    model = load(path)
    photos = "image" in model.schema.inputs
    inputs = np.array(recorded["photos"], dtype=np.uint8) if photos else pd.DataFrame(recorded["features"])
    expected = pd.DataFrame(recorded["answers"][path.stem])
    pd.testing.assert_frame_equal(model.classify(inputs), expected, check_dtype=False, atol=1e-4)


@pytest.fixture(params=["photos", "features", "coarse"])
def released(request, tmp_path):
    """A released run's folder with its table, in the working folder. Gives the table's name and the test metrics."""
    shutil.copytree(FIXTURES / "format-1/folders" / request.param, tmp_path, dirs_exist_ok=True)
    for config in tmp_path.rglob("config.yaml"):
        config.write_text(config.read_text().replace(f"/released/{request.param}", str(tmp_path)))
    metrics = json.loads(Path("run/metrics.json").read_text())["test"]
    return "labels.csv" if request.param == "photos" else "table.csv", metrics


def test_a_released_run_gives_its_answers_and_its_score(released, mdc):
    table, metrics = released
    mdc("classify", "run", table, "--out=o.csv")
    pd.testing.assert_frame_equal(pd.read_csv("o.csv"), pd.read_csv("answers.csv"), atol=1e-4)
    scored = score("o.csv", "run")["test"]
    assert (scored["rows"], scored["h_acc"]) == (metrics["rows"], pytest.approx(metrics["h_acc"]))


def test_a_released_run_repeats_from_its_config_and_reopens_in_its_folder(released):
    _, metrics = released
    before = Path("run/model.ckpt").read_bytes()
    assert run("run/config.yaml", "again")["test"]["rows"] == metrics["rows"]
    assert load("again").labels == load("run").labels
    assert run("run/config.yaml", "run")["test"]["h_acc"] == pytest.approx(metrics["h_acc"])
    assert Path("run/model.ckpt").read_bytes() == before


@pytest.mark.parametrize("released", ["features"], indirect=True)
def test_a_released_folder_is_refused_to_renamed_classes(released):
    read("table.csv").replace({"yes": "yes!"}).to_csv("table.csv", index=False)
    with pytest.raises(InputError, match="other data"):
        run("run/config.yaml", "run")


@pytest.mark.parametrize("released", ["photos", "features"], indirect=True)
def test_fine_tuning_a_released_model_tests_on_the_rows_that_it_held_out(released):
    table, metrics = released
    read(table).sample(frac=1, random_state=0).to_csv("new.csv", index=False)
    assert run("new.csv", "new", init_from="run", settings={"trainer.max_epochs": 1})["test"]["rows"] == metrics["rows"]
    child, parent = load("new").module.provenance.generations
    assert set(child.rows.digests[child.split == TEST]) == set(parent.rows.digests[parent.split == TEST])
