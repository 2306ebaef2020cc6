"""Every command, under one program."""

import logging
import sys
from importlib.metadata import version
from typing import Annotated, Any

import structlog
import typer
from typer.core import TyperGroup

from jobtrail.cli import (
    checking,
    collecting,
    demo,
    fabric,
    feeding,
    fleet,
    forgetting,
    job,
    listing,
    notifying,
    pulling,
    remediating,
    runs,
    setting_up,
    sql,
    upkeep,
    validating,
    why,
    writing_back,
)


class _Commands(TyperGroup):
    """Lists each command with the whole of its first sentence, which Typer would cut off at the end of the line."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for one in self.commands.values():
            one.short_help = one.get_short_help_str(limit=sys.maxsize)


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

for command in (
    *(why.why, setting_up.init, demo.demo, feeding.ingest, pulling.pull, feeding.run, collecting.collect),
    *(listing.jobs, job.explain, job.timeline, job.gpu_stats, job.correct, runs.runs, runs.should_retry),
    *(listing.nodes, listing.events, fleet.incidents, fleet.report, listing.status),
    *(validating.validate, checking.checks, remediating.remediate, writing_back.write_back),
    *(upkeep.dead_letters, forgetting.forget, upkeep.rebuild, sql.sql, collecting.schema),
):
    app.command()(command)
for name, module in (("check", checking), ("node", remediating), ("fabric", fabric), ("notify", notifying)):
    app.add_typer(module.group, name=name, cls=_Commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"jobtrail {version('jobtrail')}")
        raise typer.Exit


@app.callback()
def jobtrail(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version")
    ] = False,
) -> None:
    """Says why a Slurm GPU job died: the node, the GPU, the fault and the evidence.

    Begin with `jobtrail why JOB`, or look around with `jobtrail demo`.
    """
    _set_up_logging()


def _set_up_logging() -> None:
    renderer = structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), repr_native_str=True)
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    # Their failures reach the user as our own errors. Their logs repeat them many times a second.
    for library in ("aiokafka", "clickhouse_connect", "urllib3"):
        logger = logging.getLogger(library)
        logger.handlers, logger.propagate = logger.handlers or [logging.NullHandler()], False
