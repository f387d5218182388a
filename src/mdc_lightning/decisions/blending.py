"""Weighing several models' logits against each other."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import cross_entropy

_CAUTION = 0.5
# The log-likelihood that a model must add in each dimension, on average. Chance adds about 0.5.
_WORTHWHILE_GAIN = 3.0


def blend(logits: Sequence[Tensor], target: Tensor, log_prior: Tensor) -> tuple[list[float], float]:
    """Find the weights, none negative, under which the sum of some logits best explains held-out labels.

    Args:
        logits: Each model's ``(rows, classes)``, for labelled rows, at a scale at which a weight of 1 is sensible.
        target: ``(rows,)``.
        log_prior: ``(classes,)``. A multiple of it is added freely, since the decision rule will correct for it.

    Returns:
        A weight per model, and the negative log-likelihood that they reach.
    """
    usual = np.array([*[1 / len(logits)] * len(logits), 0])

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.inference_mode(False), torch.enable_grad():
            free = torch.tensor(point, requires_grad=True)
            mixed = torch.stack([*logits, log_prior.expand_as(logits[0])], dim=2).double() @ free
            loss = cross_entropy(mixed, target.clone(), reduction="sum")
            loss = loss + _CAUTION * (free - torch.from_numpy(usual)).square().sum()
            return loss.item(), torch.autograd.grad(loss, free)[0].numpy()

    found = minimize(objective, usual, jac=True, bounds=[(0.01, 10), *[(0, 10)] * (len(logits) - 1), (-4, 4)])
    return found.x[:-1].tolist(), float(found.fun)


def blend_models(
    models: Sequence[Sequence[Tensor]], target: Tensor, log_priors: Sequence[Tensor]
) -> tuple[list[int], list[list[float]]]:
    """Leave out each model after the first that does not help, the last one first, and weigh the others.

    Args:
        models: Each one's held-out ``(rows, classes)`` logits, per dimension.
        target: ``(rows, dimensions)``, negative where missing.
        log_priors: Per dimension.

    Returns:
        The positions of the models that stay, and per dimension their weights.
    """

    def weigh(positions: list[int]) -> tuple[list[list[float]], float]:
        found = [
            blend([models[m][j][labels >= 0] for m in positions], labels[labels >= 0], log_priors[j])
            for j, labels in enumerate(target.T)
        ]
        return [weights for weights, _ in found], float(np.mean([loss for _, loss in found]))

    kept = list(range(len(models)))
    weights, loss = weigh(kept)
    for candidate in reversed(range(1, len(models))):
        others = [m for m in kept if m != candidate]
        other_weights, other_loss = weigh(others)
        if other_loss - loss < _WORTHWHILE_GAIN:
            kept, weights, loss = others, other_weights, other_loss
    return kept, weights
