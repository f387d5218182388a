"""Temperature scaling (Guo et al. 2017), with a second term that undoes an imbalance loss's shift."""

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy

from mdc_lightning.decisions.minimising import minimise

_CAUTION = 2.0


def calibrate(logits: Tensor, target: Tensor, log_prior: Tensor) -> tuple[float, float]:
    """Fit ``(a, b)`` so that ``softmax(a * logits + b * log_prior)`` gives the classes' probabilities.

    A weak prior at ``(1, 0)`` keeps a handful of rows, or rows that are all right, from giving certainty.

    Args:
        logits: ``(rows, classes)``, of labelled validation rows.
        target: ``(rows,)``.
        log_prior: ``(classes,)`` log frequencies in training.
    """

    def loss(free: Tensor) -> Tensor:
        scaled = free[0].exp() * logits.double().clone() + free[1] * log_prior.double().clone()
        return cross_entropy(scaled, target.clone(), reduction="sum") + _CAUTION * free.square().sum()

    (log_scale, shift), _ = minimise(loss, np.zeros(2), [(-4, 4), (-4, 4)])
    return float(np.exp(log_scale)), float(shift)
