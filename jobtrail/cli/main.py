"""The `jobtrail` command. Exit 0 is success, 1 a failed check or an unknown id, and 2 bad usage or input."""

import atexit
import gc
import io
import sys

from jobtrail.cli.commands import program
from jobtrail.cli.sql import exiting_without_waiting
from jobtrail.cli.terminal import warn
from jobtrail.schemas.errors import BrokerError, InputError, NotFoundError, SlurmError, SourceError, StoreError


@exiting_without_waiting()
def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # A person is waiting, so the many objects that imports make are seldom swept, and not at all on the way out.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        program(*sys.argv[1:2])(prog_name="jobtrail")
    except (InputError, NotFoundError, SlurmError, SourceError, StoreError, BrokerError, OSError) as error:
        warn(f"jobtrail: {error}", "red")
        sys.exit(2 if isinstance(error, InputError | OSError) else 1)
