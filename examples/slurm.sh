#!/bin/bash
# Training on several machines: sbatch examples/slurm.sh configs/ogbn-products.yaml
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Two minutes before the time limit, this script gets SIGUSR1.
#SBATCH --signal=B:USR1@120
set -euo pipefail

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# On SIGTERM the ranks save, for which torchrun gives them 30 s. Slurm requeues a preempted job by
# itself, but not one that is out of time.
trap 'scancel --signal=TERM "$SLURM_JOB_ID"; wait; scontrol requeue "$SLURM_JOB_ID"; exit' USR1

# One launcher per machine starts one rank per GPU. A requeued job keeps its id, and so its run
# folder; --resume starts from the beginning while that holds no checkpoint.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" torchrun \
    --nnodes "$SLURM_NNODES" --nproc-per-node gpu --max-restarts 3 \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$head:29500" \
    -m salient train "$1" --out "${RUN:-runs/slurm-$SLURM_JOB_ID}" --resume &
wait $!
