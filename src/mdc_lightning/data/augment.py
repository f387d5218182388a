"""Augmentation of a whole uint8 batch ``(rows, height, width, 3)``, on whatever device it lies."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad


def random_shift(photos: Tensor, pixels: int) -> Tensor:
    """Move each photo by up to ``pixels`` each way, repeating its edge."""
    rows, height, width, _ = photos.shape
    padded = pad(photos[:, None], (0, 0, pixels, pixels, pixels, pixels), mode="replicate")[:, 0]
    windows = padded.flatten(2).unfold(1, height, 1).unfold(2, 3 * width, 3)
    down, across = torch.randint(2 * pixels + 1, (2, rows), device=photos.device)
    return windows[torch.arange(rows, device=photos.device), down, across].reshape(photos.shape)


SYMMETRIES: dict[str, Callable[[Tensor], Tensor]] = {
    "mirror": lambda photos: photos.flip(2),
    "upside down": lambda photos: photos.flip(1),
    "quarter turn": lambda photos: photos.rot90(1, (1, 2)).contiguous(),
}


def random_symmetries(photos: Tensor, names: Sequence[str]) -> Tensor:
    """Apply each of some ``SYMMETRIES`` to about half the photos."""
    for name in names:
        chosen = torch.rand(len(photos), 1, 1, 1, device=photos.device) < 0.5
        photos = torch.where(chosen, SYMMETRIES[name](photos), photos)
    return photos
