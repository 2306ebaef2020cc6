"""Folds and results: written whole, and found again by id or by node and time."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from jobtrail.schemas.jobs import JobFold, Tenancy
from jobtrail.schemas.nodes import NodeFold
from jobtrail.schemas.times import LATEST
from jobtrail.schemas.verdicts import JobResult
from jobtrail.store.database import MAX_HOSTS, MAX_IDS, Database, chunks


def write_job_folds(database: Database, folds: Sequence[JobFold]) -> None:
    database.write("job_folds", folds)


def write_node_folds(database: Database, folds: Sequence[NodeFold]) -> None:
    database.write("node_folds", folds)


def write_results(database: Database, results: Sequence[JobResult]) -> None:
    database.write("job_results", results)


def read_job_folds(database: Database, job_ids: Collection[int]) -> list[JobFold]:
    sql = "SELECT * FROM job_folds FINAL WHERE job_id IN {job_ids:Array(UInt64)} ORDER BY job_id"
    return [fold for ids in chunks(sorted(job_ids), MAX_IDS) for fold in database.rows(JobFold, sql, job_ids=ids)]


def count_hosts(database: Database, job_ids: Sequence[int]) -> list[tuple[int, int]]:
    sql = (
        "SELECT job_id, max(length(hosts)) FROM job_folds WHERE job_id IN {job_ids:Array(UInt64)} GROUP BY 1 ORDER BY 1"
    )
    return [row for ids in chunks(job_ids, MAX_IDS) for row in database.tuples(tuple[int, int], sql, job_ids=ids)]


def read_results(database: Database, job_ids: Collection[int]) -> list[JobResult]:
    sql = "SELECT * FROM job_results FINAL WHERE job_id IN {job_ids:Array(UInt64)} ORDER BY job_id"
    return [row for ids in chunks(sorted(job_ids), MAX_IDS) for row in database.rows(JobResult, sql, job_ids=ids)]


def read_tenancies(database: Database, periods: Mapping[str, tuple[datetime, datetime]]) -> list[Tenancy]:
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
    return [
        one for one in tenancies if one.start <= periods[one.host][1] and (one.end or LATEST) >= periods[one.host][0]
    ]


def jobs_awaiting(database: Database, flag: str, since: datetime, until: datetime) -> set[int]:
    sql = """SELECT job_id FROM job_results FINAL WHERE {flag:Identifier} AND job_id IN (
                 SELECT job_id FROM job_results
                 WHERE {flag:Identifier} AND first_time <= {until:Time} AND last_time >= {since:Time})"""
    return set(database.column(int, sql, flag=flag, since=since, until=until))


def jobs_judged_after(database: Database, job_ids: Sequence[int], version: int) -> set[int]:
    sql = "SELECT job_id FROM job_results WHERE job_id IN {job_ids:Array(UInt64)} AND version > {version:UInt64}"
    return set(database.column(int, sql, job_ids=job_ids, version=version))


def server_nanoseconds(database: Database) -> int:
    return database.column(int, "SELECT toUnixTimestamp64Nano(now64(9))")[0]


def latest_version(database: Database) -> int:
    sql = """SELECT greatest((SELECT max(version) FROM job_results), (SELECT max(version) FROM node_buckets),
                             (SELECT max(version) FROM node_folds))"""
    return database.column(int, sql)[0]
