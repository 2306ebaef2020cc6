"""Folds and results: written whole, and found again by id or by node and time."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from itertools import chain

from msgspec.structs import replace

from jobtrail.schemas.jobs import JobFold, Tenancy
from jobtrail.schemas.times import EARLIEST, LATEST
from jobtrail.schemas.verdicts import AttemptResult, JobResult
from jobtrail.store.database import MAX_HOSTS, MAX_IDS, Database, chunks

Period = tuple[datetime, datetime]

_HAS_SPREAD = "arrayExists(nodes -> nodes > 1, flatten(attempts.evidence.spread))"


def write_job_folds(database: Database, folds: Sequence[JobFold]) -> None:
    database.write("job_folds", folds)


def write_results(database: Database, results: Sequence[JobResult]) -> None:
    database.write("job_results", [replace(job, attempts=tuple(map(_as_stored, job.attempts))) for job in results])


def _as_stored(result: AttemptResult) -> AttemptResult:
    """The lines around a root line are kept only to be shown, so the table has no place for their `progress`."""
    lines = [{"number": line.number, "text": line.text, "seen": line.seen} for line in result.root_context]
    return replace(result, root_context=lines) if lines else result


def read_job_folds(database: Database, job_ids: Collection[int]) -> list[JobFold]:
    sql = "SELECT * FROM job_folds FINAL WHERE job_id IN {job_ids:Array(UInt64)} ORDER BY job_id"
    return [fold for ids in chunks(sorted(job_ids), MAX_IDS) for fold in database.rows(JobFold, sql, job_ids=ids)]


def read_hosts(database: Database, job_ids: Collection[int]) -> dict[int, list[str]]:
    sql = "SELECT job_id, hosts FROM job_folds FINAL WHERE job_id IN {job_ids:Array(UInt64)}"
    rows = (database.tuples(tuple[int, list[str]], sql, job_ids=ids) for ids in chunks(sorted(job_ids), MAX_IDS))
    return dict(chain.from_iterable(rows))


def read_results(database: Database, job_ids: Collection[int]) -> list[JobResult]:
    sql = "SELECT * FROM job_results FINAL WHERE job_id IN {job_ids:Array(UInt64)} ORDER BY job_id"
    return [row for ids in chunks(sorted(job_ids), MAX_IDS) for row in database.rows(JobResult, sql, job_ids=ids)]


def read_tenancies(database: Database, periods: Mapping[str, Period]) -> list[Tenancy]:
    """Who held each of these hosts during its period."""
    tenancies = []
    for hosts in chunks(sorted(periods), MAX_HOSTS):
        # The inner query reads replaced folds too, which is quicker and only adds candidates.
        tenancies += database.rows(
            Tenancy,
            """SELECT job_id, cluster, attempt_id, state, host, start, end FROM job_folds FINAL
               ARRAY JOIN attempts.cluster AS cluster, attempts.attempt_id AS attempt_id, attempts.state AS state,
                   attempts.allocations.host AS held, attempts.allocations.start AS starts, attempts.allocations.end AS ends
               ARRAY JOIN held AS host, starts AS start, ends AS end
               WHERE job_id IN (
                   SELECT job_id FROM job_folds PREWHERE first_time <= {until:Time} AND last_time >= {since:Time}
                   WHERE arrayExists(
                       name -> toUnixTimestamp(first_time) <= transform(name, {hosts:Array(String)}, {untils:Array(UInt32)}, 0)
                           AND toUnixTimestamp(last_time) >= transform(name, {hosts:Array(String)}, {sinces:Array(UInt32)}, 0),
                       CAST(hosts, 'Array(String)'))
               ) AND host IN {hosts:Array(String)}""",
            hosts=hosts,
            sinces=[int(periods[host][0].timestamp()) for host in hosts],
            untils=[int(periods[host][1].timestamp()) for host in hosts],
            since=min(periods[host][0] for host in hosts),
            until=max(periods[host][1] for host in hosts),
        )
    return [one for one in tenancies if one.touches(*periods[one.host])]


def jobs_awaiting(database: Database, flag: str, since: datetime, until: datetime) -> set[int]:
    return set(_jobs_where(database, "{flag:Identifier}", since, until, flag=flag))


def jobs_awaiting_any(
    database: Database, feeds: Sequence[str], for_feeds: Period, for_spread: Period, for_log_history: Period | None
) -> set[int]:
    """In one query, the jobs that await one of the feeds, that have a spread, or that await older logs, each in its period."""
    periods = {
        "arrayExists(feed -> feed IN {feeds:Array(String)}, awaited_feeds)": for_feeds,
        _HAS_SPREAD: for_spread,
        **({"awaits_log_history": for_log_history} if for_log_history else {}),
    }
    either = " OR ".join(
        f"({condition} AND first_time <= {{until_{n}:Time}} AND last_time >= {{since_{n}:Time}})"
        for n, condition in enumerate(periods)
    )
    times = {
        f"{name}_{n}": time
        for n, own in enumerate(periods.values())
        for name, time in zip(("since", "until"), own, strict=True)
    }
    since, until = min(times.values()), max(times.values())
    return {
        job_id
        for some in chunks(feeds, MAX_HOSTS)
        for job_id in _jobs_where(database, f"({either})", since, until, feeds=some, **times)
    }


def jobs_with_spread(database: Database, since: datetime = EARLIEST, until: datetime = LATEST) -> set[int]:
    """Those with an event that other nodes had too. Only their verdicts depend on the topology and the fleet's habits."""
    return set(_jobs_where(database, _HAS_SPREAD, since, until))


def _jobs_where(database: Database, condition: str, since: datetime, until: datetime, **values: object) -> list[int]:
    # The inner query reads replaced results too, which is quicker and only adds candidates.
    sql = f"""SELECT job_id FROM job_results FINAL WHERE {condition} AND job_id IN (
                  SELECT job_id FROM job_results
                  WHERE first_time <= {{until:Time}} AND last_time >= {{since:Time}} AND {condition})"""
    return database.column(int, sql, since=since, until=until, **values)


def jobs_during(database: Database, since: datetime, until: datetime) -> set[int]:
    sql = "SELECT job_id FROM job_folds FINAL WHERE first_time <= {until:Time} AND last_time >= {since:Time}"
    return set(database.column(int, sql, since=since, until=until))


def jobs_judged_after(database: Database, job_ids: Sequence[int], version: int) -> set[int]:
    sql = "SELECT job_id FROM job_results WHERE job_id IN {job_ids:Array(UInt64)} AND version > {version:UInt64}"
    return set(database.column(int, sql, job_ids=job_ids, version=version))
