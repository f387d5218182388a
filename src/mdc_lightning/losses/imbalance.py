"""Cross-entropy for long-tailed classes. Every variant predicts from its unadjusted logits."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from mdc_lightning.errors import check, choices
from mdc_lightning.labels import MISSING

Imbalance = Literal["none", "cdt", "balanced_softmax", "logit_adjustment", "ldam", "class_balanced"]

_USUAL_STRENGTH = {
    "none": 0.0,
    "cdt": 0.1,
    "balanced_softmax": 1.0,
    "logit_adjustment": 1.0,
    "ldam": 0.5,
    "class_balanced": 0.9999,
}
COSINE_SCALE = 30.0
_DEFERRED_UNTIL = 0.8


def masked_cross_entropy(logits: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    """The mean loss over labelled rows. With none it is zero, and stays in the graph."""
    total = cross_entropy(logits, target, weight, ignore_index=MISSING, reduction="sum")
    labelled = target != MISSING
    mass = labelled.sum() if weight is None else (weight[target] * labelled).sum()
    return total / mass.clamp(min=1e-12)


class ImbalanceLoss(nn.Module):
    """One dimension's loss: cross-entropy of logits that are scaled, shifted or weighted by class.

    ==================== ============================================= ======================
    ``kind``             ``strength``                                  Source
    ==================== ============================================= ======================
    ``cdt``              γ in the temperatures ``(n_max / n_k) ** γ``  Ye et al. 2020
    ``balanced_softmax`` t in the shift ``t * log(prior_k)``           Ren et al. 2020
    ``logit_adjustment`` the same                                      Menon et al. 2021
    ``ldam``             the rarest class's margin                     Cao et al. 2019
    ``class_balanced``   β in the weights ``(1 - β) / (1 - β ** n_k)`` Cui et al. 2019
    ==================== ============================================= ======================

    LDAM expects cosines times ``COSINE_SCALE``, and adds class-balanced weights for the last fifth of training.
    """

    scale: Tensor
    shift: Tensor
    margin: Tensor
    weight: Tensor

    def __init__(self, counts: Sequence[int], kind: Imbalance = "none", strength: float | None = None) -> None:
        super().__init__()
        check(kind in _USUAL_STRENGTH, f"There is no imbalance loss {kind!r}. {choices(kind, _USUAL_STRENGTH)}")
        strength = _USUAL_STRENGTH[kind] if strength is None else strength
        check(strength >= 0, f"strength is {strength}; it cannot be negative.")
        beta = strength if kind == "class_balanced" else _USUAL_STRENGTH["class_balanced"]
        check(beta < 1, f"strength is {strength}; for class_balanced it must be under 1.")
        self.kind = kind
        n = torch.tensor(counts, dtype=torch.float64).clamp(min=1)
        weight = (1 - beta) / (1 - beta**n)
        terms = {
            "scale": (n / n.max()) ** strength,
            "shift": strength * (n / n.sum()).log(),
            "margin": COSINE_SCALE * strength * (n.min() / n) ** 0.25,
            "weight": weight * len(n) / weight.sum(),
        }
        for name, values in terms.items():
            self.register_buffer(name, values.float(), persistent=False)

    def forward(self, logits: Tensor, target: Tensor, progress: float = 0.0) -> Tensor:
        """Score ``(rows, classes)`` logits; ``progress`` is the share of training that is done."""
        if self.kind == "cdt":
            logits = logits * self.scale
        elif self.kind in ("balanced_softmax", "logit_adjustment"):
            logits = logits + self.shift
        elif self.kind == "ldam":
            logits = logits - self.margin * (target[:, None] == torch.arange(len(self.margin), device=target.device))
        weighted = self.kind == "class_balanced" or (self.kind == "ldam" and progress >= _DEFERRED_UNTIL)
        return masked_cross_entropy(logits, target, self.weight if weighted else None)


def prior_shift(train_counts: Sequence[int], val_counts: Sequence[int]) -> float:
    """The logit adjustment ``t`` that turns the training class mix into the validation mix.

    It maximises the likelihood of the validation counts under ``prior ** (1 - t)``: 0 where the two mixes
    agree, 1 where validation is balanced. A gain in likelihood that chance explains gives 0.
    """
    t = torch.linspace(0, 1, 21, dtype=torch.float64)
    mixes = ((1 - t[:, None]) * torch.tensor(train_counts).clamp(min=1).log()).log_softmax(1)
    likelihood = mixes @ torch.tensor(val_counts, dtype=torch.float64)
    return float(t[likelihood.argmax()]) if likelihood.max() - likelihood[0] > 5 else 0.0
