"""The program's own log, on standard error. Most commands write nothing to it, and are spared loading the library."""

import logging
import sys
from typing import Any


class _Log:
    def __getattr__(self, level: str) -> Any:
        import structlog

        renderer = structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), repr_native_str=True)
        logger = structlog.wrap_logger(
            structlog.PrintLogger(sys.stderr),
            processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
            wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        )
        return getattr(logger, level)


log = _Log()


def silence_libraries() -> None:
    """Their failures reach the user as our own errors. Their logs repeat them many times a second."""
    for library in ("aiokafka", "clickhouse_connect", "urllib3"):
        logger = logging.getLogger(library)
        logger.handlers, logger.propagate = logger.handlers or [logging.NullHandler()], False
