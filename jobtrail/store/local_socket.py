"""Lets commands use an embedded folder while the service holds it, through a Unix socket inside the folder."""

import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import msgspec

from jobtrail.schemas.errors import StoreError
from jobtrail.store.database import Backend

SOCKET_NAME = "service.sock"


@contextmanager
def _short_path(folder: Path) -> Iterator[str]:
    """A socket's path may be only about 100 bytes long, so reach the folder through a link."""
    with tempfile.TemporaryDirectory(prefix="jobtrail-", dir="/tmp") as scratch:
        link = Path(scratch) / "db"
        link.symlink_to(folder)
        yield str(link / SOCKET_NAME)


def _send(stream: BufferedIOBase, message: object) -> None:
    data = msgspec.msgpack.encode(message)
    stream.write(len(data).to_bytes(8) + data)
    stream.flush()


def _receive(stream: BufferedIOBase) -> Any:
    return msgspec.msgpack.decode(stream.read(int.from_bytes(stream.read(8))))


@contextmanager
def serve(backend: Backend, folder: Path) -> Iterator[None]:
    class Handler(socketserver.StreamRequestHandler):
        timeout = 60

        def handle(self) -> None:
            # A command that has gone away is no concern of the service.
            with suppress(OSError, msgspec.DecodeError):
                is_insert, arguments = _receive(self.rfile)
                try:
                    result = (backend.insert if is_insert else backend.query)(*arguments)
                except StoreError as error:
                    _send(self.wfile, (str(error), None))
                else:
                    _send(self.wfile, (None, result))

    path = folder / SOCKET_NAME
    path.unlink(missing_ok=True)
    with socketserver.ThreadingUnixStreamServer("", Handler, bind_and_activate=False) as server:
        with _short_path(folder) as address:
            server.socket.bind(address)
        path.chmod(0o600)
        server.socket.listen(128)
        threading.Thread(target=server.serve_forever, args=(0.1,), name="socket", daemon=True).start()
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
            server.shutdown()


class ThroughService:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def is_answering(self) -> bool:
        try:
            self._connect().close()
        except OSError:
            return False
        return True

    def query(self, sql: str, parameters: dict[str, Any], output: str | None, read_only: bool) -> bytes:
        return bytes(self._call(False, [sql, parameters, output, read_only]))

    def insert(self, table: str, columns: list[str], data: bytes, data_format: str) -> None:
        self._call(True, [table, columns, data, data_format])

    def close(self) -> None:
        """Each call has a connection of its own, so nothing is held."""

    def _connect(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            with _short_path(self._folder) as address:
                connection.connect(address)
        except OSError:
            connection.close()
            raise
        return connection

    def _call(self, is_insert: bool, arguments: list[Any]) -> Any:
        try:
            with self._connect() as connection, connection.makefile("rwb") as stream:
                _send(stream, (is_insert, arguments))
                error, result = _receive(stream)
        except (OSError, msgspec.DecodeError):
            raise StoreError(f"the service that holds {self._folder} has stopped: run the command again") from None
        if error is not None:
            raise StoreError(error)
        return result
