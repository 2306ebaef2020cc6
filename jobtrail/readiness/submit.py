"""Submits the two reference jobs, and waits until their ends have come through the feeds."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from jobtrail.clients.slurm import slurm
from jobtrail.schemas.errors import SlurmError
from jobtrail.store import derived
from jobtrail.store.database import Database

SCRIPTS = Path(__file__).with_name("scripts")
SCRIPT_NAMES = ("reference-gpu.sbatch", "reference-nccl.sbatch")


def submit_references(scripts: Path, sbatch_options: Sequence[str]) -> list[int]:
    return [_submit(scripts.resolve() / name, sbatch_options) for name in SCRIPT_NAMES]


def _submit(script: Path, sbatch_options: Sequence[str]) -> int:
    try:
        return int(slurm("sbatch", "--parsable", *sbatch_options, str(script)).partition(b";")[0])
    except SlurmError as error:
        raise SlurmError(
            f"{script.name} was refused ({error}). Add options with --sbatch, or give your own scripts with --scripts"
        ) from None


def wait_for(
    job_ids: Sequence[int], open_database: Callable[[], AbstractContextManager[Database]], seconds: float
) -> None:
    """Gives up in silence at the deadline: the criteria then say what is missing."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        # Opened anew each time, so that an embedded folder is free for whatever feeds it.
        with open_database() as database:
            folds = derived.read_job_folds(database, job_ids)
        if sum(bool(fold.attempts and fold.attempts[-1].end) for fold in folds) == len(job_ids):
            return
        time.sleep(2)
