"""The metrics as functions of whole arrays.

``logits`` is a list with one ``(rows, classes)`` tensor per dimension; ``target`` is ``(rows, dimensions)``
with -1 for a missing label. A result is a scalar, or ``(dimensions,)`` with ``per_dimension``, and NaN
where there is nothing to score.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from mdc_lightning.metrics import core


def instance_accuracy(logits: Sequence[Tensor], target: Tensor) -> Tensor:
    """I-Acc: the share of rows whose labelled cells are all right. A row with no label is left out."""
    right, rows = core.precise(core.row_counts(core.answers_of(logits, target), target))
    return right / rows


def hamming_accuracy(logits: Sequence[Tensor], target: Tensor, per_dimension: bool = False) -> Tensor:
    """H-Acc: the share of labelled cells that are right."""
    return core.accuracy(_class_counts(logits, target), per_dimension)


def mean_macro_f1(
    logits: Sequence[Tensor], target: Tensor, per_dimension: bool = False, per_class: bool = False
) -> Tensor:
    """meanMacroF1: per dimension, the harmonic mean of macro-precision and macro-recall.

    With ``per_class`` it is the mean of each class's F1, as in scikit-learn.
    """
    return core.over_dimensions(core.macro_f1(_class_counts(logits, target), per_class), per_dimension)


def mean_macro_auc(logits: Sequence[Tensor], target: Tensor, per_dimension: bool = False) -> Tensor:
    """meanMacroAUC: per dimension, the mean one-vs-rest AUC of the softmax probabilities."""
    areas = [core.macro_auc(core.log_odds(z.detach()), y) for z, y in zip(logits, target.T, strict=True)]
    return core.over_dimensions(torch.stack(areas), per_dimension)


def _class_counts(logits: Sequence[Tensor], target: Tensor) -> Tensor:
    return core.class_counts(core.answers_of(logits, target), target, [z.shape[1] for z in logits])
