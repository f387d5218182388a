"""The real wandb client, offline."""

import json
import shutil
import struct
from collections import defaultdict
from pathlib import Path

import pytest
import wandb
from helpers import TINY, finish, start
from wandb.proto.wandb_internal_pb2 import Record

from mdc_lightning import load


def recorded(folder):
    """An offline run's records by kind. The file is a LevelDB log: blocks of 32 KiB, cut into fragments."""
    (path,) = Path(folder).glob("wandb/offline-run-*/*.wandb")
    data, position, pending, records = path.read_bytes(), 7, b"", defaultdict(list)
    while position + 7 <= len(data):
        if (left := -position % 32768) and left < 7:
            position += left
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):
            record, pending = Record.FromString(pending), b""
            records[record.WhichOneof("record_type")].append(getattr(record, record.WhichOneof("record_type")))
    history = {
        item.key or ".".join(item.nested_key): item.value_json for row in records["history"] for item in row.item
    }
    return records, history


def test_each_stage_is_a_run_of_one_group_with_metrics_tables_and_lineage(photos, mdc):
    mdc("run", photos, "--out=run", "--recipe=paper", "--trainer.max_epochs=1", "--wandb", "shoes", *TINY)
    stages = ["teacher-colour", "teacher-type", "student-embedding", "student-classifier"]
    runs = {name: recorded(f"run/{name}") for name in (*stages, ".")}
    started = [records["run"][0] for records, _ in runs.values()]
    assert len({run.run_id for run in started}) == 5 and len({(run.project, run.run_group) for run in started}) == 1
    assert started[0].project == "shoes" and started[0].run_group.startswith("run-")

    history, results = runs["student-classifier"][1], json.loads(Path("run/metrics.json").read_text())
    expected = [
        "val/i_acc",
        "val/mean_macro_f1",
        "val/mean_macro_auc",
        "val/colour/macro_f1",
        "train/classification",
    ]
    assert {*expected, "train/classifier_distillation"} <= set(history)
    assert abs(float(history["val/h_acc"]) - results["val"]["h_acc"]) < 1e-6
    assert float(runs["."][1]["test.h_acc"]) == results["test"]["h_acc"]
    assert '"phase": "classifier"' in json.dumps({i.key: json.loads(i.value_json) for i in started[3].config.update})
    tables = [json.loads(path.read_text()) for path in Path("run/student-classifier").rglob("*.table.json")]
    assert len(tables) == 4 and sum("recall" in table["columns"] for table in tables) == 2

    models = {name: next(a for a in runs[name][0]["artifact"] if a.type == "model") for name in stages}
    parents = json.loads(models["student-classifier"].metadata)["parents"]
    assert parents == [f"{models[name].name}:latest" for name in stages[:3]]
    assert not list(Path("run").rglob("*.png"))


def test_nothing_is_logged_unless_asked(paper_run):
    assert not list(paper_run.rglob("wandb"))


@pytest.mark.slow
def test_with_no_key_it_goes_offline_and_photos_are_logged_on_request(photos, tmp_path):
    # Should the fallback break, the client finds only a closed port on this machine.
    keyless = {"WANDB_MODE": "online", "WANDB_API_KEY": "", "NETRC": str(tmp_path / "none")}
    keyless["WANDB_BASE_URL"] = "http://127.0.0.1:9"
    words = [
        "compare",
        photos,
        "--out=run",
        "--methods=M-Head",
        "--seeds=0",
        "--wandb",
        "--wandb.photos=true",
        *TINY,
    ]
    _, err = finish(start("-m", "mdc_lightning", *words, "--trainer.max_steps=1", "--model.lr=1e-9", env=keyless))
    assert "no API key" in err and list(Path("run/seed-0").rglob("*.png"))
    assert any(key.startswith("comparison") for key in recorded("run")[1])


def test_the_student_takes_a_teacher_by_artifact_name(paper_run, mdc, monkeypatch):
    class Registry:
        def artifact(self, name, type):
            self.stage = {"team/shoes/colour:v1": "teacher-colour"}[name]
            return self

        def download(self, root):
            return str(Path(shutil.copy(paper_run / self.stage / "model.ckpt", root)).parent)

    monkeypatch.setattr(wandb, "Api", Registry)
    teachers = json.dumps(["wandb:team/shoes/colour:v1", str(paper_run / "teacher-type")])
    student = mdc("fit", "--config", paper_run / "student-embedding/config.yaml", "--model.teachers", teachers).strip()
    assert (
        load(student)
        .module.network.heads[0]
        .weight.equal(load(paper_run / "student-embedding").module.network.heads[0].weight)
    )


@pytest.mark.slow
def test_under_a_sweep_each_stage_has_its_own_run_which_a_resumed_fit_continues(photos):
    words = ["-m", "mdc_lightning", "run", photos, "--out=run", "--wandb=team/shoes", "--trainer.max_epochs=2", *TINY]
    sweep = {"WANDB_RUN_ID": "given", "WANDB_SWEEP_ID": "sweep", "WANDB_PROJECT": "shoes"}
    cut_off = start(*words, "--trainer.max_time={microseconds: 1}", env=sweep)
    assert "ran out" in cut_off.communicate()[1]
    records, _ = recorded("run/m-head")
    shutil.rmtree("run/m-head/wandb")
    finish(start(*words, env=sweep))
    first, second, whole = records["run"][0], recorded("run/m-head")[0]["run"][0], recorded("run")[0]["run"][0]
    assert first.run_id == second.run_id != whole.run_id == "given" and (first.entity, first.project) == (
        "team",
        "shoes",
    )
    assert [(own.glob_name, own.step_metric) for own in records["metric"] if own.glob_name] == [
        ("*", "trainer/global_step")
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["_netrc", ".netrc"])
def test_a_key_that_wandb_finds_is_used(name, tmp_path):
    """The client gets as far as asking to be online. Its address is a closed port on this machine."""
    (tmp_path / name).write_text(f"machine 127.0.0.1:9\n  login user\n  password {'a' * 40}\n")
    (tmp_path / name).chmod(0o644)
    script = """
import pathlib, wandb
from mdc_lightning.recipes.recipe import Tracking
from mdc_lightning.training.tracking import start_run
wandb.init = lambda **named: print(named["mode"]) or exit()
start_run(Tracking("shoes"), pathlib.Path("."), {})
"""
    online = {
        "WANDB_MODE": "online",
        "WANDB_BASE_URL": "http://127.0.0.1:9",
        "HOME": str(tmp_path),
        "WANDB_SILENT": "true",
    }
    out, _ = finish(start("-c", script, env=online | {"WANDB_API_KEY": "", "NETRC": ""}))
    assert out.strip() == "None"
