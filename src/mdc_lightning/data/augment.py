"""Augmentation of a whole uint8 batch ``(rows, height, width, 3)``, on whatever device it lies."""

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


def random_flip(photos: Tensor) -> Tensor:
    """Mirror about half the photos."""
    flipped = torch.rand(len(photos), 1, 1, 1, device=photos.device) < 0.5
    return torch.where(flipped, photos.flip(2), photos)
