"""``mdc audit``: the labelled cells that are most likely to be wrong, worst first."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from mdc_lightning.errors import check, listed, note
from mdc_lightning.inputs.rows import row_keys
from mdc_lightning.labels import Column
from mdc_lightning.metrics import JudgedCells, Predictions
from mdc_lightning.outputs import check_replaceable, replaceable
from mdc_lightning.recipes.hardware import one_process
from mdc_lightning.recipes.resolving import read_recipe, resolve, user_overrides
from mdc_lightning.recipes.settings import merged
from mdc_lightning.reporting.workbook.audit import write_audit_workbook
from mdc_lightning.tables.frames import TableSource, as_path
from mdc_lightning.tables.sheets import is_workbook
from mdc_lightning.tables.writers import WRITTEN_SUFFIXES, write_table
from mdc_lightning.training.pipeline import Pipeline, opened
from mdc_lightning.training.selection import settle

# A cell is doubtful if the model gives its label less than this chance, and suggests another.
_DOUBTFUL = 0.1
_SUFFIXES = (".xlsx", *WRITTEN_SUFFIXES)


def audit(
    data: TableSource,
    out: str | Path | None = None,
    labels: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    folds: int = 5,
    recipe: str | Path | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Judge every labelled cell by a model that trained on neither its row nor that row's copies.

    Args:
        data: As for :func:`~mdc_lightning.run`.
        out: A file for the result; or ``.xlsx``, for the user's table with the suggestions beside its labels.
        labels: The label columns.
        inputs: The input columns.
        folds: The rows are dealt into so many parts, and each is judged by a model of the others.
        recipe: What to train for each fold. By default that is the heads of ``fast``.
        seed: Of the folds and of training.
        settings: Overrides by dotted name.

    Returns:
        A row for each cell, the least probable label first: ``image`` or ``row``, ``dimension``, ``label``, a
        ``suggestion`` with the ``confidence`` in it, and ``label_probability``.
    """
    data, overrides = as_path(data), user_overrides(settings, labels, inputs, seed=seed)
    check(folds > 1, f"--folds is {folds}; it must be at least 2.")
    check(not out or Path(out).suffix.lower() in _SUFFIXES, f"--out is {out}; end it in {listed(_SUFFIXES)}.")
    alone = one_process(overrides.get("trainer", {}))
    # A run's config may name a parent model, whose training rows no fold would hold out.
    overrides = merged(overrides, {"data": {"test_fold": [folds - 1, folds], "init_from": None}, "trainer": alone})
    if out:
        check_replaceable(out, source=data)
    resolved, module = resolve(data, read_recipe(recipe or "audit"), overrides)
    check(len(module.rows("test")), f"{module.source} has too few rows, or groups of rows, for {folds} folds.")
    with TemporaryDirectory() as folder, opened(resolved, module, Path(folder)) as last:
        judged = [_judge(last.variant(f"fold-{k}", test_fold=(k, folds))) for k in range(folds - 1)]
        cells = pd.concat([*judged, _judge(last)]).sort_values(["label_probability", "position"], ignore_index=True)
    note(f"{cells['doubtful'].sum():,} of {len(cells):,} labelled cells are doubtful. The worst come first.")
    findings = cells.drop(columns=["position", "doubtful"])
    if out:
        with replaceable(out, source=str(module.source)):
            if is_workbook(out):
                write_audit_workbook(cells, module.roles.table, module.schema, out, module.dialect)
            else:
                write_table([findings], out)
    return findings


def _judge(fold: Pipeline) -> pd.DataFrame:
    """Train without one fold, and set what the model says of it against its labels."""
    fold, final = settle(fold)
    fold.train(final)
    roles, rows = fold.data.roles, fold.data.rows("test")
    predictions, target, labels = fold.predict([final], rows)
    verdicts, confidence = JudgedCells.of(predictions.answers, target, labels), predictions.cell_confidence(labels)
    table, each = roles.table.take(rows), []
    for k, column in enumerate(labels.columns):
        written, is_right = table.label_column(roles.labels[column.name]).array, verdicts.right[:, k].numpy()
        probability = _label_probability(predictions, target, column).double().numpy()
        cells = row_keys(table, fold.data.schema.inputs).assign(
            dimension=column.name,
            label=written,
            suggestion=pd.Series(column.write(predictions.answers.numpy())).mask(is_right, written),
            confidence=confidence[:, k].double().numpy().round(6),
            label_probability=probability.round(9),
            position=table.positions,
            doubtful=~is_right & (probability < _DOUBTFUL),
        )
        each.append(cells[verdicts.labelled[:, k].numpy()])
    return pd.concat(each)


def _label_probability(predictions: Predictions, target: Tensor, column: Column) -> Tensor:
    """``(rows,)``. Of a cell with several values, it is that of the least probable yes or no."""
    each = []
    for j in column.dimensions:
        known = predictions.logits[j].softmax(1)
        # A class that only this fold has may be a slip of the pen, or real. It gets an even part of the model's doubt.
        unknown = (1 - known.amax(1, keepdim=True)) / known.shape[1]
        each.append(torch.cat([known, unknown], dim=1).gather(1, target[:, j, None].clamp(min=0)))
    return torch.cat(each, dim=1).amin(1)
