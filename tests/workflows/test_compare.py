import json
from pathlib import Path

import pandas as pd
import pytest
from helpers import TINY

METHOD = """
from mdc_lightning.modules import MultiHead

class Decayed(MultiHead):
    def terms(self, outputs, batch):
        return super().terms(outputs, batch) | {"size": 1e-3 * outputs.embeddings[0].square().mean()}
"""


@pytest.mark.slow
def test_all_twelve_methods_share_their_stages(photos, mdc):
    quick = [
        "--stages.lefa.model.options.n_steps=10",
        "--stages.ecc.model.options.n_chains=2",
        "--trainer.max_epochs=3",
    ]
    printed = mdc("compare", photos, "--out=run", "--seeds=0", *quick, *TINY)
    table = pd.read_csv("run/comparison.csv").set_index("method")
    assert len(table) == 12 and table["h_acc_mean"].min() > 0.8
    assert len(list(Path("run").rglob("model.ckpt"))) == 13
    assert table["seconds_mean"]["IMAM"] > table["seconds_mean"]["EMB-Distill"] > table["seconds_mean"]["IMAM_1st"]
    assert printed.strip() == Path("run/comparison.md").read_text().strip()
    assert r"M-Head\_Imb &" in Path("run/comparison.tex").read_text()


def test_a_users_method_joins_and_a_comparison_continues(features, mdc, monkeypatch):
    Path("my_method.py").write_text(METHOD)
    Path("mine.yaml").write_text("model: {class_path: my_method.Decayed, init_args: {lr: 0.01}}")
    monkeypatch.syspath_prepend(".")
    words = [
        "compare",
        features,
        "--out=run",
        "--labels",
        "big",
        "kind",
        "--methods",
        "mine.yaml",
        "M-Head_Imb",
    ]
    words += ["--trainer.max_epochs=1", "--tune.trials=2"]
    mdc(*words, "--seeds=0")
    first = {path: path.stat().st_mtime_ns for path in Path("run").rglob("model.ckpt")}
    assert "±" in mdc(*words, "--seeds", 0, 1)
    assert all(path.stat().st_mtime_ns == time for path, time in first.items())
    assert set(json.loads(Path("run/tuned.json").read_text())["m-head-imb"]["strength"]) == {"big", "kind"}
    runs, table = pd.read_csv("run/runs.csv"), pd.read_csv("run/comparison.csv")
    assert table["i_acc_std"][0] == pytest.approx(runs[runs["method"] == "mine"]["i_acc"].std())


def test_folds(features, mdc):
    mdc("compare", features, "--out=run", "--labels", "big", "kind", "--methods=BR", "--folds=3")
    runs = pd.read_csv("run/runs.csv")
    assert runs["fold"].tolist() == [0, 1, 2] and runs["h_acc"].min() > 0.85


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--folds=3", "--data.group=shop"], "too few rows, or groups"), (["--methods=MCC"], "needs --modalities")],
)
def test_a_comparison_that_cannot_finish_does_not_start(words, message, features, mdc):
    assert message in mdc("compare", features, "--out=run", "--labels", "big", "kind", *words, status=2)
    assert not list(Path().rglob("*.ckpt"))
