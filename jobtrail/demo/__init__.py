"""The demo's data: alpha/ is a recording of a real Slurm cluster, and lyra/ is a simulated one."""
