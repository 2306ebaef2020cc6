"""The tests' databases on a ClickHouse server. Migrating one takes a second, so each is emptied and used again."""

import uuid
from contextlib import contextmanager

import httpx

from tests.support.http_front import SERVER_PASSWORD
from tests.support.site import Site


class ServedDatabases:
    def __init__(self, url, set_mode):
        self._url, self._set_mode = url, set_mode
        self._emptied = []

    @contextmanager
    def site(self, folder, is_new=False):
        name = self._emptied.pop() if self._emptied and not is_new else f"jobtrail_test_{uuid.uuid4().hex}"
        site = Site(folder, self._url.replace("//", f"//jobtrail:{SERVER_PASSWORD}@") + f"/{name}")
        site.set_mode = self._set_mode
        yield site
        self._set_mode("up")
        if any(folder.glob("process-*")):
            # The last insert of a process that was killed may still be on its way.
            self._drop(name)
        else:
            site.empty()
            self._emptied.append(name)

    def close(self):
        while self._emptied:
            self._drop(self._emptied.pop())

    def _drop(self, name):
        statement = f"DROP DATABASE IF EXISTS {name} SYNC"
        httpx.post(self._url, content=statement, trust_env=False, timeout=120).raise_for_status()
