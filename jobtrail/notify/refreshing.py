"""Brings a thread's verdicts up to date just before its message is sent."""

from msgspec.structs import replace

from jobtrail.correlator.notifications import notification_id
from jobtrail.reports.judged_attempts import headline
from jobtrail.schemas.notices import Kind, Thread
from jobtrail.store import derived
from jobtrail.store.database import MAX_IDS, Database, chunks


def refresh(database: Database, thread: Thread) -> None:
    """A job's end is often known before its output, and a root line or a checkpoint alone makes no new notice.

    A verdict with another cause or culprit is left to its own notice, which may belong to another thread.
    """
    ended = {key: one for key, one in thread.members.items() if one.kind is Kind.VERDICT and one.end}
    for job_ids in chunks(sorted({one.job_id for one in ended.values() if one.job_id}), MAX_IDS):
        for result in (result for job in derived.read_results(database, job_ids) for result in job.attempts):
            notice = ended.get(notification_id(result.attempt_id))
            if notice and headline(notice.verdict) == headline(result.verdict):
                thread.members[notice.id] = replace(notice, verdict=result.verdict)
