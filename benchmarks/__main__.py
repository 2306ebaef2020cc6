"""Runs every benchmark of speed and size, each in a process of its own."""

import subprocess
import sys

for name in ("throughput", "latency", "backlog", "disk", "growth", "pages"):
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
