"""slurmctld.log: node states and reasons, and what the job records leave out."""

from datetime import datetime

from jobtrail.ingest.clock import parse_time
from jobtrail.ingest.formats.base import Format
from jobtrail.ingest.formats.slurm.fields import JOB_ID, job_identity, node_list
from jobtrail.ingest.formats.slurm.records import report_state
from jobtrail.ingest.sink import Sink
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.jobs import PREEMPTED_FOR, EventKind, JobEvent, JobState, Source
from jobtrail.schemas.patterns import PatternSet, linear
from jobtrail.schemas.times import bucket_of, bucket_start

PREFIX = linear(r"(?s)\[(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,]*(?:Z|[+-]\d\d:?\d\d)?)\] (.*)")
NOTHING_NEW = "a controller line that reports no job or node change"
_JOB = rf"(?:JobI[dD]=|job )(?P<job>{JOB_ID})"

# (line, state, the reason that Slurm sets without logging it)
_NODE_LINES = (
    (r"update_node: node (?P<nodes>\S+) reason set to: (?P<reason>.*)", "", ""),
    (r"(?:update_node|_?drain_nodes?): node (?P<nodes>\S+) state set to (?P<state>\S+)", "", ""),
    (r"error: Nodes (?P<nodes>\S+) not responding, setting DOWN", "DOWN*", "Not responding"),
    (r"error: .*Prolog (?:or job env setup )?failure on node (?P<nodes>[^\s,]+), drain", "", "Prolog error"),
    (r"error: .*epilog error on (?P<nodes>[^\s,]+), draining", "", "Epilog error"),
    (
        r"error: (?P<reason>Prolog/Epilog failure|Duplicate jobid) on nodes (?P<nodes>\S+), set to state DRAIN",
        "",
        "",
    ),
    (r"error: Setting node (?P<nodes>\S+) state to (?P<state>\w+) with reason: ?(?P<reason>.*)", "", ""),
    (r"(?:\w+: )?Node (?P<nodes>\S+) unexpectedly rebooted", "DOWN", "Node unexpectedly rebooted"),
    (r"node (?P<nodes>\S+) not resumed by ResumeTimeout", "DOWN", "ResumeTimeout reached"),
    (r"(?:node_did_resp: )?[Nn]ode (?P<nodes>\S+) returned to service", "IDLE", ""),
)
_JOB_LINES = (
    (rf"sched: (?:Allocate|_slurm_rpc_allocate_resources) {_JOB} NodeList=(?P<nodes>[^\s(]+)", EventKind.START, None),
    (rf".*\bStarted {_JOB} in \S+ on (?P<nodes>\S+)", EventKind.START, None),
    (rf"_slurm_rpc_kill_job\d?: REQUEST_KILL_JOB {_JOB} uid (?P<uid>\d+)", EventKind.CANCEL_REQUEST, None),
    (rf"_slurm_rpc_suspend\(suspend\) for (?P<job>{JOB_ID}) usec", EventKind.SUSPEND, None),
    (rf"_slurm_rpc_suspend\(resume\) for (?P<job>{JOB_ID}) usec", EventKind.RESUME, None),
    (rf"_job_complete: {_JOB} WEXITSTATUS (?P<status>0)$", EventKind.END, JobState.COMPLETED),
    (rf"_job_complete: {_JOB} (?:WEXITSTATUS (?P<status>\d+)|WTERMSIG (?P<signal>\d+))", EventKind.END, JobState.FAILED),
    (rf"_job_complete: {_JOB} OOM failure", EventKind.END, JobState.OUT_OF_MEMORY),
    (rf"_job_complete: {_JOB} cancelled by interactive user", EventKind.END, JobState.CANCELLED),
    (rf"_job_complete: {_JOB} cancelled by node failure", EventKind.END, JobState.NODE_FAIL),
    (rf"(?:Time limit exhausted|\w+: inactivity time limit reached) for {_JOB}", EventKind.END, JobState.TIMEOUT),
    (rf"Killing {_JOB} on failed node (?P<failed>\S+)", EventKind.END, JobState.NODE_FAIL),
    (rf"requeue job {_JOB} due to failure of node (?P<failed>\S+)", EventKind.END, JobState.NODE_FAIL),
    (rf"preempted {_JOB} has been (?:killed|requeued)(?: to reclaim resources for JobId=(?P<by>\S+))?", EventKind.END, JobState.PREEMPTED),
    (rf"Requeuing {_JOB}", EventKind.END, JobState.REQUEUED),
)  # fmt: skip
_NODE_PATTERNS = PatternSet(f"^{pattern}" for pattern, _, _ in _NODE_LINES)
_JOB_PATTERNS = PatternSet(f"^{pattern}" for pattern, _, _ in _JOB_LINES)
_NO_EXIT_STATUS = "126"


def read_line(line: str, out: Sink) -> None:
    match = PREFIX.match(line)
    if not match:
        raise InputError("a slurmctld.log line must begin with its time in brackets")
    read_message(match[2], out.line_time(parse_time(match[1])), out)


def read_message(message: str, time: datetime, out: Sink) -> None:
    """Also takes the controller's lines when they come through syslog."""
    # Any line shows that the log is arriving, and so that no news of a node means no change.
    report_state(out, "", bucket_start(bucket_of(time)), Source.CONTROLLER_LOG)
    message = message.strip()
    if not (_read_node_line(message, time, out) or _read_job_line(message, time, out)):
        out.skip(NOTHING_NEW)


def _read_node_line(message: str, time: datetime, out: Sink) -> bool:
    position, match = next(_NODE_PATTERNS.matches(message), (0, None))
    if not match:
        return False
    found, (_, state, reason) = match.groupdict(), _NODE_LINES[position]
    for node in node_list(found["nodes"]):
        report_state(out, node, time, Source.CONTROLLER_LOG, found.get("state", state), found.get("reason", reason))
    return True


def _read_job_line(message: str, time: datetime, out: Sink) -> bool:
    position, match = next(_JOB_PATTERNS.matches(message), (0, None))
    if not match:
        return False
    found, (_, kind, state) = match.groupdict(), _JOB_LINES[position]
    if found.get("signal") == _NO_EXIT_STATUS:
        # This is how Slurm prints that there was none. The line after it says what happened.
        return False
    out.job(
        JobEvent(
            kind=kind,
            source=Source.CONTROLLER_LOG,
            time=time,
            cluster=out.cluster(),
            state=state,
            nodes=node_list(found.get("nodes")),
            exit_code=f"{found['status'] or 0}:{found.get('signal') or 0}" if "status" in found else None,
            failed_node=found.get("failed"),
            actor=found.get("uid") and f"uid {found['uid']}",
            detail=f"{PREEMPTED_FOR}{found['by']}" if found.get("by") else "",
            **job_identity(found["job"]),
        )
    )
    return True


FORMAT = Format(
    "slurmctld-log", lambda probe: bool(PREFIX.match(probe.text)), lambda data, out: out.each_line(data, read_line)
)
