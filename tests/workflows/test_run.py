import json
from pathlib import Path

import pytest
import yaml
from helpers import TINY, finish, make_features, make_photos, read, start

import mdc_lightning


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


@pytest.mark.slow
def test_a_paper_run_leaves_the_contracts_files_and_repeats_from_its_config(paper_run, mdc):
    stages = {"teacher-colour", "teacher-type", "student-embedding", "student-classifier"}
    assert {"model.ckpt", "metrics.json", "config.yaml", "report.html", *stages} <= {
        p.name for p in paper_run.iterdir()
    }
    assert metrics(paper_run)["test"]["h_acc"] > 0.9
    printed = mdc("run", paper_run / "config.yaml", "--out=again")
    assert metrics("again") == metrics(paper_run) and f"{100 * metrics('again')['test']['i_acc']:.1f}" in printed


@pytest.mark.slow
def test_the_default_recipe_prints_no_warning_and_can_be_fine_tuned(photos, tmp_path):
    out, err = finish(start("-m", "mdc_lightning", "run", photos, "--schedule.min_steps=20", "--schedule.adapt=false"))
    assert "warn" not in err.lower() and len(out.splitlines()) == 3
    table = read(make_photos(tmp_path, 80, seed=1))
    table.loc[0, "colour"] = "lime"
    table.to_csv("labels.csv", index=False)
    results = mdc_lightning.run(
        "labels.csv", "tuned", init_from="runs/labels-fast", settings={"trainer.max_epochs": 15}
    )
    assert results["test"]["h_acc"] > 0.9
    assert mdc_lightning.load("tuned").labels.classes[0] == ["NA", "green", "red", "lime"]


def test_fine_tuning_finds_the_models_pattern_and_its_dimensions_in_any_case(tmp_path, mdc):
    table = read(make_photos(tmp_path, 40)).drop(columns="image").assign(id=range(40))
    table.to_csv("old.csv", index=False)
    table.assign(type="new").rename(columns={"colour": "Colour"}).to_csv("new.csv", index=False)
    streamed = ["--data.image_pattern=images/{id}.png", "--data.max_cache_gb=0"]
    mdc("run", "old.csv", "--out=old", "--trainer.max_epochs=1", *streamed, *TINY)
    words = ["run", "new.csv", "--out=new", "--init_from=old", "--trainer.max_epochs=1", "--data.forget_classes=true"]
    assert "has the backbone 'small'" in mdc(*words, "--model.backbone=resnet18", status=2)
    mdc(*words)
    labels = mdc_lightning.load("new").labels
    assert labels.names == ["colour", "type"] and labels.classes[1] == ["<b>x</b>", "top", "new"]


def test_fine_tuning_on_features_keeps_the_models_scaling(features, mdc):
    mdc("run", features, "--out=old", "--labels=big", "--choose=mlp", "--data.features=x1", "--trainer.max_epochs=1")
    words = ["run", make_features("new.csv", seed=1), "--out=new", "--init_from=old", "--trainer.max_epochs=30"]
    assert "no input 'x2'" in mdc(*words, "--data.features=[x1, x2]", status=2)
    mdc(*words)
    old, new = (mdc_lightning.load(name).schema.inputs for name in ("old", "new"))
    assert old == new and metrics("new")["test"]["h_acc"] > 0.9


@pytest.mark.slow
def test_on_a_feature_table_the_default_chooses_by_cross_validation(features, mdc, caplog):
    table = read(features)
    table.assign(xor=(table.x1.astype(float) > 0) ^ (table.shop == "north")).to_csv("t.csv", index=False)
    mdc(
        "run",
        "t.csv",
        "--out=run",
        "--labels=xor",
        "--data.features=[x1, shop]",
        "--choose=[logistic, forest]",
    )
    assert "Chose forest" in caplog.text and metrics("run")["test"]["h_acc"] > 0.9
    assert len(list(Path("run/folds").glob("*/logistic/model.ckpt"))) == 3
    assert "no ONNX export" in mdc("export", "run", "--out=m.onnx", status=2)
    assert "no embeddings" in mdc("classify", "run", "t.csv", "--embeddings", status=2)


@pytest.mark.slow
def test_an_mcc_run_reports_costs(features, mdc):
    table = read(features)
    table.assign(big=(table.big == "yes").astype(int), kind=(table.kind == "2").astype(int)).to_csv(
        "t.csv", index=False
    )
    mdc(
        "run",
        "t.csv",
        "--out=run",
        "--labels",
        "big",
        "kind",
        "--recipe=mcc",
        "--modalities",
        1,
        1,
        2,
        "--trainer.max_epochs=9",
    )
    assert {"micro_f1", "mean_cost", "paid_cost"} <= set(metrics("run")["test"])
    assert "Quality against cost" in Path("run/report.html").read_text()
    mdc("classify", "run", "t.csv", "--out=o.csv", "--budget=1")
    assert set(read("o.csv")["cost"]) == {"1.0"} and set(read("o.csv")["modalities"]) <= {"m1", "m2", "m3"}


def test_five_rows_still_train(tmp_path, mdc):
    mdc("run", make_photos(tmp_path, 5, seed=2), "--out=run", "--trainer.max_epochs=2", *TINY)
    assert len(mdc_lightning.load("run").classify("images")) == 5


@pytest.mark.parametrize("folds", [1, 2])
@pytest.mark.slow
def test_tuning_reuses_the_teachers_and_trains_the_chosen_values(folds, features):
    settings = {"tune.trials": 2, "tune.folds": folds, "trainer.max_epochs": 1, "stages.teacher.search": None}
    settings |= {
        "stages.student-classifier.search": None,
        "stages.student-embedding.search.embedding_weight": [0.5, 300],
    }
    mdc_lightning.run(features, "run", "paper", ["big", "kind"], settings=settings)
    chosen = json.loads(Path("run/tuned.json").read_text())["student-embedding"]["embedding_weight"]
    stage = yaml.safe_load(Path("run/student-embedding/config.yaml").read_text())
    assert chosen in (0.5, 300) and stage["model"]["init_args"]["embedding_weight"] == chosen
    assert len(list(Path("run").rglob("trials/*/model.ckpt"))) == 2 * folds
    assert len(list(Path("run").rglob("teacher-big"))) == (1 if folds == 1 else 3)
    trials = [path.read_bytes() for path in Path("run").rglob("trials/*/model.ckpt")]
    assert (Path("run/student-embedding/model.ckpt").read_bytes() in trials) == (folds == 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--labels", "color"], "no column 'color'. Did you mean 'colour'?"),
        (["--recipe=quick"], "no recipe 'quick'"),
        (["--model.lrr=1"], "Did you mean 'lr'"),
        (["--data.batch_size=many"], "batch_size"),
        (["--trainer.max_epoch=1"], "max_epoch"),
        (["--model.backbone=resnet81"], "no backbone 'resnet81'"),
        (["--data.image_column=file"], "no column 'file'"),
        (["--model.lr=1e30", "--trainer.max_epochs=2", *TINY], "Lower model.lr"),
        (["--trainer.strategy=dpp"], "dpp"),
        (["--recipe=paper", "--stages.teacher.trainer.devices=2"], "same devices"),
        (["--data.missing=[red, green, NA]", "--labels=colour"], "no label in any training row"),
        (["--trainer.max_epochs=0"], "nothing would be learned"),
        (["--recipe=mcc", "--modalities", "1"], "No stage has the setting model.modalities"),
    ],
)
def test_mistakes_are_named_and_leave_no_model(words, message, photos, mdc):
    assert message in mdc("run", photos, "--out=run", *words, status=2)
    assert not list(Path().rglob("*.ckpt"))


def test_help_does_not_wait_for_torch():
    _, imports = finish(start("-X", "importtime", "-m", "mdc_lightning", "run", "--help"))
    assert "mdc_lightning.cli" in imports and "torch" not in imports and "pandas" not in imports
