"""incidents and report."""

from jobtrail.cli.options import Config, Db, Jobs, Json, Limit, Since, Until, session
from jobtrail.cli.terminal import clock, print_json, print_table, say

_OFFENDERS_SHOWN = 10


def incidents(
    job: Jobs = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = None,
    as_json: Json = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """List infrastructure faults, each with the jobs and users that it hit and the GPU-hours lost."""
    from jobtrail.reports.fleet import list_incidents

    with session(db, config) as here:
        selection = here.select(job, since, until, limit, as_json)
        found = list_incidents(here.database, selection)
    if as_json:
        return print_json(found)
    return print_table(
        (f"Time ({here.zone})", "Cause", "Node", "GPU", "Jobs", "Users", "GPU-hours", "What"),
        (
            (
                *(clock(one.time, here.zone), one.cause, one.node or "(shared)", one.gpu),
                *(" ".join(map(str, one.job_ids)), " ".join(one.users), one.gpu_hours_lost, one.summary),
            )
            for one in found
        ),
        empty="No attempt is blamed on the infrastructure.",
        limit=selection.limit,
    )


def report(
    job: Jobs = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = None,
    as_json: Json = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """Show the fleet's reliability: outcomes, lost GPU-hours, failure rate, MTTF, goodput and the worst nodes."""
    from jobtrail.reports.fleet import build_report

    with session(db, config) as here:
        selection = here.select(
            job, since, until, _OFFENDERS_SHOWN if limit is None and not as_json else limit, as_json
        )
        found = build_report(here.database, selection, here.settings.keep_domain)
    if as_json:
        return print_json(found)
    others = found.attempts - found.completed - found.failed
    say(
        f"{found.attempts:,} attempts ended: {found.completed:,} completed, {found.failed:,} failed, {others:,} cancelled or requeued",
        "bold",
    )
    if found.goodput is not None:
        say(
            f"Goodput {found.goodput:.1%}: {found.gpu_hours_lost:,.1f} of {found.gpu_hours:,.1f} GPU-hours went to attempts that did not complete"
        )
    if found.failures_per_1000_node_days is not None:
        rate = f"{found.failures_per_1000_node_days:,.1f} per 1,000 node-days"
        say(
            f"{found.infrastructure_failures:,} infrastructure failures in {found.node_days:,.2f} node-days of jobs: {rate}"
        )
    say("")
    print_table(
        ("Cause", "Blame", "Attempts", "GPU-hours lost"),
        ((one.cause, one.blame, one.attempts, one.gpu_hours_lost) for one in found.lost_by_cause),
        empty="No attempt was lost.",
    )
    say("")
    print_table(
        ("GPUs up to", "Attempts", "Hours run", "Failures", "MTTF, hours"),
        (
            (one.gpus_up_to or "not known", one.attempts, one.hours, one.failures, one.mttf_hours)
            for one in found.mttf_by_size
        ),
        empty="No attempt has run.",
    )
    say("")
    say("Faults within an hour are one episode. Each scores 1, and half as much every 14 days.")
    return print_table(
        ("Worst nodes", "Score", "Episodes", "Jobs hit", "Reasons, newest first"),
        ((one.node, one.score, one.episodes, one.jobs_hit, "; ".join(one.reasons)) for one in found.repeat_offenders),
        empty="No node has had a fault.",
    )
