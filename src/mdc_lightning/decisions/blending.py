"""Weighing several models' logits against each other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mdc_lightning.decisions.minimising import minimise

_CAUTION = 0.5
# The log-likelihood that a model must add in each dimension, on average, or else in one. Chance adds about 0.5.
_WORTHWHILE_GAIN, _CLEAR_GAIN = 3.0, 12.0


class Blend(NamedTuple):
    """One dimension's weight for each model, its multiple of the log prior, and their negative log-likelihood."""

    weights: list[float]
    prior_weight: float
    loss: float


def blend(logits: Sequence[Tensor], target: Tensor, log_prior: Tensor) -> Blend:
    """Find the weights, none negative, under which the sum of some logits best explains held-out labels.

    Args:
        logits: Each model's ``(rows, classes)``, for labelled rows, at a scale at which a weight of 1 is sensible.
        target: ``(rows,)``.
        log_prior: ``(classes,)``.
    """
    usual = np.array([*[1 / len(logits)] * len(logits), 0])
    with torch.inference_mode(False):
        stacked, target = torch.stack([*logits, log_prior.expand_as(logits[0])], dim=2).double(), target.clone()

    def loss(free: Tensor) -> Tensor:
        caution = _CAUTION * (free - torch.from_numpy(usual)).square().sum()
        return cross_entropy(stacked @ free, target, reduction="sum") + caution

    found, least = minimise(loss, usual, [(0.01, 10), *[(0, 10)] * (len(logits) - 1), (-4, 4)])
    return Blend(found[:-1].tolist(), float(found[-1]), least)


def blend_models(
    models: Sequence[Tensor], target: Tensor, log_priors: Sequence[Tensor], certain: int = 1
) -> tuple[list[int], list[Blend]]:
    """Leave out each model that does not help, the last one first, and weigh the others.

    Args:
        models: Each one's held-out ``(rows, classes)`` logits, with all the dimensions' classes side by side.
        target: ``(rows, dimensions)``, negative where missing.
        log_priors: Per dimension.
        certain: How many of the first models stay in any case.

    Returns:
        The positions of the models that stay, and each dimension's blend of them.
    """
    parts = [model.split([len(own) for own in log_priors], dim=1) for model in models]

    def weigh(positions: list[int]) -> list[Blend]:
        return [
            blend([parts[m][j][labels >= 0] for m in positions], labels[labels >= 0], log_priors[j])
            for j, labels in enumerate(target.T)
        ]

    kept = list(range(len(models)))
    blends = weigh(kept)
    for candidate in reversed(range(certain, len(models))):
        others = [m for m in kept if m != candidate]
        without = weigh(others)
        gains = np.array([other.loss - own.loss for other, own in zip(without, blends, strict=True)])
        if gains.mean() < _WORTHWHILE_GAIN and gains.max() < _CLEAR_GAIN:
            kept, blends = others, without
    return kept, blends
