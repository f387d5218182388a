"""How sure a model must be before it stops reading a row."""

from collections.abc import Callable

from torch import Tensor

from mdc_lightning.metrics import Predictions

_TOLERATED_LOSS = 0.005
_THRESHOLDS = (0.999, 0.995, *(step / 100 for step in range(99, 29, -1)), 0.0)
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


def threshold_for_score(predict_at: PredictAt, target: Tensor) -> float:
    """Lower the threshold for as long as some held-out rows' H-Acc stays within half a point of reading everything."""
    labelled = target >= 0

    def accuracy(threshold: float) -> float:
        return float((predict_at(threshold).answers.cpu() == target)[labelled].float().mean())

    chosen, least = 1.0, accuracy(1.0) - _TOLERATED_LOSS
    for threshold in _THRESHOLDS:
        if not accuracy(threshold) >= least:
            break
        chosen = threshold
    return chosen
