"""Where a format puts what it decodes from one batch."""

import csv
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jobtrail.fsm.node_table import reduce_state
from jobtrail.health.rules import Rules
from jobtrail.ingest import clock
from jobtrail.ingest.arrival import Arrivals
from jobtrail.ingest.batch import Batch, MissingOptionError
from jobtrail.ingest.formats.columns import distinct
from jobtrail.ingest.samples import Device, SampleColumns, device_of, normalise
from jobtrail.schemas.columns import LOG_SCHEMA
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.facts import Facts
from jobtrail.schemas.health import Origin
from jobtrail.schemas.hosts import MAX_NAME_LENGTH, host_key
from jobtrail.schemas.jobs import JobEvent
from jobtrail.schemas.nodes import NodeEvent
from jobtrail.schemas.settings import Settings, zone_named
from jobtrail.schemas.times import OUT_OF_RANGE, TOO_FAR_AHEAD, believed, horizon, to_utc

T = TypeVar("T")

# A message can be any bytes, and no bytes may stop a feed.
BAD_DATA = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, csv.Error)
MAX_LINE_LENGTH = 65_536
NO_HOST = "it names no host: give --node"


class Sink:
    def __init__(self, batch: Batch, facts: Facts, settings: Settings, rules: Rules) -> None:
        self.batch = batch
        self.options = batch.options
        self.keep_domain = settings.keep_domain
        # The message being decoded, and why each bad one was refused.
        self.index = 0
        self.errors: dict[int, InputError] = {}
        self.facts = facts
        self.rules = rules
        self.zone = zone_named(self.options.timezone) if self.options.timezone else None
        self._samples: list[tuple[int, int, float, float, int]] = []
        self._series: list[tuple[int, int, int, int]] = []
        self._seconds: list[float] = []
        self._values: list[float] = []
        self._devices: dict[Device, int] = {}
        self._names: dict[str, int] = {}
        self._lines: list[tuple[str, int, str, str, int, int]] = []
        self._last_logged = -1
        self._arrivals = Arrivals(batch)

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
        return self.possible_times(text)[0]

    def possible_times(self, text: str) -> tuple[datetime, ...]:
        """There are two in the hour that repeats in autumn. The likelier comes first."""
        found = clock.passes(clock.parse_time(text), self.zone)
        return clock.likeliest_first(found, self.sent) if len(found) > 1 else found

    def line_time(self, moment: datetime, host: str | None = None) -> datetime:
        """The time of a record in a log, in UTC. In a file, the lines before it settle a repeated hour."""
        found, order = clock.passes(moment, self.zone), self.batch.order
        time = found[0]
        if len(found) > 1 and order and order.last:
            time = order.choose(time, found[1], host or "")
        elif len(found) > 1:
            time = clock.likeliest_first(found, self.sent)[0]
        if order and not moment.tzinfo:
            order.note(time, host or "")
        return time

    def date_without_year(self, month: str, day: str, time_of_day: str) -> datetime:
        """In a file, --year is the year of the first line, and later lines carry on into the next."""
        year, order = self.options.year, self.batch.order
        if not year:
            self.assume(
                "its times name no year, so it is taken from when the file was last written. --year gives another"
            )
        if not (year and order):
            return clock.without_year(month, day, time_of_day, year, self.sent)
        year = order.year_of(clock.month_number(month), int(day), year)
        order.last_date = clock.without_year(month, day, time_of_day, year, None)
        return order.last_date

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

    def each_line(self, payload: bytes, read_line: Callable[[str, "Sink"], None]) -> None:
        text = payload.decode(errors="replace").strip("\r\n\0")
        if "\n" in text:
            self.each(filter(str.strip, text.replace("\r\n", "\n").split("\n")), lambda line: read_line(line, self))
        else:
            read_line(text, self)

    def job(self, event: JobEvent) -> None:
        """Checked here, because one wrongly typed field would fail the insert of the whole batch."""
        believed(event.latest_time)
        self.facts.job_events.append(msgspec.json.decode(msgspec.json.encode(event), type=JobEvent))

    def node(self, event: NodeEvent) -> None:
        if event.slurm_state:
            # It raises for a word that is no state.
            reduce_state(event.slurm_state)
        believed(event.time)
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
        place = host_key(host, self.keep_domain), round(believed(time).timestamp() * 1000)
        self._arrivals.note(Origin.LOG, *place, self.index)
        self._lines.append(
            (*place, program, message, *((0, 0) if polled else (self.batch.positions[self.index], line)))
        )

    def log_columns(self, host: Any, time: Any, program: Any, message: Any, indices: NDArray[Any]) -> None:
        """Arrow arrays, with one line for each of these messages."""
        if (is_ahead := np.asarray(time.cast(pa.int64())) > horizon().timestamp() * 1000).any():
            self.errors |= dict.fromkeys(indices[is_ahead].tolist(), InputError(TOO_FAR_AHEAD))
            host, time, program, message = (
                column.filter(pa.array(~is_ahead)) for column in (host, time, program, message)
            )
            indices = indices[~is_ahead]
        names, of_line = distinct(host)
        keys = pa.array([host_key(name, self.keep_domain) for name in names], pa.string()).take(pa.array(of_line))
        self._arrivals.note_columns(
            Origin.LOG, lambda row: keys[row].as_py(), np.asarray(time.cast(pa.int64())), indices
        )
        self._log_table(
            [keys, time, program, message], np.asarray(self.batch.positions)[indices], np.zeros(len(indices), np.uint32)
        )

    def device(self, labels: Mapping[str, Any]) -> Device:
        return device_of(labels, self.keep_domain, self.options.host_label)

    def sample(self, device: Device, name: str, millisecond: float, value: float) -> None:
        devices, names = self._devices, self._names
        device_index, name_index = devices.setdefault(device, len(devices)), names.setdefault(name, len(names))
        self._samples.append((device_index, name_index, float(millisecond), float(value), self.index))

    def series(self, device: Device, name: str, seconds: Sequence[float], values: Sequence[float]) -> None:
        """Many samples of one metric, with their times in epoch seconds."""
        devices, names = self._devices, self._names
        device_index, name_index = devices.setdefault(device, len(devices)), names.setdefault(name, len(names))
        self._series.append((device_index, name_index, self.index, len(values)))
        self._seconds += seconds
        self._values += values

    def sample_columns(self, columns: SampleColumns) -> None:
        default_host = host_key(self.options.node or "", self.keep_domain)
        result = normalise(columns, self.rules, self.cluster(), default_host)
        self.facts.samples.append(result.table)
        self._arrivals.note_columns(
            Origin.METRIC, lambda row: columns.devices[columns.device[row]].host, columns.millisecond, columns.message
        )
        for rule, indices in result.skipped.items():
            self._skip(rule, [self.batch.positions[index] for index in indices.tolist()])
        self.errors |= dict.fromkeys(result.without_host.tolist(), MissingOptionError(NO_HOST))
        self.errors |= dict.fromkeys(result.out_of_range.tolist(), InputError(OUT_OF_RANGE))
        self.errors |= dict.fromkeys(result.too_far_ahead.tolist(), InputError(TOO_FAR_AHEAD))

    def finish(self) -> None:
        if self._samples:
            device, name, millisecond, value, message = np.array(self._samples, np.float64).T
            indices = device.astype(np.int32), name.astype(np.int32)
            self.sample_columns(
                SampleColumns(
                    list(self._devices), list(self._names), *indices, millisecond, value, message.astype(np.int32)
                )
            )
        if self._series:
            *keys, counts = np.array(self._series, np.int32).T
            device, name, message = (np.repeat(key, counts) for key in keys)
            with np.errstate(over="ignore"):
                points = np.rint(np.array(self._seconds) * 1000), np.array(self._values)
            self.sample_columns(SampleColumns(list(self._devices), list(self._names), device, name, *points, message))
        if self._lines:
            hosts, times, programs, messages, positions, lines = zip(*self._lines, strict=True)
            self._log_table([hosts, times, programs, messages], positions, lines)
        self.facts.arrival_leads += self._arrivals.leads()

    def _log_table(self, parts: list[Any], positions: Any, lines: Any) -> None:
        cluster, source, partition = (
            pa.repeat(value, len(positions)) for value in (self.cluster(), self.batch.source, self.batch.partition)
        )
        columns = [cluster, *parts, source, partition, positions, lines]
        self.facts.log_lines.append(pa.table(dict(zip(LOG_SCHEMA.names, columns, strict=True)), schema=LOG_SCHEMA))

    def _skip(self, rule: str, positions: list[int]) -> None:
        if positions:
            self.facts.skipped[self.batch.source, self.batch.partition, rule] += positions
