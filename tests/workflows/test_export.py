import io
import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from helpers import ROOT, assert_same_tables, finish, make_photos, read, start

from mdc_lightning import InputError, load
from mdc_lightning.checkpoints import write_checkpoint
from mdc_lightning.data import ImageTableDataModule
from mdc_lightning.modules import MultiEmbedding
from mdc_lightning.workflows import quantise


def assert_same_answers(outputs, model, expected):
    labels, confidence, *probabilities = outputs
    for j, (name, classes) in enumerate(zip(model.labels.names, model.labels.classes, strict=True)):
        assert np.array(classes)[labels[:, j]].tolist() == expected[name].tolist()
        assert confidence[:, j] == pytest.approx(expected[f"{name}_confidence"].to_numpy(), abs=1e-4)
        assert probabilities[j] == pytest.approx(expected[[f"{name}={c}" for c in classes]].to_numpy(), abs=1e-4)


@pytest.mark.slow
def test_the_exported_file_is_the_whole_model(photos, mdc):
    data = ImageTableDataModule(photos)
    module = MultiEmbedding(data.spec, backbone="resnet10t")
    module.rule.strength.fill_(0.4)
    module.rule.calibration[:, 0] = 3
    write_checkpoint(module.checkpoint(), "m.ckpt")
    mdc("export", "m.ckpt", "--out=model.onnx")
    assert "BatchNormalization" not in {node.op_type for node in onnx.load("model.onnx").graph.node}
    assert str(ROOT).encode() not in Path("model.onnx").read_bytes()
    model = load("m.ckpt")
    expected = model.classify(photos, probabilities=True)
    session = onnxruntime.InferenceSession("model.onnx")
    assert_same_answers(session.run(None, {"images": np.array(data.inputs)}), model, expected)

    example = re.search(r"```python\n(import json.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)[1]
    scope = {}
    exec(example.replace("photo.jpg", str(photos.parent / "images/0.png")), scope)
    assert scope["confidence"][0, 0] == pytest.approx(expected["colour_confidence"][0], abs=1e-4)


@pytest.mark.slow
def test_feature_rows_go_in_raw(features, mdc):
    mdc("run", features, "--out=run", "--labels", "big", "kind", "--choose=[mlp]", "--trainer.max_epochs=3")
    mdc("export", "run", "--out=model.onnx")
    session, table = onnxruntime.InferenceSession("model.onnx"), read(features)
    columns = json.loads(session.get_modelmeta().custom_metadata_map["columns"])
    table["shop"] = table["shop"].map(columns[3]["categories"].index)
    raw = table[[column["name"] for column in columns]].replace("", "nan").to_numpy().astype(np.float32)
    model = load("run")
    assert_same_answers(session.run(None, {"features": raw}), model, model.classify(features, probabilities=True))

    rows = read(features)[:50].assign(big="")
    rows.loc[:2, "x1"], rows.loc[3, "shop"], rows.loc[4, "x2"] = "", "east", "1e300"
    for options in ({"min_accuracy": 0.8, "top_k": 2, "probabilities": True, "embeddings": True}, {"fill": True}):
        assert_same_tables(load("model.onnx").classify(rows, **options), model.classify(rows, **options))


@pytest.mark.slow
def test_an_exported_file_labels_as_its_checkpoint_does_without_torch(paper_run, photos, mdc):
    mdc("export", paper_run, "--out=model.onnx")
    words = [photos, "--min-accuracy=0.8", "--top-k=2", "--probabilities"]
    out, imports = finish(start("-X", "importtime", "-m", "mdc_lightning", "classify", "model.onnx", *words))
    assert re.search(r"\| +onnxruntime\b", imports, re.MULTILINE)
    assert not re.search(r"\| +(torch|sklearn|matplotlib)\b", imports, re.MULTILINE)
    exported, original = (pd.read_csv(io.StringIO(own)) for own in (out, mdc("classify", paper_run, *words)))
    assert "unfamiliar" in exported
    assert_same_tables(exported, original)

    Path("cut.onnx").write_bytes(Path("model.onnx").read_bytes()[:5000])
    assert "damaged" in mdc("classify", "cut.onnx", photos, status=2)
    with pytest.raises(InputError, match="are for MCC"):
        load("model.onnx").classify(photos, budget=1)


@pytest.mark.slow
def test_int8_is_kept_only_if_the_held_out_rows_show_no_loss(tmp_path, mdc, monkeypatch, caplog):
    table = make_photos(tmp_path, 260)
    settings = "--data.val_fraction=0.55", "--data.image_size=16", "--data.shift=1", "--data.batch_size=16"
    mdc("run", table, "--out=run", "--recipe=scratch", "--trainer.max_epochs=5", *settings)
    mdc("export", "run", "--out=small.onnx", "--int8")
    assert "The file is in int8" in caplog.text
    assert load("small.onnx").classify(table)["colour"].equals(load("run").classify(table)["colour"])

    def spoil(source, target, *_):
        spoilt = onnx.load(source)
        for weights in (own for own in spoilt.graph.initializer if len(own.dims) == 4):
            weights.raw_data = bytes(len(weights.raw_data))
        onnx.save(spoilt, target)

    monkeypatch.setattr(quantise, "_quantise", spoil)
    mdc("export", "run", "--out=whole.onnx", "--int8")
    assert "stays in float32" in caplog.text
    assert Path("small.onnx").stat().st_size < Path("whole.onnx").stat().st_size
    assert_same_tables(load("whole.onnx").classify(table), load("run").classify(table))
    Path("run/model.ckpt").rename("alone.ckpt")
    assert "Give its run's folder" in mdc("export", "alone.ckpt", "--out=m.onnx", "--int8", status=2)
