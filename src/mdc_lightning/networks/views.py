"""What a backbone sees of a stored photo: which part, in which shape, and on which scale of values."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from mdc_lightning.errors import InputError

_NOTATION = re.compile(r"(?P<height>\d+)(?:x(?P<width>\d+))?(?:/(?P<crop>0\.\d+))?")
_SMALLEST_SIDE, _SMALLEST_CROP = 8, 0.1
# A reshaped view's sides are multiples of an eighth of the square's: whole patches or strides of the usual backbones.
_STEPS_PER_SIDE = 8

# Flips and turns of a batch of square photos.
SYMMETRIES: dict[str, Callable[[Tensor], Tensor]] = {
    "mirror": lambda photos: photos.flip(2),
    "upside_down": lambda photos: photos.flip(1),
    "quarter_turn": lambda photos: photos.transpose(1, 2).flip(1).contiguous(),
}


@dataclass(frozen=True)
class View:
    """The middle of a photo, resized. It is written after a backbone's name, as in ``small@64`` or ``small@48x80/0.5``.

    Attributes:
        height: In pixels.
        width: In pixels.
        crop: The share of each of the photo's sides that is kept.
    """

    height: int
    width: int
    crop: float = 1.0

    def __str__(self) -> str:
        sides = str(self.height) if self.height == self.width else f"{self.height}x{self.width}"
        return sides if self.crop == 1 else f"{sides}/{self.crop}"

    @property
    def is_whole_square(self) -> bool:
        return self.height == self.width and self.crop == 1

    def framed(self, crop: float, aspect: float) -> Self:
        """About as many pixels, on another part of the photo, and ``aspect`` times as wide as high."""
        side = math.sqrt(self.height * self.width)
        step, stretch = side / _STEPS_PER_SIDE, math.sqrt(aspect)
        height, width = (round(step * max(2, round(length / step))) for length in (side / stretch, side * stretch))
        return type(self)(height, width, crop)


def split_view(name: str, photo_size: int) -> tuple[str, View]:
    """A backbone's bare name, and its view. A plain size, as in ``small@64``, never enlarges a photo."""
    bare, _, notation = name.partition("@")
    if not notation:
        return name, View(photo_size, photo_size)
    if found := _NOTATION.fullmatch(notation):
        height, width, crop = int(found["height"]), int(found["width"] or found["height"]), float(found["crop"] or 1)
        if notation.isdecimal():
            height = width = min(height, photo_size)
        if min(height, width) >= _SMALLEST_SIDE and crop >= _SMALLEST_CROP:
            return bare, View(height, width, crop)
    raise InputError(f"backbone is {name!r}; write it as in 'small@64', or with a shape and a crop, 'small@48x80/0.5'.")


class Normalise(nn.Module):
    """From square uint8 ``(rows, size, size, 3)`` to the channels-last floats of a view, as a backbone expects them."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, view: View) -> None:
        super().__init__()
        self.view = view
        config = getattr(backbone, "pretrained_cfg", {})
        self.register_buffer("mean", 255 * torch.tensor(config.get("mean", [0.5] * 3)))
        self.register_buffer("std", 255 * torch.tensor(config.get("std", [0.25] * 3)))

    def forward(self, photos: Tensor) -> Tensor:
        height, width = self.view.height, self.view.width
        if margin := int(photos.shape[1] * (1 - self.view.crop) / 2):
            photos = photos[:, margin:-margin, margin:-margin]
        photos = photos.to(self.mean.dtype)
        if photos.shape[1:3] != (height, width):
            photos = _resize(photos.permute(0, 3, 1, 2), height, width).permute(0, 2, 3, 1)
        # Whole lines at a time: arithmetic over a last axis of three is not vectorised.
        lines = (photos.flatten(2) - self.mean.repeat(width)) / self.std.repeat(width)
        return lines.unflatten(2, (width, 3)).permute(0, 3, 1, 2)


def _resize(photos: Tensor, height: int, width: int) -> Tensor:
    size = photos.shape[2]
    if size < min(height, width):
        return interpolate(photos, (height, width), mode="bicubic")
    # Averaging whole blocks first keeps fine patterns from turning into false coarse ones.
    if (block := (max(1, size // height), max(1, size // width))) != (1, 1):
        photos = avg_pool2d(photos, block)
    return interpolate(photos, (height, width), mode="bilinear")
