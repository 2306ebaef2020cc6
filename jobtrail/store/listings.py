"""The listings that commands and the API show, read from the public views."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from jobtrail.schemas.errors import InputError, NotFoundError
from jobtrail.schemas.times import LATEST, bucket_start
from jobtrail.store.database import MAX_IDS, Database

Row = dict[str, Any]
_REFERENCE = re.compile(r"(\d{1,15})(?:(_\*)|[_+]\d{1,10})?", re.ASCII)
JOB_SORT_KEYS = ("job_id", "name", "user", "state", "cause", "start", "end", "gpu_hours_lost")


@dataclass(frozen=True)
class Selection:
    """Which rows to list. No job ids means every job, and a limit of 0 means every row."""

    job_ids: Sequence[int] = ()
    since: datetime | None = None
    until: datetime | None = None
    limit: int = 0
    offset: int = 0

    def bound(self) -> Row:
        since, until = self.since or bucket_start(0), self.until or LATEST
        return {
            "job_ids": self.job_ids,
            "since": since,
            "until": until,
            "limit": self.limit or 2**62,
            "offset": self.offset,
        }

    @property
    def jobs(self) -> str:
        return "job_id IN {job_ids:Array(UInt64)}" if self.job_ids else "1"


PAGE = "LIMIT {limit:UInt64} OFFSET {offset:UInt64}"
# An attempt is in a period if any part of it is, from its submission on.
IN_PERIOD = "coalesce(submit, start, end) <= {until:Time} AND ifNull(end >= {since:Time}, 1)"


def resolve_jobs(database: Database, references: Sequence[str]) -> list[int]:
    """Ids as Slurm's tools print them (`4711`, `10_1`, `11+1`, or `10_*` for a whole array), as job ids."""
    wanted = list(dict.fromkeys(filter(None, (part.strip() for text in references for part in text.split(",")))))
    if len(wanted) > MAX_IDS:
        raise InputError(f"at most {MAX_IDS:,} job ids can be given at once")
    for reference in wanted:
        if not _REFERENCE.fullmatch(reference):
            raise InputError(f"{reference[:40]!r} is not a job id: write 4711, 10_1, 11+1, or 10_* for a whole array")
    plain = [int(reference) for reference in wanted if reference.isdecimal()]
    sql = "SELECT DISTINCT job_id FROM job_folds WHERE job_id IN {ids:Array(UInt64)} AND notEmpty(attempts.label)"
    found = set(database.column(int, sql, ids=plain)) if plain else set()
    for reference in wanted:
        if not reference.isdecimal():
            pattern = reference.replace("_", r"\_").replace("*", "%")
            sql = "SELECT DISTINCT job_id FROM job_folds WHERE arrayExists(label -> label LIKE {pattern:String}, attempts.label)"
            found.update(database.column(int, sql + f" LIMIT {MAX_IDS}", pattern=pattern))
    if wanted and not found:
        raise NotFoundError(
            f"no job {', '.join(wanted[:5])} is stored. `jobtrail status` shows which feeds have arrived"
        )
    return sorted(found)


@dataclass(frozen=True)
class JobFilter:
    host: str = ""
    user: str = ""
    state: str = ""
    cause: str = ""
    search: str = ""
    stalled: bool = False
    stuck: bool = False

    @property
    def view(self) -> str:
        """The cheaper view, where no verdict is needed."""
        return "jobs" if self.cause or self.search or self.stalled else "attempts"

    def conditions(self) -> str:
        clauses = {
            "host": "attempt_id IN (SELECT attempt_id FROM job_allocations WHERE host = {host:String})",
            "user": "user = {user:String}",
            "state": "state = upper({state:String})",
            "cause": "has([cause, blame], lower({cause:String}))",
            "search": "positionCaseInsensitiveUTF8(concatWithSeparator(' ', toString(job_id), label, name, user, state,"
            " ifNull(cause, ''), arrayStringConcat(nodes, ' ')), {search:String}) > 0",
            "stalled": "stalled",
            "stuck": "stuck",
        }
        return " AND ".join(["1", *(clause for name, clause in clauses.items() if getattr(self, name))])


def list_jobs(database: Database, selection: Selection, only: JobFilter, sort: str = "-job_id") -> list[Row]:
    """`sort` is one of JOB_SORT_KEYS, with a minus for descending."""
    if sort.removeprefix("-") not in JOB_SORT_KEYS:
        raise InputError(f"cannot sort by {sort[:40]!r}: choose from {', '.join(JOB_SORT_KEYS)}")
    direction = "DESC" if sort.startswith("-") else "ASC"
    order = ", ".join(
        f"`{key}` {direction}" for key in (sort.removeprefix("-"), "job_id", "cluster", "submit", "attempt")
    )
    sql = f"SELECT * FROM jobs WHERE {selection.jobs} AND {IN_PERIOD} AND {only.conditions()} ORDER BY {order} {PAGE}"
    return database.dicts(sql, **selection.bound(), **vars(only))


def latest_jobs(database: Database, selection: Selection, only: JobFilter) -> list[Row]:
    """The newest that fit the limit, oldest first."""
    return list_jobs(database, selection, only)[::-1]


def on_hosts(selection: Selection, hosts: Sequence[str] = ()) -> str:
    of_jobs = f"host IN (SELECT host FROM job_allocations WHERE {selection.jobs})" if selection.job_ids else "1"
    return of_jobs + (" AND host IN {hosts:Array(String)}" if hosts else "")


def list_nodes(database: Database, selection: Selection, hosts: Sequence[str] = ()) -> list[Row]:
    """Each node's state now or, with `until`, then. With `since`, only nodes whose state has changed since.

    slurmctld.log names a node only when something goes wrong, and never says that one is busy. So job records
    fill in, and `inferred` says where. With no node feed at all, an unused node's state is simply not known.
    """
    return database.dicts(
        f"""WITH reported AS (
                SELECT host, cluster, argMax((node, state, slurm_state, reason, actor, time, source), step) AS last
                FROM node_history WHERE time <= {{until:Time}} GROUP BY host, cluster
            ), used AS (
                SELECT n.host AS host, min(n.node) AS name, if(uniqExact(own) = 1, any(own), '') AS home,
                    arraySort(groupUniqArrayIf(job_id, ifNull(n.end, {{until:Time}} + 1) > {{until:Time}}
                        AND ifNull(stuck_after > least({{until:Time}}, (SELECT time FROM feed_clock)), 1))) AS job_ids
                FROM job_folds FINAL
                ARRAY JOIN attempts.cluster AS own, attempts.stuck_after AS stuck_after, attempts.allocations AS allocations
                ARRAY JOIN allocations AS n
                WHERE n.start <= {{until:Time}} GROUP BY host
            )
            SELECT if(reported.cluster != '', reported.cluster, home) AS cluster, if(last.1 != '', last.1, name) AS node,
                multiIf(last.2 IN ('DRAINED', 'DOWN'), last.2, notEmpty(job_ids), 'ALLOCATED',
                        last.2 = 'ALLOCATED', 'ALLOCATED', 'IDLE') AS state,
                last.3 AS slurm_state, nullIf(last.4, '') AS reason, nullIf(last.5, '') AS actor,
                if(last.1 != '', last.6, NULL) AS since, job_ids, toBool(state != last.2) AS inferred, host
            FROM reported FULL JOIN used USING (host)
            WHERE {on_hosts(selection, hosts)} AND last.6 >= {{since:Time}} AND (last.2 NOT IN ('', 'UNKNOWN') OR notEmpty(job_ids)
                OR (last.2 = '' AND (SELECT count() FROM node_event_facts) > 0))
            ORDER BY replaceRegexpAll(node, '[0-9]+', ''), length(node), node, cluster {PAGE}""",
        hosts=hosts,
        **selection.bound(),
    )


def list_node_history(database: Database, selection: Selection, hosts: Sequence[str] = ()) -> list[Row]:
    return database.dicts(
        f"""SELECT cluster, node, time, from_state, state, slurm_state, reason, actor, source FROM node_history
            WHERE {on_hosts(selection, hosts)} AND time BETWEEN {{since:Time}} AND {{until:Time}}
            ORDER BY time DESC, node DESC, step DESC {PAGE}""",
        hosts=hosts,
        **selection.bound(),
    )[::-1]


def list_events(database: Database, selection: Selection, host: str = "", severities: Sequence[str] = ()) -> list[Row]:
    """The newest that fit the limit, oldest first. For given jobs, the events in and around their windows."""
    columns = (
        "time, last_time, node, category, severity, count, summary, message, cause, signature, code, gpu, gpu_uuid, pci"
    )
    conditions = [
        selection.jobs,
        "last_time >= {since:Time} AND time <= {until:Time}",
        "(lower(node) = {host:String} OR startsWith(lower(node), {host:String} || '.'))" if host else "1",
        "severity IN {severities:Array(String)}" if severities else "1",
    ]
    return database.dicts(
        f"""SELECT {"DISTINCT" if selection.job_ids else ""} {columns}
            FROM {"job_evidence" if selection.job_ids else "health_events"}
            WHERE {" AND ".join(conditions)} ORDER BY time DESC, node DESC, signature DESC, pci DESC, gpu DESC {PAGE}""",
        host=host,
        severities=severities,
        **selection.bound(),
    )[::-1]


def list_dead_letters(database: Database, selection: Selection, origin: str = "") -> list[Row]:
    return database.dicts(
        f"""SELECT origin, partition, position, sent, reason, size, leftUTF8(toValidUTF8(dead_letters.payload), 2000) AS payload
            FROM dead_letters WHERE has(['', origin], {{origin:String}}) AND ifNull(sent BETWEEN {{since:Time}} AND {{until:Time}}, 1)
            ORDER BY origin, partition, position {PAGE}""",
        origin=origin,
        **selection.bound(),
    )
