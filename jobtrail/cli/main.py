"""The `jobtrail` command. Exit 0 is success, 1 a failed check or an unknown id, and 2 bad usage or input."""

import io
import logging
import sys
from importlib.metadata import version
from typing import Annotated

import structlog
import typer

from jobtrail.cli import (
    checking,
    collecting,
    demo,
    fabric,
    feeding,
    fleet,
    job,
    listing,
    remediating,
    upkeep,
    validating,
)
from jobtrail.cli.terminal import warn
from jobtrail.schemas.errors import BrokerError, InputError, NotFoundError, SlurmError, StoreError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

for command in (
    *(demo.demo, feeding.ingest, feeding.run, collecting.collect),
    *(listing.jobs, job.explain, job.timeline, job.gpu_stats, job.correct),
    *(listing.nodes, listing.events, fleet.incidents, fleet.report, listing.status),
    *(validating.validate, checking.checks, remediating.remediate),
    *(upkeep.dead_letters, upkeep.rebuild, upkeep.sql, collecting.schema),
):
    app.command()(command)
for name, group in (("check", checking.group), ("node", remediating.group), ("fabric", fabric.group)):
    app.add_typer(group, name=name)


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
    """Says why a Slurm GPU job died: the node, the GPU, the fault and the evidence."""


def _set_up_logging() -> None:
    renderer = structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), repr_native_str=True)
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    # Their failures reach the user as our own errors. Their logs repeat them many times a second.
    for library in ("aiokafka", "clickhouse_connect", "urllib3"):
        logger = logging.getLogger(library)
        logger.handlers, logger.propagate = logger.handlers or [logging.NullHandler()], False


def main() -> None:
    _set_up_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="jobtrail")
    except (InputError, NotFoundError, SlurmError, StoreError, BrokerError, OSError) as error:
        warn(f"jobtrail: {error}", "red")
        sys.exit(2 if isinstance(error, InputError | OSError) else 1)
