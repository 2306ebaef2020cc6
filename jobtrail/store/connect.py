"""Opens the database that --db names, and brings its schema up to date."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from jobtrail.logs import log
from jobtrail.schemas.errors import InputError
from jobtrail.store import local_socket
from jobtrail.store.database import Backend, Database
from jobtrail.store.migrate import migrate


@contextmanager
def open_database(location: str, *, share: bool = False) -> Iterator[Database]:
    """With `share`, other commands can use an embedded folder for as long as this process holds it."""
    with ExitStack() as stack:
        backend: Backend
        if "://" in location:
            from jobtrail.store import clickhouse

            backend = stack.enter_context(closing(clickhouse.server(location)))
        else:
            backend = _open_folder(Path(location).expanduser().resolve(), stack, share)
        database = Database(backend)
        migrate(database)
        if share and "://" not in location:
            stack.enter_context(local_socket.serve(backend, Path(location).expanduser().resolve()))
        yield database


def _open_folder(folder: Path, stack: ExitStack, share: bool) -> Backend:
    if "?" in str(folder):
        raise InputError("the embedded engine cannot use a folder with a question mark in its path")
    if not folder.exists():
        log.info("starting a new, empty database", folder=str(folder))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = stack.enter_context((folder / "lock").open("a"))
    except OSError as error:
        raise InputError(f"cannot use {folder} as the database folder: {error.strerror}") from None
    service = local_socket.ThroughService(folder)
    waits = 0
    while not _try_lock(lock.fileno()):
        if service.is_answering():
            if share:
                raise InputError(
                    f"another `jobtrail run` or `demo` holds {folder}: stop it. Several workers need a ClickHouse server"
                )
            return service
        if (waits := waits + 1) == 30:
            log.warning("waiting for another jobtrail command to finish with the database", folder=str(folder))
        time.sleep(0.1)

    # Loading the engine takes a second, which a command that talks to the service is spared.
    from jobtrail.store import clickhouse

    return stack.enter_context(closing(clickhouse.embedded(folder / "engine", Path(__file__).with_name("engine.xml"))))


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
