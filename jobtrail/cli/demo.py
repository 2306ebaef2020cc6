"""demo."""

import shlex
import shutil
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from jobtrail.cli.feeding import Port
from jobtrail.cli.options import Config, session
from jobtrail.cli.terminal import console, say


def demo(
    kafka: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Send the demo through this broker")] = None,
    serve: Annotated[
        bool | None, typer.Option(help="Then serve the dashboards. Default: in a terminal, or with --port")
    ] = None,
    port: Port = None,
    db: Annotated[str | None, typer.Option(metavar="FOLDER|URL", help="Default: a folder of the demo's own")] = None,
    config: Config = None,
) -> None:
    """Load a simulated month of a cluster and two short recordings, explain their failures, and serve the dashboards."""
    from platformdirs import user_data_path

    from jobtrail.cli.explain_view import print_history
    from jobtrail.cli.listing import print_jobs
    from jobtrail.demo import feeds
    from jobtrail.demo.month_feeds import Month
    from jobtrail.reports.job_history import read_history
    from jobtrail.schemas.verdicts import Blame
    from jobtrail.store.listings import JobFilter, Selection, list_jobs

    db = db or str(user_data_path("jobtrail") / ("demo-kafka" if kafka else "demo"))
    month = Month(int(time.time()))
    say("Jobs 1 to 41 (cluster alpha) are a recording of a real Slurm cluster.")
    say("All GPU telemetry and syslog, and the whole of the clusters lyra and vega, are simulated.")
    with session(db, config, share=True, timezone="UTC", web={"port": port}) as here:
        with console(errors=True).status("Loading the demo"):
            feeds.load(here.database, here.settings, kafka, month)
        say("")
        print_jobs(list_jobs(here.database, Selection(), JobFilter(cause=Blame.INFRASTRUCTURE)), here.zone)
        for job in ("35", "5149"):
            say("")
            print_history(read_history(here.database, job), here.zone, everything=False)
        say("")
        say(f"Try: {_program()} explain 36 --db {'URL' if '://' in db else shlex.quote(db)}")
        if serve or (serve is None and (port is not None or sys.stdout.isatty())):
            say("Serving the dashboards at the URL below. Ctrl-C stops.")
            feeds.serve(here.database, here.settings, month)
        else:
            say("Add --serve for the dashboards.")


def _program() -> str:
    """`make demo` starts it from a virtual environment that is not on the PATH."""
    started = sys.argv[0]
    return shlex.quote(started) if Path(started).name == "jobtrail" and not shutil.which("jobtrail") else "jobtrail"
