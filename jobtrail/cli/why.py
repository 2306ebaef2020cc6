"""The `why` command."""

import os
import shlex
import shutil
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from jobtrail.cli.options import DisplayZone, Printing, takes_options
from jobtrail.cli.terminal import print_json
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.patterns import linear

if TYPE_CHECKING:
    from jobtrail.why.judging import Inquiry

# A step's id stands for its job.
_JOB = linear(r"(\d{1,15}(?:_\d{1,10}|\+\d{1,9})?)(?:_\*|\.(?:\d+|batch|extern))?")


@takes_options
def why(
    options: Printing,
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[JOB] [FILE]...", help="A job, its output files, or both. Default: your last failed job"
        ),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every attempt and error in full, with the raw lines")
    ] = False,
    timezone: DisplayZone = None,
) -> None:
    """Say why a job failed, from Slurm and the job's own output. It needs no database and no setting up."""
    from jobtrail.cli.array_view import print_jobs
    from jobtrail.reports.timeline import attempt_records
    from jobtrail.why.slurm_records import SlurmRecords

    jobs = [match[1] for target in targets or () if (match := _JOB.fullmatch(target))]
    names = [target for target in targets or () if not _JOB.fullmatch(target)]
    if names and len(jobs) > 1:
        raise InputError("files can go with only one job")
    inquiry, records = _inquiry(options, timezone), SlurmRecords()
    if names and not jobs:
        history = inquiry.about_files(names)
    else:
        _require_slurm(names)
        jobs = list(dict.fromkeys(jobs)) or [records.last_failure(os.getuid())]
        history = inquiry.about_job(records, ",".join(jobs), names)
    if options.as_json:
        print_json(attempt_records(history))
    else:
        print_jobs(history, inquiry.zone, everything)


def _require_slurm(names: list[str]) -> None:
    if not shutil.which("scontrol"):
        raise InputError(
            "scontrol is not on the PATH: run this where Slurm's commands are installed. "
            f"With only the job's output, try: jobtrail why {shlex.join(names) or 'FILE'}"
        )


def _inquiry(options: Printing, timezone: str | None) -> "Inquiry":
    from tzlocal import get_localzone

    from jobtrail.health.rules import Rules
    from jobtrail.schemas.judging_settings import LOOK_AHEAD_MINUTES, OutputSettings
    from jobtrail.why.judging import Inquiry

    if not (options.config or timezone or any(name.upper().startswith("JOBTRAIL_") for name in os.environ)):
        # Loading the settings would take a fifth of the command's time.
        return Inquiry(Rules(), get_localzone(), timedelta(minutes=LOOK_AHEAD_MINUTES), OutputSettings())
    from jobtrail.schemas.settings import load_settings

    return Inquiry.of(load_settings(options.config, display_timezone=timezone))
