"""Making SLURM's tasks and the Trainer's devices agree, before Lightning hangs or uses fewer than were asked for."""

import os

from mdc_lightning.errors import check


def reconcile_with_slurm(nodes: int) -> None:
    """Set the variables by which Lightning decides who starts the processes."""
    if "SLURM_NTASKS" not in os.environ or "TORCHELASTIC_RUN_ID" in os.environ:
        return
    # Outside `srun`, one process runs however many tasks the job has been given.
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    if tasks == 1:
        check(nodes == 1, f"trainer.num_nodes is {nodes}, but one task was started. Use srun --ntasks-per-node.")
        os.environ["SLURM_JOB_NAME"] = "interactive"  # Lightning's word for "start the other processes yourself".
        return
    step_nodes = int(os.environ.get("SLURM_STEP_NUM_NODES", 1))
    check(tasks % step_nodes == 0, f"{tasks} tasks do not divide among {step_nodes} nodes. Use --ntasks-per-node.")
    os.environ["SLURM_NTASKS_PER_NODE"] = str(tasks // step_nodes)
