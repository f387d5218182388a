"""Counts that add up over batches, and the figures made from them.

``answers`` and ``target`` are ``(rows, dimensions)`` class indices. In ``target``, -1 is a missing label
and ``K`` a class that the model never saw.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_VALUES_AT_ONCE = 1 << 22


def answers_of(logits: Sequence[Tensor], target: Tensor) -> Tensor:
    """The largest logit's class in each dimension."""
    if target.ndim != 2 or [len(z) for z in logits] != [len(target)] * target.shape[1]:
        shapes = [tuple(z.shape) for z in logits]
        raise ValueError(f"Need one (rows, classes) tensor per target column: {shapes}, {tuple(target.shape)}")
    return torch.stack([z.argmax(1) for z in logits], dim=1)


def row_counts(answers: Tensor, target: Tensor) -> Tensor:
    """``(2,)``: rows whose labelled cells are all right, and rows with any label."""
    labelled = target >= 0
    counted = labelled.any(1)
    return torch.stack([(counted & ((answers == target) | ~labelled).all(1)).sum(), counted.sum()])


def class_counts(answers: Tensor, target: Tensor, num_classes: Sequence[int]) -> Tensor:
    """``(3, dimensions, max K + 1)``: hits, predictions and targets of each class, over labelled cells."""
    dimensions, width = len(num_classes), max(num_classes) + 1
    if (target > target.new_tensor(num_classes)).any():
        raise ValueError(f"A target lies beyond the class counts {list(num_classes)}")
    start = torch.arange(dimensions, device=target.device) * width
    labelled = target >= 0
    predicted, true = (answers + start)[labelled], (target + start)[labelled]
    parts = (true[predicted == true], predicted, true)
    return torch.stack([part.bincount(minlength=dimensions * width) for part in parts]).view(3, -1, width)


def precise(values: Tensor) -> Tensor:
    """In float64; for a Mac's GPU, which has none, on the CPU."""
    return (values.cpu() if values.device.type == "mps" else values).double()


def accuracy(counts: Tensor, per_dimension: bool = False) -> Tensor:
    """The share of labelled cells that are right, from :func:`class_counts`."""
    hits, _, support = precise(counts).sum(2)
    return hits / support if per_dimension else hits.sum() / support.sum()


def macro_f1(counts: Tensor, per_class: bool = False) -> Tensor:
    """``(dimensions,)`` macro-F1 over the classes among the targets, from :func:`class_counts`."""
    hits, predicted, support = precise(counts)
    present = (support > 0).sum(1)
    if per_class:
        return (2 * hits / (predicted + support).clamp(min=1)).sum(1) / present
    precision = (hits / predicted.clamp(min=1)).sum(1) / present
    recall = (hits / support.clamp(min=1)).sum(1) / present
    return 2 * precision * recall / (precision + recall).clamp(min=1e-300)


def log_odds(logits: Tensor) -> Tensor:
    """``(rows, classes)`` scores in the order of the softmax probabilities, which never saturate at 1."""
    return torch.cat([_log_odds(some) for some in logits.split(max(1, _VALUES_AT_ONCE // logits.shape[1]))])


def _log_odds(logits: Tensor) -> Tensor:
    logits = precise(logits)
    top, position = logits.max(1, keepdim=True)
    shifted = logits - top
    rest = shifted.scatter(1, position, -torch.inf)
    lead = -rest.logsumexp(1, keepdim=True)
    others = rest.exp_().neg_().add_(1 + (-lead).exp()).log_()
    # Rounding to single precision lets equal probabilities tie, whatever order their terms were summed in.
    return shifted.sub_(others).scatter_(1, position, lead).float()


def macro_auc(scores: Tensor, target: Tensor) -> Tensor:
    """One dimension's mean one-vs-rest AUC, from :func:`log_odds` and ``(rows,)`` targets."""
    labelled = target >= 0
    truth = target[labelled].cpu().numpy()
    areas = []
    # NumPy's vectorised sort is several times faster than torch's on a CPU.
    for k, column in enumerate(scores[labelled].T.contiguous().cpu().numpy()):
        positives = np.sort(column[truth == k])
        n = len(positives)
        if 0 < n < len(column):
            column.sort()
            below = (column.searchsorted(positives, "left") + column.searchsorted(positives, "right")).sum()
            areas.append((below - n * n) / (2 * n * (len(column) - n)))
    return torch.tensor(areas, dtype=torch.float64, device=scores.device).mean()


def over_dimensions(values: Tensor, per_dimension: bool) -> Tensor:
    """The values themselves, or their mean without the dimensions that had nothing to score."""
    return values if per_dimension else values.nanmean()
