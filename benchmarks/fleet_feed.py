"""A fleet's telemetry for as long as it is wanted, at little cost to the sender.

Two scrapes are encoded once. A batch is then sent again with only its times and its checksum changed.
"""

import re
import struct
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count, islice

import numpy as np
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.util import calc_crc32c
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks import traffic, workloads

NODES_A_BATCH = traffic.BATCH_MESSAGES // (8 * len(workloads.METRICS))
_ANY_TIME = b"0000-00-00T00:00:00Z"
# A GPU that waits in a collective looks busy, and draws little.
_HUNG = {b"GPU_UTIL": b"100", b"POWER_USAGE": b"120", b"TENSOR_ACTIVE": b"0", b"PCIE_TX_BYTES": b"0"}
_HUNG |= {b"PCIE_RX_BYTES": b"0", b"NVLINK_BANDWIDTH_TOTAL": b"0"}
# Places in a record batch's header.
_CHECKSUM, _SENT = slice(17, 21), slice(27, 43)


class _Encoded(BatchBuilder):
    def __init__(self, data: bytearray) -> None:
        data[_SENT] = struct.pack(">qq", *[int(time.time() * 1000)] * 2)
        data[_CHECKSUM] = struct.pack(">I", calc_crc32c(memoryview(data)[_CHECKSUM.stop :]))
        self._buffer, self._closed, self._relative_offset = data, True, traffic.BATCH_MESSAGES


def _undated(message: bytes) -> bytes:
    place = message.rindex(b'"timestamp":"') + 13
    return message[:place] + _ANY_TIME + message[place + len(_ANY_TIME) :]


def _hung(message: bytes) -> bytes:
    value = next((value for name, value in _HUNG.items() if name in message), None)
    return message if value is None else message[: message.rindex(b':"') + 2] + value + b'"}'


class _Undated:
    def __init__(self, messages: list[bytes]) -> None:
        self._data = bytes(next(traffic.batches(iter(messages), len(messages)))._build())
        self._places = np.array([found.start() for found in re.finditer(_ANY_TIME, self._data)])

    def dated(self, moment: datetime) -> _Encoded:
        data, stamp = bytearray(self._data), f"{moment:%Y-%m-%dT%H:%M:%SZ}".encode()
        windows = sliding_window_view(np.frombuffer(data, np.uint8), len(stamp), writeable=True)
        windows[self._places] = np.frombuffer(stamp, np.uint8)
        return _Encoded(data)


class FleetFeed:
    def __init__(self, nodes: int, hangs_from: dict[int, float]) -> None:
        """`hangs_from` has, for the first node of some batches, the second from which their GPUs only wait."""
        self.size, self._hangs_from = nodes // NODES_A_BATCH, hangs_from
        self._working: list[_Undated] = []
        self._waiting: dict[int, _Undated] = {}
        messages = map(_undated, workloads.json_samples(nodes))
        for number in range(2 * self.size):
            own = list(islice(messages, traffic.BATCH_MESSAGES))
            self._working.append(_Undated(own))
            if number * NODES_A_BATCH in hangs_from:
                self._waiting[number * NODES_A_BATCH] = _Undated(list(map(_hung, own)))

    def second_of(self, number: int) -> float:
        return number * workloads.INTERVAL / self.size

    def first_hung_sample(self, node: int) -> float:
        batch = node // NODES_A_BATCH
        seconds = (self.second_of(number) for number in count(batch, self.size))
        return next(second for second in seconds if second >= self._hangs_from[batch * NODES_A_BATCH])

    def batches(self, begin: datetime) -> Iterator[tuple[float, BatchBuilder]]:
        for number in count():
            second, node = self.second_of(number), number % self.size * NODES_A_BATCH
            is_hung = second >= self._hangs_from.get(node, second + 1)
            data = self._waiting[node] if is_hung else self._working[number % len(self._working)]
            yield second, data.dated(begin + timedelta(seconds=second))
