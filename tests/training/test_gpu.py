import pytest
import torch
from helpers import TINY
from pytorch_lightning import Callback

from mdc_lightning import load
from mdc_lightning.training.cli import MDCCLI

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


class NoWaiting(Callback):
    """From the second epoch on, any step that waits for the device raises."""

    def on_train_batch_start(self, trainer, *_):
        torch.cuda.set_sync_debug_mode("error" if trainer.current_epoch else "default")

    def on_train_batch_end(self, *_):
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("flags", [[], ["--model.optimizer=muon"], ["--model.compile=true"]], ids=str)
def test_steps_run_in_mixed_precision_on_resident_data_without_waiting(flags, photos):
    words = ["--model=MultiHead", "--data=ImageTableDataModule", f"--data.table={photos}", "--out=fit", *TINY]
    cli = MDCCLI([*words, "--trainer.max_epochs=3", *flags], run=False)
    cli.trainer.callbacks.append(NoWaiting())
    cli.fit()
    assert cli.trainer.precision.endswith("mixed") and cli.datamodule.train_dataloader().inputs["image"].is_cuda
    assert len(load("fit").classify(photos)) == 121
