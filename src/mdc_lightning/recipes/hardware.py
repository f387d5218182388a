"""The Trainer settings that choose devices."""

from collections.abc import Mapping
from typing import Any

import torch

HARDWARE = ("accelerator", "devices", "num_nodes")


def on_gpu(trainer: Mapping[str, Any]) -> bool:
    """Whether a Trainer with these settings uses CUDA."""
    return trainer.get("accelerator", "auto") in ("auto", "gpu", "cuda") and torch.cuda.is_available()
