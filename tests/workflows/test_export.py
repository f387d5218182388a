import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import ROOT, read

from mdc_lightning import load
from mdc_lightning.checkpoints import write_checkpoint
from mdc_lightning.data import ImageTableDataModule
from mdc_lightning.modules import MultiEmbedding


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
