"""Temperature scaling (Guo et al. 2017), with a second term that undoes an imbalance loss's shift."""

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import cross_entropy

_CAUTION = 2.0


def calibrate(logits: Tensor, target: Tensor, log_prior: Tensor) -> tuple[float, float]:
    """Fit ``(a, b)`` so that ``softmax(a * logits + b * log_prior)`` gives the classes' probabilities.

    A weak prior at ``(1, 0)`` keeps a handful of rows, or rows that are all right, from giving certainty.

    Args:
        logits: ``(rows, classes)``, of labelled validation rows.
        target: ``(rows,)``.
        log_prior: ``(classes,)`` log frequencies in training.
    """

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.inference_mode(False), torch.enable_grad():
            free = torch.tensor(point, requires_grad=True)
            scaled = free[0].exp() * logits.double().clone() + free[1] * log_prior.double().clone()
            loss = cross_entropy(scaled, target.clone(), reduction="sum") + _CAUTION * free.square().sum()
            return loss.item(), torch.autograd.grad(loss, free)[0].numpy()

    log_scale, shift = minimize(objective, np.zeros(2), jac=True, bounds=[(-4, 4), (-4, 4)]).x
    return float(np.exp(log_scale)), float(shift)
