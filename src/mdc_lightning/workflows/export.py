"""``mdc export``: one ONNX file that needs nothing but onnxruntime."""

import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from mdc_lightning.data.encoding import LIMIT, Column
from mdc_lightning.data.images import RESIZE_RULE
from mdc_lightning.errors import InputError, check, require
from mdc_lightning.files import atomic
from mdc_lightning.modules import MDCModule, MultiHead
from mdc_lightning.networks.folding import folded

FEATURE_RULE = (
    "One float32 per entry of 'columns': the raw number, or a category's index in 'categories'. NaN is a gap or "
    "an unknown category."
)


class _Encoder(nn.Module):
    """A checkpoint's feature encoding, as tensor operations on raw values."""

    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__()
        outputs = []  # Each is: its input column, whether it is a category or a gap flag, a centre and a spread.
        for position, column in enumerate(columns):
            if "categories" in column:
                outputs += [(position, 1, index, 1) for index in range(len(column["categories"]))]
            else:
                outputs += [
                    (position, 0, column["mean"], column["std"]),
                    *[(position, 2, 0, 1)] * column["gaps"],
                ]
        source, kind, self.centre, self.spread = torch.tensor(outputs, dtype=torch.float32).T
        self.source, self.is_category, self.is_flag = source.long(), kind == 1, kind == 2

    def forward(self, raw: Tensor) -> Tensor:
        values = raw.index_select(1, self.source)
        scaled = torch.where(values.isnan(), 0.0, ((values - self.centre) / self.spread).clamp(-LIMIT, LIMIT))
        numeric = torch.where(self.is_flag, values.isnan().float(), scaled)
        return torch.where(self.is_category, (values == self.centre).float(), numeric)


class _Deployed(nn.Module):
    def __init__(self, module: MultiHead) -> None:
        super().__init__()
        columns = module.spec["inputs"].get("columns")
        self.encoder = _Encoder(columns) if columns else nn.Identity()
        self.network, self.rule = folded(module.network), module.rule

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        predictions = self.rule(self.network(self.encoder(inputs)).logits)
        return predictions.answers, predictions.confidence, *(z.softmax(1) for z in predictions.logits)


def export(model: str | Path, out: str | Path) -> None:
    """Write a deep model with its normalisation and decision rule inside, and its names in the metadata."""
    check(Path(out).suffix.lower() == ".onnx", f"--out is {out}; end it in .onnx.")
    module = MDCModule.load_from_checkpoint(model)
    if not isinstance(module, MultiHead):
        raise InputError(
            f"{model} holds a {type(module).__name__}, which has no ONNX export; only deep models do. "
            "On a feature table, train one with: mdc run --choose '[mlp]'."
        )
    require("onnxscript", "export")
    inputs, labels = module.spec["inputs"], module.labels
    photos = inputs["kind"] == "image"
    example = module.network.example() if photos else torch.zeros(2, len(inputs["columns"]))
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            _Deployed(module).eval(),
            (example,),
            input_names=["images" if photos else "features"],
            output_names=["labels", "confidence", *(f"probabilities_{j}" for j in range(len(labels.names)))],
            dynamic_shapes=({0: "N"},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    metadata: dict[str, object] = {"dimensions": labels.names, "classes": labels.classes}
    if photos:
        metadata |= {"image_size": inputs["shape"][0], "resize": RESIZE_RULE}
    else:
        columns = [
            {key: column[key] for key in ("name", "categories") if key in column} for column in inputs["columns"]
        ]
        metadata |= {"columns": columns, "features": FEATURE_RULE}
    program.model.metadata_props.update({key: json.dumps(value, ensure_ascii=False) for key, value in metadata.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this computer's files.
    with atomic(out) as scratch:
        program.save(scratch, external_data=False)
