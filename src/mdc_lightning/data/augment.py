"""Augmentation of a whole uint8 batch ``(rows, height, width, 3)``, on whatever device it lies."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

from mdc_lightning.data.batches import Batch
from mdc_lightning.errors import InputError
from mdc_lightning.networks.albums import is_photo
from mdc_lightning.networks.views import SYMMETRIES

# A random crop keeps at least this share of each side, and its centre moves by up to this share of a side.
_SMALLEST_CROP, _FARTHEST_MOVE = 0.7, 0.12
_LIGHTING, _WHITE_BALANCE = 0.35, 0.1


def with_photos_changed(batch: Batch, change: Callable[[Tensor], Tensor]) -> Batch:
    """Change the photos of every input. Where a row has none, it still has none."""
    inputs = dict(batch.inputs)
    for name, values in batch.inputs.items():
        if values.dtype == torch.uint8:
            photos = values.flatten(0, -4)
            inputs[name] = (change(photos) * is_photo(photos)[:, None, None, None]).reshape(values.shape)
    return batch._replace(inputs=inputs)


def random_shift(photos: Tensor, pixels: int) -> Tensor:
    """Move each photo by up to ``pixels`` each way, repeating its edge."""
    rows, height, width, _ = photos.shape
    padded = pad(photos[:, None], (0, 0, pixels, pixels, pixels, pixels), mode="replicate")[:, 0]
    windows = padded.flatten(2).unfold(1, height, 1).unfold(2, 3 * width, 3)
    down, across = torch.randint(2 * pixels + 1, (2, rows), device=photos.device)
    return windows[torch.arange(rows, device=photos.device), down, across].reshape(photos.shape)


def transformed(photos: Tensor, transforms: Sequence[Callable[[Tensor], Tensor]]) -> Tensor:
    """Apply a user's transforms, such as torchvision's, to each photo by itself."""
    changed = []
    for original in photos.permute(0, 3, 1, 2):
        planes = original
        for transform in transforms:
            planes = transform(planes)
        if not isinstance(planes, Tensor) or (planes.dtype, planes.shape) != (original.dtype, original.shape):
            raise InputError(
                f"transform must give a uint8 tensor of shape {tuple(original.shape)}, as it gets. Leave out ToDtype "
                "and Normalize, which the model does itself, and set the size with image_size."
            )
        changed.append(planes.permute(1, 2, 0))
    return torch.stack(changed)


def random_crop(photos: Tensor) -> Tensor:
    """Stretch a random part of each photo to its whole size."""
    scales, moves = torch.rand(2, len(photos), 2, device=photos.device)
    sides = torch.diag_embed(_SMALLEST_CROP + (1 - _SMALLEST_CROP) * scales)
    centres = 2 * _FARTHEST_MOVE * (2 * moves - 1)  # The grid runs from -1 to 1.
    planes = photos.permute(0, 3, 1, 2).float()
    with torch.autocast(photos.device.type, enabled=False):
        grid = affine_grid(torch.cat([sides, centres[..., None]], dim=2), list(planes.shape), align_corners=False)
        cropped = grid_sample(planes, grid, padding_mode="border", align_corners=False)
    return cropped.round().byte().permute(0, 2, 3, 1).contiguous()


def random_lighting(photos: Tensor) -> Tensor:
    """Change each photo's brightness, contrast, saturation and white balance."""

    def factors(most: float, channels: int = 1) -> Tensor:
        return 1 + most * (2 * torch.rand(len(photos), 1, 1, channels, device=photos.device) - 1)

    values = photos.float()
    grey = values.mean(3, keepdim=True)
    values = grey.lerp(values, factors(_LIGHTING))
    values = grey.mean((1, 2), keepdim=True).lerp(values, factors(_LIGHTING))
    return (values * factors(_LIGHTING) * factors(_WHITE_BALANCE, 3)).clamp(0, 255).round().byte()


AUGMENTATIONS = {**SYMMETRIES, "crop": random_crop}


def augmented(photos: Tensor, names: Sequence[str]) -> Tensor:
    """Apply each of some flips and turns to about half the photos, and a ``crop`` to all."""
    for name in names:
        if name in SYMMETRIES:
            chosen = torch.rand(len(photos), 1, 1, 1, device=photos.device) < 0.5
            photos = torch.where(chosen, SYMMETRIES[name](photos), photos)
        else:
            photos = AUGMENTATIONS[name](photos)
    return photos
