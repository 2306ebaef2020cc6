"""Spares the tests most of what it costs to start the embedded engine.

The engine serves one folder at a time, and shuts down when its last connection closes, which is after every command.
Here one more connection stays open until another folder is wanted, and a new folder begins as a copy of one that is
already migrated. The product's own code still takes the lock, connects and checks the schema for every command.
"""

import shutil
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import chdb
from clickhouse_connect.driver._chdbclient import ChdbClient

from jobtrail.store.connect import open_database


class WarmEngine:
    def __init__(self):
        self._lock = threading.RLock()
        self._managed = set()
        self._template = None
        self._held_folder = self._held_connection = None

    @contextmanager
    def running(self, template):
        """Outside this block, every folder is opened and closed just as the product does it."""
        self._template = template
        try:
            with mock.patch("chdb.connect", self._connect), _one_handshake():
                yield
        finally:
            self._release()
            self._template = None

    def manage(self, folder):
        self._managed.add(Path(folder).resolve())

    def let_go(self, folder):
        """Closes the folder and stops managing it, so that another process can open it or its files can be read."""
        with self._lock:
            self._managed.discard(folder := Path(folder).resolve())
            if folder == self._held_folder:
                self._release()

    def leave(self, parent):
        """Lets go of every folder under this one."""
        for folder in [folder for folder in self._managed if folder.is_relative_to(parent)]:
            self.let_go(folder)

    @contextmanager
    def lent(self, folder):
        """Lets go of the folder for the length of the block."""
        with self._lock:
            self._seed(folder := Path(folder).resolve())
            was_managed = folder in self._managed
            self.let_go(folder)
        try:
            yield
        finally:
            if was_managed:
                self.manage(folder)

    def _seed(self, folder):
        """Gives a managed folder that has no database yet an empty one."""
        if self._template and folder in self._managed and not (folder / "engine").exists():
            if not self._template.exists():
                with open_database(str(self._template)):
                    pass
            folder.mkdir(mode=0o700, exist_ok=True)
            shutil.copytree(self._template / "engine", folder / "engine", symlinks=True)

    def _connect(self, address=":memory:"):
        folder = Path(address.removeprefix("file:").partition("?")[0]).parent
        with self._lock:
            if folder != self._held_folder:
                self._release()
                if folder in self._managed:
                    self._seed(folder)
                    self._held_folder, self._held_connection = folder, _connect(address)
        return _connect(address)

    def _release(self):
        if self._held_connection:
            self._held_connection.close()
        self._held_folder = self._held_connection = None


def _one_handshake():
    """Each new client reads the engine's two thousand settings, which never change. Here only the first one does."""
    handshake, results = ChdbClient._init_common_settings, {}

    def remembered(client, zone_source):
        key = (zone_source, repr(client._initial_settings), time.tzname)
        if key in results:
            client._apply_init_result(results[key])
            return
        with mock.patch.object(client, "_apply_init_result", wraps=client._apply_init_result) as applied:
            handshake(client, zone_source)
        [results[key]] = applied.call_args.args

    return mock.patch.object(ChdbClient, "_init_common_settings", remembered)


_connect = chdb.connect
warm_engine = WarmEngine()
