#!/bin/bash
# One trainer in each task, and one server on each node. docs/clusters.md explains it.
#
#     sbatch train.sbatch python train.py
#
# Options before the file's name replace these, and GW_ variables reach every task.
#SBATCH --job-name=gradwire
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu

export GW_CHECKPOINT_DIR=${GW_CHECKPOINT_DIR:-checkpoints/$SLURM_JOB_ID}
# Preemption kills the trainers, and the last save cannot be resumed if that splits an iteration.
export GW_CHECKPOINT_EVERY=${GW_CHECKPOINT_EVERY:-1000}

# RDMA locks memory, and Slurm would otherwise impose the login node's limit on it. Some versions
# of srun do not inherit --cpus-per-task.
exec srun --propagate=NONE --cpus-per-task="$SLURM_CPUS_PER_TASK" gradwire run -- "$@"
