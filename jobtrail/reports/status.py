"""Telemetry Health: what has arrived from each feed, how late it is, and what that means in words."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import asdict

from jobtrail.reports.node_status import node_diagnosis, read_node_status
from jobtrail.reports.silence import SilentNode, silence_diagnosis, silent_nodes, stopped_feeds
from jobtrail.reports.source_status import SourceStatus, diagnose_sources, read_sources
from jobtrail.schemas.clocks import NodeClock
from jobtrail.schemas.facts import OffsetGap, WorkKind
from jobtrail.schemas.times import STALE_AFTER, spell_duration
from jobtrail.store import outbox, progress, set_aside
from jobtrail.store.database import Database
from jobtrail.store.outbox import State, Trouble
from jobtrail.store.progress import Counts, TopicLag

SET_ASIDE_SHOWN = 100
_FEEDS = (
    (WorkKind.FOLDS, "slurm_records", "SLURM Records"),
    (WorkKind.NODES, "slurm_node_events", "SLURM Node Events"),
    (WorkKind.SAMPLES, "gpu_samples", "GPU samples"),
    (WorkKind.LOGS, "log_lines", "Log lines"),
)


class FeedStatus(Struct):
    feed: str
    title: str
    count: int
    last_event: datetime | None
    last_arrival: datetime | None
    # How far the feed's newest event is behind the present.
    lag_seconds: float | None


class SetAsideWork(Struct):
    """Work on one job or node that raised an error."""

    work: str
    job_id: int | None
    node: str | None
    error: str
    last_tried: datetime


class Status(Counts):
    set_aside_jobs: int
    set_aside_nodes: int
    # The latest SET_ASIDE_SHOWN.
    set_aside: list[SetAsideWork]
    feeds: list[FeedStatus]
    topics: list[TopicLag]
    sources: list[SourceStatus]
    gaps: list[OffsetGap]
    skipped: dict[str, int]
    skewed_nodes: list[NodeClock]
    unmatched_hosts: list[str]
    uncovered_nodes: list[str]
    silent_nodes: list[SilentNode]
    undelivered: list[Trouble]
    diagnosis: list[str]

    def last_event(self, feed: str) -> datetime | None:
        return next(one.last_event for one in self.feeds if one.feed == feed)


def read_status(database: Database, now: datetime) -> Status:
    with ThreadPoolExecutor() as reads:
        counting = reads.submit(progress.read_counts, database)
        nodes, heard = read_node_status(database), progress.last_heard(database)
    counts, arrivals = counting.result(), {arrival.kind: arrival for arrival in progress.read_arrivals(database)}
    feeds = []
    for kind, name, title in _FEEDS:
        last_event, last_arrival = (
            (arrivals[kind].last_event, arrivals[kind].last_arrival) if kind in arrivals else (None, None)
        )
        lag = max(0.0, round((now - last_event).total_seconds(), 1)) if last_event else None
        feeds.append(FeedStatus(name, title, getattr(counts, name), last_event, last_arrival, lag))
    jobs_aside, nodes_aside = set_aside.count(database)
    status = Status(
        **asdict(counts),
        set_aside_jobs=jobs_aside,
        set_aside_nodes=nodes_aside,
        set_aside=[
            SetAsideWork(one.subject.describe(one.kind), one.job_id or None, one.host or None, one.error, one.time)
            for one in (set_aside.read(database, SET_ASIDE_SHOWN) if jobs_aside or nodes_aside else ())
        ],
        feeds=feeds,
        topics=progress.read_topics(database),
        sources=read_sources(database, now),
        gaps=progress.read_gaps(database),
        skipped=progress.read_skips(database),
        skewed_nodes=nodes.skewed_nodes,
        unmatched_hosts=nodes.unmatched_hosts,
        uncovered_nodes=nodes.uncovered_nodes,
        silent_nodes=silent_nodes(database, heard),
        undelivered=outbox.troubles(database),
        diagnosis=[],
    )
    status.diagnosis = [*_missing(status), *node_diagnosis(nodes), *_late(status, now), *_damage(status)]
    last_events = {feed.feed: (feed.title, feed.last_event) for feed in feeds}
    # Results of checks arrive as log lines too, and must not hide that the nodes' own logs have stopped.
    if logs := [time for _, _, feed, time in heard if feed == "log_lines"]:
        last_events["log_lines"] = last_events["log_lines"][0], max(logs)
    status.diagnosis += stopped_feeds(last_events, now, is_live=bool(status.topics or status.sources))
    status.diagnosis += silence_diagnosis(status.silent_nodes, progress.feed_clock(database))
    status.diagnosis += diagnose_sources(status.sources, status.last_event("gpu_samples"), now)
    return status


def _missing(status: Status) -> Iterator[str]:
    if not any(feed.last_event for feed in status.feeds):
        yield "Nothing has been stored yet. Read files with `jobtrail ingest`, history with `jobtrail pull`, or live sources with `jobtrail run`."
        return
    if not status.slurm_records:
        yield "No job records have arrived, so there are no jobs to explain. See docs/feeds/slurm.md."
    elif not status.last_event("slurm_node_events"):
        yield (
            "Job records are arriving but no node events: Slurm does not publish them. "
            "Run `jobtrail collect`, or send slurmctld.log. See docs/feeds/slurm.md."
        )
    if status.attempts and status.inferred_starts > 0.9 * status.attempts and status.topics:
        yield "Nearly every start is inferred from a finish, so running jobs cannot be seen. Set enable_job_start in JobCompParams."
    if not status.last_event("gpu_samples"):
        yield "No GPU samples have arrived, so stalls cannot be seen and jobs have no GPU statistics. See docs/feeds/metrics.md."
    if not status.last_event("log_lines"):
        yield "No log lines have arrived, so verdicts cannot see Xids or clear the hardware. See docs/feeds/logs.md."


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
    elif (newest := status.last_event("gpu_samples")) and now - newest > STALE_AFTER and not _polls_samples(status):
        behind = sum(topic.lag_messages for topic in status.topics)
        why = f"{behind:,} messages are still to be read" if behind else "Kafka has none newer, so check the forwarder"
        yield f"The newest GPU sample is {spell_duration(now - newest)} old: {why}."


def _polls_samples(status: Status) -> bool:
    return any(source.kind == "prometheus" for source in status.sources)


def _damage(status: Status) -> Iterator[str]:
    for topic in status.topics:
        if topic.problem:
            yield f"Topic {topic.topic} is {topic.problem}."
    for gap in status.gaps:
        yield f"Kafka deleted offsets {gap.expected} to {gap.found - 1} of {gap.topic}[{gap.partition}] before they were read."
    if status.set_aside:
        listed = f" Only the latest {SET_ASIDE_SHOWN} errors are listed." * (len(status.set_aside) == SET_ASIDE_SHOWN)
        yield (
            f"Work that raised an error is set aside (jobs: {status.set_aside_jobs:,}, nodes: {status.set_aside_nodes:,}), "
            f"so their verdicts and events may be missing or old. `jobtrail rebuild` tries it again.{listed}"
        )
    for one in status.undelivered:
        if one.state == State.REFUSED:
            what = f"Notifications to {one.destination} were refused and set aside ({one.messages:,}): {one.last_error}"
            yield f"{what}. `jobtrail notify retry` sends them again."
        else:
            yield f"Notifications to {one.destination} are not getting through, and are tried again: {one.last_error}."
    if status.dead_letters:
        yield f"{status.dead_letters:,} messages could not be read. `jobtrail dead-letters` says why."
    if status.stuck_attempts:
        yield f"{status.stuck_attempts:,} attempts should have ended, but no end has arrived. `jobtrail jobs --stuck` lists them."
