"""What there is to say about labels and predictions, as plain tables."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mdc_lightning.labels import Column, LabelSpace
from mdc_lightning.metrics import HEADLINE, JudgedCells, Predictions, core, summarise
from mdc_lightning.multi_valued import YES

UNSEEN = "(never trained on)"
_RESAMPLES = 200
_RESAMPLED_CELLS = 10_000


def class_table(predictions: Predictions, target: Tensor, labels: LabelSpace, column: Column) -> pd.DataFrame:
    """A column's classes or values, commonest first, with their training and scored rows, precision and recall."""
    own = column.dimensions
    counts = core.class_counts(predictions.answers[:, own], target[:, own], [labels.num_classes[j] for j in own])
    hits, predicted, support = counts[:, :, YES] if column.several else counts[:, 0, : len(column.classes)]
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
    return np.array([*column.classes, UNSEEN])[target[:, column.dimensions[0]].numpy()].tolist()


def confusions(predictions: Predictions, target: Tensor, labels: LabelSpace, column: Column) -> pd.DataFrame:
    """The cells of a column's confusion matrix that are not zero, largest first.

    With several values in a cell, a value that was left out counts as taken for the whole answer.
    """
    labelled = target[:, column.dimensions[0]] >= 0
    answers, target = predictions.answers[labelled], target[labelled]
    pairs = {"actual": _labels_in_words(target, column), "predicted": list(column.write(answers.numpy()))}
    if column.several:
        held = (target[:, column.dimensions] == YES).nonzero().tolist()
        found, cells = answers[:, column.dimensions] == YES, pairs["predicted"]
        pairs = {
            "actual": [column.classes[k] for _, k in held],
            "predicted": [column.classes[k] if found[row, k] else cells[row] for row, k in held],
        }
    return pd.DataFrame(pairs, dtype="str").value_counts().rename("rows").reset_index()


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


def intervals(predictions: Predictions, target: Tensor, labels: LabelSpace) -> dict[str, list[float]]:
    """95% bootstrap intervals of the four metrics, from resampling rows.

    Past a size, fewer rows are drawn and the spread is scaled back by the square root of the ratio.
    """
    rows = len(target)
    drawn = min(rows, max(1000, _RESAMPLED_CELLS // target.shape[1]))
    picks = torch.randint(rows, (_RESAMPLES, drawn), generator=torch.Generator().manual_seed(0))
    samples = pd.DataFrame(summarise(predictions.rows(pick), target[pick], labels) for pick in picks)[list(HEADLINE)]
    # Centred on the estimate: a resample loses rare classes, which shifts the macro averages.
    spread = (samples.quantile([0.025, 0.975]) - samples.median()) * (drawn / rows) ** 0.5
    estimate = summarise(predictions, target, labels)
    return {key: (spread[key] + estimate[key]).clip(0, 1).tolist() for key in HEADLINE}


def commonest_class(labels: LabelSpace, rows: int) -> Predictions:
    """The baseline that always gives each column's commonest training class, or value."""
    logits = [torch.tensor(counts).float().log1p().expand(rows, -1) for counts in labels.counts]
    answers = torch.stack([z.argmax(1) for z in logits], dim=1)
    for column in labels.columns:
        if column.several:
            answers[:, column.dimensions[np.argmax(column.counts)]] = YES
    return Predictions(answers, logits)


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
