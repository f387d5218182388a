"""The colours in a photo, which a pretrained network has learned to look past."""

import torch
from torch import Tensor

from mdc_lightning.experts.ridge import BinnedRidge

_LEVELS = 8
WIDTH = _LEVELS**3
_SAMPLES_PER_SIDE = 96


def palette(photos: Tensor) -> Tensor:
    """From uint8 photos to ``(rows, WIDTH)``: the share of each colour in the middle two thirds of each side.

    The shares are given as fourth roots, so that a small thing counts beside its background.
    """
    size = photos.shape[1]
    middle = slice(size // 6, size - size // 6, max(1, size // _SAMPLES_PER_SIDE))
    red, green, blue = (photos[:, middle, middle].flatten(1, 2).long() // (256 // _LEVELS)).unbind(2)
    colours = (red * _LEVELS + green) * _LEVELS + blue
    ones = torch.ones_like(colours, dtype=torch.float32)
    return (ones.new_zeros(photos.shape[0], WIDTH).scatter_add(1, colours, ones) / colours.shape[1]) ** 0.25


class PaletteRidge(BinnedRidge):
    """Kernel ridge regression on the :func:`palette` with which a photo's features end."""

    def cross_fit(self, rows: Tensor, target: Tensor, folds: Tensor, seed: int = 0) -> Tensor:
        return super().cross_fit(rows[:, -WIDTH:].float(), target, folds)

    def forward(self, rows: Tensor) -> Tensor:
        return super().forward(rows[:, -WIDTH:].float())
