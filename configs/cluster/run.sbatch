#!/bin/bash
# A whole `mdc run` on several nodes:  sbatch configs/cluster/run.sbatch labels.csv --out runs/shoes
# The folder must be on a file system that all nodes share. A requeued job continues where it stopped.
#SBATCH --job-name=mdc-run
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

srun --cpus-per-task "$SLURM_CPUS_PER_TASK" \
    mdc run "$@" --trainer.devices "$SLURM_NTASKS_PER_NODE" --trainer.num_nodes "$SLURM_JOB_NUM_NODES"
