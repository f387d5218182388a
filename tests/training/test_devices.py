"""What clusters and GPUs need, as far as a CPU can show it."""

import os
from pathlib import Path

import pytest
import torch
from helpers import TINY, finish, fit, start
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.strategies.launchers import _SubprocessScriptLauncher
from torch import nn

from mdc_lightning import load
from mdc_lightning.data import ImageTableDataModule
from mdc_lightning.modules import MultiHead
from mdc_lightning.networks.backbones import _AverageTo
from mdc_lightning.training.slurm import reconcile_with_slurm, started_tasks

JOB = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "mdc", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
WATCH = """
import sys, torch.distributed as dist
from mdc_lightning.cli import main

join = dist.init_process_group
dist.init_process_group = lambda *own, **named: print("timeout", named["timeout"]) or join(*own, **named)
main()
"""


def words_for(photos):
    return ["run", photos, "--out=run", *TINY, "--trainer.max_epochs=2", "--trainer.accelerator=cpu"]


@pytest.mark.parametrize("shape", [(2, 2), (3, 6), (6, 6), (7, 5), (14, 14)])
def test_the_small_networks_pooling_is_torchs_adaptive_one(shape):
    maps = torch.randn(2, 3, *shape)
    torch.testing.assert_close(_AverageTo(4)(maps), nn.AdaptiveAvgPool2d(4)(maps))


def test_sgd_survives_a_skipped_first_step(photos):
    """A gradient scaler passes `found_inf` to a fused optimiser, which then leaves its momentum unset."""
    data = ImageTableDataModule(photos, image_size=8)
    module = fit(MultiHead, data, backbone="small")
    assert module.make_optimizer().defaults["fused"]
    module.trainer.strategy.precision_plugin.precision = "16-mixed"
    optimizer, scaler = module.make_optimizer(), torch.amp.GradScaler("cpu")
    for factor in (torch.inf, 1.0):
        optimizer.zero_grad()
        scaler.scale(factor * module.losses(next(iter(data.batches(range(8)))))["classification"]).backward()
        scaler.step(optimizer)
        scaler.update()
    assert not optimizer.defaults["fused"] and all(weight.isfinite().all() for weight in module.parameters())


@pytest.mark.slow
def test_every_stage_is_compiled(photos, mdc, monkeypatch):
    graphs, compile_module = [], nn.Module.compile

    def counting(network):
        graphs.append(own := [])
        compile_module(network, backend=lambda graph, _: own.append(graph) or graph)

    monkeypatch.setattr(nn.Module, "compile", counting)
    mdc(*words_for(photos), "--recipe=paper", "--model.compile=true")
    assert len(graphs) == 4 and all(graphs)


@pytest.mark.slow
def test_a_strategy_holds_when_the_processes_join(photos):
    Path("watch.py").write_text(WATCH)
    strategy = "{class_path: DDPStrategy, init_args: {timeout: '0:07:07'}}"
    out, _ = finish(start("watch.py", *words_for(photos), "--trainer.devices=2", f"--trainer.strategy={strategy}"))
    assert out.count("timeout 0:07:07") == 2


@pytest.mark.parametrize("strategy", ["fsdp", "deepspeed_stage_2", "ddp_spawn", "{class_path: FSDPStrategy}"])
def test_a_strategy_that_cannot_work_is_refused(strategy, photos, mdc):
    assert "needs 'auto', 'ddp'" in mdc(*words_for(photos), f"--trainer.strategy={strategy}", status=2)


@pytest.mark.slow
@pytest.mark.parametrize("step", [{"SLURM_NTASKS": "1", "SLURM_STEP_NUM_TASKS": "1"}, {"SLURM_NTASKS": "2"}], ids=str)
def test_one_slurm_task_starts_a_process_for_each_device(step, photos):
    finish(start("-m", "mdc_lightning", *words_for(photos), "--trainer.devices=2", env=JOB | step))
    assert load("run").module.network.backbone[2].num_batches_tracked == 2 * 3


@pytest.mark.parametrize(
    ("step", "flags", "message"),
    [
        ({"SLURM_NTASKS": "8", "SLURM_STEP_NUM_TASKS": "8"}, [], "8 processes were started"),
        ({"SLURM_NTASKS": "8"}, ["--trainer.num_nodes=2"], "Use srun"),
        ({"SLURM_NTASKS": "1"}, ["--trainer.devices=2", "--trainer.plugins=SLURMEnvironment"], "one for each device"),
    ],
)
def test_slurm_tasks_that_do_not_match_the_devices_are_a_clear_stop(step, flags, message, photos, mdc, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ) | JOB | step)
    monkeypatch.delattr(_SubprocessScriptLauncher, "_call_children_scripts")  # It would start pytest again.
    assert message in mdc(*words_for(photos), *flags, status=2)


@pytest.mark.parametrize(("is_typed", "tasks"), [(True, 1), (False, 2)], ids=["srun --pty bash", "srun bash job.sh"])
def test_a_slurm_job_called_bash_has_one_task_only_at_a_terminal(is_typed, tasks, monkeypatch):
    step = {"SLURM_JOB_NAME": "bash", "SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2"}
    monkeypatch.setattr(os, "environ", dict(os.environ) | JOB | step)
    monkeypatch.setattr(os, "isatty", lambda _: is_typed)
    reconcile_with_slurm(nodes=1)
    assert started_tasks() == tasks and SLURMEnvironment.detect() == (tasks > 1)
