"""The pages about jobs and runs, which users can see too."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple

from jobtrail.reports.attention import read_attention
from jobtrail.reports.fleet import FAILED_STATES
from jobtrail.reports.job_history import as_rows, histories_of
from jobtrail.reports.judged_attempts import JudgedAttempt, split_jobs
from jobtrail.reports.runs import report_on
from jobtrail.reports.task_groups import group_tasks
from jobtrail.schemas.health import Cause
from jobtrail.schemas.jobs import CHECK_JOB_PREFIX, JobState
from jobtrail.schemas.verdicts import Blame
from jobtrail.store import dashboards, listings
from jobtrail.store.listings import JobFilter, Selection
from jobtrail.store.runs import run_rows
from jobtrail.web.page_filter import PageFilter
from jobtrail.web.tables import Source

JOBS_IN_FULL = 4
OPEN_INCIDENTS_WITHIN = timedelta(days=7)
FILTERS = ("user", "account", "partition", "state", "blame", "cause")
_OUTCOMES = {
    "Completed": (JobState.COMPLETED,),
    "Failed": FAILED_STATES,
    "Running": (JobState.RUNNING, JobState.SUSPENDED),
    "Cancelled or requeued": (JobState.CANCELLED, JobState.PREEMPTED, JobState.REQUEUED),
}
_CHOICES = {
    "state": {",".join(states): name for name, states in _OUTCOMES.items()}
    | {one: one for one in JobState if one is not JobState.COMPLETED},
    "blame": {one: one for one in Blame},
    "cause": {one: one for one in Cause},
}


class _Listed(NamedTuple):
    rows: Source
    by_state: Mapping[str, int]
    # How many are the infrastructure's fault.
    infrastructure: int


def _from_history(history: Sequence[JudgedAttempt]) -> _Listed:
    rows = as_rows(history)
    counted = [row for row in rows if not row.name.startswith(CHECK_JOB_PREFIX)]
    return _Listed(
        rows, Counter(str(row.state) for row in counted), sum(row.blame is Blame.INFRASTRUCTURE for row in counted)
    )


def _from_store(page_filter: PageFilter, only: JobFilter) -> _Listed:
    database, selection, tiles = page_filter.database, page_filter.select(), replace(only, state="", blame="")
    counts = dashboards.count_by_state(database, selection, tiles)
    faulty = dashboards.count_by_state(
        database, selection, replace(tiles, blame=Blame.INFRASTRUCTURE, without_checks=True)
    )
    rows = replace(listings.job_rows(database, selection, only), total=sum(counts.values()) if only == tiles else None)
    return _Listed(rows, counts, sum(faulty.values()))


def job_rca(page_filter: PageFilter) -> dict[str, Any]:
    database = page_filter.database
    asked: dict[str, Any] = {name: page_filter.query.get(name, "") for name in FILTERS}
    # The tiles leave out the jobs of health checks, so a list that a tile leads to does too.
    only = JobFilter(**asked, without_checks=bool(asked["state"] or asked["blame"]))
    history = histories_of(database, page_filter.job_ids) if page_filter.job_ids else []
    jobs = split_jobs(history)
    is_at_hand = history and all(one.result for one in history) and not any(asked.values())
    listed = _from_history(history) if is_at_hand else _from_store(page_filter, only)
    groups = (
        group_tasks(jobs) if len(jobs) > JOBS_IN_FULL or any("_" in job[-1].attempt.label for job in jobs[1:]) else []
    )
    is_front = not (
        page_filter.job_ids or any(asked.values()) or page_filter.query.keys() & {"q", "page", "sort", "to"}
    )
    recent = Selection(since=page_filter.until - OPEN_INCIDENTS_WITHIN)
    return {
        "rows": listed.rows,
        "asked": asked,
        "choices": _CHOICES,
        "outcomes": [
            (name, ",".join(states), sum(count for state, count in listed.by_state.items() if state in states))
            for name, states in _OUTCOMES.items()
        ],
        "infrastructure": listed.infrastructure,
        "groups": groups,
        "histories": [group.jobs[0] for group in groups if group.went_wrong][:1] if groups else jobs,
        "stalled": listings.list_jobs(database, Selection(), JobFilter(stalled=True))[::-1] if is_front else None,
        "attention": read_attention(database, recent, page_filter.settings.keep_domain)
        if is_front and page_filter.is_operator
        else None,
    }


def runs(page_filter: PageFilter) -> dict[str, Any]:
    rows = run_rows(page_filter.database, page_filter.select())
    if not page_filter.job_ids:
        return {"rows": rows, "reports": []}
    chosen = rows.fetch()
    return {"rows": chosen, "reports": [report_on(page_filter.database, row) for row in chosen[:JOBS_IN_FULL]]}
