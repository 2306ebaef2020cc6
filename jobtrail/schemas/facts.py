"""What a batch of messages decodes into, and the bookkeeping that is stored beside it."""

from collections import defaultdict
from collections.abc import Sized
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

import pyarrow as pa
from msgspec import Struct

from jobtrail.schemas.checks import CheckRun
from jobtrail.schemas.jobs import JobEvent
from jobtrail.schemas.nodes import NodeEvent

_NAME: pa.DataType = pa.dictionary(pa.int32(), pa.string())
_TIME: pa.DataType = pa.timestamp("ms", "UTC")

# `gpu` is -1 where a sample has no index. `milli` is the value times 1,000: integers compress far better.
SAMPLE_SCHEMA = pa.schema(
    {
        "cluster": _NAME,
        "host": _NAME,
        "gpu": pa.int16(),
        "uuid": _NAME,
        "pci": _NAME,
        "part": _NAME,
        "hpc_job": _NAME,
        "metric": _NAME,
        "time": _TIME,
        "milli": pa.int64(),
    }
)

LOG_SCHEMA = pa.schema(
    {
        "cluster": pa.string(),
        "host": pa.string(),
        "time": _TIME,
        "program": pa.string(),
        "message": pa.string(),
        "source": pa.string(),
        "partition": pa.int32(),
        "position": pa.uint64(),
        "line": pa.uint32(),
    }
)


class DeadLetter(Struct, frozen=True):
    """A message that could not be read, kept with all that a replay needs."""

    source: str
    partition: int
    position: int
    digest: str
    origin: str
    options: str
    sent: datetime | None
    reason: str
    size: int
    payload: bytes
    resolved: bool = False


class Skipped(Struct, frozen=True):
    source: str
    partition: int
    rule: str
    positions: list[int]


class OffsetGap(Struct, frozen=True):
    """Offsets that Kafka deleted before they were read."""

    topic: str
    partition: int
    expected: int
    found: int


class OutputLine(Struct, frozen=True):
    """A line of a job's own output that matches a signature. Such files name no time and, mostly, no node."""

    cluster: str
    job_id: int
    # For `slurm-10_1.out`, job_id is the array's and this is the task.
    array_task_id: int | None
    position: int
    message: str


class MarkKind(StrEnum):
    SAMPLES = "samples"
    LOGS = "logs"
    NODES = "nodes"
    FOLDS = "folds"  # these jobs changed, which also concerns their neighbours
    JOBS = "jobs"  # these jobs need correlating
    RUNNING = "running"  # the same, but on a timer


class Mark(Struct, frozen=True):
    """Work that the correlator owes."""

    id: str
    kind: MarkKind
    bucket: int = 0
    hosts: tuple[str, ...] = ()
    job_ids: tuple[int, ...] = ()
    # The latest event time among the facts behind the mark. It moves the feed clock.
    newest: datetime | None = None


@dataclass
class Facts:
    job_events: list[JobEvent] = field(default_factory=list)
    node_events: list[NodeEvent] = field(default_factory=list)
    samples: list[pa.Table] = field(default_factory=list)
    log_lines: list[pa.Table] = field(default_factory=list)
    output_lines: list[OutputLine] = field(default_factory=list)
    check_runs: list[CheckRun] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    gaps: list[OffsetGap] = field(default_factory=list)
    # What a decoder had to assume, for the user to check.
    assumptions: set[str] = field(default_factory=set)
    # (source, partition, rule) -> positions of the messages that the rule applied to
    skipped: dict[tuple[str, int, str], list[int]] = field(default_factory=lambda: defaultdict(list))

    @property
    def rows(self) -> int:
        node_events = sum(1 for event in self.node_events if event.host)
        others: list[Sized] = [self.job_events, self.output_lines, self.check_runs, *self.samples, *self.log_lines]
        return node_events + sum(map(len, others))
