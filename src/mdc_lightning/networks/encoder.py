"""A pretrained network as a fixed description of photos."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mdc_lightning.errors import InputError, check
from mdc_lightning.experts import palette
from mdc_lightning.networks.backbones import create_backbone
from mdc_lightning.networks.views import Normalise, View

DINOV2 = "vit_small_patch14_dinov2.lvd142m"
_WEIGHTS_FILE = "model.safetensors"
# Sizes are multiples of this, which suits patches of 14 pixels and strides of 8.
SIZE_STEP = 56
_SMALLEST = 112
_FIRST_WITH_BFLOAT16 = 8  # Among CUDA's compute capabilities. Every ROCm card reports more.


class WeightsUnavailable(InputError):
    """Pretrained weights are neither on this computer nor within reach."""


def find_weights(name: str, folder: str | None = None) -> Path:
    """The file with a timm model's pretrained weights: in a folder, in Hugging Face's cache, or else downloaded.

    Args:
        name: Of the model, perhaps with the tag of its weights, and a view.
        folder: Holds ``model.safetensors``, itself or in a folder called ``name``; or is that file.
    """
    name = name.partition("@")[0]
    if folder:
        path = Path(folder).expanduser()
        path = path / name if (path / name).is_dir() else path
        path = path / _WEIGHTS_FILE if path.is_dir() else path
        check(path.is_file(), f"There is no file {path}, where the weights of {name} should be.")
        return path

    import timm
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        repository = timm.get_pretrained_cfg(name, allow_unregistered=False).hf_hub_id  # type: ignore[union-attr]
    except RuntimeError as error:
        raise InputError(f"timm has no pretrained model {name!r}.") from error
    check(repository, f"timm has no weights for {name!r} on the Hugging Face Hub. Give a folder in model.weights.")
    if isinstance(known := try_to_load_from_cache(str(repository), _WEIGHTS_FILE), str):
        return Path(known)
    try:
        return Path(hf_hub_download(str(repository), _WEIGHTS_FILE))
    except Exception as error:  # Each layer between here and the hub raises its own kinds.
        raise WeightsUnavailable(
            f"The weights of {name} cannot be downloaded ({type(error).__name__}). On a computer with a network, run "
            f"`hf download {repository} --local-dir FOLDER/{name}`; then give --model.weights FOLDER."
        ) from error


def has_native_bfloat16(device: torch.device) -> bool:
    """Whether a device computes in bfloat16 itself. Where that is emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= _FIRST_WITH_BFLOAT16
    return device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


class Encoder(nn.Module):
    """From uint8 photos to ``(rows, width)`` features: the network's output, summaries of three depths, and a palette.

    What a thing is shows in the output. Its colour and texture show better in the inner layers.

    Args:
        name: Of a timm model.
        photo_size: Of the photos that it gets. Small ones are enlarged.
        weights: A file of pretrained weights. Without it the weights are random, until a checkpoint's are loaded.
        view: What it sees of a photo. By default that is all of it, at about its own size.
        with_palette: Whether the features end with one.

    Attributes:
        widths: Of the output, of each summary, and of the palette.
    """

    def __init__(
        self,
        name: str,
        photo_size: int,
        weights: Path | None = None,
        view: View | None = None,
        with_palette: bool = True,
    ) -> None:
        super().__init__()
        size = max(_SMALLEST, SIZE_STEP * round(photo_size / SIZE_STEP))
        self.name, self.view, self.with_palette = name, view or View(size, size), with_palette
        self.backbone = create_backbone(name, (self.view.height, self.view.width, 3), pretrained=weights or False)
        check(hasattr(self.backbone, "forward_intermediates"), f"{name} cannot be an encoder; name another timm model.")
        self.normalise = Normalise(self.backbone, self.view)
        stages = len(getattr(self.backbone, "feature_info", ()))
        self.depths = sorted({max(0, stages * third // 3 - 1) for third in (1, 2, 3)})
        self.has_class_token = hasattr(self.backbone, "num_prefix_tokens") and getattr(
            self.backbone, "has_class_token", False
        )
        self.eval().requires_grad_(False)
        try:
            self.widths = [part.shape[1] for part in self._parts(torch.zeros(1, photo_size, photo_size, 3))]
            self.widths += [palette.WIDTH] if with_palette else []
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"The encoder {name!r} cannot take {self.view} pixels: {error}") from error

    @property
    def device(self) -> torch.device:
        return self.normalise.mean.device

    def train(self, mode: bool = True) -> "Encoder":
        return super().train(False)

    def _parts(self, photos: Tensor) -> list[Tensor]:
        backbone: Any = self.backbone
        if not self.has_class_token:
            last, maps = backbone.forward_intermediates(self.normalise(photos), indices=self.depths, norm=True)
            return [backbone.forward_head(last, pre_logits=True), *(own.mean((2, 3)) for own in maps)]
        last, layers = backbone.forward_intermediates(
            self.normalise(photos), indices=self.depths, norm=True, return_prefix_tokens=True, output_fmt="NLC"
        )
        # The last class token is the output already.
        summaries = [patches.mean(1) for patches, _ in layers] + [prefix[:, 0] for _, prefix in layers[:-1]]
        return [backbone.forward_head(last, pre_logits=True), *summaries]

    def forward(self, photos: Tensor, bfloat16: bool = False) -> Tensor:
        with torch.autocast(photos.device.type, torch.bfloat16) if bfloat16 else nullcontext():
            parts = [part.float() for part in self._parts(photos)]
        return torch.cat([*parts, palette.palette(photos)] if self.with_palette else parts, dim=1)
