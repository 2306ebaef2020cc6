#!/bin/bash
#SBATCH --job-name=reference-nccl --nodes=2-4 --gpus-per-node=1 --ntasks-per-node=1 --time=10
# Repeats one NCCL all-reduce across the nodes for three minutes. It needs nccl-tests, built with MPI, on the PATH.
set -eu
while ((SECONDS < ${REFERENCE_SECONDS:-180})); do
  srun all_reduce_perf -b 1G -e 1G -n 200 -g 1
done
