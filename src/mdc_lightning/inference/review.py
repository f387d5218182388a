"""Which answers a person should check, so that the rest reach a wanted accuracy."""

import numpy as np

_DOUBT = 0.2


def review_threshold(curve: np.ndarray, min_accuracy: float) -> float | None:
    """The lowest confidence that can be kept, or None where the curve's rows cannot support the figure.

    The test is a lower Clopper-Pearson bound, not the accuracy itself: ten right out of ten prove little.

    Args:
        curve: ``(points, 3)``: a falling threshold, the number of answers at or above it, and how many are right.
        min_accuracy: That the kept answers should reach.
    """
    from scipy.special import betaincinv  # It takes a fifth of the time in which an ONNX file labels a photo.

    thresholds, kept, right = np.asarray(curve).astype(np.float64).T
    supported = betaincinv(right, kept - right + 1, _DOUBT) >= min_accuracy
    return float(thresholds[supported].min()) if supported.any() else None
