"""What turns a photo or a feature row into a vector: any timm model, ``small`` or ``mlp``."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from mdc_lightning.errors import InputError, check, choices

DENSE_WIDTH = 256


def _block(convolution: nn.Conv2d, pool: bool = True) -> list[nn.Module]:
    # Pooling comes before BatchNorm, which then has a quarter of the pixels to go through.
    pooling = [nn.MaxPool2d(2)] if pool else []
    return [convolution, *pooling, nn.BatchNorm2d(convolution.out_channels), nn.ReLU(inplace=True)]


def _dense(inputs: int, dropout: float) -> list[nn.Module]:
    return [
        nn.Dropout(dropout),
        nn.Linear(inputs, DENSE_WIDTH, bias=False),
        nn.BatchNorm1d(DENSE_WIDTH),
        nn.ReLU(inplace=True),
    ]


def small_net(size: int, dropout: float) -> nn.Module:
    """Four convolutions, ending in a 4×4 map that is flattened rather than averaged: position often matters."""
    stride, padding = (1, 2) if size <= 32 else (2, 1)
    return nn.Sequential(
        *_block(nn.Conv2d(3, 24, 4, stride, padding, bias=False)),
        *_block(nn.Conv2d(24, 64, 3, padding=1, bias=False)),
        *_block(nn.Conv2d(64, 128, 3, padding=1, bias=False)),
        *_block(nn.Conv2d(128, 128, 3, padding=1, bias=False), pool=False),
        nn.Identity() if size in (32, 64) else nn.AdaptiveAvgPool2d(4),
        nn.Flatten(),
        *_dense(128 * 4 * 4, dropout),
    )


def mlp(features: int, dropout: float) -> nn.Module:
    """Two hidden layers."""
    return nn.Sequential(*_dense(features, 0.0), *_dense(DENSE_WIDTH, dropout))


# By name: how many axes a row of its input has, and what builds it from the length of the first.
BUILT_IN = {"small": (3, small_net), "mlp": (1, mlp)}
_WHICH = "'mlp' is for feature tables, and 'small' and timm's models for photos."


def split_view(name: str, shape: tuple[int, ...]) -> tuple[str, tuple[int, ...]]:
    """A backbone such as ``small@64`` sees larger photos shrunk to 64 pixels. Gives its name, and the shape it sees."""
    bare, _, most = name.partition("@")
    if not most or "+" in name:
        return name, shape
    check(most.isdecimal() and int(most) >= 8 and len(shape) == 3, f"backbone is {name!r}; write it as in 'small@64'.")
    size = min(shape[0], int(most))
    return bare, (size, size, 3)


def create_backbone(
    name: str, shape: tuple[int, ...], dropout: float = 0.0, pretrained: bool | Path = False
) -> nn.Module:
    """Build a backbone.

    Args:
        name: A built-in one or a timm model, or several joined by ``+``.
        shape: Of one input: ``(size, size, 3)`` or ``(features,)``.
        dropout: Near its end.
        pretrained: Load timm's weights, or those in this file.
    """
    if "+" in name:
        return Branches(_branch(part, shape, dropout, bool(pretrained)) for part in name.split("+"))
    name, shape = split_view(name, shape)
    if name in BUILT_IN:
        axes, build = BUILT_IN[name]
        check(len(shape) == axes, f"backbone is {name!r}, which cannot take inputs of shape {shape}. {_WHICH}")
        check(not pretrained, f"The {name!r} backbone has no pretrained weights. Name a timm model.")
        return build(shape[0], dropout)
    check(len(shape) == 3, f"backbone is {name!r}, which takes photos. {_WHICH}")

    import timm  # A second that the built-in backbones need not wait.

    # Registered names only: a hub address stored in a checkpoint would be fetched on loading.
    if ":" in name or not timm.is_model(name):
        raise InputError(f"timm has no backbone {name!r}. {choices(name, ['small', *timm.list_models()])}")
    try:
        config = timm.get_pretrained_cfg(name)
        options: dict[str, Any] = {"img_size": shape[0]} if config and config.fixed_input_size else {}
        if isinstance(pretrained, Path):
            options["pretrained_cfg_overlay"] = {"file": str(pretrained), "custom_load": False}
        return timm.create_model(name, pretrained=bool(pretrained), num_classes=0, drop_rate=dropout or None, **options)
    except (OSError, RuntimeError, AssertionError) as error:
        raise InputError(
            f"timm cannot build {name!r} for {shape[0]} pixels, pretrained={pretrained}: {error}"
        ) from error


class Branches(nn.ModuleList):
    """Backbones side by side, as in ``resnet18+small``. Each has its own normalisation."""

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([branch(inputs) for branch in self], dim=1)


def _branch(name: str, shape: tuple[int, ...], dropout: float, pretrained: bool) -> nn.Module:
    backbone = create_backbone(name, shape, dropout, pretrained)
    return nn.Sequential(normalisation(name, backbone, shape), backbone)


def normalisation(name: str, backbone: nn.Module, shape: tuple[int, ...]) -> nn.Module:
    """What must come before a backbone."""
    if len(shape) != 3 or isinstance(backbone, Branches):
        return nn.Identity()
    return Normalise(backbone, split_view(name, shape)[1][0])


class Normalise(nn.Module):
    """From uint8 ``(rows, height, width, 3)`` to the channels-last floats, ``size`` a side, that a backbone expects."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, size: int) -> None:
        super().__init__()
        self.size = size
        config = getattr(backbone, "pretrained_cfg", {})
        self.register_buffer("mean", 255 * torch.tensor(config.get("mean", [0.5] * 3)))
        self.register_buffer("std", 255 * torch.tensor(config.get("std", [0.25] * 3)))

    def forward(self, photos: Tensor) -> Tensor:
        photos = photos.to(self.mean.dtype)
        if photos.shape[1] != self.size:
            photos = self._resize(photos.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        # Whole lines at a time: arithmetic over a last axis of three is not vectorised.
        lines = (photos.flatten(2) - self.mean.repeat(self.size)) / self.std.repeat(self.size)
        return lines.unflatten(2, (self.size, 3)).permute(0, 3, 1, 2)

    def _resize(self, photos: Tensor) -> Tensor:
        if photos.shape[2] < self.size:
            return interpolate(photos, (self.size, self.size), mode="bicubic")
        # Averaging whole blocks first keeps fine patterns from turning into false coarse ones.
        if (factor := photos.shape[2] // self.size) > 1:
            photos = avg_pool2d(photos, factor)
        return interpolate(photos, (self.size, self.size), mode="bilinear")
