"""Removes facts, and queues all that has to be derived again without them."""

from datetime import timedelta

from jobtrail.correlator.scheduling import Scheduler
from jobtrail.evidence.tenants import read_tenants
from jobtrail.ingest.isolation import isolated_jobs
from jobtrail.schemas.facts import Subject, WorkKind
from jobtrail.schemas.settings import Settings
from jobtrail.store import derived, forgotten_facts, forgotten_results, work_queue
from jobtrail.store.database import MAX_IDS, Database, chunks
from jobtrail.store.forgotten_facts import Request


def forget(database: Database, settings: Settings, request: Request) -> None:
    """Each step is safe to repeat. The correlator then has work to do."""
    forgotten_facts.note_subjects(database, request)
    forgotten_facts.delete(database, request)
    finish_forgetting(database, settings)


def finish_forgetting(database: Database, settings: Settings) -> None:
    """Deals with what was derived, for this request and for any that was cut short."""
    look_ahead = settings.look_ahead
    scheduler = Scheduler(database, look_ahead)
    for request in forgotten_results.unfinished_requests(database):
        subjects = forgotten_results.subjects(database, request)
        job_ids = sorted({one.job_id for one in subjects[WorkKind.REFOLD]})
        # A job's fold says who its neighbours were, so they are found while it is still there.
        neighbours = _neighbours(database, scheduler, job_ids, look_ahead)
        # They are queued now in case of a crash, and again below in case a running service has already judged them.
        work_queue.enqueue(database, work_queue.job_work(WorkKind.JOBS, neighbours))
        forgotten_results.delete(database, request)

        work = work_queue.job_work(WorkKind.REFOLD, job_ids) + work_queue.job_work(WorkKind.JOBS, neighbours)
        # With a bucket, this work would count as a sign that node events had arrived then.
        work += work_queue.work_on(WorkKind.NODES, {Subject(host=one.host) for one in subjects[WorkKind.NODES]})
        for kind in (WorkKind.SAMPLES, WorkKind.LOGS):
            work += work_queue.work_on(kind, subjects[kind])
        for some in chunks(work, 100):
            work_queue.enqueue(database, some)
        if buckets := [one.bucket for kind in (WorkKind.LOGS, WorkKind.NODES) for one in subjects[kind]]:
            scheduler.for_lost_history(min(buckets), max(buckets))
        forgotten_results.finish(database, request)


def _neighbours(database: Database, scheduler: Scheduler, job_ids: list[int], look_ahead: timedelta) -> set[int]:
    """A job whose fold cannot even be read can still be forgotten."""
    found: set[int] = set()

    def add(ids: list[int]) -> None:
        folds = derived.read_job_folds(database, ids)
        found.update(*scheduler.neighbours(folds, read_tenants(database, folds, look_ahead)))

    for some in chunks(job_ids, MAX_IDS):
        isolated_jobs(database, WorkKind.JOBS, some, add)
    return found
