"""Watching a fit: its progress, on standard error, its time, and the checkpoint that it resumes from."""

import sys
import time
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Callback, ModelCheckpoint, ProgressBar, Timer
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


class ResumeCheckpoint(ModelCheckpoint):
    """Saves a fit only so that it can go on, which needs no decision rule."""

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_epoch_end(trainer, pl_module)
        if trainer.should_stop:  # Perhaps between two of its regular saves.
            trainer.save_checkpoint(self.format_checkpoint_name({}))


class TimeLimit(Timer):
    """``max_time`` for one command: it stops at an epoch's end, and a resumed fit has the whole time again.

    Attributes:
        ran_out: Whether it has stopped a fit that had more to do.
    """

    def __init__(self, duration: Any) -> None:
        super().__init__(duration, interval="epoch", verbose=False)
        self.ran_out = False

    def on_fit_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        """Every command trains at least one epoch."""

    def on_train_epoch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        is_done = trainer.should_stop or is_last_epoch(trainer)
        super().on_train_epoch_end(trainer)
        self.ran_out |= trainer.should_stop and not is_done

    def state_dict(self) -> dict[str, Any]:
        return {}


def is_last_epoch(trainer: Trainer) -> bool:
    """Whether a fit has reached its limit of epochs or of steps."""
    return trainer.current_epoch + 1 == trainer.max_epochs or trainer.global_step == trainer.max_steps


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
