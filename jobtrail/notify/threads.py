"""Gathers the notices of one incident into one thread."""

from datetime import datetime, timedelta

from jobtrail.reports.fleet import INCIDENT_GAP
from jobtrail.schemas.hosts import host_key
from jobtrail.schemas.notices import Kind, Notice, Thread
from jobtrail.schemas.notify_settings import Route
from jobtrail.schemas.verdicts import Blame

# Jobs that stall this close together, with no cause found yet, probably have the same one.
_STALLED_TOGETHER = timedelta(minutes=2)


def subject_of(notice: Notice) -> tuple[str, str]:
    verdict = notice.verdict
    if notice.kind is Kind.CRASH_LOOP:
        return "job", notice.id
    if verdict.culprit_switch:
        return "switch", verdict.culprit_switch
    if verdict.blame is Blame.INFRASTRUCTURE:
        return ("node", host_key(verdict.culprit_node, True)) if verdict.culprit_node else ("shared", verdict.cause)
    if notice.kind is Kind.STALL:
        return "stall", ""
    # The tasks of an array tend to fail alike, and so do the attempts of a job that is requeued.
    array, is_task, _ = notice.label.partition("_")
    if is_task:
        return "array", f"{array} {verdict.cause}"
    return "job", f"{notice.job_id} {verdict.cause}" if notice.end else notice.id


def _go_together(notice: Notice, other: Notice) -> bool:
    clusters = {notice.cluster, other.cluster} - {""}
    if len(clusters) > 1 or subject_of(notice) != subject_of(other) or not (notice.time and other.time):
        return False
    return abs(notice.time - other.time) <= (_STALLED_TOGETHER if subject_of(notice)[0] == "stall" else INCIDENT_GAP)


def place(notice: Notice, threads: dict[str, Thread], route: Route, now: datetime) -> list[Thread]:
    """Puts the notice into its thread, which may be new. Returns the threads that changed."""
    before = next((thread for thread in threads.values() if notice.id in thread.members), None)
    if before and before.sent:
        # People know it by this thread, whatever it has turned out to be.
        if route.wants(notice):
            before.resolution = ""
        before.members[notice.id] = notice
        return [before]
    if before:
        del before.members[notice.id]
    changed = [before] if before else []
    if not route.wants(notice):
        return changed
    owner = notice.user if route.owner_domain else ""
    candidates = (thread for thread in threads.values() if thread.owner == owner and not thread.resolution)
    thread = next(
        (one for one in candidates if any(_go_together(notice, other) for other in one.members.values())), None
    )
    if thread is None:
        key = f"{notice.id}-{notice.revision}"
        thread = threads[key] = Thread(key=key, owner=owner, changed=before.changed if before else now)
    thread.members[notice.id] = notice
    return [*changed, thread]


def standing(thread: Thread, route: Route) -> list[Notice]:
    """The notices that the route still wants to know of, the most telling first."""

    def weight(notice: Notice) -> tuple[bool, bool, bool, str]:
        verdict = notice.verdict
        return notice.job_id is None, not verdict.culprit_switch, verdict.blame is not Blame.INFRASTRUCTURE, notice.id

    return sorted(filter(route.wants, thread.members.values()), key=weight)
