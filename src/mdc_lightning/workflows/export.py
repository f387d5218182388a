"""``mdc export``: one ONNX file that needs nothing but onnxruntime."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch

from mdc_lightning.errors import check, require
from mdc_lightning.files import atomic
from mdc_lightning.inference.exported import DESCRIPTION, description, input_name, is_exported
from mdc_lightning.inputs.base import Feature
from mdc_lightning.modules import MDCModule
from mdc_lightning.workflows.quantise import Trial, quantise_if_lossless

FEATURE_RULE = (
    "One float32 per entry of 'columns': the raw number, or a category's index in 'categories'. NaN is a gap or "
    "an unknown category. An entry with 'words' takes one float32 per word: 1 if the text has it, and 0 if not."
)


def export(model: str | Path, out: str | Path, int8: bool = False) -> None:
    """Write a deep model with its normalisation and decision rule inside, and its names in the metadata.

    Args:
        model: A checkpoint, or a run's folder.
        out: The ``.onnx`` file.
        int8: Round the backbones to 8 bits, if the held-out rows of the model's run show that nothing is lost.
    """
    check(is_exported(out), f"--out is {out}; end it in .onnx.")
    module = MDCModule.load_from_checkpoint(model)
    deployed = module.deployed()
    require("onnxscript", "export")
    trial = Trial.of(module, Path(model).expanduser()) if int8 else None
    example = deployed.example()
    with torch.no_grad():
        outputs = list(deployed(tuple(example.values())))
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            deployed,
            (tuple(example.values()),),
            input_names=list(map(input_name, example)),
            output_names=outputs,
            dynamic_shapes=(tuple({0: "N"} for _ in example),),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for key, value in _metadata(module).items():
        program.model.metadata_props[key] = json.dumps(value, ensure_ascii=False)
    backbones = [str(own.name) for own in program.model.graph if ".backbone" in own.metadata_props.get("namespace", "")]
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this computer's files.
    with atomic(out) as scratch:
        program.save(scratch, external_data=False)
        if trial:
            quantise_if_lossless(scratch, backbones, trial)


def _metadata(module: MDCModule) -> dict[str, Any]:
    metadata: dict[str, Any] = {"dimensions": module.labels.names, "classes": module.labels.classes}
    if groups := module.labels.multi_valued:
        metadata["multi_valued"] = {own.name: own.values for own in groups}
    for own in module.schema.inputs.values():
        if not isinstance(own, Feature):
            metadata |= own.describe()
    if features := module.schema.features:
        metadata |= {"columns": [own.describe() for own in features], "features": FEATURE_RULE}
    return metadata | {DESCRIPTION: description(module.schema, module.labels, module.rule.curves.numpy())}
