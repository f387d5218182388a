"""Which answers a person should check, so that the rest reach a wanted accuracy."""

import torch
from scipy.stats import beta
from torch import Tensor

POINTS = 100
_DOUBT = 0.2


def review_curve(confidence: Tensor, right: Tensor) -> Tensor:
    """Trade the answers kept against their accuracy, in one dimension.

    Args:
        confidence: ``(rows,)``.
        right: ``(rows,)`` booleans.

    Returns:
        ``(POINTS, 3)``: a falling threshold, the number of answers at or above it, and how many are right.
    """
    if not len(confidence):
        return torch.zeros(POINTS, 3)
    ordered, order = confidence.float().sort(descending=True)
    thresholds = ordered[(torch.arange(1, POINTS + 1) * len(ordered) - 1) // POINTS]
    kept = torch.searchsorted(-ordered, -thresholds, right=True)
    return torch.stack([thresholds, kept, right[order].cumsum(0)[kept - 1]], dim=1)


def review_threshold(curve: Tensor, min_accuracy: float) -> float | None:
    """The lowest confidence that can be kept, or None where the curve's rows cannot support the figure.

    The test is a lower Clopper-Pearson bound, not the accuracy itself: ten right out of ten prove little.
    """
    thresholds, kept, right = curve.double().cpu().numpy().T
    supported = beta.ppf(_DOUBT, right, kept - right + 1) >= min_accuracy
    return float(thresholds[supported].min()) if supported.any() else None
