"""Where a format puts what it decodes from one batch."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jobtrail.fsm.node_table import reduce_state
from jobtrail.health.rules import Rules
from jobtrail.ingest import clock
from jobtrail.ingest.batch import Batch, MissingOptionError
from jobtrail.ingest.formats.columns import distinct
from jobtrail.ingest.samples import Device, SampleColumns, device_of, normalise
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.facts import LOG_SCHEMA, Facts
from jobtrail.schemas.hosts import MAX_NAME_LENGTH, host_key
from jobtrail.schemas.jobs import JobEvent, Source
from jobtrail.schemas.nodes import NodeEvent
from jobtrail.schemas.settings import Settings, zone_named
from jobtrail.schemas.times import OUT_OF_RANGE, to_utc

T = TypeVar("T")

# A message can be any bytes, and no bytes may stop a feed.
BAD_DATA = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, csv.Error)
MAX_LINE_LENGTH = 65_536
NO_HOST = "it names no host: give --node"
_LINE_BREAK = re.compile(r"\r?\n")


class Output:
    def __init__(self, batch: Batch, facts: Facts, settings: Settings, rules: Rules) -> None:
        self.batch = batch
        self.options = batch.options
        self.keep_domain = settings.keep_domain
        # The message being decoded, and why each bad one was refused.
        self.index = 0
        self.errors: dict[int, InputError] = {}
        self.facts = facts
        self.rules = rules
        self._zone = zone_named(self.options.timezone) if self.options.timezone else None
        self._samples: list[tuple[int, int, float, float, int]] = []
        self._devices: dict[Device, int] = {}
        self._names: dict[str, int] = {}
        self._lines: list[tuple[str, int, str, str, int, int]] = []
        self._last_logged = -1

    @property
    def sent(self) -> datetime | None:
        return self.batch.sent_at(self.index)

    def undated(self) -> datetime:
        """The time of a record that has none of its own."""
        if self.options.time:
            return to_utc(self.options.time)
        if self.sent is None:
            raise MissingOptionError("it has no time of its own: give --time")
        self.assume("it has no times, so it is dated by when it was last written. --time gives the real time")
        return to_utc(self.sent)

    def assume(self, assumption: str) -> None:
        self.facts.assumptions.add(assumption)

    def time(self, text: str) -> datetime:
        """A time as the feed wrote it, in UTC. One without a zone is in the zone of this source."""
        return self.localise(clock.parse_time(text))

    def localise(self, moment: datetime) -> datetime:
        return clock.localise(moment, self._zone, None if moment.tzinfo else self.sent)

    def cluster(self, named: str | None = None) -> str:
        return named or self.options.cluster

    def skip(self, rule: str) -> None:
        self._skip(rule, [self.batch.positions[self.index]])

    def each(self, records: Iterable[T], read: Callable[[T], None]) -> None:
        """A bad record makes its message a dead letter, but the records around it are still read."""
        errors = []
        for record in records:
            try:
                read(record)
            except BAD_DATA as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def each_line(self, payload: bytes, read_line: Callable[[str, "Output"], None]) -> None:
        text = payload.decode(errors="replace").strip("\r\n\0")
        if "\n" in text:
            self.each(filter(str.strip, _LINE_BREAK.split(text)), lambda line: read_line(line, self))
        else:
            read_line(text, self)

    def job(self, event: JobEvent) -> None:
        """Checked here, because one wrongly typed field would fail the insert of the whole batch."""
        self.facts.job_events.append(msgspec.json.decode(msgspec.json.encode(event), type=JobEvent))

    def node(
        self,
        node: str,
        time: datetime,
        source: Source,
        state: str = "",
        reason: str = "",
        actor: str = "",
        cluster: str = "",
    ) -> None:
        if state:
            reduce_state(state)
        host = host_key(node, self.keep_domain)
        event = NodeEvent(self.cluster(cluster), node, host, time, source, state, reason, actor)
        self.facts.node_events.append(msgspec.json.decode(msgspec.json.encode(event), type=NodeEvent))

    def log_line(self, host: str | None, time: datetime, program: str, message: str, *, polled: bool = False) -> None:
        """A `polled` line is one that its sender repeats with the same time, and is stored once."""
        if not host or host in ("-", "localhost"):
            host = self.options.node
        if not host:
            raise MissingOptionError(NO_HOST)
        if len(message) > MAX_LINE_LENGTH or len(host) > MAX_NAME_LENGTH:
            raise InputError(f"a log line may have {MAX_LINE_LENGTH:,} characters, and its host {MAX_NAME_LENGTH}")
        line = self._lines[-1][-1] + 1 if self._last_logged == self.index else 0
        self._last_logged = self.index
        place = host_key(host, self.keep_domain), round(time.timestamp() * 1000)
        self._lines.append(
            (*place, program, message, *((0, 0) if polled else (self.batch.positions[self.index], line)))
        )

    def log_columns(self, host: Any, time: Any, program: Any, message: Any, indices: NDArray[Any]) -> None:
        """Arrow arrays, with one line for each of these messages."""
        names, of_line = distinct(host)
        keys = pa.array([host_key(name, self.keep_domain) for name in names], pa.string()).take(pa.array(of_line))
        self._log_table(
            [keys, time, program, message], np.asarray(self.batch.positions)[indices], np.zeros(len(indices), np.uint32)
        )

    def device(self, labels: Mapping[str, Any]) -> Device:
        return device_of(labels, self.keep_domain, self.options.host_label)

    def sample(self, device: Device, name: str, millisecond: float, value: float) -> None:
        devices, names = self._devices, self._names
        device_index, name_index = devices.setdefault(device, len(devices)), names.setdefault(name, len(names))
        self._samples.append((device_index, name_index, float(millisecond), float(value), self.index))

    def sample_columns(self, columns: SampleColumns) -> None:
        default_host = host_key(self.options.node or "", self.keep_domain)
        result = normalise(columns, self.rules, self.cluster(), default_host)
        self.facts.samples.append(result.table)
        for rule, indices in result.skipped.items():
            self._skip(rule, [self.batch.positions[index] for index in indices.tolist()])
        self.errors |= dict.fromkeys(result.without_host.tolist(), MissingOptionError(NO_HOST))
        self.errors |= dict.fromkeys(result.out_of_range.tolist(), InputError(OUT_OF_RANGE))

    def finish(self) -> None:
        if self._samples:
            device, name, millisecond, value, message = np.array(self._samples, np.float64).T
            indices = device.astype(np.int32), name.astype(np.int32)
            self.sample_columns(
                SampleColumns(
                    list(self._devices), list(self._names), *indices, millisecond, value, message.astype(np.int32)
                )
            )
        if self._lines:
            hosts, times, programs, messages, positions, lines = zip(*self._lines, strict=True)
            self._log_table([hosts, times, programs, messages], positions, lines)

    def _log_table(self, parts: list[Any], positions: Any, lines: Any) -> None:
        cluster, source, partition = (
            pa.repeat(value, len(positions)) for value in (self.cluster(), self.batch.source, self.batch.partition)
        )
        columns = [cluster, *parts, source, partition, positions, lines]
        self.facts.log_lines.append(pa.table(dict(zip(LOG_SCHEMA.names, columns, strict=True)), schema=LOG_SCHEMA))

    def _skip(self, rule: str, positions: list[int]) -> None:
        if positions:
            self.facts.skipped[self.batch.source, self.batch.partition, rule] += positions
