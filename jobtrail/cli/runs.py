"""runs, explain --run and should-retry."""

from typing import Annotated

import typer

from jobtrail.cli.options import Cluster, Job, Listing, Printing, takes_options
from jobtrail.cli.remote import Remote, Server
from jobtrail.cli.terminal import clock, print_json, print_table, warn
from jobtrail.schemas.errors import SlurmError, SourceError, StoreError
from jobtrail.schemas.runs import RetryAdvice, RunReport, RunRow
from jobtrail.schemas.verdicts import Retry

_EXIT_CODES = {Retry.YES: 0, Retry.ELSEWHERE: 0, Retry.NO: 1, Retry.UNKNOWN: 3}


@takes_options
def runs(
    options: Listing,
    user: Annotated[str, typer.Option(help="Only this user's")] = "",
    everything: Annotated[bool, typer.Option("--all", help="Also the runs of a single job")] = False,
    server: Server = None,
) -> None:
    """List training runs: chains of jobs that do one piece of work."""
    from jobtrail.cli.run_view import job_ranges, lost_hours
    from jobtrail.store.runs import run_rows

    if remote := Remote.chosen(server, options, options.timezone):
        (found, limit), zone = remote.rows(RunRow, "runs", options, user=user, all=everything), remote.zone
    else:
        with options.session() as here:
            selection, zone = options.select(here), here.zone
            found, limit = run_rows(here.database, selection, user, everything).fetch()[::-1], selection.limit
    if options.as_json:
        return print_json(found)
    return print_table(
        ("Run", "User", "Jobs", "State", f"Started ({zone})", "Interruptions", "GPU-hours lost", "Goodput"),
        (
            (
                *(run.key or run.name, run.user, job_ranges(run), run.state, clock(run.start, zone)),
                *(run.interruptions, lost_hours(run), "" if run.goodput is None else f"{run.goodput:.1%}"),
            )
            for run in found
        ),
        empty="No jobs form a chain. --all also lists single jobs.",
        limit=limit,
        clusters=[run.cluster for run in found],
    )


def explain_run(
    options: Printing, remote: Remote | None, job: str, cluster: str | None, timezone: str | None, everything: bool
) -> None:
    from jobtrail.cli.run_view import print_run
    from jobtrail.reports.runs import read_run

    if remote:
        report, zone = remote.about(RunReport, job, "run", cluster=cluster), remote.zone
    else:
        with options.session(display_timezone=timezone) as here:
            report, zone = read_run(here.database, job, cluster), here.zone
    return print_json(report) if options.as_json else print_run(report, zone, everything)


@takes_options
def should_retry(options: Printing, job: Job, cluster: Cluster = None, server: Server = None) -> None:
    """For scripts: exit with 0 if the job is worth running again, 1 if not, 3 if that is not known.

    It prints the nodes to exclude. A job that is still running is judged as if it had just failed.
    """
    from jobtrail.recovery.asking import ask
    from jobtrail.schemas.hosts import fold_hosts
    from jobtrail.schemas.settings import load_settings

    try:
        if remote := Remote.chosen(server, options):
            advice = remote.about(RetryAdvice, job, "retry", cluster=cluster)
        else:
            advice = ask(load_settings(options.config, db=options.db), job, cluster)
    except (SlurmError, SourceError, StoreError) as error:
        # Other commands exit with 1 for these, which a script would take for a no.
        warn(f"jobtrail: {error}", "red")
        raise typer.Exit(_EXIT_CODES[Retry.UNKNOWN]) from None
    if options.as_json:
        print_json(advice)
    else:
        warn(advice.why, "")
        if advice.exclude:
            print(fold_hosts(advice.exclude))
    raise typer.Exit(_EXIT_CODES[Retry(advice.retry)])
