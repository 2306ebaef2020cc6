"""Follows the files that match a pattern, through rotation, truncation and restarts.

A file is not known by its name. Each one that turns up is matched with the saved places by its content, so a log that
was renamed, copied or compressed is read on from where it was. One that matches no place is read from its start,
which doubles nothing: a line is known by its file's first line and its own number, as in `jobtrail ingest`.
"""

import asyncio
import copy
import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, NamedTuple

from jobtrail.ingest.batch import Batch
from jobtrail.ingest.files import refuse_if_unreadable
from jobtrail.ingest.line_order import LineOrder
from jobtrail.ingest.pipeline import Pipeline
from jobtrail.ingest.sources.finding import Found, Inode, find, opened
from jobtrail.ingest.sources.tail import PIECE_BYTES, Layout, Piece, Place, holds, layout_of, read_on
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.facts import Facts
from jobtrail.schemas.settings import SourceOptions
from jobtrail.store.positions import read_positions, write_positions

POLL_SECONDS = 0.5
# A writer goes on in a rotated file until it is told to open the new one.
QUIET_SECONDS = 60.0
_RETRY_SECONDS = 5
_UNCLAIMED_SECONDS = 3600
# A file that is kept open can be read to its end even after it is deleted. The others are opened when they change.
_MAX_OPEN = 256


class _State(NamedTuple):
    size: int
    modified_ns: int
    # It was rotated or deleted and has been quiet since, so no more lines will come.
    is_finished: bool


@dataclass
class _File:
    seen: Found
    stream: IO[bytes] | None = None
    stays_open: bool = False
    is_unpacked: bool = False
    layout: Layout | None = None
    place: Place = field(default_factory=Place)
    order: LineOrder = field(default_factory=LineOrder)
    # Its state when it was last found to have nothing new.
    settled: _State | None = None
    gone_since: float | None = None
    problem: str = ""
    retry_at: float = 0

    @property
    def state(self) -> _State:
        status = self.seen.status
        is_quiet = time.time() - status.st_mtime > QUIET_SECONDS
        is_retired = self.seen.is_rotated or self.gone_since is not None
        return _State(status.st_size, status.st_mtime_ns, is_quiet and is_retired)

    def key(self, source: str) -> str:
        return f"{source} {self.seen.status.st_dev} {self.seen.status.st_ino}"

    def close(self) -> None:
        stream, self.stream = self.stream, None
        if stream:
            stream.close()


class Follower:
    kind, read_until = "file", None

    def __init__(self, pattern: str, options: SourceOptions, pipeline: Pipeline) -> None:
        self._pattern, self._options, self._pipeline = str(Path(pattern).expanduser().absolute()), options, pipeline
        # Hosts that share a database can have the same paths.
        self.name = f"{socket.gethostname()}:{self._pattern}".encode(errors="replace").decode()
        self.unread_bytes, self.problem = 0, ""
        self._reader = f"follow {self.name}"
        # A step's thread outlives its cancellation.
        self._reading = threading.Lock()
        self._files: dict[Inode, _File] = {}
        self._places = read_positions(pipeline.database, self._reader, Place)
        self._unclaimed_since: dict[str, float] = {}
        # Rotated copies that are older than this have been read, or are from before the first start.
        self._since = 0.0
        backfill = time.time() - pipeline.settings.collect.backfill_hours * 3600
        self._save_since(read_positions(pipeline.database, f"rotated {self.name}", float).get("since", backfill))

    def _save_since(self, since: float) -> None:
        write_positions(self._pipeline.database, f"rotated {self.name}", {"since": since})
        self._since = since

    async def step(self) -> float:
        return 0 if await asyncio.to_thread(self.read_some) else POLL_SECONDS

    async def close(self) -> None:
        await asyncio.to_thread(self._close_files)

    def _close_files(self) -> None:
        with self._reading:
            for file in self._files.values():
                file.close()

    def read_some(self) -> bool:
        """Whether more is waiting."""
        with self._reading:
            return self._read_some()

    def _read_some(self) -> bool:
        files = self._refresh()
        facts, budget = Facts(), PIECE_BYTES
        moved: list[tuple[_File, Place, LineOrder]] = []
        # The file that has waited longest goes first, so a busy one starves no other.
        for file in sorted(files, key=lambda one: one.seen.status.st_mtime_ns):
            if budget > 0 and file.state != file.settled and time.monotonic() >= file.retry_at:
                order = copy.deepcopy(file.order)
                if after := self._decode_next(file, order, facts):
                    budget -= after.offset - file.place.offset
                    moved.append((file, after, order))
        changes: dict[str, Place | None] = {file.key(after.source): after for file, after, _ in moved}
        changes = dict.fromkeys(self._long_unclaimed(files)) | changes
        if moved:
            self._pipeline.store(facts)
        write_positions(self._pipeline.database, self._reader, changes)
        self._places = {key: place for key, place in (self._places | changes).items() if place}
        for file, after, order in moved:
            file.place, file.order = after, order
            if not file.is_unpacked and after.offset == file.seen.status.st_size:
                file.settled = file.state
        self._take_stock(files)
        return budget <= 0

    def _refresh(self) -> list[_File]:
        found = find(self._pattern, self._since)
        for inode, file in list(self._files.items()):
            if inode in found:
                file.seen, file.gone_since = found[inode], None
                continue
            file.gone_since = file.gone_since or time.monotonic()
            if file.stream and not file.is_unpacked:
                with suppress(OSError):
                    file.seen = file.seen._replace(status=os.fstat(file.stream.fileno()))
            is_spent = file.problem or (file.settled == file.state and file.state.is_finished)
            if not file.stream or file.is_unpacked or (is_spent and time.monotonic() - file.gone_since > QUIET_SECONDS):
                self._files.pop(inode, file).close()
        self._files |= {inode: _File(seen) for inode, seen in found.items() if inode not in self._files}
        files = list(self._files.values())
        spare = _MAX_OPEN - sum(file.stays_open for file in files)
        for file in [file for file in files if not file.stays_open][:spare]:
            file.stays_open = True
        return files

    def _decode_next(self, file: _File, order: LineOrder, facts: Facts) -> Place | None:
        try:
            piece, file.problem = self._next_piece(file), ""
            if piece and piece.messages and file.layout:
                positions, payloads = zip(*piece.messages, strict=True)
                sent = [file.seen.status.st_mtime_ns // 10**6] * len(payloads)
                origin = file.seen.path.encode(errors="replace").decode()
                batch = Batch(file.layout.source, origin, 0, file.layout.options, payloads, positions, sent, order)
                if not file.place.offset:
                    # A file in the wrong format would fill the disk with dead letters. It waits instead.
                    trial = Facts()
                    refuse_if_unreadable(self._pipeline.decode(replace(batch, order=None), trial), trial)
                self._pipeline.decode(batch, facts)
            return piece.after if piece else None
        except (InputError, OSError) as error:
            file.problem = f"{file.seen.path}: {getattr(error, 'strerror', None) or error}"
            file.layout, file.retry_at = None, time.monotonic() + _RETRY_SECONDS
            file.close()
            return None

    def _next_piece(self, file: _File) -> Piece | None:
        state = file.state
        if not file.stream:
            file.stream, file.is_unpacked = opened(file.seen) or (None, False)
        if not (stream := file.stream):
            return None
        if not (file.layout and file.place.offset and holds(stream, file.place)):
            file.layout = layout_of(stream, file.seen.path, self._options, state.is_finished)
            file.place = self._saved_place(stream, file.layout.source) if file.layout else Place()
        piece = file.layout and read_on(stream, file.layout, file.place, state.is_finished)
        if not piece:
            file.settled = state
        # An unpacked copy is costly to make again, so it is kept until it has been read to its end.
        keeps_open = bool(piece) if file.is_unpacked else file.stays_open
        if not keeps_open:
            file.close()
        return piece

    def _saved_place(self, stream: IO[bytes], source: str) -> Place:
        alike = {place for place in self._places.values() if place.source == source}
        fitting = (place for place in sorted(alike, key=lambda one: -one.offset) if holds(stream, place))
        return next(fitting, Place())

    def _long_unclaimed(self, files: list[_File]) -> list[str]:
        """A place is kept for a while after its file has gone, because a compressed copy may be on its way."""
        claimed, present = {file.place for file in files}, time.monotonic()
        self._unclaimed_since = {
            key: self._unclaimed_since.get(key, present) for key, place in self._places.items() if place not in claimed
        }
        return [key for key, since in self._unclaimed_since.items() if present - since > _UNCLAIMED_SECONDS]

    def _take_stock(self, files: list[_File]) -> None:
        waiting = [file for file in files if file.settled != file.state]
        self.unread_bytes = sum(max(0, file.seen.status.st_size - file.place.offset) for file in waiting)
        problems = [file.problem for file in files if file.problem]
        if all(file.gone_since for file in files):
            problems.append("no file matches it, or its folder cannot be read")
        else:
            since = min([time.time(), *(file.seen.status.st_mtime for file in waiting)]) - _UNCLAIMED_SECONDS
            if since > self._since + _UNCLAIMED_SECONDS:
                self._save_since(since)
        others = f", and {len(problems) - 1} more files have problems" if len(problems) > 1 else ""
        self.problem = (problems[0] + others).encode(errors="replace").decode() if problems else ""
