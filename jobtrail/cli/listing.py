"""jobs, nodes, events and status."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated

import typer

from jobtrail.cli.options import (
    Listing,
    Printing,
    takes_options,
)
from jobtrail.cli.remote import Remote, Server
from jobtrail.cli.terminal import clock, print_json, print_table, say, warn
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.health import Cause, Severity
from jobtrail.schemas.hosts import fold_hosts
from jobtrail.schemas.jobs import JobState
from jobtrail.schemas.listed import JobRow, NodeChangeRow, NodeRow
from jobtrail.schemas.times import spell_duration
from jobtrail.schemas.verdicts import Blame

Node = Annotated[str | None, typer.Option(help="Only this node")]


@takes_options
def jobs(
    options: Listing,
    node: Node = None,
    user: Annotated[str | None, typer.Option(help="Only this user's")] = None,
    account: Annotated[str, typer.Option(help="Only this account's")] = "",
    partition: Annotated[str, typer.Option(help="Only this partition's")] = "",
    server: Server = None,
    state: Annotated[
        JobState | None, typer.Option(case_sensitive=False, metavar="STATE", help="Such as FAILED")
    ] = None,
    cause: Annotated[str | None, typer.Option(help="A cause such as gpu, or a blame such as infrastructure")] = None,
    stalled: Annotated[
        bool, typer.Option("--stalled", help="Only running jobs with a suspected or confirmed hang")
    ] = False,
    stuck: Annotated[bool, typer.Option("--stuck", help="Only attempts whose end is overdue")] = False,
) -> None:
    """List jobs, one row for each attempt."""
    from jobtrail.store.listings import JobFilter, list_jobs

    if cause and cause.lower() not in (*Cause, *Blame):
        raise InputError(f"unknown cause {cause!r}: choose from {', '.join(dict.fromkeys((*Cause, *Blame)))}")
    only = JobFilter("", user or "", account, partition, state or "", cause=cause or "", stalled=stalled, stuck=stuck)
    if remote := Remote.chosen(server, options, options.timezone):
        (rows, limit), zone = remote.rows(JobRow, "jobs", options, node=node, **vars(only)), remote.zone
    else:
        with options.session() as here:
            selection, zone = options.select(here), here.zone
            rows, limit = list_jobs(here.database, selection, replace(only, host=here.host(node))), selection.limit
    if options.as_json:
        return print_json(rows)
    if stalled and not rows:
        return say("No running job has stalled.")
    return print_jobs(rows, zone, limit)


def print_jobs(rows: list[JobRow], zone: tzinfo, limit: int = 0) -> None:
    print_table(
        ("Job", "Name", "User", "State", "Nodes", f"Start ({zone})", "Ran", "Cause", "Culprit"),
        (_job_cells(row, zone) for row in rows),
        clusters=[row.cluster for row in rows],
        empty="No jobs match. `jobtrail status` shows which feeds have arrived.",
        limit=limit,
    )


def _condition(row: JobRow) -> str:
    if row.stalled:
        return f" (stalled, {row.hang})"
    return " (stuck)" if row.stuck else " (slow)" if row.slow_since and not row.end else ""


def _job_cells(row: JobRow, zone: tzinfo) -> tuple[str, ...]:
    from jobtrail.schemas.hosts import fold_hosts

    cause = "" if row.cause in (None, Cause.NONE) else row.cause
    gpu = None if row.culprit_gpu is None else f"GPU {row.culprit_gpu}"
    return (
        row.label + (f" #{row.attempt}" if row.attempt > 1 else ""),
        row.name,
        row.user,
        row.state + _condition(row),
        fold_hosts(row.nodes),
        clock(row.start, zone, "%Y-%m-%d %H:%M"),
        spell_duration(row.end - row.start) if row.start and row.end else "",
        ", ".join(dict.fromkeys(filter(None, (cause, row.subcause)))),
        " ".join(filter(None, (row.culprit_node, gpu, row.culprit_switch and f"switch {row.culprit_switch}"))),
    )


@takes_options
def nodes(
    options: Listing,
    history: Annotated[bool, typer.Option("--history", help="List every change of state")] = False,
    node: Node = None,
) -> None:
    """List each node's current state, or its history."""
    from jobtrail.store.listings import list_node_history, list_nodes

    with options.session() as here:
        selection = options.select(here)
        hosts = [here.host(node)] if node else []
        rows = (list_node_history if history else list_nodes)(here.database, selection, hosts)
    if options.as_json:
        return print_json(rows)
    return print_table(
        ("Node", "State", "Slurm says", f"Since ({here.zone})", "Reason"),
        (_node_cells(row, here.zone) for row in rows),
        clusters=[row.cluster for row in rows],
        empty="No node states match. Slurm does not publish them: send slurmctld.log, or run `jobtrail collect`.",
        limit=selection.limit,
    )


def _node_cells(row: NodeRow | NodeChangeRow, zone: tzinfo) -> tuple[str | None, ...]:
    if isinstance(row, NodeChangeRow):
        return row.node, row.state, row.slurm_state, clock(row.time, zone), row.reason
    slurm_says = "(from job records)" if row.inferred else row.slurm_state
    return row.node, row.state, slurm_says, clock(row.since, zone), row.reason


@takes_options
def events(
    options: Listing,
    node: Node = None,
    severity: Annotated[list[Severity] | None, typer.Option(case_sensitive=False, help="Can be repeated")] = None,
) -> None:
    """List health events. With --job, those on the job's nodes in and around its run."""
    from jobtrail.reports.node_events import list_events

    with options.session() as here:
        selection = options.select(here)
        rows = list_events(here.database, selection, here.host(node), severity or ())
    if options.as_json:
        return print_json(rows)
    return print_table(
        (f"Time ({here.zone})", "Node", "GPU", "Severity", "Category", "Count", "What"),
        (
            (clock(row.time, here.zone), row.node, row.gpu, row.severity, row.category, row.count, row.summary)
            for row in rows
        ),
        clusters=[row.cluster for row in rows],
        empty="No health events match. That is good news only if `jobtrail status` shows logs and telemetry arriving.",
        limit=selection.limit,
    )


@takes_options
def status(options: Printing) -> None:
    """Telemetry Health: what has arrived from each feed, and what is wrong."""
    from jobtrail.reports.status import read_status

    with options.session() as here:
        found = read_status(here.database, datetime.now(UTC))
    if options.as_json:
        return print_json(found)
    print_table(
        ("Feed", "Records", f"Last event ({here.zone})", "Lag"),
        (
            (feed.title, f"{feed.count:,}", clock(feed.last_event, here.zone), feed.last_event and spell_duration(lag))
            for feed in found.feeds
            for lag in [timedelta(seconds=feed.lag_seconds or 0)]
        ),
    )
    if found.topics:
        say("")
        rows = (
            (topic.topic, topic.group, f"{topic.lag_messages:,}", clock(topic.seen, here.zone))
            for topic in found.topics
        )
        print_table(("Topic", "Group", "Unread", "Reported"), rows)
    if found.sources:
        say("")
        print_table(
            ("Source", "At", "State", "Behind", "Reported"),
            ((one.kind, one.name, one.state, one.behind, clock(one.seen, here.zone)) for one in found.sources),
        )
    say("")
    say(f"Dead letters: {found.dead_letters:,}. Rejected transitions: {found.rejected_transitions:,}.")
    for rule, count in found.skipped.items():
        say(f"Skipped {count:,}: {rule}", "dim")
    if found.unmatched_hosts and not found.uncovered_nodes:
        say(f"Hosts that match no Slurm node: {fold_hosts(found.unmatched_hosts)}", "dim")
    if found.set_aside:
        say("")
        print_table(
            ("Set aside", "Error", "Last tried"),
            ((one.work, one.error, clock(one.last_tried, here.zone)) for one in found.set_aside),
        )
    if found.owed_marks:
        warn(
            "The correlator has work queued, so counts and verdicts may be behind. "
            "If the service is not running, `jobtrail run --until-idle` does it."
        )
    say("")
    for sentence in found.diagnosis:
        say(sentence, "yellow")
    return None if found.diagnosis else say("Every feed has arrived, and nothing is wrong with any.", "green")
