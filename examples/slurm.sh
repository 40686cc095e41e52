#!/bin/bash
# Training on several machines: sbatch examples/slurm.sh configs/ogbn-products.yaml
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=04:00:00
#SBATCH --requeue
# Two minutes before the time limit, the ranks get SIGTERM and save.
#SBATCH --signal=TERM@120
set -euo pipefail

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# One launcher per machine starts one rank per GPU. A requeued job keeps its id, and so its run
# folder; --resume starts from the beginning while that holds no checkpoint.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" torchrun \
    --nnodes "$SLURM_NNODES" --nproc-per-node gpu --max-restarts 3 \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$head:29500" \
    -m salient train "$1" --out "${RUN:-runs/slurm-$SLURM_JOB_ID}" --resume
