"""Ridge regression on the classes, with a kernel."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from mdc_lightning.experts.base import Expert
from mdc_lightning.experts.kernels import BinnedKernel, Kernel

_JITTER = 1e-3
_CHUNK = 4096


class KernelRidge(Expert):
    """Each dimension's penalty is chosen on the held-out rows. The first rows are the kernel's anchors.

    Args:
        widths: Of the features' parts; see :meth:`Kernel.fit`.

    Attributes:
        score_to_logit: What a logit is, as a multiple of the regression's scores between 0 and 1.
    """

    tensors: ClassVar = ("weight", "bias")
    kernel_kind: ClassVar[type[Kernel]] = Kernel
    penalties: ClassVar[tuple[float, ...]] = (0.003, 0.03, 0.3)
    score_to_logit: ClassVar[float] = 8.0
    weight: Tensor
    bias: Tensor

    def __init__(self, num_classes: Sequence[int], widths: Sequence[int] = ()) -> None:
        super().__init__(num_classes)
        self.kernel, self.widths = self.kernel_kind(), widths

    def forward(self, rows: Tensor) -> Tensor:
        return self.kernel(rows) @ self.weight + self.bias

    def cross_fit(self, rows: Tensor, target: Tensor, folds: Tensor, seed: int = 0) -> Tensor:
        if self.most_rows and len(rows) > self.most_rows:
            used = (folds >= 0) | (torch.arange(len(rows)) < self.most_rows)
            rows, target, folds = rows[used], target[used], folds[used]
        self.kernel.fit(rows[: self.kernel.anchor_count(len(rows))], self.widths)
        device = self.kernel.anchors.device
        target, folds = target.to(device), folds.to(device)
        # In this basis the kernel's norm is the ordinary one, and float32 is precise enough.
        identity = torch.eye(len(self.kernel.anchors), device=device)
        root = torch.linalg.cholesky(self.kernel(self.kernel.anchors) + _JITTER * identity)
        basis = torch.linalg.solve_triangular(root, identity, upper=False).T
        points = torch.empty(len(rows), len(basis), device=device)
        for start in range(0, len(rows), _CHUNK):
            points[start : start + _CHUNK] = self.kernel(rows[start : start + _CHUNK].to(device)) @ basis
        centre = points.mean(0)
        points -= centre

        fits: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        # Dimensions that are labelled in the same rows share the costly part.
        patterns, pattern_of = (target >= 0).unique(dim=1, return_inverse=True)
        for number in range(patterns.shape[1]):
            dimensions = (pattern_of == number).nonzero()[:, 0].tolist()
            regression = _Regression(points, target[:, dimensions], [self.num_classes[j] for j in dimensions])
            fits |= dict(zip(dimensions, regression.solve(folds, self.penalties), strict=True))
        weight, bias, scores = (torch.cat(own, dim=-1) for own in zip(*(fits[j] for j in sorted(fits)), strict=True))
        self.keep(weight=self.score_to_logit * basis @ weight, bias=self.score_to_logit * (bias - centre @ weight))
        return self.score_to_logit * scores.cpu()


class BinnedRidge(KernelRidge):
    """The same for a table's columns, whose labels are usually noisier than those of photos."""

    most_rows: ClassVar = 50_000
    kernel_kind: ClassVar = BinnedKernel
    penalties: ClassVar = (0.03, 0.3, 1.0, 3.0)
    score_to_logit: ClassVar = 5.0


class _Regression:
    """From centred ``(rows, width)`` points to the classes of some dimensions that are labelled in the same rows."""

    def __init__(self, points: Tensor, target: Tensor, sizes: list[int]) -> None:
        self.points, self.target, self.sizes, self.labelled = points, target, sizes, target[:, 0] >= 0
        counts = [own.bincount(minlength=size) for own, size in zip(target[self.labelled].T, sizes, strict=True)]
        self.bias = torch.cat(counts) / self.labelled.sum().clamp(min=1)

    def _wanted(self, rows: Tensor) -> Tensor:
        classes = map(one_hot, self.target[rows].clamp(min=0).T, self.sizes)
        return torch.cat(list(classes), dim=1) - self.bias

    def _moments(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """``X'X`` and ``X'Y`` of some rows, without a copy of them all."""
        width = self.points.shape[1]
        gram, cross = self.points.new_zeros(width, width), self.points.new_zeros(width, len(self.bias))
        for chunk in (chosen & self.labelled).nonzero()[:, 0].split(_CHUNK):
            some = self.points[chunk]
            gram.addmm_(some.T, some)
            cross.addmm_(some.T, self._wanted(chunk))
        return gram, cross

    def solve(self, folds: Tensor, penalties: Sequence[float]) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For each dimension: its weight, its bias, and the held-out scores of the rows that have a fold."""
        gram, cross = self._moments(self.labelled)
        held = folds >= 0
        scores = self.points.new_zeros(len(penalties), int(held.sum()), len(self.bias))
        for fold in folds[held].unique():
            own_gram, own_cross = self._moments(folds == fold)
            for p, penalty in enumerate(penalties):
                weight = _solve(gram - own_gram, cross - own_cross, penalty)
                scores[p, folds[held] == fold] = self.points[folds == fold] @ weight
        errors = (scores - self._wanted(held))[:, self.labelled[held]].square().sum(1)
        best = [int(own.sum(1).argmin()) for own in errors.split(self.sizes, dim=1)]
        weights = {p: _solve(gram, cross, penalties[p]).split(self.sizes, dim=1) for p in set(best)}
        biases, by_dimension = self.bias.split(self.sizes), scores.split(self.sizes, dim=2)
        return [(weights[p][j], biases[j], by_dimension[j][p] + biases[j]) for j, p in enumerate(best)]


def _solve(gram: Tensor, cross: Tensor, penalty: float) -> Tensor:
    damped = gram.clone()
    damped.diagonal().add_(penalty + 1e-6 * gram.diagonal().max())  # The second term outweighs rounding errors.
    return torch.cholesky_solve(cross, torch.linalg.cholesky(damped))
