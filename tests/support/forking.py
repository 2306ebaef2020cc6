"""Starts jobtrail in a process of its own, without the two seconds that its imports take.

One server process imports the package, and forks for each command. The child is a real process: it has its own engine,
takes signals, and exits through the interpreter's normal shutdown.
"""

import gc
import importlib.util
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

_PRELOADED = (
    *("pandas", "jobtrail.cli.main", "jobtrail.store.clickhouse"),
    *("jobtrail.service.run", "jobtrail.service.serving", "jobtrail.web.app"),
)


class ForkServer:
    def __init__(self):
        self._server, self._lock = None, threading.Lock()

    def start(self, module, arguments, log):
        """Like `python -m module arguments >log 2>&1`, with this process's folder and environment."""
        request = {"argv": [module, *arguments], "log": str(log), "cwd": str(Path.cwd()), "env": dict(os.environ)}
        return Forked(self, self.ask(request))

    def ask(self, request):
        with self._lock:
            self._server = self._server or subprocess.Popen(
                [sys.executable, "-m", __name__],
                cwd=Path(__file__).parents[2],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            self._server.stdin.write(json.dumps(request).encode() + b"\n")
            self._server.stdin.flush()
            answer = self._server.stdout.readline()
        assert answer, "the fork server has stopped"
        return json.loads(answer)

    def close(self):
        if self._server:
            self._server.communicate()
            self._server = None


class Forked:
    """The part of `subprocess.Popen` that the tests use."""

    def __init__(self, server, pid):
        self._server, self.pid, self.returncode = server, pid, None

    def poll(self):
        if self.returncode is None:
            self.returncode = self._server.ask({"poll": self.pid})
        return self.returncode

    def wait(self, timeout=None):
        began = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
            time.sleep(0.02)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _serve():
    """Returns a request in each child. In the server it returns None once the tests have gone."""
    for name in _PRELOADED:
        if importlib.util.find_spec(name):
            importlib.import_module(name)
    from jobtrail.cli.commands import program

    program()
    # Importing the engine starts its thread pool. A child would have the pool without the threads, and hang.
    assert "chdb" not in sys.modules
    # Otherwise each child's first collection would touch, and so copy, every page of the heap.
    gc.freeze()
    children = set()
    for request in map(json.loads, sys.stdin):
        if "poll" in request:
            ended, status = os.waitpid(request["poll"], os.WNOHANG)
            children.discard(ended)
            answer = os.waitstatus_to_exitcode(status) if ended else None
        elif answer := os.fork():
            children.add(answer)
        else:
            return request
        print(json.dumps(answer), flush=True)
    for pid in children:
        os.kill(pid, signal.SIGKILL)
    return None


def _become(request):
    with Path(os.devnull).open() as nothing, Path(request["log"]).open("a") as log:
        for descriptor, file in enumerate((nothing, log, log)):
            os.dup2(file.fileno(), descriptor)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    time.tzset()
    sys.argv = request["argv"]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


fork_server = ForkServer()

if __name__ == "__main__" and (own_request := _serve()):
    _become(own_request)
