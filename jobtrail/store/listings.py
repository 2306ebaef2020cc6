"""The listings that commands and the API show, read from the public views."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from jobtrail.schemas.aliases import Alias
from jobtrail.schemas.jobs import CHECK_JOB_PREFIX
from jobtrail.schemas.listed import DeadLetterRow, EventRow, JobRow, NodeChangeRow, NodeRow
from jobtrail.schemas.times import bucket_start, horizon
from jobtrail.store.clusters import is_shared_name
from jobtrail.store.database import Database
from jobtrail.store.rows import PAGE, Rows


@dataclass(frozen=True)
class Selection:
    """Which rows to list. No job ids means every job, and a limit of 0 means every row."""

    job_ids: Sequence[int] = ()
    since: datetime | None = None
    until: datetime | None = None
    limit: int = 0
    offset: int = 0

    def bound(self) -> dict[str, Any]:
        """The parameters that the clauses in this module refer to. Rows from a broken clock lie past the default end."""
        since, until = self.since or bucket_start(0), self.until or horizon()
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


# Health checks run as jobs too, and are no part of the fleet's work.
USERS_JOBS = f"NOT startsWith(name, '{CHECK_JOB_PREFIX}')"
# An attempt is in a period if any part of it is, from its submission on.
IN_PERIOD = "coalesce(submit, start, end) <= {until:Time} AND ifNull(end >= {since:Time}, 1)"
# Sorted by id already, attempts and verdicts are joined quicker this way, and in less memory.
MERGING_JOIN = "SETTINGS join_algorithm = 'full_sorting_merge,hash'"


def results_where(condition: str) -> str:
    """A condition on `job_id` that spares a view's join every other job. It also lets replaced results through."""
    return f"job_id IN (SELECT job_id FROM job_results WHERE {condition})"


def folds_where(condition: str) -> str:
    return f"job_id IN (SELECT job_id FROM job_folds WHERE {condition})"


HAS_SEGMENTS = "arrayExists(labels -> notEmpty(labels), attempts.earlier_segments.label)"


@dataclass(frozen=True)
class JobFilter:
    host: str = ""
    user: str = ""
    account: str = ""
    partition: str = ""
    # One or several, with commas between.
    state: str = ""
    blame: str = ""
    # A blame is taken here too.
    cause: str = ""
    # Only those whose failure is blamed on this host.
    culprit: str = ""
    stalled: bool = False
    stuck: bool = False
    without_checks: bool = False

    @property
    def needs_verdicts(self) -> bool:
        return bool(self.blame or self.cause or self.culprit or self.stalled)

    def conditions(self) -> str:
        on_host = folds_where("has(hosts, {host:String})")
        held_it = "arrayFilter((id, held) -> has(held, {host:String}), attempts.attempt_id, attempts.allocations.host)"
        clauses = {
            "host": f"{on_host} AND attempt_id IN (SELECT arrayJoin({held_it}) FROM job_folds FINAL WHERE {on_host})",
            **{name: f"`{name}` = {{{name}:String}}" for name in ("user", "account", "partition")},
            "state": "has(splitByChar(',', upper({state:String})), state)",
            "blame": "blame = lower({blame:String}) AND "
            + results_where("has(attempts.verdict.blame, lower({blame:String}))"),
            "cause": "has([cause, blame], lower({cause:String})) AND "
            + results_where("has(arrayConcat(attempts.verdict.cause, attempts.verdict.blame), lower({cause:String}))"),
            "culprit": "startsWith(lower(culprit_node) || '.', {culprit:String} || '.')",
            "stalled": "stalled AND "
            + results_where("arrayExists(since -> isNotNull(since), attempts.verdict.stalled_since)"),
            "stuck": "stuck AND " + folds_where("arrayExists(after -> isNotNull(after), attempts.stuck_after)"),
            "without_checks": USERS_JOBS,
        }
        return " AND ".join(["1", *(clause for name, clause in clauses.items() if getattr(self, name))])


def job_rows(database: Database, selection: Selection, only: JobFilter) -> Rows[JobRow]:
    chosen = f"{selection.jobs} AND {IN_PERIOD} AND {only.conditions()}"
    is_narrow = only.needs_verdicts or ((selection.job_ids or only.stuck) and not only.host)
    attempts = f"SELECT job_id, cluster, submit, attempt, attempt_id FROM attempts WHERE {chosen}"
    return Rows(
        database,
        JobRow,
        f"SELECT * FROM jobs WHERE {chosen}",
        "job_id DESC, cluster DESC, submit DESC, attempt DESC",
        selection.bound() | vars(only),
        counted_by="" if is_narrow else attempts,
        is_costly=bool(only.host),
    )


def list_jobs(database: Database, selection: Selection, only: JobFilter) -> list[JobRow]:
    """The newest that fit the limit, oldest first."""
    return job_rows(database, selection, only).fetch()[::-1]


def on_hosts(selection: Selection, hosts: Sequence[str] = ()) -> str:
    of_jobs = f"host IN (SELECT host FROM job_allocations WHERE {selection.jobs})" if selection.job_ids else "1"
    return of_jobs + (" AND host IN {hosts:Array(String)}" if hosts else "")


class ServiceState(NamedTuple):
    cluster: str
    is_out: bool
    # When it last came back from being drained or down.
    returned: datetime


def service_states(database: Database) -> dict[str, list[ServiceState]]:
    sql = """SELECT host, groupArray((cluster, is_out, returned)) FROM (
                 SELECT host, cluster, argMax(state IN ('DRAINED', 'DOWN'), step) AS is_out,
                     maxIf(time, from_state IN ('DRAINED', 'DOWN') AND state NOT IN ('DRAINED', 'DOWN')) AS returned
                 FROM node_history GROUP BY host, cluster) GROUP BY host"""
    return dict(database.tuples(tuple[str, list[ServiceState]], sql))


def list_nodes(database: Database, selection: Selection, hosts: Sequence[str] = ()) -> list[NodeRow]:
    """Each node's state now or, with `until`, then. With `since`, only nodes whose state has changed since.

    slurmctld.log names a node only when something goes wrong, and never says that one is busy. So job records
    fill in, and `inferred` says where. With no node feed at all, an unused node's state is simply not known.
    """
    is_shared = is_shared_name(database)
    return database.rows(
        NodeRow,
        f"""WITH reported AS (
                SELECT host, cluster AS said, argMax((node, state, slurm_state, reason, actor, time, source), step) AS last,
                    argMaxIf(time, step, from_state != state) AS entered, if({is_shared}, cluster, '') AS home
                FROM node_history WHERE time <= {{until:Time}} GROUP BY host, cluster
            ), used AS (
                SELECT host, min(held) AS name, max(own) AS ran_in, if({is_shared}, own, '') AS home,
                    arraySort(groupUniqArrayIf(job_id, ifNull(went, {{until:Time}} + 1) > {{until:Time}}
                        AND ifNull(stuck_after > least({{until:Time}}, (SELECT time FROM feed_clock)), 1))) AS job_ids
                FROM job_folds FINAL
                ARRAY JOIN attempts.cluster AS own, attempts.stuck_after AS stuck_after, attempts.allocations.host AS names,
                    attempts.allocations.node AS nodes, attempts.allocations.start AS starts, attempts.allocations.end AS ends
                ARRAY JOIN names AS host, nodes AS held, starts AS came, ends AS went
                WHERE came <= {{until:Time}} AND {folds_where("hasAny(hosts, {hosts:Array(String)})") if hosts else "1"} GROUP BY host, home
            )
            SELECT if(said != '', said, ran_in) AS cluster, if(last.1 != '', last.1, name) AS node,
                multiIf(last.2 IN ('DRAINED', 'DOWN'), last.2, notEmpty(job_ids), 'ALLOCATED',
                        last.2 = 'ALLOCATED', 'ALLOCATED', 'IDLE') AS state,
                last.3 AS slurm_state, nullIf(last.4, '') AS reason, nullIf(last.5, '') AS actor,
                if(last.1 != '', entered, NULL) AS since, job_ids, toBool(state != last.2) AS inferred, host
            FROM reported FULL JOIN used USING (host, home)
            WHERE {on_hosts(selection, hosts)} AND last.6 >= {{since:Time}} AND (last.2 NOT IN ('', 'UNKNOWN') OR notEmpty(job_ids)
                OR (last.2 = '' AND (SELECT count() FROM node_event_facts) > 0))
            ORDER BY replaceRegexpAll(node, '[0-9]+', ''), length(node), node, cluster {PAGE}""",
        hosts=hosts,
        **selection.bound(),
    )


def node_change_rows(database: Database, selection: Selection, hosts: Sequence[str] = ()) -> Rows[NodeChangeRow]:
    sql = f"SELECT * FROM node_history WHERE {on_hosts(selection, hosts)} AND time BETWEEN {{since:Time}} AND {{until:Time}}"
    return Rows(database, NodeChangeRow, sql, "time DESC, node DESC, step DESC", selection.bound() | {"hosts": hosts})


def list_node_history(database: Database, selection: Selection, hosts: Sequence[str] = ()) -> list[NodeChangeRow]:
    return node_change_rows(database, selection, hosts).fetch()[::-1]


def event_rows(
    database: Database, selection: Selection, names: Sequence[Alias] = (), severities: Sequence[str] = ()
) -> Rows[EventRow]:
    """Newest first. For given jobs, the events in and around their windows.

    With `names`, only the events that were reported under one of them while it held.
    """
    under_a_name = """arrayExists((name, first, last) -> (lower(node) = name OR startsWith(lower(node), name || '.'))
        AND toUnixTimestamp(time) BETWEEN first AND last - 1, {names:Array(String)}, {firsts:Array(UInt32)}, {lasts:Array(UInt32)})"""
    cluster = "splitByChar('/', attempt_id)[1] AS cluster" if selection.job_ids else "cluster"
    columns = ", ".join(cluster if name == "cluster" else name for name in EventRow.__struct_fields__)
    conditions = [
        selection.jobs,
        "last_time >= {since:Time} AND time <= {until:Time}",
        under_a_name if names else "1",
        "severity IN {severities:Array(String)}" if severities else "1",
    ]
    sql = f"""SELECT {"DISTINCT" if selection.job_ids else ""} {columns}
              FROM {"job_evidence" if selection.job_ids else "health_events"} WHERE {" AND ".join(conditions)}"""
    parameters = {
        "names": [alias.name for alias in names],
        "firsts": [int(alias.since.timestamp()) for alias in names],
        "lasts": [int(alias.until.timestamp()) for alias in names],
        "severities": severities,
    }
    return Rows(
        database,
        EventRow,
        sql,
        "time DESC, node DESC, signature DESC, pci DESC, gpu DESC",
        selection.bound() | parameters,
    )


def dead_letter_rows(database: Database, selection: Selection, origin: str = "") -> Rows[DeadLetterRow]:
    sql = """SELECT origin, partition, position, sent, reason, size, leftUTF8(toValidUTF8(dead_letters.payload), 2000) AS payload
             FROM dead_letters WHERE has(['', origin], {origin:String}) AND ifNull(sent BETWEEN {since:Time} AND {until:Time}, 1)"""
    return Rows(database, DeadLetterRow, sql, "origin, partition, position", selection.bound() | {"origin": origin})
