import pytest
import torch
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.trainer.connectors.accelerator_connector import _AcceleratorConnector


@pytest.fixture
def float16_on_cpu(monkeypatch):
    """`16-mixed` in float16 with a gradient scaler, as on a GPU. On a CPU, Lightning would use bfloat16 instead."""
    usual = _AcceleratorConnector._check_and_init_precision

    def choose(connector):
        if (connector._precision_flag, connector._accelerator_flag) == ("16-mixed", "cpu"):
            return MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
        return usual(connector)

    monkeypatch.setattr(_AcceleratorConnector, "_check_and_init_precision", choose)
