"""Watching a fit: its progress, on standard error, and its time."""

import sys
import time
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Callback, ProgressBar
from tqdm import tqdm


class FitProgress(ProgressBar):
    """One bar for a whole fit, with the latest loss and validation accuracy."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.shown = name, True
        self.bar = tqdm(disable=True)

    def disable(self) -> None:
        self.shown = False

    def enable(self) -> None:
        self.shown = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar = tqdm(
            desc=self.name,
            total=trainer.estimated_stepping_batches,
            initial=trainer.global_step,
            unit="step",
            disable=not self.shown,
            mininterval=0.2 if sys.stderr.isatty() else 30,  # A cluster's log need not hold every frame.
        )

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        self.bar.update(trainer.global_step - self.bar.n)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        latest = {name: trainer.callback_metrics.get(name) for name in ("train/loss", "val/h_acc")}
        self.bar.set_postfix({name: float(x) for name, x in latest.items() if x is not None}, refresh=False)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()


class Stopwatch(Callback):
    """The seconds that a fit has taken, across resumptions."""

    def __init__(self) -> None:
        self._started = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._started = time.perf_counter()

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._started -= state_dict["seconds"]
