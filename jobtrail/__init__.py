"""Says why a Slurm GPU job died: the node, the GPU, the fault and the evidence."""
