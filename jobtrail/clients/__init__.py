"""How jobtrail talks to Kafka and to Slurm."""
