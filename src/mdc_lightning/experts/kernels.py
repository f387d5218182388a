"""Heads on fixed features: ridge regression on the classes, with a Gaussian kernel.

The kernel is taken against some training rows, the anchors: Nyström's method (Williams and Seeger 2001).
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

_MOST_ANCHORS = 4096
_MOST_VALUES = 1 << 28
_BANDWIDTH = 0.25
_JITTER = 1e-3
_PENALTIES = (0.003, 0.03, 0.3)
_CHUNK = 4096


def anchor_count(rows: int) -> int:
    """All the rows of a small table, and as many of a large one as keep the fit within a gigabyte."""
    return min(rows, _MOST_ANCHORS, max(512, _MOST_VALUES // rows))


class Kernel(nn.Module):
    """From ``(rows, width)`` features to their ``(rows, anchors)`` likeness to each anchor."""

    mean: Tensor
    scale: Tensor
    anchors: Tensor

    def __init__(self, width: int, anchors: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("anchors", torch.zeros(anchors, width, dtype=torch.float16))

    def fit(self, anchors: Tensor, widths: Sequence[int]) -> None:
        """Take these anchors, and scale the features so that the first part weighs as much as the others together."""
        self.anchors.copy_(anchors)
        parts = self.anchors.float().split(list(widths), dim=1)
        scales = []
        for position, part in enumerate(parts):
            spread = part.std(0, correction=0)
            scale = 1 / (spread + 0.1 * spread.mean() + 1e-6)  # A feature that hardly varies is not blown up.
            share = 0.5 / (len(parts) - 1) if position else 0.5
            scales.append(scale * (share / (scale * spread).square().sum().clamp(min=1e-6)).sqrt())
        self.mean.copy_(self.anchors.float().mean(0))
        self.scale.copy_(torch.cat(scales))

    def standardise(self, features: Tensor) -> Tensor:
        """Centred features, of about unit length."""
        return (features.float() - self.mean) * self.scale

    def forward(self, features: Tensor) -> Tensor:
        rows, anchors = self.standardise(features), self.standardise(self.anchors)
        distances = rows.square().sum(1, keepdim=True) + anchors.square().sum(1) - 2 * rows @ anchors.T
        return (-_BANDWIDTH * distances).exp()


def fit_heads(kernel: Kernel, features: Tensor, target: Tensor, folds: Tensor, heads: Sequence[Any]) -> list[Tensor]:
    """Choose each dimension's penalty by cross-validation, then fit its head on all the rows.

    Args:
        kernel: Fitted.
        features: ``(rows, width)``.
        target: ``(rows, dimensions)``, negative where missing.
        folds: ``(rows,)``: the fold in which each row is held out, or -1 for none.
        heads: Per dimension, a linear layer from the kernel's output to the classes. They change in place.

    Returns:
        Per dimension, ``(rows, classes)`` scores from fits that lacked the row's fold; zeros for a row with none.
    """
    device = kernel.anchors.device
    target, folds = target.to(device), folds.to(device)
    # In this basis the kernel's norm is the ordinary one, and float32 is precise enough.
    identity = torch.eye(len(kernel.anchors), device=device)
    root = torch.linalg.cholesky(kernel(kernel.anchors) + _JITTER * identity)
    basis = torch.linalg.solve_triangular(root, identity, upper=False).T
    rows = torch.empty(len(features), len(basis), device=device)
    for start in range(0, len(rows), _CHUNK):
        rows[start : start + _CHUNK] = kernel(features[start : start + _CHUNK].to(device)) @ basis
    centre = rows.mean(0)
    rows -= centre

    held_out = [torch.zeros(len(rows), head.out_features, device=device) for head in heads]
    # Dimensions that are labelled in the same rows share the costly part.
    patterns, pattern_of = (target >= 0).unique(dim=1, return_inverse=True)
    for number, labelled in enumerate(patterns.T):
        dimensions = (pattern_of == number).nonzero()[:, 0].tolist()
        classes = [one_hot(target[:, j].clamp(min=0), heads[j].out_features).float() for j in dimensions]
        for j, (weight, bias, scores) in zip(dimensions, _ridge(rows, classes, labelled, folds), strict=True):
            heads[j].load_state_dict({"weight": (basis @ weight).T, "bias": bias - centre @ weight})
            held_out[j] = scores
    return [scores.cpu() for scores in held_out]


def _moments(rows: Tensor, wanted: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """``X'X`` and ``X'Y`` of some rows, without a copy of them all."""
    gram, cross = rows.new_zeros(rows.shape[1], rows.shape[1]), rows.new_zeros(rows.shape[1], wanted.shape[1])
    for chunk in chosen.nonzero()[:, 0].split(_CHUNK):
        some = rows[chunk]
        gram.addmm_(some.T, some)
        cross.addmm_(some.T, wanted[chunk])
    return gram, cross


def _solve(gram: Tensor, cross: Tensor, penalty: float) -> Tensor:
    damped = gram.clone()
    damped.diagonal().add_(penalty + 1e-6 * gram.diagonal().max())  # The second term outweighs rounding errors.
    return torch.cholesky_solve(cross, torch.linalg.cholesky(damped))


def _ridge(rows: Tensor, classes: list[Tensor], labelled: Tensor, folds: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
    """For each ``(rows, classes)`` table of zeros and ones: its weight, its bias and its held-out scores."""
    sizes, wanted = [own.shape[1] for own in classes], torch.cat(classes, dim=1)
    bias = wanted[labelled].sum(0) / labelled.sum().clamp(min=1)
    wanted = wanted - bias
    gram, cross = _moments(rows, wanted, labelled)
    scores = wanted.new_zeros(len(_PENALTIES), *wanted.shape)
    for fold in folds[folds >= 0].unique():
        own_gram, own_cross = _moments(rows, wanted, labelled & (folds == fold))
        for p, penalty in enumerate(_PENALTIES):
            scores[p, folds == fold] = rows[folds == fold] @ _solve(gram - own_gram, cross - own_cross, penalty)
    errors = (scores - wanted)[:, labelled & (folds >= 0)].square().sum(1)
    best = [int(own.sum(1).argmin()) for own in errors.split(sizes, dim=1)]
    weights = {p: _solve(gram, cross, _PENALTIES[p]).split(sizes, dim=1) for p in set(best)}
    biases, scores_by_dimension = bias.split(sizes), scores.split(sizes, dim=2)
    return [(weights[p][j], biases[j], scores_by_dimension[j][p] + biases[j]) for j, p in enumerate(best)]
