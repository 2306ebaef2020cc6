"""Telemetry Health: what has arrived from each feed, how late it is, and what that means in words."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import asdict

from jobtrail.schemas.facts import MarkKind, OffsetGap
from jobtrail.schemas.health import Origin
from jobtrail.schemas.times import spell_duration
from jobtrail.store import progress
from jobtrail.store.database import Database
from jobtrail.store.progress import Counts, TopicLag

# Telemetry and a collector's heartbeat come at least this often. Job and log feeds can be rightly quiet.
STALE_AFTER = timedelta(minutes=10)
_FEEDS = (
    (MarkKind.FOLDS, "slurm_records", "SLURM Records"),
    (MarkKind.NODES, "slurm_node_events", "SLURM Node Events"),
    (MarkKind.SAMPLES, "gpu_samples", "GPU samples"),
    (MarkKind.LOGS, "log_lines", "Log lines"),
)


class FeedStatus(Struct):
    feed: str
    title: str
    count: int
    last_event: datetime | None
    last_arrival: datetime | None
    # How far the feed's newest event is behind the present.
    lag_seconds: float | None


class Status(Counts):
    feeds: list[FeedStatus]
    topics: list[TopicLag]
    gaps: list[OffsetGap]
    skipped: dict[str, int]
    diagnosis: list[str]


def read_status(database: Database, now: datetime) -> Status:
    counts = progress.read_counts(database)
    arrivals = {arrival.kind: arrival for arrival in progress.read_arrivals(database)}
    feeds = []
    for kind, name, title in _FEEDS:
        last_event, last_arrival = (
            (arrivals[kind].last_event, arrivals[kind].last_arrival) if kind in arrivals else (None, None)
        )
        lag = max(0.0, round((now - last_event).total_seconds(), 1)) if last_event else None
        feeds.append(FeedStatus(name, title, getattr(counts, name), last_event, last_arrival, lag))
    status = Status(
        **asdict(counts),
        feeds=feeds,
        topics=progress.read_topics(database),
        gaps=progress.read_gaps(database),
        skipped=progress.read_skips(database),
        diagnosis=[],
    )
    status.diagnosis = [*_missing(status), *_unmatched(database, status), *_late(status, now), *_damage(status)]
    return status


def _missing(status: Status) -> Iterator[str]:
    if not any(feed.last_event for feed in status.feeds):
        yield "Nothing has been stored yet. Read files with `jobtrail ingest`, or Kafka with `jobtrail run --kafka`."
        return
    if not status.slurm_records:
        yield "No job records have arrived, so there are no jobs to explain. See docs/feeds/slurm.md."
    elif not status.feeds[1].last_event:
        yield (
            "Job records are arriving but no node events: Slurm does not publish them. "
            "Run `jobtrail collect`, or send slurmctld.log. See docs/feeds/slurm.md."
        )
    if status.attempts and status.inferred_starts > 0.9 * status.attempts and status.topics:
        yield "Nearly every start is inferred from a finish, so running jobs cannot be seen. Set enable_job_start in JobCompParams."
    if not status.feeds[2].last_event:
        yield "No GPU samples have arrived, so stalls cannot be seen and jobs have no GPU statistics. See docs/feeds/metrics.md."
    if not status.feeds[3].last_event:
        yield "No log lines have arrived, so verdicts cannot see Xids or clear the hardware. See docs/feeds/logs.md."


def _unmatched(database: Database, status: Status) -> Iterator[str]:
    for origin, what in ((Origin.METRIC, "GPU samples"), (Origin.LOG, "log lines")):
        if status.attempts and (hosts := progress.unmatched_hosts(database, origin)):
            yield f"No host in the {what} ({', '.join(hosts)}) is a node that a job ran on. Do their names match Slurm's?"


def _late(status: Status, now: datetime) -> Iterator[str]:
    if status.last_heartbeat and now - status.last_heartbeat > STALE_AFTER:
        yield f"`jobtrail collect` last sent a heartbeat {spell_duration(now - status.last_heartbeat)} ago: it has stopped, or cannot reach Slurm."
    if (waited := timedelta(seconds=status.correlator_lag_seconds)) > STALE_AFTER:
        yield f"Verdicts are {spell_duration(waited)} behind what is stored: the correlator is not running, or has too much to do."
    if not status.topics:
        return
    silence = now - max(topic.seen for topic in status.topics)
    if silence > timedelta(minutes=1):
        yield f"No consumer has reported for {spell_duration(silence)}: `jobtrail run` is not reading Kafka."
    elif (newest := status.feeds[2].last_event) and now - newest > STALE_AFTER:
        behind = sum(topic.lag_messages for topic in status.topics)
        why = f"{behind:,} messages are still to be read" if behind else "Kafka has none newer, so check the forwarder"
        yield f"The newest GPU sample is {spell_duration(now - newest)} old: {why}."


def _damage(status: Status) -> Iterator[str]:
    for topic in status.topics:
        if topic.problem:
            yield f"Topic {topic.topic} is {topic.problem}."
    for gap in status.gaps:
        yield f"Kafka deleted offsets {gap.expected} to {gap.found - 1} of {gap.topic}[{gap.partition}] before they were read."
    if status.dead_letters:
        yield f"{status.dead_letters:,} messages could not be read. `jobtrail dead-letters` says why."
    if status.stuck_attempts:
        yield f"{status.stuck_attempts:,} attempts should have ended, but no end has arrived. `jobtrail jobs --stuck` lists them."
