"""dead-letters, rebuild and sql."""

import sys
from typing import Annotated

import msgspec
import typer

from jobtrail.cli.options import Config, Db, Json, Limit, Since, SourceZone, Until, session
from jobtrail.cli.terminal import console, print_json, print_table, say
from jobtrail.schemas.errors import InputError, StoreError


def dead_letters(
    replay: Annotated[bool, typer.Option("--replay", help="Decode them again, and store those that now read")] = False,
    origin: Annotated[str | None, typer.Option(help="Only this topic's or file's")] = None,
    timezone: SourceZone = None,
    node: Annotated[str | None, typer.Option(help="For a replay: the node, where a message names none")] = None,
    wire_format: Annotated[str | None, typer.Option("--format", help="For a replay: the format")] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = None,
    as_json: Json = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """List the messages that could not be read, with position and reason, or replay them."""
    from jobtrail.store.listings import list_dead_letters

    if replay and (since or until or limit):
        raise InputError("a replay takes every dead letter, or those of one --origin")
    with session(db, config, timezone=timezone) as here:
        if replay:
            from jobtrail.ingest.pipeline import Pipeline
            from jobtrail.ingest.replay import replay as replay_letters
            from jobtrail.rca.correlator import Correlator

            given = {"timezone": timezone and here.settings.timezone, "node": node, "format": wire_format}
            done = replay_letters(
                Pipeline(here.database, here.settings), origin, {key: value for key, value in given.items() if value}
            )
            Correlator(here.database, here.settings).drain()
            return (
                print_json(done._asdict())
                if as_json
                else say(f"{done.resolved:,} were read. {done.still_bad:,} still cannot be.")
            )
        selection = here.select(None, since, until, limit, as_json)
        rows = list_dead_letters(here.database, selection, origin or "")
    if as_json:
        return print_json(rows)
    return print_table(
        ("Topic or file", "Partition", "Offset or line", "Reason", "Message"),
        ((row["origin"], row["partition"], row["position"], row["reason"], row["payload"][:80]) for row in rows),
        empty="There are no dead letters.",
        limit=selection.limit,
    )


def rebuild(db: Db = None, config: Config = None) -> None:
    """Derive every fold, health event and verdict again from the stored facts."""
    from jobtrail.service.rebuild import rebuild as derive_again

    with session(db, config) as here, console(errors=True).status("Rebuilding"):
        count = derive_again(here.database, here.settings)
    say(f"Rebuilt {count:,} jobs.")


def sql(
    query: Annotated[str, typer.Argument(help="A read-only query over the views, or - for standard input")],
    as_json: Json = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """Run a read-only ClickHouse query. docs/sql.md describes the views."""
    with session(db, config) as here:
        try:
            output = here.database.user_query(
                sys.stdin.read() if query == "-" else query, "JSONCompactEachRowWithNames"
            )
        except StoreError as error:
            raise InputError(str(error)) from None
    names, *rows = msgspec.json.Decoder().decode_lines(output.decode(errors="replace")) or [[]]
    if as_json:
        return print_json([dict(zip(names, row, strict=True)) for row in rows])
    return print_table(
        names, ([value if value is None else str(value) for value in row] for row in rows), empty="No rows."
    )
