#!/bin/bash
#SBATCH --job-name=reference-gpu --nodes=1 --gpus-per-node=1 --time=10
# Keeps one GPU busy for three minutes, which is several sampling intervals. It needs nccl-tests on the PATH.
set -eu
while ((SECONDS < ${REFERENCE_SECONDS:-180})); do
  srun all_reduce_perf -b 1G -e 1G -n 2000 -g 1
done
