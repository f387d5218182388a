"""How alike rows are to some training rows, the anchors: Nyström's method (Williams and Seeger 2001)."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from mdc_lightning.experts.base import Fitted

_MOST_VALUES = 1 << 28
_BANDWIDTH = 0.25
_MOST_BINS, _MOST_BINS_IN_ALL = 16, 1024


class Kernel(Fitted):
    """A Gaussian kernel: from ``(rows, width)`` features to their ``(rows, anchors)`` likeness to each anchor."""

    tensors: ClassVar[tuple[str, ...]] = ("anchors", "mean", "scale")
    most_anchors: ClassVar[int] = 4096
    anchors: Tensor
    mean: Tensor
    scale: Tensor
    _points: Tensor | None = None

    @classmethod
    def anchor_count(cls, rows: int) -> int:
        """All the rows of a small table, and as many of a large one as keep the fit within a gigabyte."""
        return min(rows, cls.most_anchors, max(512, _MOST_VALUES // max(1, rows)))

    def fit(self, anchors: Tensor, widths: Sequence[int] = ()) -> None:
        """Take these anchors, and scale the features so that the first part weighs as much as the others together."""
        parts = anchors.float().split(list(widths) or anchors.shape[1], dim=1)
        scales = []
        for position, part in enumerate(parts):
            spread = part.std(0, correction=0)
            scale = 1 / (spread + 0.1 * spread.mean() + 1e-6)  # A feature that hardly varies is not blown up.
            # One that never varies, such as a colour that no photo has, could only make a row unlike all the anchors.
            scale = scale.where(spread > 0, 0.0)
            share = 0.5 / (len(parts) - 1) if position else 0.5
            scales.append(scale * (share / (scale * spread).square().sum().clamp(min=1e-6)).sqrt())
        self.keep(anchors=anchors, mean=anchors.float().mean(0), scale=torch.cat(scales))

    def refresh(self) -> None:
        self._points = None

    def standardise(self, features: Tensor) -> Tensor:
        """Centred features, of about unit length."""
        return (features.float() - self.mean) * self.scale

    def _standardised_anchors(self) -> Tensor:
        if torch.compiler.is_exporting():
            return self.standardise(self.anchors)
        if self._points is None or self._points.device != self.anchors.device:
            self._points = self.standardise(self.anchors)
        return self._points

    def forward(self, features: Tensor) -> Tensor:
        rows, anchors = self.standardise(features), self._standardised_anchors()
        lengths = torch.linalg.vector_norm(anchors, dim=1).square() + rows.square().sum(1, keepdim=True)
        return (-_BANDWIDTH * (lengths - 2 * rows @ anchors.T)).exp()


class BinnedKernel(Kernel):
    """About a Laplacian kernel, which suits a table's steps and corners better than a Gaussian one.

    Each column is spread over its quantile bins, which fill one after another as it rises (Gorishniy et al. 2022). The
    squared distance between two such rows is close to the sum of their columns' absolute differences, and takes only
    a matrix product.
    """

    tensors: ClassVar = (*Kernel.tensors, "column", "floor", "height")
    most_anchors: ClassVar = 2048
    column: Tensor
    floor: Tensor
    height: Tensor

    def fit(self, anchors: Tensor, widths: Sequence[int] = ()) -> None:
        anchors = anchors.to(self.anchors.device)
        bins = min(_MOST_BINS, max(2, _MOST_BINS_IN_ALL // anchors.shape[1]))
        edges = anchors.sort(0).values[torch.linspace(0, len(anchors) - 1, bins + 1).round().long()].T
        is_wide = edges.diff(dim=1) > 1e-6
        is_wide[0, 0] = True  # Even a constant table has one bin.
        height = edges.diff(dim=1)[is_wide].clamp(min=1e-6)
        self.keep(anchors=anchors, column=is_wide.nonzero()[:, 0], floor=edges[:, :-1][is_wide], height=height)
        filled = self._filled(anchors)
        # Two rows' likeness is then 1 / e at their mean distance.
        mean_distance = 2 * (filled.var(0, correction=0) * height).sum().clamp(min=1e-6)
        self.keep(mean=filled.mean(0), scale=(height / (_BANDWIDTH * mean_distance)).sqrt())

    def _filled(self, features: Tensor) -> Tensor:
        return ((features[:, self.column] - self.floor) / self.height).clamp(0, 1)

    def standardise(self, features: Tensor) -> Tensor:
        return super().standardise(self._filled(features))
