"""Features that come in modalities, each of which is obtained only when a row needs it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

# (modality, row positions) -> (rows, the modality's width)
Obtain = Callable[[int, Tensor], Tensor]


class Reading(NamedTuple):
    """Per dimension ``(rows, classes)`` logits, and ``(rows,)`` the mean over dimensions of what each cost."""

    logits: list[Tensor]
    mean_cost: Tensor


class Purchases:
    """The features obtained so far for some rows. No modality is extracted twice for a row.

    Attributes:
        features: ``(rows, width)``, zero where not obtained.
        bought: ``(rows, modalities)`` booleans.
    """

    def __init__(self, rows: int, members: Tensor, extract: Obtain) -> None:
        """``members`` is ``(modalities, width)``: which features each modality has."""
        self.members, self.extract = members, extract
        self.features = torch.zeros(rows, members.shape[1], device=members.device)
        self.bought = torch.zeros(rows, len(members), dtype=torch.bool, device=members.device)

    def buy(self, wanted: Tensor) -> None:
        """Obtain what ``(rows, modalities)`` asks for and is not here yet."""
        for modality, new in enumerate((wanted & ~self.bought).T):
            if len(rows := new.nonzero()[:, 0]):
                values = self.extract(modality, rows).to(self.features)
                self.features[rows[:, None], self.members[modality].nonzero()[:, 0]] = values
        self.bought |= wanted


def affordable(read: Tensor, costs: Tensor, budget: float) -> Tensor:
    """Of ``(..., modalities)``, the unread ones that the rest of the budget can pay for."""
    spent = (read * costs).sum(-1, keepdim=True)
    return ~read & (spent + costs <= budget * (1 + 1e-6))


def pick(scores: Tensor, allowed: Tensor) -> Tensor:
    """One-hot ``(..., modalities)``: the best allowed modality, or none where none is allowed."""
    best = scores.masked_fill(~allowed, -torch.inf).argmax(-1, keepdim=True)
    return torch.zeros_like(allowed).scatter(-1, best, True) & allowed
