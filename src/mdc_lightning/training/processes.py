"""Several processes running one command: joining them early, and the steps that only one should take."""

import atexit
import os
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import ClusterEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from mdc_lightning.errors import InputError, check
from mdc_lightning.recipes.hardware import HARDWARE
from mdc_lightning.recipes.settings import checked, with_objects
from mdc_lightning.training.slurm import reconcile_with_slurm, started_tasks

T = TypeVar("T")

_REFUSED_STRATEGIES = ("spawn", "fork", "notebook", "fsdp", "deepspeed", "modelparallel")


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
    hardware: dict[str, Any] = {"devices": 1} | {k: trainer[k] for k in HARDWARE if k in trainer}
    cluster = _cluster_settings(trainer)
    if not cluster["plugins"]:
        reconcile_with_slurm(hardware.get("num_nodes", 1))
    try:
        first = Trainer(**hardware, **cluster, barebones=True)
        if first.world_size > 1 and first.strategy.launcher:
            first.strategy.launcher.launch(first.strategy.setup_environment, trainer=first)
            # The others may wait for hours while rank 0 fits a classical method.
            _team.group = dist.new_group(backend="gloo", timeout=timedelta(days=7))
            atexit.register(_leave)
    except (MisconfigurationException, ValueError) as error:
        raise InputError(f"The trainer settings {hardware} do not fit this machine: {error}") from error
    started = int(os.environ.get("WORLD_SIZE") or started_tasks())
    check(
        started == 1 or first.world_size > 1,
        f"{started} processes were started for one device. Set --trainer.devices and --trainer.num_nodes to match.",
    )
    wanted = first.num_devices * first.num_nodes
    check(
        first.world_size == wanted,
        f"The trainer settings name {wanted} devices, but the cluster started {first.world_size} processes. "
        "Start one for each device.",
    )


def _leave() -> None:
    """Stop gloo's threads while Python still can. Left to the very end, they sometimes abort a finished process."""
    _team.group = None
    if dist.is_initialized() and dist.get_backend() == "gloo":  # Lightning does this for NCCL.
        dist.destroy_process_group()


def _cluster_settings(trainer: Mapping[str, Any]) -> dict[str, Any]:
    """The user's strategy and cluster environment, as objects of their own for the Trainer that joins the processes."""
    given = {key: trainer[key] for key in ("strategy", "plugins") if trainer.get(key)}
    if "plugins" in given:  # One may be given by its name alone.
        given["plugins"] = checked(Trainer, given, "trainer")["plugins"]
    given = with_objects(Trainer, given)
    strategy, plugins = given.get("strategy", "auto"), given.get("plugins", [])
    name = (
        strategy if isinstance(strategy, str) else f"{type(strategy).__name__} {getattr(strategy, '_start_method', '')}"
    )
    check(
        not any(word in name.lower() for word in _REFUSED_STRATEGIES),
        f"trainer.strategy is {name.strip()!r}. The command line needs 'auto', 'ddp' or a DDPStrategy: it starts its "
        "processes once, and fits each decision rule on a whole model in the first.",
    )
    environments = [
        own for own in (plugins if isinstance(plugins, list) else [plugins]) if isinstance(own, ClusterEnvironment)
    ]
    return deepcopy({"strategy": strategy, "plugins": environments or None})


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
