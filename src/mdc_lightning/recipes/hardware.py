"""The Trainer settings that choose devices."""

from collections.abc import Mapping
from typing import Any

import torch

HARDWARE = ("accelerator", "devices", "num_nodes")


def on_gpu(trainer: Mapping[str, Any]) -> bool:
    """Whether a Trainer with these settings uses CUDA."""
    return trainer.get("accelerator", "auto") in ("auto", "gpu", "cuda") and torch.cuda.is_available()


def one_process(trainer: Mapping[str, Any]) -> dict[str, Any]:
    """The settings under which a Trainer uses only the first of the devices that these ones choose."""
    devices = trainer.get("devices")
    if isinstance(devices, str) and "," in devices:
        devices = [int(index) for index in devices.split(",") if index.strip()]
    return {
        "devices": devices[:1] if isinstance(devices, list) else 1,
        "num_nodes": 1,
        "strategy": "auto",
        "plugins": None,
    }


def first_device(trainer: Mapping[str, Any]) -> str:
    """Where the first process works."""
    devices = one_process(trainer)["devices"]
    return f"cuda:{devices[0] if isinstance(devices, list) else 0}" if on_gpu(trainer) else "cpu"
