"""Python's own settings, for a process that handles messages in bulk."""

import gc
import sys


def tune_interpreter() -> None:
    # Every message is a few short-lived objects. By default the collector would scan the heap for them constantly.
    gc.freeze()
    gc.set_threshold(200_000, 20, 20)
    # A thread that returns from a query waits this long for a busy one. A verdict takes some twenty queries.
    sys.setswitchinterval(0.001)
