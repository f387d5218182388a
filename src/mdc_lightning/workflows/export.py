"""``mdc export``: one ONNX file that needs nothing but onnxruntime."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch

from mdc_lightning.errors import check, require
from mdc_lightning.files import atomic
from mdc_lightning.inputs import photo
from mdc_lightning.inputs.base import Feature
from mdc_lightning.modules import MDCModule

FEATURE_RULE = (
    "One float32 per entry of 'columns': the raw number, or a category's index in 'categories'. NaN is a gap or "
    "an unknown category. An entry with 'words' takes one float32 per word: 1 if the text has it, and 0 if not."
)
_INPUT_NAMES = {photo.NAME: "images"}


def export(model: str | Path, out: str | Path) -> None:
    """Write a deep model with its normalisation and decision rule inside, and its names in the metadata.

    Args:
        model: A checkpoint, or a run's folder.
        out: The ``.onnx`` file.
    """
    check(Path(out).suffix.lower() == ".onnx", f"--out is {out}; end it in .onnx.")
    module = MDCModule.load_from_checkpoint(model)
    deployed = module.deployed()
    require("onnxscript", "export")
    example = deployed.example()
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            deployed,
            (tuple(example.values()),),
            input_names=[_INPUT_NAMES.get(name, name) for name in example],
            output_names=["labels", "confidence", *(f"probabilities_{j}" for j in range(len(module.labels.names)))],
            dynamic_shapes=(tuple({0: "N"} for _ in example),),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for key, value in _metadata(module).items():
        program.model.metadata_props[key] = json.dumps(value, ensure_ascii=False)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this computer's files.
    with atomic(out) as scratch:
        program.save(scratch, external_data=False)


def _metadata(module: MDCModule) -> dict[str, Any]:
    metadata: dict[str, Any] = {"dimensions": module.labels.names, "classes": module.labels.classes}
    if groups := module.labels.multi_valued:
        metadata["multi_valued"] = {own.name: own.values for own in groups}
    for own in module.schema.inputs.values():
        if not isinstance(own, Feature):
            metadata |= own.describe()
    if features := module.schema.features:
        metadata |= {"columns": [own.describe() for own in features], "features": FEATURE_RULE}
    return metadata
