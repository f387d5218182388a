"""An ONNX file as a backend, so that labelling needs no torch."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mdc_lightning.errors import InputError, check, require
from mdc_lightning.inference.backend import Extract, Request, Scores
from mdc_lightning.inputs import photo
from mdc_lightning.labels import LabelSpace
from mdc_lightning.schema import Schema
from mdc_lightning.tables.guesses import UNFAMILIAR

# The key in the file's metadata of all that `ExportedBackend` needs beside the graph, and the version of that.
DESCRIPTION, VERSION = "mdc", 1
LACKING = "lacking"


def is_exported(path: str | Path) -> bool:
    """Whether a model's path names an ONNX file."""
    return Path(path).suffix.lower() == ".onnx"


def input_name(entry: str) -> str:
    """What the graph calls an entry of a batch."""
    return "images" if entry == photo.NAME else entry


def per_dimension(output: str, labels: LabelSpace) -> list[str]:
    """What the graph calls the outputs of which each dimension has one."""
    return [f"{output}_{j}" for j in range(len(labels.names))]


def description(schema: Schema, labels: LabelSpace, review_curves: np.ndarray) -> dict[str, Any]:
    """What goes under ``DESCRIPTION``. It says nothing of single rows, as a checkpoint's provenance does."""
    dimensions = [schema.labels.position(name) for name in labels.names]
    return {"version": VERSION, "schema": schema.to_dict(), "dimensions": dimensions, "curves": review_curves.tolist()}


class ExportedBackend:
    """Runs a file of ``mdc export`` on onnxruntime; see ``Backend`` for the methods."""

    reads_lazily = False
    takes_raw_features = True

    def __init__(self, path: Path) -> None:
        check(path.is_file(), f"There is no file {path}.")
        self._session = _open(path)
        metadata = self._session.get_modelmeta().custom_metadata_map
        check(DESCRIPTION in metadata, f"{path} does not describe its inputs and labels. Export the model again.")
        described = json.loads(metadata[DESCRIPTION])
        check(described["version"] <= VERSION, f"{path} was exported by a later release. Upgrade mdc-lightning.")
        self.schema = Schema.from_dict(described["schema"])
        self.labels = self.schema.labels.select(described["dimensions"])
        self.review_curves = np.array(described["curves"], dtype=np.float32)
        self._outputs = [own.name for own in self._session.get_outputs()]
        self._inputs = {own.name for own in self._session.get_inputs()}

    def check(self, request: Request) -> None:
        check(not request.sets_limits, "budget and confidence are for MCC, not an exported model.")

    def score(self, inputs: Mapping[str, np.ndarray], request: Request) -> Scores:
        probabilities = per_dimension("probabilities", self.labels)
        embeddings = per_dimension("embedding", self.labels) if request.embeddings else []
        flags = [name for name in (LACKING, UNFAMILIAR) if name in self._outputs]
        wanted = ["labels", *probabilities, *embeddings, *flags]
        feed = {input_name(entry): values for entry, values in inputs.items() if input_name(entry) in self._inputs}
        outputs = dict(zip(wanted, self._session.run(wanted, feed), strict=True))
        return Scores(
            answers=outputs["labels"],
            probabilities=[outputs[name] for name in probabilities],
            embeddings=[outputs[name] for name in embeddings],
            lacking=outputs.get(LACKING),
            unfamiliar=outputs.get(UNFAMILIAR),
        )

    def modalities(self) -> dict[str, list[str]]:
        raise InputError("Only an MCC model reads modalities lazily; this is an exported one.")

    def score_lazily(self, rows: int, extract: Extract, request: Request) -> Scores:
        raise NotImplementedError


def _open(path: Path) -> Any:
    runtime = require("onnxruntime", "export")
    options = runtime.SessionOptions()
    # Threads that spin between batches would take the cores from those that decode photos.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise InputError(f"{path} is damaged, or no ONNX file. Copy or export it again.") from error
