"""An exported model's backbones in int8, if held-out rows show that nothing is lost by it."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import torch

from mdc_lightning.errors import check, note, require
from mdc_lightning.inference.answers import answer_table
from mdc_lightning.inference.backend import Request, Scores
from mdc_lightning.inference.exported import ExportedBackend, input_name
from mdc_lightning.metrics import JudgedCells
from mdc_lightning.modules import MDCModule
from mdc_lightning.recipes.sources import open_data
from mdc_lightning.tables.guesses import CONFIDENCE

_CALIBRATION_ROWS, _FEWEST_ROWS, _MOST_ROWS = 256, 100, 2000
_BATCH = 16
# Review thresholds hold only while the confidences stay where they were.
_MOST_CHANGED, _MOST_DRIFT = 0.02, 0.02


@dataclass(frozen=True)
class Outcome:
    """A file's ``(rows, columns)`` answers and confidences, and its counts of right cells and unfamiliar rows."""

    answers: np.ndarray
    confidence: np.ndarray
    right: int
    unfamiliar: int


@dataclass(frozen=True)
class Trial:
    """The rows of a model's own run on which int8 is set up and judged.

    Attributes:
        inputs: Of all the table's rows, by entry, as the graph takes them.
        train: The positions of some training rows.
        held_out: Those of rows that the model has not learned from.
        target: Of those, ``(rows, dimensions)``.
    """

    inputs: dict[str, Any]
    train: np.ndarray
    held_out: np.ndarray
    target: torch.Tensor

    @classmethod
    def of(cls, module: MDCModule, model: Path) -> Self:
        """From the ``config.yaml`` beside a checkpoint, or in a run's folder."""
        check(module.schema.photos, "--int8 is for networks on photos, and this model takes none.")
        config = (model if model.is_dir() else model.parent) / "config.yaml"
        check(config.is_file(), f"--int8 is checked on the model's held-out rows. Give its run's folder, not {model}.")
        data, schema, rng = open_data(config, {}), module.schema, np.random.default_rng(0)
        prepared = data.prepared_for(schema, module.provenance)
        side = "test" if module.provenance.own.learned_val else "val"
        held_out = rng.permutation(prepared.labelled_rows(side))[:_MOST_ROWS]
        check(
            len(held_out) >= _FEWEST_ROWS,
            f"--int8 needs {_FEWEST_ROWS} labelled {side} rows to be checked on, and the run has {len(held_out)}.",
        )
        rows = data.read_inputs(schema.with_decimal(data.open_table(schema)), schema.inputs)
        train = rng.permutation(prepared.rows("train"))[:_CALIBRATION_ROWS]
        return cls(rows.with_raw_features(), train, held_out, prepared.target[held_out][:, module.columns])

    def batches(self, rows: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
        """Some rows' inputs, by entry."""
        for start in range(0, len(rows), _BATCH):
            yield {entry: np.asarray(values[rows[start : start + _BATCH]]) for entry, values in self.inputs.items()}

    def judge(self, file: Path) -> Outcome:
        """Let an ONNX file answer the held-out rows."""
        backend = ExportedBackend(file)
        scores = Scores.cat([backend.score(batch, Request()) for batch in self.batches(self.held_out)])
        table, names = answer_table(scores, backend.labels, Request()), backend.labels.column_names
        judged = JudgedCells.of(torch.from_numpy(scores.answers), self.target, backend.labels)
        return Outcome(
            answers=table[names].to_numpy(),
            confidence=table[[name + CONFIDENCE for name in names]].to_numpy(),
            right=int(judged.right.sum()),
            unfamiliar=0 if scores.unfamiliar is None else int(scores.unfamiliar.sum()),
        )


def quantise_if_lossless(file: Path, nodes: Sequence[str], trial: Trial) -> None:
    """Replace an ONNX file with one in which these nodes compute in int8, unless that gives worse answers."""
    with TemporaryDirectory(dir=file.parent) as folder:
        candidate = Path(folder, "int8.onnx")
        _quantise(file, candidate, nodes, trial)
        exact, rounded, rows = trial.judge(file), trial.judge(candidate), len(trial.held_out)
        changed, drift = (exact.answers != rounded.answers).mean(), np.abs(exact.confidence - rounded.confidence).mean()
        evidence = (
            f"On {rows:,} held-out rows, {rounded.right:,} cells are right and {rounded.unfamiliar:,} rows unfamiliar, "
            f"where float32 has {exact.right:,} and {exact.unfamiliar:,}. {changed:.1%} of the answers change, and "
            f"confidences move by {drift:.3f} on average."
        )
        flags_hold = abs(rounded.unfamiliar - exact.unfamiliar) <= _MOST_CHANGED * rows
        if rounded.right >= exact.right and changed <= _MOST_CHANGED and drift <= _MOST_DRIFT and flags_hold:
            candidate.replace(file)
            note(f"The file is in int8. {evidence}")
        else:
            note(f"The file stays in float32, since int8 does not do as well. {evidence}")


def _quantise(source: Path, target: Path, nodes: Sequence[str], trial: Trial) -> None:
    """Convolutions get fixed ranges from training rows. A transformer's outliers need ranges found as it runs."""
    tools = require("onnxruntime.quantization", "export")
    feeds = ({input_name(entry): own for entry, own in batch.items()} for batch in trial.batches(trial.train))

    class Feeds(tools.CalibrationDataReader):  # type: ignore[name-defined]
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    # Seven bits of weight keep the sums from overflowing on processors without VNNI.
    common = {"nodes_to_quantize": list(nodes), "per_channel": True, "reduce_range": True}
    # The tools advise steps that the exporter has taken, through the root logger, which they would set up to do so.
    logging.root.addHandler(silence := logging.NullHandler())
    try:
        tools.quantize_static(
            source, target, Feeds(), op_types_to_quantize=["Conv"], activation_type=tools.QuantType.QUInt8, **common
        )
        tools.quantize_dynamic(target, target, op_types_to_quantize=["MatMul"], **common)
    finally:
        logging.root.removeHandler(silence)
