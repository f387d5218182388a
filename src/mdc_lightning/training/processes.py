"""Several processes running one command: joining them early, and the steps that only one should take."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist
from pytorch_lightning import Trainer
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from mdc_lightning.errors import InputError, check
from mdc_lightning.recipes.hardware import HARDWARE

T = TypeVar("T")


@dataclass
class _Team:
    group: Any = None
    alone: bool = False


_team = _Team()


def join(trainer: Mapping[str, Any]) -> None:
    """Start or meet the other processes that these Trainer settings ask for, unless that has been done.

    Lightning would do this at the first fit. By then the run folder must be agreed on, so its launcher is
    called earlier; every later Trainer finds the process group and uses it.
    """
    if dist.is_initialized():
        return
    strategy = trainer.get("strategy")
    check(
        not any(word in str(strategy) for word in ("spawn", "fork", "notebook")),
        f"trainer.strategy is {strategy!r}; the command line needs 'ddp' or 'auto'.",
    )
    hardware: dict[str, Any] = {"devices": 1} | {k: trainer[k] for k in HARDWARE if k in trainer}
    try:
        first = Trainer(**hardware, barebones=True)
        if first.world_size > 1 and first.strategy.launcher:
            first.strategy.launcher.launch(first.strategy.setup_environment, trainer=first)
            # The others may wait for hours while rank 0 fits a classical method.
            _team.group = dist.new_group(backend="gloo", timeout=timedelta(days=7))
    except (MisconfigurationException, ValueError) as error:
        raise InputError(f"The trainer settings {hardware} do not fit this machine: {error}") from error
    started = int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_STEP_NUM_TASKS") or 1)
    check(
        started == 1 or first.world_size > 1,
        f"{started} processes were started for one device. Set --trainer.devices and --trainer.num_nodes to match.",
    )


def on_rank_zero(step: Callable[[], T]) -> T:
    """Take a step in the first process only. The others wait, and get its result or stop with its error."""
    if _team.group is None or _team.alone:
        return step()
    outcome: list[Any] = [None, None]
    if dist.get_rank() == 0:
        _team.alone = True
        try:
            outcome[0] = step()
        except InputError as error:
            outcome[1] = error
        finally:
            _team.alone = False
    dist.broadcast_object_list(outcome, src=0, group=_team.group)
    if outcome[1]:
        raise outcome[1] if dist.get_rank() == 0 else SystemExit(2)
    return outcome[0]
