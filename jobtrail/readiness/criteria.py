"""The first nine criteria of the readiness review. pack.py has the tenth."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property

from msgspec import Struct

from jobtrail.checks.registry import read_registry
from jobtrail.health.reasons import read_reason
from jobtrail.health.rules import Rules
from jobtrail.reports.fleet import FAILED_STATES
from jobtrail.reports.job_history import read_history
from jobtrail.reports.judged_attempts import JudgedAttempt
from jobtrail.schemas.checks import Result
from jobtrail.schemas.errors import NotFoundError
from jobtrail.schemas.health import Cause
from jobtrail.schemas.hosts import fold_hosts, host_key
from jobtrail.schemas.jobs import JobState
from jobtrail.schemas.listed import NodeRow
from jobtrail.schemas.nodes import OUT_OF_SERVICE
from jobtrail.schemas.settings import Settings
from jobtrail.schemas.verdicts import CheckStatus
from jobtrail.store import checks, dashboards, listings, progress
from jobtrail.store.clusters import cluster_names
from jobtrail.store.database import Database
from jobtrail.store.listings import Selection
from jobtrail.store.rows import Rows
from jobtrail.web import pages
from jobtrail.web.page_filter import make_filter

# What is wrong, and how to fix it.
Problem = tuple[str, str]
_FEED_JOBS = "Check that the job's records are arriving: see `jobtrail status`"
_REPAIR = "Repair the node. `jobtrail checks NAME` says more"
_RUN_AGAIN = "Mend what stopped it, and run it again"


class Criterion(Struct):
    id: int
    name: str
    passed: bool
    detail: str
    fix: str = ""
    # What did not fail the criterion, and still needs a look.
    warning: str = ""


def criterion(number: int, name: str, seen: str, problems: Sequence[Problem]) -> Criterion:
    fixes = dict.fromkeys(fix for _, fix in problems)
    return Criterion(number, name, not problems, "; ".join(wrong for wrong, _ in problems) or seen, ". ".join(fixes))


@dataclass
class Review:
    database: Database
    settings: Settings
    # The single-node reference job, then the multi-node one.
    references: Sequence[str]
    expected: Sequence[str] = ()
    allowed: Sequence[str] = ()

    def __post_init__(self) -> None:
        """The review is of the cluster on which the reference jobs ran."""
        clusters = {judged.attempt.cluster for history in self.histories for judged in history}
        if len(clusters) == 1 and len(cluster_names(self.database)) > 1:
            self.database = self.database.of_cluster(clusters.pop() or None)

    def criteria(self) -> list[Criterion]:
        parts: tuple[tuple[str, Callable[[], tuple[str, Sequence[Problem]]]], ...] = (
            ("Slurm records and node events are arriving", self._feeds),
            ("Every node has a known state", self._known_states),
            ("No node is Drained or Down", self._in_service),
            ("The single-node reference job completed", lambda: self._completed(0)),
            ("The multi-node reference job completed", lambda: self._completed(1)),
            ("Completed rose, and Failed did not", self._counts),
            ("The job filter re-scopes, and the GPUs show use", self._rescoping),
            ("Both went JobStart → RUNNING → COMPLETED", self._lifecycles),
            ("smartd, nhc and dhclient stayed quiet", self._quiet),
        )
        found = [criterion(number, name, *check()) for number, (name, check) in enumerate(parts, 1)]
        found[-1].warning = "; ".join(wrong for wrong, _ in self.failed_checks)
        return found

    @cached_property
    def failed_checks(self) -> list[Problem]:
        """On any node that is not accepted as out of service."""
        accepted, problems = self.hosts(self.allowed), []
        for state in read_registry(self.database, self.settings, Selection(), datetime.now(UTC)):
            if failed := [run for run in state.runs if run.result is Result.FAILED and run.host not in accepted]:
                where = fold_hosts(sorted(run.host for run in failed))
                problems.append((f"check {state.check} is Failed on {where}: {failed[0].summary}", _REPAIR))
        return problems

    @cached_property
    def histories(self) -> list[list[JudgedAttempt]]:
        def history(reference: str) -> list[JudgedAttempt]:
            try:
                return read_history(self.database, reference)
            except NotFoundError:
                return []

        return list(map(history, self.references))

    @cached_property
    def nodes(self) -> list[NodeRow]:
        return listings.list_nodes(self.database, Selection())

    def hosts(self, names: Sequence[str]) -> set[str]:
        return {host_key(name, self.settings.keep_domain) for name in names}

    def _each_job(self, check: Callable[[list[JudgedAttempt]], Iterator[Problem]]) -> list[Problem]:
        return [
            (f"job {reference} {wrong}", fix)
            for reference, history in zip(self.references, self.histories, strict=True)
            for wrong, fix in (check(history) if history else [("is not on record", _FEED_JOBS)])
        ]

    def _feeds(self) -> tuple[str, list[Problem]]:
        counts, problems = progress.read_counts(self.database), []
        if not counts.slurm_records:
            problems.append(("SLURM Records is 0", "Send jobcomp/kafka's topics, or run `jobtrail collect`"))
        if not counts.slurm_node_events:
            problems.append(("SLURM Node Events is 0", "Slurm does not publish them: run `jobtrail collect`"))
        return f"{counts.slurm_records:,} records and {counts.slurm_node_events:,} node events", problems

    def _known_states(self) -> tuple[str, list[Problem]]:
        wanted = self.hosts(self.expected) or set(dashboards.job_hosts(self.database, Selection()))
        unknown = sorted(wanted - {node.host for node in self.nodes})
        fix = "Run `jobtrail collect`, which reports every node"
        inferred = sum(node.inferred for node in self.nodes)
        seen = f"{len(self.nodes):,} nodes" + (f", {inferred} of them by job records" if inferred else "")
        if unknown or not self.nodes:
            return seen, [(f"no state is known for {fold_hosts(unknown) or 'any node'}", fix)]
        return seen + ("" if self.expected else ". No list was given with --expect"), []

    def _in_service(self) -> tuple[str, list[Problem]]:
        rules, accepted = Rules.of(self.settings), self.hosts(self.allowed)
        out = [node for node in self.nodes if node.state in OUT_OF_SERVICE]
        planned = {node.host for node in out if "MAINT" in node.slurm_state.upper() or "$" in node.slurm_state}
        planned |= {node.host for node in out if read_reason(node.reason or "", rules).cause is Cause.NONE}
        planned |= checks.hosts_in_maintenance(self.database, datetime.now(UTC))
        fix = "Repair and resume it, or accept it with --allow"
        problems = [
            (f"{node.node} is {node.state}: {node.reason}", fix) for node in out if node.host not in planned | accepted
        ]
        seen = (
            f"{fold_hosts(node.node for node in out)} accepted or in planned maintenance"
            if out
            else "all are in service"
        )
        return seen, problems if self.nodes else [("no node states are known", "Run `jobtrail collect`")]

    def _completed(self, position: int) -> tuple[str, list[Problem]]:
        reference, history = self.references[position], self.histories[position]
        if not history:
            return "", [(f"job {reference} is not on record", _FEED_JOBS)]
        last, problems = history[-1].attempt, []
        if not last.name or not last.nodes:
            problems.append((f"job {reference} has no name or no nodes on record", _FEED_JOBS))
        elif (len(last.nodes) > 1) != bool(position):
            problems.append(
                (
                    f"job {reference} ran on {len(last.nodes)} node(s)",
                    "Give the single-node job first, then the multi-node one",
                )
            )
        if last.state is not JobState.COMPLETED:
            problems.append(
                (f"job {reference} is {last.state}", f"See `jobtrail explain {reference}`, and slurm-{reference}.out")
            )
        return f"job {reference} ({last.name}) on {fold_hosts(last.nodes)}", problems

    def _counts(self) -> tuple[str, list[Problem]]:
        def check(history: list[JudgedAttempt]) -> Iterator[Problem]:
            added = dashboards.count_by_state(self.database, Selection([history[0].attempt.job_id]))
            if not added.get(JobState.COMPLETED):
                yield "added nothing to Completed", _RUN_AGAIN
            if failed := sum(added.get(state, 0) for state in FAILED_STATES):
                yield f"added {failed} to Failed", _RUN_AGAIN

        problems = self._each_job(check)
        after = dashboards.count_by_state(self.database, Selection()).get(JobState.COMPLETED, 0)
        return f"Completed is {after:,} with them and {after - len(self.references):,} without", problems

    def _rescoping(self) -> tuple[str, list[Problem]]:
        def check(history: list[JudgedAttempt]) -> Iterator[Problem]:
            attempt, result = history[-1].attempt, history[-1].result
            page_filter = make_filter(self.database, self.settings, {"jobIdList": attempt.label})
            hosts = {held.host for judged in history for held in judged.attempt.allocations}
            rows = pages.JOB_RCA.gather(page_filter)["rows"]
            listed = rows.fetch() if isinstance(rows, Rows) else rows
            shown = {
                "Job RCA": {row.job_id for row in listed} == {attempt.job_id},
                "Cluster Health": {row["host"] for row in pages.CLUSTER_HEALTH.gather(page_filter)["nodes"]} == hosts,
                "Slurm": {row.host for row in pages.SLURM.gather(page_filter)["nodes"]} == hosts,
            }
            for page in (page for page, is_right in shown.items() if not is_right):
                yield (
                    f"does not bring up exactly its own nodes in {page}",
                    "Check with `jobtrail status` that every feed arrives, and names nodes as Slurm does",
                )
            interval = dashboards.sampling_interval(self.database, page_filter.select())
            stats = result.gpu_stats if result else ()
            ran = (attempt.end - attempt.start).total_seconds() if attempt.start and attempt.end else 0
            used = [gpu for gpu in stats if gpu.util_max]
            if interval and ran < 3 * interval:
                yield (
                    f"is too short: {ran:.0f} s, with a sample every {interval:.0f} s",
                    "Run it for three sampling intervals or more",
                )
            elif len(used) < (attempt.gpu_count or 1) or {gpu.node for gpu in used} != set(attempt.nodes):
                yield (
                    f"shows utilisation on {len(used)} of {attempt.gpu_count or 'its'} GPUs",
                    "Check dcgm-exporter on its nodes",
                )

        return "each page shows just the job's nodes, and every GPU was used", self._each_job(check)

    def _lifecycles(self) -> tuple[str, list[Problem]]:
        def check(history: list[JudgedAttempt]) -> Iterator[Problem]:
            moves = [move for judged in history for move in judged.attempt.transitions if move.event != "JobSubmit"]
            if any(move.inferred for move in moves):
                yield (
                    "has an inferred start",
                    "Add enable_job_start to JobCompParams, or run `jobtrail collect` and a job that outlasts its interval",
                )
            if any(not move.accepted for move in moves) or any(judged.stuck for judged in history):
                yield "has a rejected or stuck transition", "See `jobtrail timeline`"
            elif [move.to_state for move in moves] != [JobState.RUNNING, JobState.COMPLETED]:
                yield f"went {' → '.join(move.to_state for move in moves) or 'nowhere'}", "See `jobtrail timeline`"

        return "no transition was inferred, rejected or stuck", self._each_job(check)

    def _quiet(self) -> tuple[str, list[Problem]]:
        def check(history: list[JudgedAttempt]) -> Iterator[Problem]:
            daily = [one for judged in history if judged.result for one in judged.result.daily_checks]
            silent = sorted({one.node for one in daily if one.status is CheckStatus.NO_LOGS})
            if silent or not daily:
                yield (
                    f"has no logs from {fold_hosts(silent) or 'its nodes'}",
                    "No logs is not quiet: send the nodes' syslog",
                )
            for one in daily:
                if one.status in (CheckStatus.WARNING, CheckStatus.FAULT):
                    yield f"had a {one.status} from {one.program} on {one.node}", "See `jobtrail events --job`"

        early = any(judged.provisional for history in self.histories for judged in history)
        seen = "syslog arrived, with no complaint" + (". The look-ahead has not passed yet" if early else "")
        return seen, self._each_job(check)

    @property
    def baseline_time(self) -> datetime:
        """Just before the first reference job was submitted."""
        times = [judged.attempt.transitions[0].time for history in self.histories for judged in history]
        return min(times, default=datetime.now(UTC)) - timedelta(milliseconds=1)
