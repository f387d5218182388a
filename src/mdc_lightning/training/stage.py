"""One fit in one folder: the Trainer's defaults, resuming, and the files that are left."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.loggers import CSVLogger, WandbLogger
from pytorch_lightning.plugins import TorchCheckpointIO
from pytorch_lightning.utilities.exceptions import SIGTERMException
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from mdc_lightning.checkpoints import read_checkpoint, write_checkpoint
from mdc_lightning.data import TableDataModule
from mdc_lightning.errors import InputError, check, note
from mdc_lightning.files import to_json, write_text
from mdc_lightning.inputs import photo
from mdc_lightning.modules import MDCModule
from mdc_lightning.modules.callbacks import FitProgress, ResumeCheckpoint, Stopwatch, TimeLimit
from mdc_lightning.networks.encoder import has_native_bfloat16
from mdc_lightning.recipes.hardware import first_device, on_gpu
from mdc_lightning.recipes.recipe import Tracking
from mdc_lightning.recipes.schedule import Schedule
from mdc_lightning.recipes.sources import RECORD
from mdc_lightning.training.folders import LAST, MODEL, can_resume, claim, is_finished, read_record
from mdc_lightning.training.processes import on_rank_zero
from mdc_lightning.training.tracking import log_stage, start_run

_MOST_PAUSES = 25


class SafeCheckpointIO(TorchCheckpointIO):
    """Atomic writes, and loads that run no code."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, path)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hide Lightning's banners and tips, and the warnings that no user can act on."""
    loggers = {name: logging.getLogger(name).level for name in ("pytorch_lightning", "lightning_fabric")}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", "Checkpoint directory .* exists and is not empty")
        warnings.filterwarnings("ignore", "Be aware that when using `ckpt_path`")
        warnings.filterwarnings("ignore", ".*configure_optimizers` returned `None`")
        warnings.filterwarnings("ignore", ".*LeafSpec|The dirpath has changed|Total length of `list`")
        for name in loggers:
            logging.getLogger(name).setLevel(logging.WARNING)
        try:
            yield
        finally:
            for name, level in loggers.items():
                logging.getLogger(name).setLevel(level)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [value] if value else []


def _epoch_rows(module: MDCModule, data: TableDataModule) -> int:
    table = data.prepared_for(module.schema, module.provenance, fitting=True)
    return len(table.training_rows(module.learns_from_unlabelled))


def _on_native_cpu(trainer: dict[str, Any]) -> bool:
    return trainer["accelerator"] in ("auto", "cpu") and has_native_bfloat16(torch.device("cpu"))


def trainer_settings(
    given: dict[str, Any], folder: Path, module: MDCModule, data: TableDataModule, schedule: Schedule, fitting: bool
) -> dict[str, Any]:
    """Fill in what the user's Trainer settings leave open."""
    settings: dict[str, Any] = {
        "default_root_dir": folder,
        "plugins": [*_as_list(given["plugins"]), SafeCheckpointIO()],
    }
    # A method that is fitted in one step has no epochs for callbacks to watch.
    callbacks = [*(_as_list(given["callbacks"]) if module.by_gradient or not fitting else []), Stopwatch()]
    if given["max_time"]:
        settings["max_time"] = None
        callbacks += [TimeLimit(given["max_time"])] if module.by_gradient else []
    epochs = given["max_epochs"] if module.by_gradient else 1
    check(0 not in (epochs, given["max_steps"]), "With trainer.max_epochs or max_steps at 0, nothing would be learned.")
    if epochs is None and given["max_steps"] == -1:
        world = dist.get_world_size() if dist.is_initialized() else 1
        epochs = schedule.epochs_for(_epoch_rows(module, data), data.batch_size * world) if fitting else 1
    # With hundreds of short epochs, validating and saving after each would take longer than training.
    pause = max(1, (epochs or 1) // _MOST_PAUSES)
    settings["max_epochs"] = epochs
    if given["check_val_every_n_epoch"] == 1 and not given["callbacks"]:
        settings["check_val_every_n_epoch"] = pause
    if not module.by_gradient:
        settings |= {"enable_checkpointing": False, "enable_progress_bar": False}
    else:
        if given["enable_checkpointing"] is not False:
            every: dict[str, Any] = {
                "every_n_epochs": pause,
                "save_on_train_epoch_end": True,
                "enable_version_counter": False,
            }
            callbacks.append(ResumeCheckpoint(folder, Path(LAST).stem, **every))
        if given["enable_progress_bar"] is not False and not any(isinstance(c, ProgressBar) for c in callbacks):
            callbacks.append(FitProgress(folder.name))
    if given["logger"] in (None, True):
        settings["logger"] = CSVLogger(folder, "logs")
    if on_gpu(given) and module.mixed_precision:
        mixed = "bf16-mixed" if has_native_bfloat16(torch.device(first_device(given))) else "16-mixed"
        settings["precision"] = given["precision"] or mixed
        settings["benchmark"] = not given["deterministic"] if given["benchmark"] is None else given["benchmark"]
    elif fitting and module.mixed_precision and photo.NAME in module.schema.shapes and _on_native_cpu(given):
        settings["precision"] = given["precision"] or "bf16-mixed"
    return settings | {"callbacks": callbacks}


def _take_the_monitored_best(trainer: Trainer, module: MDCModule) -> None:
    """Where a ``ModelCheckpoint`` monitors a figure, the weights that did best in it are the stage's model."""
    savers: list[Any] = trainer.checkpoint_callbacks
    if path := next((saver.best_model_path for saver in savers if getattr(saver, "monitor", None)), None):
        module.load_state_dict(read_checkpoint(path)["state_dict"])
        module.to(trainer.strategy.root_device).decide()
        module.cpu()


def fit_stage(
    trainer: Trainer,
    module: MDCModule,
    data: TableDataModule,
    folder: Path,
    config: dict[str, Any],
    tracking: Tracking,
    ckpt_path: str | None = None,
    is_stage: bool = False,
) -> None:
    """Fit, from the folder's last checkpoint if it has one, and leave ``model.ckpt`` as the sign of success."""
    prepared = data.prepared_for(module.schema, module.provenance, fitting=True)
    with claim(folder, config, prepared), ExitStack() as stack:
        if on_rank_zero(lambda: is_finished(folder, module.schema)):
            note(f"{folder} is already finished.")
            return
        broken = on_rank_zero(lambda: can_resume(folder))
        run = None
        if tracking.project:
            if trainer.is_global_zero:
                run = stack.enter_context(start_run(tracking, folder, config, is_stage))
            trainer.loggers = [*trainer.loggers, WandbLogger(experiment=run, save_dir=folder)]
        try:
            trainer.fit(module, datamodule=data, ckpt_path=folder / LAST if broken else ckpt_path)
        except SIGTERMException as stop:  # Lightning's has exit status 0, which a scheduler takes for success.
            raise SystemExit(143) from stop
        except SystemExit as stop:  # Lightning answers Ctrl-C with a silent exit.
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise stop.__context__ from None
            raise
        if any(isinstance(own, TimeLimit) and own.ran_out for own in trainer.callbacks):  # type: ignore[attr-defined]
            raise InputError(
                f"{folder} ran out of trainer.max_time after {trainer.current_epoch} epochs. "
                "Repeat the command to go on."
            )
        seconds = next(c.seconds for c in trainer.callbacks if isinstance(c, Stopwatch))  # type: ignore[attr-defined]

        def finish() -> None:
            _take_the_monitored_best(trainer, module)
            write_text(folder / RECORD, to_json(read_record(folder) | {"seconds": round(seconds, 2)}))
            write_checkpoint(module.checkpoint(), folder / MODEL)
            if run:
                log_stage(run, module, folder / MODEL, tracking.photos)

        on_rank_zero(finish)
