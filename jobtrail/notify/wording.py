"""What a message says."""

from collections.abc import Sequence

from jobtrail.notify.threads import subject_of
from jobtrail.reports.judged_attempts import headline, loss_words
from jobtrail.reports.owners_view import without_quotes
from jobtrail.schemas.health import Cause
from jobtrail.schemas.notices import Kind, Message, Notice
from jobtrail.schemas.notify_settings import Route
from jobtrail.schemas.settings import Settings
from jobtrail.schemas.text import printable
from jobtrail.schemas.verdicts import Blame

RESOLVED = "resolved"
_JOBS_NAMED, _NAME_LENGTH, _FACT_LENGTH = 20, 60, 1000
# Each takes one of the 50 blocks that Slack allows.
_LINES_QUOTED = 20
_HAPPENED = {
    Kind.VERDICT: "failed",
    Kind.STALL: "stalled",
    Kind.SUSPECTED_STALL: "may have stalled",
    Kind.SLOWDOWN: "slowed down",
    Kind.CRASH_LOOP: "is in a crash loop",
}


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def message_for(notices: Sequence[Notice], resolution: str, route: Route, settings: Settings) -> Message:
    """The first notice leads."""
    lead, attempts = notices[0], sorted((one for one in notices if one.job_id), key=lambda one: one.job_id or 0)
    jobs = list({one.job_id: one for one in attempts}.values())
    verdict = lead.verdict
    # A line from a node's log can be another job's, so an owner gets only a line that is known to be their own.
    quoted = (verdict.root_line or "").splitlines()
    if route.owner_domain:
        quoted = quoted[:1] if verdict.root_file and len(quoted) == 1 else []
        verdict = without_quotes(verdict, quoted)
    facts = [
        ("Resolved", resolution),
        ("Verdict", f"{verdict.summary} ({verdict.blame}, {verdict.confidence} confidence)"),
        *(("Root line", line) for line in quoted[:_LINES_QUOTED] if route.root_line),
        ("Time", f"{lead.time.astimezone(settings.display_zone):%Y-%m-%d %H:%M:%S %Z}" if lead.time else ""),
        ("Jobs" if len(jobs) > 1 else "Job", _jobs(jobs)),
        ("Lost", _loss(attempts)),
        *(("Next step", line) for line in verdict.next_step.splitlines() if not resolution),
    ]
    ids = ",".join(str(one.job_id) for one in jobs[:_JOBS_NAMED])
    link = settings.web.link(jobIdList=ids) if jobs else settings.web.link("node", node=verdict.culprit_node)
    is_grave = verdict.blame is Blame.INFRASTRUCTURE or lead.exact_kind is Kind.STALL
    return Message(
        printable("Resolved: " * bool(resolution) + _title(lead, len(jobs))),
        [(label, shortened(printable(text), _FACT_LENGTH)) for label, text in facts if text],
        link,
        "error" if is_grave else "warning",
    )


def gist(notices: Sequence[Notice], resolution: str) -> str:
    """A chat or a mailbox hears again only when this changes. More jobs that the same fault ends do not change it."""
    if resolution:
        return RESOLVED
    stalls = sum(subject_of(one)[0] == "stall" for one in notices)
    return f"{notices[0].exact_kind} {headline(notices[0].verdict)} {stalls}"


def why_no_longer(notice: Notice) -> str:
    if notice.end is None and notice.verdict.cause is Cause.NONE:
        return "The job is working again"
    return f"The job is {notice.state}, and its verdict is now {headline(notice.verdict)}"


def _title(lead: Notice, jobs: int) -> str:
    cluster = f" on {lead.cluster}" * bool(lead.cluster)
    if lead.job_id is None:
        return f"A node's fault{cluster}: {headline(lead.verdict)}"
    who = f"{jobs:,} jobs" if jobs > 1 else f"Job {lead.label}"
    cause = f": {headline(lead.verdict)}" * (lead.verdict.cause not in (Cause.UNKNOWN, Cause.NONE))
    return f"{who} {_HAPPENED[lead.exact_kind]}{cluster}{cause}"


def _jobs(jobs: Sequence[Notice]) -> str:
    if len(jobs) == 1:
        return " ".join(
            filter(None, (jobs[0].label, shortened(jobs[0].name, _NAME_LENGTH), jobs[0].user and f"({jobs[0].user})"))
        )
    more = f" and {len(jobs) - _JOBS_NAMED:,} more" * (len(jobs) > _JOBS_NAMED)
    return ", ".join(one.label for one in jobs[:_JOBS_NAMED]) + more


def _loss(jobs: Sequence[Notice]) -> str:
    if len(jobs) == 1:
        return loss_words(jobs[0].verdict)
    lost, is_bound = (
        sum(one.verdict.gpu_hours_lost for one in jobs),
        any(one.verdict.lost_is_upper_bound for one in jobs),
    )
    return "at most " * is_bound + f"{lost:,.{1 if lost >= 10 else 2}f} GPU-hours" if lost else ""
