"""jobs, nodes, events and status."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import typer

from jobtrail.cli.options import Config, Db, Jobs, Json, Limit, Session, Since, Until, session
from jobtrail.cli.terminal import clock, print_json, print_table, say, warn
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.health import Cause, Severity
from jobtrail.schemas.jobs import JobState
from jobtrail.schemas.times import spell_duration
from jobtrail.schemas.verdicts import Blame

Node = Annotated[str | None, typer.Option(help="Only this node")]


def jobs(
    node: Node = None,
    user: Annotated[str | None, typer.Option(help="Only this user's")] = None,
    state: Annotated[
        JobState | None, typer.Option(case_sensitive=False, metavar="STATE", help="Such as FAILED")
    ] = None,
    cause: Annotated[str | None, typer.Option(help="A cause such as gpu, or a blame such as infrastructure")] = None,
    stalled: Annotated[bool, typer.Option("--stalled", help="Only running jobs that have hung")] = False,
    stuck: Annotated[bool, typer.Option("--stuck", help="Only attempts whose end is overdue")] = False,
    job: Jobs = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = None,
    as_json: Json = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """List jobs, one row for each attempt."""
    from jobtrail.store.listings import JobFilter, latest_jobs

    if cause and cause.lower() not in (*Cause, *Blame):
        raise InputError(f"unknown cause {cause!r}: choose from {', '.join(dict.fromkeys((*Cause, *Blame)))}")
    with session(db, config) as here:
        selection = here.select(job, since, until, limit, as_json)
        rows = latest_jobs(
            here.database,
            selection,
            JobFilter(here.host(node), user or "", state or "", cause or "", "", stalled, stuck),
        )
    if as_json:
        return print_json(rows)
    if stalled and not rows:
        return say("No running job has stalled.")
    return print_jobs(rows, here, selection.limit)


def print_jobs(rows: list[dict[str, Any]], here: Session, limit: int = 0) -> None:
    from jobtrail.schemas.hosts import fold_hosts

    print_table(
        ("Job", "Name", "User", "State", "Nodes", f"Start ({here.zone})", "Ran", "Cause", "Culprit"),
        (
            (
                row["label"] + (f" #{row['attempt']}" if row["attempt"] > 1 else ""),
                row["name"],
                row["user"],
                row["state"] + (" (stalled)" if row["stalled"] else " (stuck)" if row["stuck"] else ""),
                fold_hosts(row["nodes"]),
                clock(row["start"], here.zone, "%Y-%m-%d %H:%M"),
                row["start"]
                and row["end"]
                and spell_duration(datetime.fromisoformat(row["end"]) - datetime.fromisoformat(row["start"])),
                "" if row["cause"] == Cause.NONE else row["cause"],
                (row["culprit_node"] or "") + ("" if row["culprit_gpu"] is None else f" GPU {row['culprit_gpu']}"),
            )
            for row in rows
        ),
        empty="No jobs match. `jobtrail status` shows which feeds have arrived.",
        limit=limit,
    )


def nodes(
    history: Annotated[bool, typer.Option("--history", help="List every change of state")] = False,
    node: Node = None,
    job: Jobs = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = None,
    as_json: Json = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """List each node's current state, or its history."""
    from jobtrail.store.listings import list_node_history, list_nodes

    with session(db, config) as here:
        selection = here.select(job, since, until, limit, as_json)
        hosts = [here.host(node)] if node else []
        rows = (list_node_history if history else list_nodes)(here.database, selection, hosts)
    if as_json:
        return print_json(rows)
    return print_table(
        ("Node", "State", "Slurm says", f"Since ({here.zone})", "Reason"),
        (
            (
                row["node"],
                row["state"],
                "(from job records)" if row.get("inferred") else row["slurm_state"],
                clock(row["time" if history else "since"], here.zone),
                row["reason"],
            )
            for row in rows
        ),
        empty="No node states match. Slurm does not publish them: send slurmctld.log, or run `jobtrail collect`.",
        limit=selection.limit,
    )


def events(
    node: Node = None,
    severity: Annotated[list[Severity] | None, typer.Option(case_sensitive=False, help="Can be repeated")] = None,
    job: Jobs = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = None,
    as_json: Json = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """List health events. With --job, those on the job's nodes in and around its run."""
    from jobtrail.store.listings import list_events

    with session(db, config) as here:
        selection = here.select(job, since, until, limit, as_json)
        rows = list_events(here.database, selection, here.host(node), severity or ())
    if as_json:
        return print_json(rows)
    return print_table(
        (f"Time ({here.zone})", "Node", "GPU", "Severity", "Category", "Count", "What"),
        (
            (
                clock(row["time"], here.zone),
                *(row[key] for key in ("node", "gpu", "severity", "category", "count", "summary")),
            )
            for row in rows
        ),
        empty="No health events match. That is good news only if `jobtrail status` shows logs and telemetry arriving.",
        limit=selection.limit,
    )


def status(as_json: Json = False, db: Db = None, config: Config = None) -> None:
    """Telemetry Health: what has arrived from each feed, and what is wrong."""
    from jobtrail.reports.status import read_status

    with session(db, config) as here:
        found = read_status(here.database, datetime.now(UTC))
    if as_json:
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
    say("")
    say(f"Dead letters: {found.dead_letters:,}. Rejected transitions: {found.rejected_transitions:,}.")
    for rule, count in found.skipped.items():
        say(f"Skipped {count:,}: {rule}", "dim")
    if found.owed_marks:
        warn(
            "The correlator still owes work, so counts and verdicts may be behind. `jobtrail run --until-idle` does it."
        )
    say("")
    for sentence in found.diagnosis:
        say(sentence, "yellow")
    return None if found.diagnosis else say("Every feed has arrived, and nothing is wrong with any.", "green")
