"""What runs beside Slurm and publishes what Slurm does not."""
