"""How sure a model must be before it stops reading a row."""

import math
from collections.abc import Callable

from torch import Tensor

from mdc_lightning.labels import LabelSpace
from mdc_lightning.metrics import JudgedCells, Predictions

_TOLERATED_LOSS = 0.005
# From 0.999 down to 0.001, with even steps in the odds.
_THRESHOLDS = (*(1 / (1 + math.exp(step / 8)) for step in range(-55, 56)), 0.0)
_HALVINGS = 14

PredictAt = Callable[[float], Predictions]


def threshold_for_cost(predict_at: PredictAt, allowance: float) -> float:
    """The highest threshold at which some rows' mean cost keeps to an allowance."""
    if predict_at(1.0).extras["mean_cost"].mean() <= allowance:
        return 1.0
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        within = predict_at(middle).extras["mean_cost"].mean() <= allowance
        low, high = (middle, high) if within else (low, middle)
    return low


def threshold_for_score(predict_at: PredictAt, target: Tensor, labels: LabelSpace, standard_errors: float) -> float:
    """Lower the threshold for as long as some held-out rows' H-Acc stays within half a point of reading everything.

    Args:
        predict_at: Gives those rows' predictions under a threshold.
        target: ``(rows, dimensions)``.
        labels: The model's, which say what a cell is.
        standard_errors: The measured loss must stay this many of its own below the half point.
    """

    def right(threshold: float) -> Tensor:
        cells = JudgedCells.of(predict_at(threshold).answers.cpu(), target, labels)
        return cells.right[cells.labelled].float()

    chosen, with_everything = 1.0, right(1.0)
    for threshold in _THRESHOLDS:
        lost = with_everything - right(threshold)
        margin = standard_errors * lost.square().sum().sqrt() / len(lost)
        if not lost.mean() + margin <= _TOLERATED_LOSS:
            break
        chosen = threshold
    return chosen
