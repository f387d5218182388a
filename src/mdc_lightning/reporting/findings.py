"""What there is to say about labels and predictions, as plain tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mdc_lightning.labels import Column, LabelSpace
from mdc_lightning.metrics import HEADLINE, JudgedCells, Predictions, core, summarise
from mdc_lightning.metrics.bootstrap import resampled_figures
from mdc_lightning.multi_valued import YES
from mdc_lightning.reporting.auc_resampling import resampled_auc

UNSEEN = "(never trained on)"
_RESAMPLED_CELLS, _RESAMPLED_SCORES, _FEWEST_RESAMPLED_ROWS = 10_000, 2_000_000, 1000


def class_counts(predictions: Predictions, target: Tensor, labels: LabelSpace, column: Column) -> Tensor:
    """``(3, classes)``: the hits, predictions and targets of a column's classes or values."""
    own = column.dimensions
    counts = core.class_counts(predictions.answers[:, own], target[:, own], [len(labels.classes[j]) for j in own])
    return counts[:, :, YES] if column.several else counts[:, 0, : len(column.classes)]


def class_table(predictions: Predictions, target: Tensor, labels: LabelSpace, column: Column) -> pd.DataFrame:
    """A column's classes or values, commonest first, with their training and scored rows, precision and recall."""
    hits, predicted, support = class_counts(predictions, target, labels, column)
    figures = {"train_rows": column.counts, "rows": support, "precision": hits / predicted, "recall": hits / support}
    table = pd.DataFrame({"class": column.classes, **figures})
    return table.sort_values("train_rows", ascending=False, kind="stable")


def _labels_in_words(target: Tensor, column: Column) -> list[str]:
    """A column's cells, from the ``(rows, dimensions)`` targets of rows that have them."""
    if column.several:
        has_unseen = (target[:, column.dimensions] > YES).any(1)
        return [
            f"{cell} {UNSEEN}" if unseen else cell
            for cell, unseen in zip(column.write(target.numpy()), has_unseen, strict=True)
        ]
    return np.array([*column.classes, UNSEEN], dtype=object)[target[:, column.dimensions[0]].numpy()].tolist()


def confusions(predictions: Predictions, target: Tensor, labels: LabelSpace, column: Column) -> pd.DataFrame:
    """The cells of a column's confusion matrix that are not zero, largest first.

    With several values in a cell, a value that was left out counts as taken for the whole answer.
    """
    labelled = target[:, column.dimensions[0]] >= 0
    if not column.several:
        j, names = column.dimensions[0], np.array([*column.classes, UNSEEN], dtype=object)
        codes = target[labelled, j] * len(names) + predictions.answers[labelled, j]
        pairs, rows = np.unique(codes.numpy(), return_counts=True)
        order = np.argsort(-rows, kind="stable")
        actual, predicted = np.divmod(pairs[order], len(names))
        return pd.DataFrame({"actual": names[actual], "predicted": names[predicted], "rows": rows[order]})
    answers, held = predictions.answers[labelled], (target[labelled][:, column.dimensions] == YES).nonzero().tolist()
    found, cells = (answers[:, column.dimensions] == YES).numpy(), list(column.write(answers.numpy()))
    words = {
        "actual": [column.classes[k] for _, k in held],
        "predicted": [column.classes[k] if found[row, k] else cells[row] for row, k in held],
    }
    return pd.DataFrame(words, dtype="str").value_counts().rename("rows").reset_index()


def disagreements(predictions: Predictions, target: Tensor, labels: LabelSpace, most: int = 24) -> pd.DataFrame:
    """The wrong answers that the model is surest of, shared among the dimensions."""
    cells, columns = JudgedCells.of(predictions.answers, target, labels), labels.columns
    wrong = (cells.labelled & ~cells.right).nonzero()
    table = pd.DataFrame(wrong.numpy(), columns=["position", "j"])
    table["confidence"] = predictions.cell_confidence(labels)[wrong.unbind(1)].numpy()
    table = table.sort_values("confidence", ascending=False).groupby("j").head(-(-most // len(columns))).head(most)
    shown = [([position], columns[j]) for position, j in zip(table["position"], table["j"], strict=True)]
    names = {
        "dimension": [column.name for _, column in shown],
        "label": [_labels_in_words(target[row], column)[0] for row, column in shown],
        "answer": [column.write(predictions.answers[row].numpy())[0] for row, column in shown],
    }
    return table.assign(**{key: pd.array(values, dtype="str") for key, values in names.items()})


def intervals(
    predictions: Predictions, target: Tensor, labels: LabelSpace, estimate: Mapping[str, Any] | None = None
) -> dict[str, list[float]]:
    """95% bootstrap intervals of the four metrics, from resampling rows.

    Past a size, only some of the rows are resampled, and the spread is scaled back by the square root of the ratio.
    ``estimate`` is what :func:`~mdc_lightning.metrics.summarise` gives, if that is known already.
    """
    estimate, rows = estimate or summarise(predictions, target, labels), len(target)
    affordable = min(_RESAMPLED_CELLS // target.shape[1], _RESAMPLED_SCORES // sum(labels.num_classes))
    drawn = torch.randperm(rows, generator=torch.Generator().manual_seed(0))[: max(_FEWEST_RESAMPLED_ROWS, affordable)]
    some, target = predictions.rows(drawn), target[drawn]
    samples = resampled_figures(some.answers, target, labels)
    samples["mean_macro_auc"] = resampled_auc(some.logits, target, labels) if some.logits else np.array([np.nan])
    found = {}
    for key in HEADLINE:
        low, middle, high = pd.Series(samples[key]).quantile([0.025, 0.5, 0.975])
        # Centred on the estimate: a resample loses rare classes, which shifts the macro averages.
        spread = np.array([low - middle, high - middle]) * (len(drawn) / rows) ** 0.5
        found[key] = (estimate[key] + spread).clip(0, 1).tolist()
    return found


def commonest_cells(train_target: np.ndarray, labels: LabelSpace) -> Tensor:
    """``(1, dimensions)``: each column's commonest training class, or its commonest set of values."""
    answers = np.array([np.argmax(counts) for counts in labels.counts])
    for column in (column for column in labels.columns if column.several):
        cells = train_target[:, column.dimensions]
        held = cells[cells[:, 0] >= 0] == YES
        if len(held):
            _, first, counts = np.unique(np.packbits(held, axis=1), axis=0, return_index=True, return_counts=True)
            answers[column.dimensions] = held[first[counts.argmax()]]
    return torch.from_numpy(answers)[None]


def calibration_error(confidence: Tensor, right: Tensor, bins: int = 15) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, over equal-width bins."""
    gaps = (confidence * bins).long().clamp(max=bins - 1).bincount(confidence - right.float())
    return float(gaps.abs().sum() / len(right))


def imbalance_shift(target: np.ndarray, labels: LabelSpace) -> float:
    """The share of rows that are rare in one dimension and common in another.

    A class is rare when it has fewer rows than its dimension's average class.
    """
    rare, common = np.zeros((2, len(target)), dtype=bool)
    for j in labels.single_valued:
        column, counts = target[:, j], np.array(labels.counts[j])
        rare |= np.isin(column, np.flatnonzero(counts < counts.mean()))
        common |= np.isin(column, np.flatnonzero(counts >= counts.mean()))
    return float((rare & common).mean())
