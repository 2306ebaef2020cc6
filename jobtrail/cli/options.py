"""The options that commands share, and the settings and database that they lead to.

A command takes a whole set of shared options as one parameter, such as `options: Listing`. The `takes_options`
decorator turns that parameter into the flags that Typer expects.
"""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import tzinfo
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from jobtrail.logs import log
from jobtrail.schemas.errors import SlurmError, StoreError
from jobtrail.schemas.times import TIME_HELP, read_time

if TYPE_CHECKING:
    from jobtrail.schemas.settings import Settings
    from jobtrail.store.database import Database
    from jobtrail.store.listings import Selection

TABLE_ROWS = 100

Db = Annotated[str | None, typer.Option(metavar="FOLDER|URL", help="An embedded database's folder, or a server's URL")]
Config = Annotated[
    Path | None, typer.Option(metavar="FILE", envvar="JOBTRAIL_CONFIG", help="A TOML configuration file")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON")]
Job = Annotated[str, typer.Argument(metavar="JOB", help="A job id: 4711, 10_1 or 11+1")]
Jobs = Annotated[list[str] | None, typer.Option("--job", metavar="ID", help="Only this job. Can be repeated")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help=TIME_HELP)]
Until = Annotated[str | None, typer.Option(metavar="TIME", help=f"{TIME_HELP}. A date means the start of that day")]
Limit = Annotated[
    int | None,
    typer.Option(min=0, max=2**31, help=f"Rows to show, 0 for all. Default: {TABLE_ROWS} in a table, all in JSON"),
]
Cluster = Annotated[str | None, typer.Option(help="Only this cluster")]
DisplayZone = Annotated[str | None, typer.Option("--timezone", metavar="ZONE", help="Show and read times in this zone")]
SourceZone = Annotated[
    str | None, typer.Option("--timezone", metavar="ZONE", help="The zone of formats that use local time")
]
Kafka = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Kafka brokers, separated by commas")]
Interval = Annotated[float | None, typer.Option(metavar="SECONDS", min=1, help="Keep running. Default: one pass")]
Out = Annotated[Path | None, typer.Option(metavar="FILE", help="Write here and not to standard output")]
DocumentFormat = Annotated[
    str | None, typer.Option("--format", help="html or md. Default: text, or by the name in --out")
]


class Session(NamedTuple):
    database: "Database"
    settings: "Settings"

    @property
    def zone(self) -> tzinfo:
        return self.settings.display_zone

    def host(self, node: str | None) -> str:
        from jobtrail.schemas.hosts import host_key

        return host_key(node or "", self.settings.keep_domain)

    def select(
        self, jobs: list[str] | None, since: str | None, until: str | None, limit: int | None, as_json: bool
    ) -> "Selection":
        from jobtrail.cli.terminal import warn
        from jobtrail.store.job_ids import choose_jobs
        from jobtrail.store.listings import Selection

        period = [read_time(text, self.zone) if text else None for text in (since, until)]
        rows = limit if limit is not None else 0 if as_json else TABLE_ROWS
        chosen = choose_jobs(self.database, jobs or [])
        if chosen.unknown:
            warn(f"These jobs are not stored: {', '.join(chosen.unknown)}")
        return Selection(chosen.job_ids, period[0], period[1], rows)


@contextmanager
def session(db: str | None, config: Path | None, *, share: bool = False, **flags: Any) -> Iterator[Session]:
    from jobtrail.schemas.settings import load_settings
    from jobtrail.store.connect import open_database

    settings = load_settings(config, db=db, **flags)
    with open_database(settings.db.get_secret_value(), share=share) as database:
        yield Session(database, settings)


@dataclass(frozen=True, kw_only=True)
class Common:
    """What every command takes."""

    db: Db = None
    config: Config = None

    def session(self, *, share: bool = False, **flags: Any) -> AbstractContextManager[Session]:
        """`flags` are settings that the command's own options override."""
        return session(self.db, self.config, share=share, **flags)


@dataclass(frozen=True, kw_only=True)
class Printing(Common):
    """For a command that can also answer in JSON."""

    as_json: Json = False


@dataclass(frozen=True, kw_only=True)
class Paging(Printing):
    """For a list that has nothing to do with jobs."""

    since: Since = None
    until: Until = None
    limit: Limit = None

    def select(self, here: Session) -> "Selection":
        return here.select(None, self.since, self.until, self.limit, self.as_json)


@dataclass(frozen=True, kw_only=True)
class Listing(Paging):
    """For a list that can be narrowed to some jobs."""

    job: Jobs = None
    cluster: Cluster = None
    timezone: DisplayZone = None

    @contextmanager
    def session(self, *, share: bool = False, **flags: Any) -> Iterator[Session]:
        from jobtrail.store.clusters import in_cluster

        with session(self.db, self.config, share=share, display_timezone=self.timezone, **flags) as here:
            yield here._replace(database=in_cluster(here.database, self.cluster))

    def select(self, here: Session) -> "Selection":
        return here.select(self.job, self.since, self.until, self.limit, self.as_json)


def takes_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives Typer one flag for each field of the command's `options` parameter, after the command's own flags."""
    own = dict(inspect.signature(command).parameters)
    option_set = own.pop("options").annotation
    # The most specific flags come first in --help.
    names = [name for base in option_set.__mro__ for name in inspect.get_annotations(base)]
    shared = inspect.signature(option_set).parameters

    @wraps(command)
    def with_flags(**values: Any) -> None:
        command(options=option_set(**{name: values.pop(name) for name in names}), **values)

    parameters = [*own.values(), *(shared[name] for name in names)]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def repeat(one_pass: Callable[[], None], interval: float | None) -> None:
    """With an interval it goes on for good, also while Slurm or the database is away."""
    while interval is not None:
        try:
            one_pass()
        except (SlurmError, StoreError) as error:
            log.warning("will try again", error=str(error))
        time.sleep(interval)
    one_pass()
