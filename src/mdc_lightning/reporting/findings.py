"""What there is to say about labels and predictions, as plain tables."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mdc_lightning.labels import LabelSpace
from mdc_lightning.metrics import HEADLINE, Predictions, core, summarise

UNSEEN = "(never trained on)"
_RESAMPLES = 200
_RESAMPLED_CELLS = 10_000


def class_table(predictions: Predictions, target: Tensor, labels: LabelSpace, j: int) -> pd.DataFrame:
    """One dimension's classes, commonest first, with their training and scored rows, precision and recall."""
    size = labels.num_classes[j]
    hits, predicted, support = core.class_counts(predictions.answers[:, [j]], target[:, [j]], [size])[:, 0, :size]
    columns = {
        "train_rows": labels.counts[j],
        "rows": support,
        "precision": hits / predicted,
        "recall": hits / support,
    }
    return pd.DataFrame({"class": labels.classes[j], **columns}).sort_values(
        "train_rows", ascending=False, kind="stable"
    )


def confusions(predictions: Predictions, target: Tensor, labels: LabelSpace, j: int) -> pd.DataFrame:
    """The cells of one dimension's confusion matrix that are not zero, largest first."""
    names, labelled = np.array([*labels.classes[j], UNSEEN]), target[:, j] >= 0
    pairs = {
        "actual": names[target[labelled, j].numpy()],
        "predicted": names[predictions.answers[labelled, j].numpy()],
    }
    return pd.DataFrame(pairs).value_counts().rename("rows").reset_index()


def disagreements(predictions: Predictions, target: Tensor, labels: LabelSpace, most: int = 24) -> pd.DataFrame:
    """The wrong answers that the model is surest of, shared among the dimensions."""
    wrong = ((predictions.answers != target) & (target >= 0)).nonzero()
    table = pd.DataFrame(wrong.numpy(), columns=["position", "j"])
    table["confidence"] = predictions.confidence[wrong.unbind(1)].numpy()
    table = table.sort_values("confidence", ascending=False).groupby("j").head(-(-most // len(labels.names))).head(most)
    cells = list(zip(table["position"], table["j"], strict=True))
    names = {
        "dimension": [labels.names[j] for _, j in cells],
        "label": [[*labels.classes[j], UNSEEN][target[i, j]] for i, j in cells],
        "answer": [labels.classes[j][predictions.answers[i, j]] for i, j in cells],
    }
    return table.assign(**{key: pd.array(values, dtype="str") for key, values in names.items()})


def intervals(predictions: Predictions, target: Tensor, labels: LabelSpace) -> dict[str, tuple[float, float]]:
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
    return {key: tuple((spread[key] + estimate[key]).clip(0, 1)) for key in HEADLINE}


def commonest_class(labels: LabelSpace, rows: int) -> Predictions:
    """The baseline that always gives each dimension's commonest training class."""
    logits = [torch.tensor(counts).float().log1p().expand(rows, -1) for counts in labels.counts]
    return Predictions(torch.stack([z.argmax(1) for z in logits], dim=1), logits)


def calibration_error(confidence: Tensor, right: Tensor, bins: int = 15) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, over equal-width bins."""
    gaps = (confidence * bins).long().clamp(max=bins - 1).bincount(confidence - right.float())
    return float(gaps.abs().sum() / len(right))


def imbalance_shift(target: np.ndarray, labels: LabelSpace) -> float:
    """The share of rows that are rare in one dimension and common in another.

    A class is rare when it has fewer rows than its dimension's average class.
    """
    rare, common = np.zeros((2, len(target)), dtype=bool)
    for column, counts in zip(target.T, map(np.array, labels.counts), strict=True):
        rare |= np.isin(column, np.flatnonzero(counts < counts.mean()))
        common |= np.isin(column, np.flatnonzero(counts >= counts.mean()))
    return float((rare & common).mean())
