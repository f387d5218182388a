"""What turns a photo or a feature row into a vector: any timm model, ``small`` or ``mlp``."""

from pathlib import Path

import torch
from torch import Tensor, nn

from mdc_lightning.errors import InputError, check, choices, listed
from mdc_lightning.networks import own
from mdc_lightning.networks.hub import split_arguments
from mdc_lightning.networks.views import Normalise, split_view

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


class _AverageTo(nn.Module):
    """``AdaptiveAvgPool2d`` as two matrix products. The stock one fails on a Mac, and is not deterministic on CUDA."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def _weights(self, length: int, like: Tensor) -> Tensor:
        """``(size, length)``."""
        pixels, bins = (torch.arange(count, device=like.device) for count in (length, self.size))
        starts, ends = bins * length // self.size, ((bins + 1) * length + self.size - 1) // self.size
        return ((starts[:, None] <= pixels) & (pixels < ends[:, None])).to(like.dtype) / (ends - starts)[:, None]

    def forward(self, maps: Tensor) -> Tensor:
        return self._weights(maps.shape[2], maps) @ maps @ self._weights(maps.shape[3], maps).T


def small_net(shape: tuple[int, ...], dropout: float) -> nn.Module:
    """Four convolutions, ending in a 4×4 map that is flattened rather than averaged: position often matters."""
    stride, padding = (1, 2) if min(shape[:2]) <= 32 else (2, 1)
    return nn.Sequential(
        *_block(nn.Conv2d(shape[2], 24, 4, stride, padding, bias=False)),
        *_block(nn.Conv2d(24, 64, 3, padding=1, bias=False)),
        *_block(nn.Conv2d(64, 128, 3, padding=1, bias=False)),
        *_block(nn.Conv2d(128, 128, 3, padding=1, bias=False), pool=False),
        nn.Identity() if shape[:2] in ((32, 32), (64, 64)) else _AverageTo(4),
        nn.Flatten(),
        *_dense(128 * 4 * 4, dropout),
    )


def mlp(shape: tuple[int, ...], dropout: float) -> nn.Module:
    """Two hidden layers."""
    return nn.Sequential(*_dense(shape[0], 0.0), *_dense(DENSE_WIDTH, dropout))


# By name: how many axes a row of its input has, and what builds it from that row's shape.
BUILT_IN = {"small": (3, small_net), "mlp": (1, mlp)}
_WHICH = "'mlp' is for feature tables, and 'small' and timm's models for photos."


def create_backbone(
    name: str, shape: tuple[int, ...], dropout: float = 0.0, pretrained: bool | Path = False, address: str | None = None
) -> nn.Module:
    """Build a backbone.

    Args:
        name: A built-in one or a timm model, perhaps with a view after ``@``; or several joined by ``+``.
        shape: Of one input: ``(height, width, 3)`` or ``(features,)``.
        dropout: Near its end.
        pretrained: Load timm's weights, or those in this file.
        address: Load those of this ``hf-hub:`` or ``local-dir:`` name, which has the same architecture.
    """
    if name.startswith(own.PREFIX):
        return own.borrow(name)
    if "+" in name:
        return Branches(_branch(part, shape, dropout, bool(pretrained)) for part in name.split("+"))
    if len(shape) == 3 and "@" in name:
        name, view = split_view(name, shape[0])
        shape = view.height, view.width, 3
    if name in BUILT_IN:
        axes, build = BUILT_IN[name]
        check(len(shape) == axes, f"backbone is {name!r}, which cannot take inputs of shape {shape}. {_WHICH}")
        check(not pretrained, f"The {name!r} backbone has no pretrained weights. Name a timm model.")
        return build(shape, dropout)
    check(len(shape) == 3, f"backbone is {name!r}, which takes photos. {_WHICH}")

    import timm  # A second that the built-in backbones need not wait.

    name, options = split_arguments(name)
    # Registered names only: a hub address stored in a checkpoint would be fetched on loading.
    if ":" in name or not timm.is_model(name):
        raise InputError(f"timm has no backbone {name!r}. {choices(name, ['small', *timm.list_models()])}")
    try:
        config = timm.get_pretrained_cfg(name)
        options |= {} if shape[2] == 3 else {"in_chans": shape[2]}
        if config and config.fixed_input_size:
            options["img_size"] = shape[0] if shape[0] == shape[1] else shape[:2]
        if isinstance(pretrained, Path):
            options["pretrained_cfg_overlay"] = {"file": str(pretrained), "custom_load": False}
        network = timm.create_model(
            address or name, pretrained=bool(pretrained or address), num_classes=0, drop_rate=dropout or None, **options
        )
    except (OSError, RuntimeError, AssertionError, KeyError) as error:
        raise InputError(
            f"timm cannot build {name!r} for {shape[0]} pixels, pretrained={pretrained}: {error!s:.300}"
        ) from error
    if isinstance(pretrained, Path):  # timm leaves the layers that a file lacks at random, and says nothing.
        lacking = dict(network.named_parameters()).keys() - timm.models.load_state_dict(str(pretrained)).keys()
        check(not lacking, f"{pretrained} holds no weights of {name!r}: it lacks {listed(sorted(lacking), 3)}.")
    return network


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
    return Normalise(backbone, split_view(name, shape[0])[1])
