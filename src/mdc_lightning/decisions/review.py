"""How accurate the answers above each confidence are, from which review thresholds are read."""

import torch
from torch import Tensor

POINTS = 100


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
