"""Runs Slurm's commands. Arguments go to them as a list, never through a shell."""

import os
import subprocess

from jobtrail.schemas.errors import InputError, SlurmError

TIMEOUT_SECONDS = 60


def slurm(*command: str, stdin: str | None = None) -> bytes:
    # Epoch times need no zone, and no hour of them repeats.
    environment = os.environ | {"SLURM_TIME_FORMAT": "%s", "LC_ALL": "C"}
    try:
        done = subprocess.run(
            command, input=(stdin or "").encode(), capture_output=True, timeout=TIMEOUT_SECONDS, env=environment
        )
    except FileNotFoundError:
        raise InputError(f"{command[0]} is not on the PATH: run this where Slurm's commands are installed") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} gave no answer in {TIMEOUT_SECONDS} s") from None
    if done.returncode:
        lines = (done.stderr or done.stdout).decode(errors="replace").strip().splitlines()
        said = "; ".join(line.removeprefix(f"{command[0]}: ") for line in lines[:3])
        if any("configuration source" in line for line in lines):
            said = "it finds no Slurm configuration. Run this on a host of the cluster, or set SLURM_CONF"
        raise SlurmError(f"{command[0]}: {said or f'exit status {done.returncode}'}")
    return done.stdout
