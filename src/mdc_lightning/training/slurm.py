"""Making SLURM's tasks and the Trainer's devices agree, before Lightning hangs or uses fewer than were asked for."""

import os

from mdc_lightning.errors import check

# In a job of such a name, Lightning ignores SLURM and starts the other processes itself.
_INTERACTIVE = ("interactive", "bash")


def started_tasks() -> int:
    """How many copies of this command SLURM runs: one outside ``srun``, or in its shell, whatever the job's tasks."""
    is_typed = os.environ.get("SLURM_JOB_NAME") in _INTERACTIVE and any(map(os.isatty, range(3)))
    return 1 if is_typed else int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def reconcile_with_slurm(nodes: int) -> None:
    """Set the variables by which Lightning decides who starts the processes."""
    if "SLURM_NTASKS" not in os.environ or "TORCHELASTIC_RUN_ID" in os.environ:
        return
    tasks = started_tasks()
    if tasks == 1:
        check(nodes == 1, f"trainer.num_nodes is {nodes}, but one task was started. Use srun --ntasks-per-node.")
        os.environ["SLURM_JOB_NAME"] = _INTERACTIVE[0]
        return
    if os.environ.get("SLURM_JOB_NAME") in _INTERACTIVE:  # As after `srun bash script.sh`, or within `salloc`.
        os.environ["SLURM_JOB_NAME"] = "mdc"
    step_nodes = int(os.environ.get("SLURM_STEP_NUM_NODES", 1))
    check(tasks % step_nodes == 0, f"{tasks} tasks do not divide among {step_nodes} nodes. Use --ntasks-per-node.")
    os.environ["SLURM_NTASKS_PER_NODE"] = str(tasks // step_nodes)
