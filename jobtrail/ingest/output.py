"""Where a format puts what it decodes from one batch."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from jobtrail.fsm.node_table import reduce_state
from jobtrail.health.rules import Rules
from jobtrail.ingest import clock
from jobtrail.ingest.batch import Batch, MissingOptionError
from jobtrail.ingest.samples import Device, SampleColumns, device_of, normalise
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.facts import LOG_SCHEMA, Facts
from jobtrail.schemas.hosts import MAX_NAME_LENGTH, host_key
from jobtrail.schemas.jobs import JobEvent, Source
from jobtrail.schemas.nodes import NodeEvent
from jobtrail.schemas.settings import Settings, zone_named
from jobtrail.schemas.times import OUT_OF_RANGE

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
        self._facts = facts
        self._rules = rules
        self._zone = zone_named(self.options.timezone) if self.options.timezone else None
        self._samples: list[tuple[int, int, float, float, int]] = []
        self._devices: dict[Device, int] = {}
        self._names: dict[str, int] = {}
        self._lines: list[tuple[str, int, str, str, int, int]] = []
        self._last_logged = -1

    @property
    def sent(self) -> datetime | None:
        return self.batch.sent_at(self.index)

    def time(self, text: str) -> datetime:
        """A time as the feed wrote it, in UTC. One without a zone is in the zone of this source."""
        return self.localise(clock.parse_time(text))

    def localise(self, moment: datetime) -> datetime:
        return clock.localise(moment, self._zone, None if moment.tzinfo else self.sent)

    def cluster(self, named: str | None = None) -> str:
        return named or self.options.cluster

    def skip(self, rule: str) -> None:
        self._skip(rule, [self.batch.positions[self.index]])

    def each_line(self, payload: bytes, read_line: Callable[[str, "Output"], None]) -> None:
        """A bad line makes the message a dead letter, but the lines around it are still read."""
        text = payload.decode(errors="replace").strip("\r\n\0")
        if "\n" not in text:
            return read_line(text, self)
        errors = []
        for line in filter(str.strip, _LINE_BREAK.split(text)):
            try:
                read_line(line, self)
            except InputError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return None

    def job(self, event: JobEvent) -> None:
        self._facts.job_events.append(event)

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
        self._facts.node_events.append(NodeEvent(self.cluster(cluster), node, host, time, source, state, reason, actor))

    def log_line(self, host: str | None, time: datetime, program: str, message: str) -> None:
        if not host or host in ("-", "localhost"):
            host = self.options.node
        if not host:
            raise MissingOptionError(NO_HOST)
        if len(message) > MAX_LINE_LENGTH or len(host) > MAX_NAME_LENGTH:
            raise InputError(f"a log line may have {MAX_LINE_LENGTH:,} characters, and its host {MAX_NAME_LENGTH}")
        line = self._lines[-1][-1] + 1 if self._last_logged == self.index else 0
        self._last_logged = self.index
        place = host_key(host, self.keep_domain), round(time.timestamp() * 1000)
        self._lines.append((*place, program, message, self.batch.positions[self.index], line))

    def device(self, labels: Mapping[str, Any]) -> Device:
        return device_of(labels, self.keep_domain, self.options.host_label)

    def sample(self, device: Device, name: str, millisecond: float, value: float) -> None:
        devices, names = self._devices, self._names
        device_index, name_index = devices.setdefault(device, len(devices)), names.setdefault(name, len(names))
        self._samples.append((device_index, name_index, millisecond, value, self.index))

    def sample_columns(self, columns: SampleColumns) -> None:
        default_host = host_key(self.options.node or "", self.keep_domain)
        result = normalise(columns, self._rules, self.cluster(), default_host)
        self._facts.samples.append(result.table)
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
            cluster, source, partition = (
                [value] * len(hosts) for value in (self.cluster(), self.batch.source, self.batch.partition)
            )
            columns = [cluster, hosts, times, programs, messages, source, partition, positions, lines]
            self._facts.log_lines.append(pa.table(dict(zip(LOG_SCHEMA.names, columns, strict=True)), schema=LOG_SCHEMA))

    def _skip(self, rule: str, positions: list[int]) -> None:
        if positions:
            self._facts.skipped[self.batch.source, self.batch.partition, rule] += positions
