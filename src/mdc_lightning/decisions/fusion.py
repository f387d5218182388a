"""Adding up the evidence of a row's inputs, whichever of them it has."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from mdc_lightning.decisions.minimising import minimise

_SUBSETS = 4
_CAUTION = 0.05
_BOUNDS = (-7.0, 0.5)


class Evidence(NamedTuple):
    """What each source says of some rows.

    Attributes:
        values: ``(rows, sources, classes)``: its calibrated logits less the log prior, for all dimensions' classes.
        present: ``(rows, sources)``: whether the row has anything for it.
        lacking: ``(rows, sources)``: whether it lacks any of it.
    """

    values: Tensor
    present: Tensor
    lacking: Tensor

    @classmethod
    def empty(cls, rows: int, sources: int, classes: int) -> Self:
        """Of rows of which nothing is known yet."""
        flags = torch.zeros(rows, sources, dtype=torch.bool)
        return cls(torch.zeros(rows, sources, classes), flags, flags.clone())

    def rows(self, index: Tensor | np.ndarray) -> Self:
        """Of some of the rows."""
        return type(self)(*(own[index] for own in self))

    def only(self, source: int) -> Self:
        """As if the rows had nothing for the other sources."""
        present = self.present & (torch.arange(self.present.shape[1], device=self.present.device) == source)
        return type(self)(self.values, present, ~present)

    def to(self, device: torch.device | str) -> Self:
        """On a device."""
        return type(self)(*(own.to(device) for own in self))


class Fusion(nn.Module):
    """Logits are the log prior plus each source's evidence, discounted for every other source that the row has.

    A source that is alone therefore counts in full, as it was calibrated. One that repeats another, or is no use beside
    it, shrinks when that other is there. A row with nothing gets the prior.

    Args:
        sources: How many there are.
        log_priors: Per dimension, ``(classes,)``.

    Attributes:
        log_discount: ``(dimensions, sources, sources)``: what the presence of the first does to the second.
    """

    log_discount: Tensor
    log_prior: Tensor

    def __init__(self, sources: int, log_priors: Sequence[Tensor]) -> None:
        super().__init__()
        self.num_classes = [len(own) for own in log_priors]
        self.register_buffer("log_discount", torch.zeros(len(log_priors), sources, sources))
        self.register_buffer("log_prior", torch.cat(list(log_priors)), persistent=False)

    def forward(self, evidence: Evidence) -> list[Tensor]:
        values, priors = evidence.values.split(self.num_classes, dim=2), self.log_prior.split(self.num_classes)
        present = evidence.present.to(self.log_prior)
        return [priors[j] + _discounted_sum(own, present, self.log_discount[j]) for j, own in enumerate(values)]

    def fit(self, evidence: Evidence, target: Tensor) -> None:
        """Fit on held-out rows: as they are, and with random sources taken away. All is on the CPU."""
        if evidence.present.shape[1] == 1:
            return
        values, priors = evidence.values.split(self.num_classes, dim=2), self.log_prior.cpu().split(self.num_classes)
        draws = torch.rand(_SUBSETS, *evidence.present.shape, generator=torch.Generator().manual_seed(0))
        views = torch.cat([evidence.present[None], evidence.present & (draws < 0.6)]).double()
        for j, labels in enumerate(target.T):
            known = labels >= 0
            self.log_discount[j] = _discounts(values[j][known].double(), views[:, known], priors[j], labels[known])


def _discounted_sum(values: Tensor, present: Tensor, log_discount: Tensor) -> Tensor:
    weights = present * (present @ log_discount).exp()
    return (weights[..., None] * values).sum(-2)


def _discounts(values: Tensor, views: Tensor, log_prior: Tensor, labels: Tensor) -> Tensor:
    """``views`` is ``(views, rows, sources)``. The first weighs as much as the others together."""
    sources = values.shape[1]
    others = 1 - torch.eye(sources, dtype=torch.double)

    def loss(free: Tensor) -> Tensor:
        logits = log_prior + _discounted_sum(values.clone(), views.clone(), free.view(sources, sources) * others)
        each = [cross_entropy(own, labels.clone(), reduction="sum") for own in logits]
        return each[0] + torch.stack(each[1:]).mean() + _CAUTION * free.square().sum()

    found, _ = minimise(loss, np.full(sources**2, -0.2), [_BOUNDS] * sources**2)
    return torch.from_numpy(found).view(sources, sources) * others
