"""The options that commands share, and the settings and database that they lead to."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from jobtrail.schemas.errors import InputError

if TYPE_CHECKING:
    from jobtrail.schemas.settings import Settings
    from jobtrail.store.database import Database
    from jobtrail.store.listings import Selection

TABLE_ROWS = 100
_TIME_HELP = "A date, a time such as 2026-03-02T10:00, or an age such as 90m, 12h or 7d"

Db = Annotated[str | None, typer.Option(metavar="FOLDER|URL", help="An embedded database's folder, or a server's URL")]
Config = Annotated[
    Path | None, typer.Option(metavar="FILE", envvar="JOBTRAIL_CONFIG", help="A TOML configuration file")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON")]
Job = Annotated[str, typer.Argument(metavar="JOB", help="A job id: 4711, 10_1 or 11+1")]
Jobs = Annotated[list[str] | None, typer.Option("--job", metavar="ID", help="Only this job. Can be repeated")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help=_TIME_HELP)]
Until = Annotated[str | None, typer.Option(metavar="TIME", help=_TIME_HELP)]
Limit = Annotated[
    int | None,
    typer.Option(min=0, max=2**31, help=f"Rows to show, 0 for all. Default: {TABLE_ROWS} in a table, all in JSON"),
]
Cluster = Annotated[str | None, typer.Option(help="The cluster, where several have the same job id")]
DisplayZone = Annotated[str | None, typer.Option("--timezone", metavar="ZONE", help="Show times in this zone")]
SourceZone = Annotated[
    str | None, typer.Option("--timezone", metavar="ZONE", help="The zone of formats that use local time")
]
Kafka = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Kafka brokers, separated by commas")]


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
        from jobtrail.store.listings import Selection, resolve_jobs

        period = [read_time(text, self.zone) if text else None for text in (since, until)]
        rows = limit if limit is not None else 0 if as_json else TABLE_ROWS
        return Selection(resolve_jobs(self.database, jobs or []), period[0], period[1], rows)


@contextmanager
def session(db: str | None, config: Path | None, *, share: bool = False, **flags: Any) -> Iterator[Session]:
    from jobtrail.schemas.settings import load_settings
    from jobtrail.store.connect import open_database

    settings = load_settings(config, db=db, **flags)
    with open_database(settings.db.get_secret_value(), share=share) as database:
        yield Session(database, settings)


def read_time(text: str, zone: tzinfo) -> datetime:
    if age := re.fullmatch(r"(\d{1,4})([smhd])", text):
        unit = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}[age[2]]
        return datetime.now(UTC) - timedelta(**{unit: int(age[1])})
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"cannot read the time {text!r}. {_TIME_HELP}") from None
    if not 1970 < moment.year < 2200:
        raise InputError(f"the time {text!r} is outside the years 1971 to 2199")
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)
