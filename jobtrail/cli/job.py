"""The commands about one job: explain, correct, gpu-stats and timeline."""

import getpass
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from jobtrail.cli.options import Cluster, Config, Db, DisplayZone, Job, Json, session
from jobtrail.cli.terminal import print_json, print_table, warn
from jobtrail.schemas.errors import InputError, NotFoundError
from jobtrail.schemas.health import Cause
from jobtrail.schemas.verdicts import Correction, Holding


def explain(
    job: Job,
    everything: Annotated[bool, typer.Option("--all", help="Every attempt and event in full")] = False,
    cluster: Cluster = None,
    timezone: DisplayZone = None,
    as_json: Json = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """Say why a job ended or hung: the cause, the node, the GPU and the evidence."""
    from jobtrail.cli.explain_view import print_story
    from jobtrail.reports.story import read_story
    from jobtrail.reports.timeline import attempt_records

    with session(db, config, display_timezone=timezone) as here:
        story = read_story(here.database, job, cluster)
    if as_json:
        return print_json(attempt_records(story))
    jobs = [position for position, chapter in enumerate(story) if position == 0 or chapter.attempt.attempt == 1]
    for first, following in zip(jobs, [*jobs[1:], None], strict=True):
        print_story(story[first:following], here.zone, everything)
    return None


def correct(
    job: Job,
    cause: Annotated[
        Cause, typer.Option(case_sensitive=False, metavar="CAUSE", help="The real cause, such as gpu or application")
    ],
    note: Annotated[str, typer.Option(help="How you know")],
    node: Annotated[str | None, typer.Option(help="The node that was at fault")] = None,
    gpu: Annotated[int | None, typer.Option(min=0, max=999, help="The index of the GPU that was at fault")] = None,
    attempt: Annotated[int | None, typer.Option(help="Which attempt, if the job has several")] = None,
    cluster: Cluster = None,
    db: Db = None,
    config: Config = None,
) -> None:
    """Overrule a verdict. The correction outlives new evidence and rebuilds."""
    from jobtrail.cli.explain_view import print_story
    from jobtrail.rca.correlator import Correlator
    from jobtrail.reports.story import read_story
    from jobtrail.schemas.facts import MarkKind
    from jobtrail.store import facts, marks

    with session(db, config) as here:
        attempts = [
            one.attempt for one in read_story(here.database, job, cluster) if attempt in (None, one.attempt.attempt)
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
        marks.write_marks(here.database, marks.job_marks(MarkKind.JOBS, [target.job_id]))
        Correlator(here.database, here.settings).drain()
        story = [one for one in read_story(here.database, job, cluster) if one.attempt.attempt_id == target.attempt_id]
    print_story(story, here.zone, everything=False)


def gpu_stats(
    job: Job,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write DIR/<JOBID>.gpu_stats/")] = None,
    cluster: Cluster = None,
    as_json: Json = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """Show utilisation, memory and energy for each GPU of a job."""
    from jobtrail.rca.stats_files import write_gpu_stats
    from jobtrail.reports.story import read_story
    from jobtrail.reports.timeline import gpu_stat_rows

    with session(db, config) as here:
        story = read_story(here.database, job, cluster)
    judged, rows = [(one.attempt, one.result) for one in story if one.result], gpu_stat_rows(story)
    if out and rows:
        warn(f"Wrote {write_gpu_stats(out, judged)}", "")
    columns = (
        "attempt",
        "node",
        "gpu",
        "samples",
        "util_mean",
        "util_max",
        "memory_max_mib",
        "power_mean_watts",
        "energy_joules",
    )
    if as_json:
        print_json(rows)
    else:
        print_table(
            ("Attempt", "Node", "GPU", "Samples", "Mean util %", "Max util %", "Max MiB", "Mean W", "Energy J"),
            ([row[column] for column in columns] for row in rows),
            empty=f"No GPU samples from job {job}'s nodes fall within its run.",
        )
    if any(row["holding"] is Holding.UNCERTAIN for row in rows):
        warn("The job held only part of a node, and no feed says which GPUs, so some of these are another job's.")


def timeline(
    job: Job,
    output_format: Annotated[str, typer.Option("--format", help="md, html, json, csv or perfetto")] = "md",
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here and not to standard output")] = None,
    cluster: Cluster = None,
    timezone: DisplayZone = None,
    db: Db = None,
    config: Config = None,
) -> None:
    """Export a job's post-mortem: its transitions, node state changes, evidence and verdicts."""
    from jobtrail.reports.story import read_story
    from jobtrail.web.render import export_timeline

    with session(db, config, display_timezone=timezone) as here:
        text = export_timeline(
            here.database, here.settings, read_story(here.database, job, cluster), output_format.lower()
        )
    if out:
        out.write_bytes(text.encode())
    else:
        sys.stdout.buffer.write(text.encode())
