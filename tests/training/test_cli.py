import json
from pathlib import Path

import pytest
import torch
import yaml
from helpers import ROOT, TINY, make_photos, read

from mdc_lightning import InputError, load
from mdc_lightning.checkpoints import read_spec
from mdc_lightning.data import ImageTableDataModule
from mdc_lightning.recipes.schedule import Schedule

CONFIGS = ROOT / "configs"
LETTER = ["--data.letters=2", "--data.head_rows=12", "--data.image_size=8", "--trainer.max_steps=2"]


def table_flags(table):
    return ["--data", "ImageTableDataModule", "--data.table", table]


def printed_h_acc(folder="lightning_logs"):
    latest = max(Path(folder).glob("*/logs/*/metrics.csv"), key=lambda path: path.stat().st_mtime_ns)
    return float(read(latest)["test/h_acc"].iloc[-1])


@pytest.mark.parametrize("config", sorted(CONFIGS.glob("methods/*.yaml")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_every_method_config_learns_through_the_cli(config, features, mdc):
    data = [
        "--config",
        CONFIGS / "data/feature_table.yaml",
        "--data.table",
        features,
        "--data.labels",
        "[big, kind]",
    ]
    data += ["--data.batch_size=32"]
    extra = ["--trainer.max_epochs=4"]
    if config.stem.startswith("student"):
        for j in range(2):
            mdc(
                "fit",
                "-c",
                CONFIGS / "methods/teacher.yaml",
                *data,
                *extra,
                "--model.dimension",
                j,
                "--out",
                j,
            )
        extra += ["--model.teachers", "[0/model.ckpt, 1/model.ckpt]"]
    if config.stem.startswith("mcc"):
        extra = [
            "--model.modalities=[1, 1, 2]",
            "--model.confidence=1",
            "--model.noise=0.1",
            "--trainer.max_epochs=40",
        ]
    checkpoint = mdc("fit", "--config", config, *data, *extra).strip()
    mdc("test", *data, "--ckpt_path", checkpoint)
    assert printed_h_acc() > 0.8


@pytest.mark.parametrize("config", sorted(CONFIGS.glob("data/*.yaml")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_every_data_config_trains_or_says_what_is_absent(config, mdc):
    words = ["fit", "-c", CONFIGS / "methods/m_head.yaml", "-c", config]
    if config.stem == "letter":
        model = load(mdc(*words, "-c", CONFIGS / "cluster/ddp.yaml", "--trainer.strategy=auto", *LETTER).strip())
        assert model.labels.names == ["letter", "colour", "background"] and model.module.backbone_name == "resnet18"
    else:
        assert "data/" in mdc(*words, status=2)


def test_a_stage_is_repeated_by_its_own_config(paper_run, mdc):
    again = load(mdc("fit", "--config", paper_run / "student-classifier/config.yaml").strip())
    torch.testing.assert_close(again.module.state_dict(), load(paper_run).module.state_dict())


def test_the_checkpoints_classes_and_size_win_over_the_tables(paper_run, tmp_path, mdc):
    table = read(make_photos(tmp_path, 60, seed=1))
    table = table[table["colour"] != "NA"].sort_values("colour")[["type", "image", "colour"]].reset_index(drop=True)
    table.loc[:9, "colour"] = "mauve"
    table.to_csv("other.csv", index=False)
    mdc("test", *table_flags("other.csv"), "--ckpt_path", paper_run / "model.ckpt")
    right = load(paper_run).classify("other.csv")[["type", "colour"]] == table[["type", "colour"]]
    assert printed_h_acc() == pytest.approx(right.sum().sum() / (table[["type", "colour"]] != "").sum().sum())


def test_the_training_table_is_tested_on_the_rows_that_the_model_held_out(paper_run, photos, mdc):
    words = ["test", *table_flags(photos), "--ckpt_path", paper_run / "model.ckpt"]
    mdc(*words)
    assert printed_h_acc() == pytest.approx(json.loads((paper_run / "metrics.json").read_text())["test"]["h_acc"])
    table = read(photos).sort_values("colour")
    table.assign(image=f"{photos.parent}/" + table["image"]).to_csv("sorted.csv", index=False)
    held_out = ImageTableDataModule(photos).rows("test")
    for other in (ImageTableDataModule(photos, seed=5), ImageTableDataModule("sorted.csv")):
        prepared = other.prepared_for(*read_spec(paper_run))
        names = prepared.keys[prepared.scored_rows("test")]
        assert sorted(int(Path(name).stem) for name in names) == held_out.tolist()


def test_predict_needs_no_labels(paper_run, photos, mdc):
    (f"{photos.parent}/" + read(photos)[["image"]]).to_csv("bare.csv", index=False)
    written = read(mdc("predict", *table_flags("bare.csv"), "--ckpt_path", paper_run / "model.ckpt").strip())
    assert written["colour"].tolist() == load(paper_run).classify("bare.csv")["colour"].tolist()


def test_an_explicit_flag_wins_over_a_checkpoint_or_is_refused_by_name(photos, mdc):
    words = ["fit", "--model=MultiHead", *table_flags(photos), *TINY]
    mdc(*words, "--trainer.max_epochs=1", "--model.dropout=0.1", "--out=a")
    mdc(*words, "--trainer.max_epochs=2", "--ckpt_path=a/last.ckpt", "--model.favour=rare", "--out=b")
    assert (load("b").module.favour, load("b").module.hparams.dropout) == ("rare", 0.1)
    assert "model.backbone" in mdc(*words, "--ckpt_path=a/last.ckpt", "--model.backbone=test_resnet", status=2)
    assert "other training rows" in mdc(*words, "--ckpt_path=a/last.ckpt", "--data.seed=3", status=2)


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("fault", ["pickle", "class", "instantiator", "hub", "future", "cut"])
def test_no_checkpoint_runs_code(fault, paper_run, photos, mdc, monkeypatch):
    Path("planted.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(".")
    checkpoint = torch.load(paper_run / "model.ckpt", weights_only=True)
    part, change = {
        "pickle": ("mdc", {"note": Payload()}),
        "class": ("mdc", {"class": "planted.Model"}),
        "instantiator": (
            "hyper_parameters",
            {"_instantiator": "planted.run", "_class_path": "planted.Model"},
        ),
        "hub": ("hyper_parameters", {"backbone": "local-dir:."}),
        "future": ("mdc", {"format": 99}),
        "cut": ("mdc", {}),
    }[fault]
    checkpoint[part] |= change
    torch.save(checkpoint, "bad.ckpt")
    if fault == "cut":
        Path("bad.ckpt").write_bytes(Path("bad.ckpt").read_bytes()[:5000])
    with pytest.raises(InputError):
        load("bad.ckpt")
    mdc("test", *table_flags(photos), "--ckpt_path=bad.ckpt", status=2)
    assert not Path("ran").exists()


def test_the_sweeps_command_runs(mdc, monkeypatch, tmp_path):
    sweep = yaml.safe_load((CONFIGS / "wandb/sweep.yaml").read_text())
    values = [f"--{key}={own.get('max') or own['values'][-1]}" for key, own in sweep["parameters"].items()]
    monkeypatch.chdir(ROOT)
    mdc(*sweep["command"][2:-1], *values, *LETTER, "--model.backbone=small", "--out", tmp_path / "trial")
    assert load(tmp_path / "trial").module.hparams.strength == 0.4
    assert sweep["metric"]["name"] in read(next(tmp_path.rglob("metrics.csv")))
    assert list(tmp_path.rglob("*.wandb"))


@pytest.mark.parametrize(("rows", "low", "high"), [(300, 300, 400), (10_000, 700, 900), (300_000, 4000, 5000)])
def test_an_adapting_schedule_gives_any_table_a_sensible_number_of_steps(rows, low, high):
    assert low <= Schedule(10, adapt=True, min_steps=300).epochs_for(rows, 128) * -(-rows // 128) <= high
