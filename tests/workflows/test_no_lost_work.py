"""No command keeps or builds the wrong model, misplaces an answer, or loses what a person did."""

import io
import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, make_photos, noisy_table, read, start

from mdc_lightning import InputError, load, run
from mdc_lightning.data import FeatureTableDataModule, ImageTableDataModule
from mdc_lightning.modules import MDCModule, MultiHead
from mdc_lightning.modules.optimizers import create_optimizer
from mdc_lightning.tables.reading import read_table
from mdc_lightning.workflows.score import score

RUN = ["run", "t.csv", "--out=run", "--labels", "kind", "grade", "--choose=logistic"]


@pytest.fixture
def table(mdc):
    table = noisy_table(300)
    table.to_csv("t.csv", index=False)
    mdc(*RUN)
    return table


@pytest.mark.parametrize("edit", [lambda t: t.replace({"k1": "k1x"}), lambda t: t.assign(f0=t["f0"] * 1024)])
def test_a_folder_is_refused_to_renamed_classes_and_other_units(edit, table, mdc):
    edit(table).to_csv("t.csv", index=False)
    assert "other data" in mdc(*RUN, status=2)


@pytest.mark.parametrize("rows_left", [0, 2])
def test_fine_tuning_stops_rather_than_forget_classes(rows_left, mdc):
    table = noisy_table(600)
    table.to_csv("t.csv", index=False)
    mdc(*RUN, "--choose=mlp", "--trainer.max_epochs=1")
    new = noisy_table(600, seed=1)
    pd.concat([new[new["kind"] < "k2"], new[new["kind"] == "k3"][:rows_left]]).to_csv("new.csv", index=False)
    words = ["run", "new.csv", "--out=new", "--init_from=run", "--trainer.max_epochs=1"]
    assert "'k2', 'k3' in 'kind'" in mdc(*words, status=2)
    mdc(*words, "--data.forget_classes=true")


def test_mixed_spellings_give_the_clean_result_in_every_command(table, mdc):
    mixed = table.copy()
    mixed.loc[::3, "kind"] = mixed["kind"][::3].str.replace("k", "k ")
    mixed.loc[::4, "grade"] += ".0"
    mixed.to_csv("mixed.csv", index=False)
    clean = run("t.csv", "run", labels=["kind", "grade"], settings={"choose": ["logistic"]})
    assert run("mixed.csv", "mixed", labels=["kind", "grade"], settings={"choose": ["logistic"]}) == clean
    mdc("classify", "run", "t.csv", "--out=o.csv", "--probabilities")
    floats = table.assign(grade=table["grade"] + ".0")
    floats.to_csv("floats.csv", index=False)
    assert score("o.csv", "floats.csv") == score("o.csv", "t.csv")
    model = load("run")
    prepared = FeatureTableDataModule("floats.csv").prepared_for(model.schema, model.module.provenance)
    assert prepared.target.equal(FeatureTableDataModule("t.csv", labels=["kind", "grade"]).target)
    floats.loc[5:, "grade"] = ""
    assert set(model.classify(floats, fill=True)["grade"]) == {"1.0", "2.0", "3.0", "4.0"}


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl"])
def test_answers_line_up_with_the_users_rows_as_for_parquet(suffix, table, mdc):
    table = table.astype(object)
    table.iloc[2] = None
    table.to_parquet("gap.parquet")
    table.to_csv("gap.csv", index=False)
    table.to_excel("gap.xlsx", index=False)
    table.to_json("gap.jsonl", orient="records", lines=True)
    answers = load("run").classify(f"gap.{suffix}")
    pd.testing.assert_frame_equal(answers, load("run").classify("gap.parquet"))
    assert len(answers) == 300
    answers.to_csv("numbered.csv", index=False)
    answers.drop(columns="row").to_csv("ordered.csv", index=False)
    right = (answers[["kind", "grade"]] == table[["kind", "grade"]]).drop(index=2).mean(axis=None)
    for path in ("numbered.csv", "ordered.csv"):
        assert score(path, f"gap.{suffix}")["all"]["h_acc"] == pytest.approx(right)


def test_an_empty_row_among_photos_keeps_its_place_and_is_no_error(paper_run, photos, mdc):
    Path("t.csv").write_text(f"image,note\n{photos.parent}/images/0.png,a\n,\n{photos.parent}/images/1.png,b\n")
    answers = read(io.StringIO(mdc("classify", paper_run, "t.csv")))
    assert (answers["colour"] != "").tolist() == [True, False, True] and "error" not in answers


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize("closing", [4, 40])
def test_stray_quotation_marks_that_swallow_rows_are_named(separator, closing):
    rows = [["x", "y", "z"], *([str(row), "shoe", "red"] for row in range(50))]
    rows[3][1], rows[closing][2] = '"big', '12"'
    Path("t.csv").write_text("".join(separator.join(row) + "\n" for row in rows))
    with pytest.raises(InputError, match=f"row 4: a quotation mark .* down to {closing + 1}"):
        read_table("t.csv")


def test_a_cell_of_several_lines_is_no_stray():
    table = pd.DataFrame({"n": ["1", "2"], "text": ["Soft\nwarm, and dry", "One,\ntwo,\nthree"]})
    table.to_csv("t.csv", index=False)
    assert read_table("t.csv")["text"].tolist() == table["text"].tolist()


def test_a_users_own_error_column_outlives_two_fills(table):
    mine = table.assign(error=np.linspace(0, 1, 300).round(3).astype(str))
    mine.loc[100:, "kind"] = ""
    twice = load("run").classify(load("run").classify(mine, fill=True), fill=True)
    assert twice["error"].tolist() == mine["error"].tolist()


def test_only_output_that_nobody_has_touched_is_overwritten(table, mdc):
    table.assign(x_confidence=0.5).to_csv("mine.csv", index=False)
    for _ in range(2):
        mdc("classify", "run", "t.csv", "--out=o.csv")
        mdc("score", "o.csv", "t.csv", "--out=o.json")
    Path("o.csv").write_text(Path("o.csv").read_text().replace("k1", "k2", 1))
    for path in ("mine.csv", "o.csv"):
        before = Path(path).read_bytes()
        assert "overwrite" in mdc("classify", "run", "t.csv", "--out", path, status=2)
        assert Path(path).read_bytes() == before
    assert "overwrite" in mdc("score", "o.csv", "t.csv", "--out=run/run.json", status=2)


@pytest.mark.parametrize("marker", ["null", "NULL"])
def test_null_can_be_a_marker(marker, mdc):
    table = noisy_table(100)
    table.loc[:19, "kind"] = marker
    table.to_csv("t.csv", index=False)
    mdc(*RUN, "--data.missing", marker)
    mdc("run", "run/config.yaml", "--out=again")
    mdc("fit", "--config=run/logistic/config.yaml", "--out=stage")
    data = ["--data=FeatureTableDataModule", "--data.table=t.csv", "--data.labels=[kind]"]
    mdc("fit", "--model=ClassicalBaseline", *data, "--data.missing", marker, "--out=fit")
    for folder in ("run", "again", "stage", "fit"):
        assert load(folder).labels.classes[0] == ["k0", "k1", "k2", "k3"]
    assert f",{marker}," not in mdc("classify", "run", "t.csv", "--fill", "--data.missing", marker)


def test_the_bytes_of_a_file_are_one_photo(paper_run, photos):
    model, path = load(paper_run), photos.parent / "images/0.png"
    expected = model.classify(path).drop(columns="image")
    for photo in (path.read_bytes(), bytearray(path.read_bytes()), io.BytesIO(path.read_bytes()), [path.read_bytes()]):
        pd.testing.assert_frame_equal(model.classify(photo).drop(columns="image"), expected)


def test_a_checkpoint_with_damaged_weights_is_refused(paper_run):
    content = bytearray((paper_run / "model.ckpt").read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4096] = bytes(4096)
    Path("bad.ckpt").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        load("bad.ckpt")


@pytest.mark.parametrize("name", ["sgd", "adamw", "muon"])
@pytest.mark.parametrize("decay", [0, 0.1])
def test_weight_decay_holds_for_the_whole_network(name, decay, features):
    network = MultiHead(FeatureTableDataModule(features, labels=["big"]).spec).network
    assert {group["weight_decay"] for group in create_optimizer(name, network, 0.1, decay).param_groups} == {decay}


def test_a_method_can_join_a_finished_comparison_but_not_change(features, mdc):
    words = ["compare", features, "--out=run", "--labels=big", "--seeds=0", "--methods", "BR"]
    mdc(*words)
    before = Path("run/seed-0/br/model.ckpt").stat().st_mtime_ns
    Path("mine.yaml").write_text("model: {class_path: ClassicalBaseline, init_args: {method: kram}}")
    assert "| mine" in mdc(*words, "mine.yaml") and "| mine" not in mdc(*words)
    assert Path("run/seed-0/br/model.ckpt").stat().st_mtime_ns == before
    Path("mine.yaml").write_text("model: {class_path: ClassicalBaseline, init_args: {method: ecc}}")
    assert "method was 'kram'" in mdc(*words, "mine.yaml", status=2)


def test_a_column_with_one_label_still_trains(mdc):
    table = noisy_table(60)
    table.loc[table.index != 7, "grade"] = ""
    table.to_csv("t.csv", index=False)
    mdc(*RUN, "--choose=[logistic, forest]", "--stages.forest.model.base_options.n_estimators=3")
    assert load("run").labels.classes[1] == [table["grade"][7]]


def test_a_run_outlives_its_photos_and_a_damaged_last_checkpoint(tmp_path, mdc, monkeypatch, caplog):
    words = ["run", make_photos(tmp_path, 60), "--out=run", "--trainer.max_epochs=3", "--model.lr=1e-9", *TINY]

    def fail(self, *_):
        if self.current_epoch:
            raise InputError("stopped")

    def delete_photos(self, *_):
        for path in Path("images").iterdir():
            path.unlink()

    monkeypatch.setattr(MDCModule, "on_train_batch_end", fail)
    mdc(*words, status=2)
    os.truncate("run/m-head/last.ckpt", 1000)
    monkeypatch.setattr(MDCModule, "on_train_batch_end", delete_photos)
    mdc(*words)
    assert "starts again" in caplog.text and "data:image/jpeg" in Path("run/report.html").read_text()


def test_a_cache_that_cannot_be_written_is_done_without(photos, monkeypatch, caplog):
    expected = np.array(ImageTableDataModule(photos).inputs)
    Path("file").touch()
    monkeypatch.setenv("MDC_CACHE_DIR", "file/cache")
    assert (ImageTableDataModule(photos).inputs == expected).all() and "MDC_CACHE_DIR" in caplog.text


@pytest.mark.slow
def test_ctrl_c_says_how_to_go_on(photos):
    words = ["-m", "mdc_lightning", "run", photos, "--out=run", "--trainer.max_epochs=9999", *TINY]
    process = start(*words, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    told = ""
    while "step" not in told:
        told += os.read(process.stderr.fileno(), 4096).decode(errors="ignore")
        assert process.poll() is None
    process.send_signal(signal.SIGINT)
    _, err = process.communicate(timeout=60)
    assert process.returncode == 130 and "Repeat the command" in err and "Traceback" not in err
