"""How far to lean toward rare classes, by post-hoc logit adjustment (Menon et al. 2021)."""

from typing import Literal

import torch
from torch import Tensor

from mdc_lightning.metrics import core

Favour = Literal["balanced", "rare", "accuracy", "none"]

MIN_ROWS = 100
_F1_WEIGHT = {"rare": 1.0, "balanced": 0.5, "accuracy": 0.0}
_SOFTNESS = 0.25


def choose_strength(logits: Tensor, target: Tensor, log_prior: Tensor, favour: Favour) -> float:
    """Choose ``t`` in ``argmax(logits - t * log_prior)`` for one dimension.

    Rare classes have few validation rows, so a count of right answers jumps about. Each row's vote is
    spread over the classes that come close to winning, which makes accuracy and macro-F1 smooth in ``t``.

    Args:
        logits: ``(rows, classes)``, of labelled validation rows.
        target: ``(rows,)``.
        log_prior: ``(classes,)`` log frequencies in training.
        favour: What to maximise: macro-F1 (``rare``), accuracy, or their mean (``balanced``).
    """
    if favour == "none" or len(target) < MIN_ROWS:
        return 0.0
    weight = _F1_WEIGHT[favour]
    support = target.bincount(minlength=len(log_prior))

    def score(strength: float) -> float:
        votes = ((logits - strength * log_prior) / _SOFTNESS).softmax(1)
        hits = target.bincount(votes.gather(1, target[:, None])[:, 0], minlength=len(log_prior))
        counts = torch.stack([hits, votes.sum(0), support])[:, None]
        f1 = (core.macro_f1(counts) + core.macro_f1(counts, per_class=True)) / 2
        # The small penalty settles a flat curve on no correction.
        return float(weight * f1 + (1 - weight) * core.accuracy(counts)) - 0.002 * abs(strength)

    return max((step / 20 for step in range(-20, 31)), key=score)
