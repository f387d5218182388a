"""``mdc_lightning.load``: open a model. Only a checkpoint makes it import torch."""

from pathlib import Path
from typing import TYPE_CHECKING

from mdc_lightning.errors import check
from mdc_lightning.inference.exported import ExportedBackend, is_exported
from mdc_lightning.inference.model import Model

if TYPE_CHECKING:
    from torch import nn

    from mdc_lightning.modules import MDCModule


class CheckpointModel(Model):
    """A model that runs on torch.

    Attributes:
        module: The LightningModule.
    """

    def __init__(self, module: "MDCModule") -> None:
        super().__init__(module.predictor())
        self.module = module


def load(path: str | Path, device: str = "cpu", backbone: "nn.Module | None" = None) -> Model:
    """Open a model. Nothing in its file can run as code.

    Args:
        path: A checkpoint or a run's folder, which give a :class:`CheckpointModel`; or a file from ``mdc export``.
        device: Where a checkpoint runs, such as ``cuda``; ``auto`` takes a GPU if there is one.
        backbone: For a model with a backbone of your own, a module like it. It gets the checkpoint's weights in a copy.
    """
    if is_exported(path):
        check(device in ("cpu", "auto"), f"An ONNX file runs on the CPU here. For {device}, load the checkpoint.")
        return Model(ExportedBackend(Path(path).expanduser()))
    return load_checkpoint(path, device, backbone)


def load_checkpoint(path: str | Path, device: str = "cpu", backbone: "nn.Module | None" = None) -> CheckpointModel:
    """As :func:`load`, for a checkpoint."""
    import torch

    from mdc_lightning.modules import MDCModule
    from mdc_lightning.networks.own import lend

    if backbone is not None:
        lend(backbone)
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    return CheckpointModel(MDCModule.load_from_checkpoint(path, device))
