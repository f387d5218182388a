"""Rows with several photos, or none. Where there is no photo, a batch has a black one."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def is_photo(photos: Tensor) -> Tensor:
    """``(rows,)``: whether there is anything in a row's photo, or photos."""
    if torch.compiler.is_exporting():  # Not every runtime has a maximum of bytes.
        photos = photos.float()
    return photos.flatten(1).amax(1) > 0


def mean_over_photos(look: Callable[[Tensor], Tensor], entries: Sequence[Tensor]) -> Tensor:
    """``(rows, width)``: the mean of what ``look`` makes of each row's photos, or zeros if it has none.

    Args:
        look: From ``(photos, size, size, 3)`` to ``(photos, width)``.
        entries: Each is ``(rows, size, size, 3)`` or ``(rows, slots, size, size, 3)``.
    """
    albums = torch.cat([own if own.ndim == 5 else own[:, None] for own in entries], dim=1)
    photos = albums.flatten(0, 1)
    is_there = is_photo(photos)
    # An exported graph has one path, and BatchNorm cannot train on a lone photo.
    if torch.compiler.is_exporting() or is_there.sum() < 2:
        features = look(photos) * is_there[:, None]
    else:
        found = look(photos[is_there])
        features = found.new_zeros(len(photos), found.shape[1]).index_put((is_there,), found)
    counts = is_there.unflatten(0, (-1, albums.shape[1])).sum(1, keepdim=True)
    return features.unflatten(0, (-1, albums.shape[1])).sum(1) / counts.clamp(min=1)
