"""The commands about one job: explain, correct, gpu-stats and timeline."""

import getpass
import os
import shlex
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from jobtrail.cli.options import (
    Cluster,
    Common,
    DisplayZone,
    Job,
    Out,
    Printing,
    takes_options,
)
from jobtrail.cli.remote import Remote, Server, as_judged, job_path
from jobtrail.cli.runs import explain_run
from jobtrail.cli.terminal import print_json, print_table, warn
from jobtrail.schemas.errors import InputError, NotFoundError
from jobtrail.schemas.health import Cause
from jobtrail.schemas.public import AttemptGpuStats, PublicAttempt
from jobtrail.schemas.verdicts import Correction, Holding


@takes_options
def explain(
    options: Printing,
    job: Job,
    everything: Annotated[
        bool, typer.Option("--all", help="Every attempt and event in full, with the raw lines")
    ] = False,
    run: Annotated[bool, typer.Option("--run", help="The whole run that the job is part of")] = False,
    cluster: Cluster = None,
    timezone: DisplayZone = None,
    server: Server = None,
) -> None:
    """Say why a job ended or hung: the cause, the node, the GPU and the evidence. An array's tasks are grouped."""
    from jobtrail.cli.array_view import print_jobs
    from jobtrail.reports.timeline import attempt_records

    if not job[:1].isdecimal() and os.path.isfile(job):  # noqa: PTH113 (Path raises on a name that is too long)
        raise InputError(f"explain takes a job id. For a job's output, try: jobtrail why {shlex.quote(job)}")
    remote = Remote.chosen(server, options, timezone)
    if run:
        return explain_run(options, remote, job, cluster, timezone, everything)
    if remote:
        history, zone = as_judged(remote.about(list[PublicAttempt], job, cluster=cluster)), remote.zone
    else:
        from jobtrail.reports.job_history import read_jobs

        with options.session(display_timezone=timezone) as here:
            history, zone = read_jobs(here.database, job, cluster), here.zone
    return print_json(attempt_records(history)) if options.as_json else print_jobs(history, zone, everything)


@takes_options
def correct(
    options: Common,
    job: Job,
    cause: Annotated[
        Cause, typer.Option(case_sensitive=False, metavar="CAUSE", help="The real cause, such as gpu or application")
    ],
    note: Annotated[str, typer.Option(help="How you know")],
    node: Annotated[str | None, typer.Option(help="The node that was at fault")] = None,
    gpu: Annotated[int | None, typer.Option(min=0, max=999, help="The index of the GPU that was at fault")] = None,
    attempt: Annotated[int | None, typer.Option(help="Which attempt, if the job has several")] = None,
    cluster: Cluster = None,
) -> None:
    """Overrule a verdict. The correction outlives new evidence and rebuilds."""
    from jobtrail.cli.explain_view import print_history
    from jobtrail.correlator.worker import Correlator
    from jobtrail.reports.job_history import read_history
    from jobtrail.schemas.facts import WorkKind
    from jobtrail.store import facts, work_queue

    with options.session() as here:
        attempts = [
            one.attempt for one in read_history(here.database, job, cluster) if attempt in (None, one.attempt.attempt)
        ]
        if not attempts:
            raise NotFoundError(f"job {job} has no attempt {attempt}")
        if len(attempts) > 1:
            raise InputError(f"job {job} has {len(attempts)} attempts: say which with --attempt, or --cluster")
        target = attempts[0]
        own = next((name for name in target.nodes if here.host(name) == here.host(node)), None)
        if (node and not own) or (gpu is not None and not node):
            raise InputError("--node must name a node that the attempt ran on, and --gpu needs --node")
        correction = Correction(
            target.job_id, target.cluster, target.anchor, datetime.now(UTC), getpass.getuser(), cause, own, gpu, note
        )
        facts.write_correction(here.database, correction)
        work_queue.enqueue(here.database, work_queue.job_work(WorkKind.JOBS, [target.job_id]))
        Correlator(here.database, here.settings).drain()
        history = [
            one for one in read_history(here.database, job, cluster) if one.attempt.attempt_id == target.attempt_id
        ]
    print_history(history, here.zone, everything=False)


@takes_options
def gpu_stats(
    options: Printing,
    job: Job,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write DIR/<JOBID>.gpu_stats/")] = None,
    cluster: Cluster = None,
) -> None:
    """Show utilisation, memory and energy for each GPU of a job."""
    from jobtrail.correlator.stats_files import write_gpu_stats
    from jobtrail.reports.job_history import read_history
    from jobtrail.reports.timeline import gpu_stat_rows

    with options.session() as here:
        history = read_history(here.database, job, cluster)
    judged, rows = [(one.attempt, one.result) for one in history if one.result], gpu_stat_rows(history)
    if out and rows:
        warn(f"Wrote {write_gpu_stats(out, judged)}", "")
    if options.as_json:
        print_json(rows)
    else:
        print_table(
            ("Attempt", "Node", "GPU", "Samples", "Mean util %", "Max util %", "Max MiB", "Mean W", "Energy J"),
            (
                (row.attempt, row.node, f"{row.gpu}/{row.slice}" if row.slice else row.gpu, row.samples, *_levels(row))
                for row in rows
            ),
            empty=f"No GPU samples from job {job}'s nodes fall within its run.",
        )
    if any(row.holding == Holding.UNCERTAIN for row in rows):
        warn("The job held only part of a node, and no feed says which GPUs, so some of these are another job's.")


def _levels(row: AttemptGpuStats) -> tuple[float | None, ...]:
    return row.util_mean, row.util_max, row.memory_max_mib, row.power_mean_watts, row.energy_joules


@takes_options
def timeline(
    options: Common,
    job: Job,
    output_format: Annotated[
        str | None,
        typer.Option("--format", help="md, html, json, csv or perfetto. Default: by the name in --out, or md"),
    ] = None,
    out: Out = None,
    cluster: Cluster = None,
    timezone: DisplayZone = None,
    server: Server = None,
) -> None:
    """Export a job's post-mortem: its transitions, node state changes, evidence and verdicts."""
    ending = out.suffix[1:].lower() if out else ""
    kind = (output_format or (ending if ending in ("html", "json", "csv") else "md")).lower()
    if remote := Remote.chosen(server, options, timezone):
        data = remote.service.get(job_path(job, "timeline"), format=kind, cluster=cluster, timezone=remote.zone)
    else:
        from jobtrail.reports.job_history import read_history
        from jobtrail.web.render import export_timeline

        with options.session(display_timezone=timezone) as here:
            data = export_timeline(
                here.database, here.settings, read_history(here.database, job, cluster), kind
            ).encode()
    (out.write_bytes if out else sys.stdout.buffer.write)(data)
