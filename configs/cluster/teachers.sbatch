#!/bin/bash
# One teacher per job, for a table of three dimensions:
#   sbatch --array=0-2 configs/cluster/teachers.sbatch runs/teachers --config configs/data/letter.yaml
#SBATCH --job-name=mdc-teacher
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --time=01:00:00
#SBATCH --requeue
set -euo pipefail

srun --cpus-per-task "$SLURM_CPUS_PER_TASK" \
    mdc fit --config configs/methods/teacher.yaml --model.dimension "$SLURM_ARRAY_TASK_ID" \
    --out "$1/teacher-$SLURM_ARRAY_TASK_ID" "${@:2}"
